"""Which parts of an exported net can be int8, and their scales as measured on images.

A *layer* here is a `Conv` node. The activations, sums and pools after it follow it into int8.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable
from math import prod
from typing import NamedTuple

import numpy as np
import onnx

from jaxnet.export.editing import before_weighted_nodes, constants_of, copy_of
from jaxnet.interop.onnx_session import open_session, run_session

# These only pick values, so their output keeps the scale of their input.
PICKING_OPERATORS = ("MaxPool", "Resize", "Slice")
_COMBINING_OPERATORS = ("Add", "Mul", "Concat")
_ACTIVATIONS = ("Relu", "Clip", "LeakyRelu", "Sigmoid")
_SATURATED = -6.0  # below this, swish and mish are within 0.015 of zero
_LEAST_SPAN = 1e-4
_LARGEST_WEIGHT = 64  # the quantiser's `reduce_range`


class Layer(NamedTuple):
    """A convolution, by the names of its tensors, with its count of weights and of multiplications."""

    input: str
    kernel: str
    bias: str
    output: str
    weights: int
    multiplications: int


class FloatNet:
    """A float32 export, which is never changed.

    Attributes:
        layers: The convolutions that may be quantised, in order. The first is left out, which with its few
            channels is faster in float. So are the last ones before each output: box offsets, sizes and
            scores differ too much to share one scale.
        readers: The nodes that read each tensor.
    """

    def __init__(self, proto: onnx.ModelProto) -> None:
        self.proto = proto
        graph = proto.graph
        self.input = graph.input[0].name
        self.constants = constants_of(graph)
        self.readers: dict[str, list[onnx.NodeProto]] = defaultdict(list)
        for node in graph.node:
            for name in node.input:
                self.readers[name].append(node)
        needed = before_weighted_nodes(graph)
        self._body = [node for node in graph.node if node.output[0] in needed]
        positions = _positions(proto)
        self.layers = []
        for node in self._body:
            if node.op_type == "Conv" and len(node.input) == 3 and node.input[0] != self.input:
                source, kernel, bias = node.input
                (output,) = node.output
                weights = self.constants[kernel].size
                self.layers.append(Layer(source, kernel, bias, output, weights, weights * positions[output]))

    def int8_nodes(self, layers: Collection[Layer]) -> list[onnx.NodeProto]:
        """The nodes of these layers, and all that has an int8 kernel and reads only from such nodes."""
        int8_tensors = {layer.output for layer in layers}
        for node in self._body:
            if node.op_type in _COMBINING_OPERATORS:
                follows = int8_tensors.issuperset(node.input)
            else:
                follows = node.op_type in PICKING_OPERATORS + _ACTIVATIONS and node.input[0] in int8_tensors
            if follows:
                int8_tensors.add(node.output[0])
        return [node for node in self._body if node.output[0] in int8_tensors]

    def int8_tensors(self, layers: Collection[Layer]) -> list[str]:
        """The feature maps that enter or leave `int8_nodes`."""
        names = [name for node in self.int8_nodes(layers) for name in (node.input[0], node.output[0])]
        return list(dict.fromkeys(names))


def _positions(proto: onnx.ModelProto) -> dict[str, int]:
    """The height times the width of each feature map."""
    inferred = onnx.shape_inference.infer_shapes(proto).graph.value_info
    return {
        tensor.name: prod(side.dim_value for side in tensor.type.tensor_type.shape.dim[2:])
        for tensor in inferred
    }


class Range(NamedTuple):
    """The values of a feature map that become 0 and 255. Zero lies between them."""

    low: float
    high: float

    @property
    def scale(self) -> float:
        return (self.high - self.low) / 255

    @property
    def zero_point(self) -> int:
        return round(-self.low / self.scale)


class Calibration(NamedTuple):
    """The range of each feature map that can be int8, and the means `[channels]` of each layer's input."""

    ranges: dict[str, Range]
    means: dict[str, np.ndarray]

    @property
    def is_finite(self) -> bool:
        return bool(np.isfinite(list(self.ranges.values())).all())


def calibrate(net: FloatNet, images: Iterable[np.ndarray]) -> Calibration:
    """Runs the net on float32 images `[height, width, channels]`.

    A range is the mean of the images' own ranges, so that one glaring image does not coarsen all others.
    """
    tensors = net.int8_tensors(net.layers)
    layer_inputs = list(dict.fromkeys(layer.input for layer in net.layers))
    reductions = [("ReduceMin", name) for name in tensors] + [("ReduceMax", name) for name in tensors]
    reductions += [("GlobalAveragePool", name) for name in layer_inputs]
    session = open_session(_with_outputs(net.proto, reductions).SerializeToString())
    of_each_image = [run_session(session, image[None]) for image in images]
    averages = {
        reduction: np.mean(values, axis=0).ravel()
        for reduction, values in zip(reductions, zip(*of_each_image, strict=True), strict=True)
    }
    ranges = {
        name: _range(net, name, averages["ReduceMin", name].item(), averages["ReduceMax", name].item())
        for name in tensors
    }
    for node in net.int8_nodes(net.layers):
        source, output = node.input[0], node.output[0]
        if node.op_type in PICKING_OPERATORS:
            ranges[output] = ranges[source]
        elif node.op_type in ("Relu", "Clip") and len(net.readers[source]) == 1:
            ranges[source] = ranges[output]
    return Calibration(ranges, {name: averages["GlobalAveragePool", name] for name in layer_inputs})


def rounded_weights(net: FloatNet, layer: Layer, calibration: Calibration) -> dict[str, np.ndarray]:
    """The kernel as int8 will have it, and a bias that makes up for the mean error of that.

    This is the bias correction of Nagel, van Baalen, Blankevoort and Welling (2019).
    """
    kernel = net.constants[layer.kernel]
    filters, group_channels, _, _ = kernel.shape
    steps = np.abs(kernel).max(axis=(1, 2, 3), keepdims=True) / _LARGEST_WEIGHT
    rounded = np.rint(kernel / steps.clip(np.finfo(np.float32).tiny)) * steps
    means_by_group = calibration.means[layer.input].reshape(-1, group_channels)
    means_by_filter = means_by_group.repeat(filters // len(means_by_group), axis=0)
    mean_errors = ((rounded - kernel).sum(axis=(2, 3)) * means_by_filter).sum(axis=1)
    return {layer.kernel: rounded, layer.bias: net.constants[layer.bias] - mean_errors}


def _range(net: FloatNet, name: str, low: float, high: float) -> Range:
    if _enters_swish_or_mish(net, name):
        low = max(low, _SATURATED)
    return Range(min(low, 0), max(high, _LEAST_SPAN))


def _enters_swish_or_mish(net: FloatNet, name: str) -> bool:
    """Whether the tensor is read only to be multiplied by a gate of itself."""
    if len(net.readers[name]) != 2:
        return False
    gate, product = net.readers[name]
    is_swish = gate.op_type == "Sigmoid" and gate.output[0] in product.input
    return product.op_type == "Mul" and (is_swish or gate.op_type == "Softplus")


def _with_outputs(proto: onnx.ModelProto, reductions: list[tuple[str, str]]) -> onnx.ModelProto:
    """A copy whose outputs are each `(operator, tensor)`, so that no whole feature map leaves the runtime."""
    measuring = copy_of(proto)
    graph = measuring.graph
    del graph.output[:]
    for operator, name in reductions:
        output = f"{operator}_of_{name}"
        graph.node.append(onnx.helper.make_node(operator, [name], [output]))
        graph.output.append(onnx.helper.make_tensor_value_info(output, onnx.TensorProto.FLOAT, None))
    return measuring
