"""The Darknet layers that a YOLOX graph stands for, in a row, with a `[route]` wherever one skips back."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from jaxnet.interop.yolox.convolutions import (
    Convolution,
    as_first_layer,
    read_convolution,
    read_stride_and_padding,
    reads_image,
)
from jaxnet.interop.yolox.graph import Graph, Node
from jaxnet.interop.yolox.heads import Head, class_count, for_stretched_sigmoid

_LEAKY_BY_SLOPE = {0.1: "leaky", 0.01: "relie"}
_CONVOLUTIONS = ("Conv", "BatchNormalization")


@dataclass(frozen=True)
class CfgLayer:
    """A section of the cfg, and its tensors by name.

    Attributes:
        sources: The tensors of the graph that it reads.
    """

    kind: str
    sources: tuple[str, ...] = ()
    options: dict[str, object] = field(default_factory=dict)
    weights: dict[str, np.ndarray] = field(default_factory=dict)


def _read_layer(graph: Graph, node: Node) -> CfgLayer:
    """The layer whose output is that of the node. A convolution, its norm and its activation are one."""
    match node.operator:
        case "Conv" | "BatchNormalization":
            return _read_convolutional(graph, node, "linear")
        case "Mul" | "Relu" | "LeakyRelu" | "Clip":
            return _read_activated(graph, node)
        case "Add":
            return _read_shortcut(graph, node)
        case "Concat":
            return _read_route(graph, node)
        case "MaxPool":
            return _read_maxpool(graph, node)
        case "Resize" | "Upsample":
            return _read_upsample(graph, node)
    raise graph.refusal(node, "has no counterpart among the layers of a YOLOX cfg")


def _prediction_layer(convolution: Convolution) -> CfgLayer:
    """One of a head's three last convolutions, which have a bias and nothing else."""
    options = {**_convolution_options(convolution), "activation": "linear"}
    return CfgLayer("convolutional", (convolution.source,), options, convolution.plain_weights())


def _read_activated(graph: Graph, node: Node) -> CfgLayer:
    activation, operand = _read_activation(graph, node)
    previous = graph.producer(operand)
    if previous is None or previous.operator not in _CONVOLUTIONS:
        raise graph.refusal(node, "is an activation that does not follow a convolution")
    return _read_convolutional(graph, previous, activation)


def _read_convolutional(graph: Graph, node: Node, activation: str) -> CfgLayer:
    convolution = read_convolution(graph, node)
    if reads_image(graph, convolution):
        if convolution.groups > 1:
            raise graph.refusal(node, "is the first convolution, and has groups")
        convolution = as_first_layer(graph, convolution)
    options = {"batch_normalize": 1, **_convolution_options(convolution), "activation": activation}
    return CfgLayer("convolutional", (convolution.source,), options, convolution.weights_with_batch_norm())


def _read_shortcut(graph: Graph, node: Node) -> CfgLayer:
    if len({graph.shapes.get(tensor) for tensor in node.inputs}) > 1:
        raise graph.refusal(node, "adds something other than two feature maps of one shape")
    return CfgLayer("shortcut", node.inputs, {"activation": "linear"})


def _read_route(graph: Graph, node: Node) -> CfgLayer:
    if node.attributes["axis"] not in (1, -3):
        raise graph.refusal(node, "joins along another axis than the channels")
    return CfgLayer("route", node.inputs)


def _read_maxpool(graph: Graph, node: Node) -> CfgLayer:
    size, *other_sides = node.attributes["kernel_shape"]
    stride, padding = read_stride_and_padding(graph, node, size)
    is_dilated = set(node.attributes.get("dilations", [1])) != {1}
    if other_sides != [size] or stride != 1 or 2 * padding != size - 1 or is_dilated:
        raise graph.refusal(node, "is not a square pool that keeps the size of its input")
    return CfgLayer("maxpool", node.inputs, {"size": size, "stride": 1})


def _read_upsample(graph: Graph, node: Node) -> CfgLayer:
    source = node.inputs[0]
    batch, channels, height, width = graph.shapes[source]
    out_shape = graph.shapes[node.output]
    stride = out_shape[2] // height
    is_nearest = node.attributes.get("mode", "nearest") == "nearest"
    if not is_nearest or out_shape != (batch, channels, height * stride, width * stride):
        raise graph.refusal(node, "does not enlarge by repeating each pixel")
    return CfgLayer("upsample", (source,), {"stride": stride})


def _read_activation(graph: Graph, node: Node) -> tuple[str, str]:
    """Darknet's name for the activation that ends in this node, and the tensor that it is applied to."""
    operand = node.inputs[0]
    if node.operator == "Relu":
        return "relu", operand
    if node.operator == "LeakyRelu":
        slope = round(node.attributes.get("alpha", 0.01), 6)
        if slope not in _LEAKY_BY_SLOPE:
            raise graph.refusal(node, f"has the slope {slope}, and Darknet has only 0.1 and 0.01")
        return _LEAKY_BY_SLOPE[slope], operand
    if node.operator == "Clip":
        in_attributes = [node.attributes.get("min"), node.attributes.get("max")]  # before opset 11
        bounds = [graph.constants.get(name, math.nan) for name in node.inputs[1:]] or in_attributes
        if bounds != [0, 6]:
            raise graph.refusal(node, "clips to another range than 0 to 6")
        return "relu6", operand
    for operand, gate in (node.inputs, node.inputs[::-1]):
        sigmoid = graph.producer(gate)
        if sigmoid and sigmoid.operator == "Sigmoid" and sigmoid.inputs == (operand,):
            return "swish", operand
    raise graph.refusal(node, "is a product other than SiLU's x * sigmoid(x)")


def _convolution_options(convolution: Convolution) -> dict[str, object]:
    size, _, _, filters = convolution.kernel.shape
    options: dict[str, object] = {"filters": filters, "size": size, "stride": convolution.stride}
    if convolution.padding == size // 2:
        options["pad"] = 1
    else:
        options["padding"] = convolution.padding
    if convolution.groups > 1:
        options["groups"] = convolution.groups
    return options


def lay_out(graph: Graph, heads: list[Head], scale_x_y: int) -> list[CfgLayer]:
    """The layers of the cfg. Each head is a `[yolo]` with one anchor, as large as its cells."""
    layout = _Layout(graph)
    anchors = ", ".join(f"{head.stride},{head.stride}" for head in heads)
    for number, head in enumerate(heads):
        box = for_stretched_sigmoid(read_convolution(graph, head.box), scale_x_y)
        objectness = read_convolution(graph, head.objectness)
        classes = read_convolution(graph, head.classes)
        predictions = [
            layout.add(head.box, _prediction_layer(box)),
            layout.add(head.objectness, _prediction_layer(objectness)),
            layout.add(head.classes, _prediction_layer(classes)),
        ]
        layout.add_route(predictions)
        options = {
            "mask": number,
            "anchors": anchors,
            "num": len(heads),
            "classes": class_count(graph, head),
            "scale_x_y": scale_x_y,
        }
        layout.layers.append(CfgLayer("yolo", options=options))
    return layout.layers


def _subtracting_layer(mean: np.ndarray) -> CfgLayer:
    """Subtracts the mean colour, and is not trained. Folding it in would spoil the zero padding."""
    options = {"filters": 3, "size": 1, "activation": "linear", "learning_rate": 0, "stopbackward": 1}
    return CfgLayer("convolutional", (), options, {"kernel": np.eye(3)[None, None], "bias": -mean})


class _Layout:
    """Goes depth first. That keeps the routes few, and makes the order of the file's nodes irrelevant."""

    def __init__(self, graph: Graph) -> None:
        mean = graph.pixel_format.mean
        self.layers = [_subtracting_layer(mean)] if mean.any() else []
        self._graph = graph
        self._indices = {graph.input: self._last}  # of the layer that gives each tensor

    def add(self, node: Node, layer: CfgLayer) -> int:
        """Adds the layer that stands for a node, after all that it needs, and returns its index."""
        waiting = [(node, layer)]  # a deep net would overflow Python's own stack
        while waiting:
            reader, reading_layer = waiting[-1]
            missing = [tensor for tensor in reading_layer.sources if tensor not in self._indices]
            if not missing:
                self._place(*waiting.pop())
                continue
            producer = self._graph.producer(missing[0])
            if producer is None or producer.output != missing[0]:
                raise self._graph.refusal(reader, "reads something other than a feature map")
            waiting.append((producer, _read_layer(self._graph, producer)))
        return self._last

    def add_route(self, indices: Sequence[int]) -> None:
        self.layers.append(CfgLayer("route", options={"layers": ",".join(map(str, indices))}))

    @property
    def _last(self) -> int:
        return len(self.layers) - 1

    def _place(self, node: Node, layer: CfgLayer) -> None:
        """Appends a layer whose sources are all in place."""
        sources = [self._indices[tensor] for tensor in layer.sources]
        is_first_convolution = len(self._indices) == 1 and "batch_normalize" in layer.options
        if self._graph.input in layer.sources and not is_first_convolution:
            raise self._graph.refusal(node, "reads the image, as only the first convolution can")
        if layer.kind == "route":
            self.add_route(sources)
        else:
            if max(sources) != self._last:
                self.add_route([max(sources)])
            if layer.kind == "shortcut":
                layer = replace(layer, options={"from": min(sources), **layer.options})
            self.layers.append(layer)
        self._indices[node.output] = self._last
