"""Finds YOLOX's heads in a graph, and fits their box centres to a `[yolo]` layer.

YOLOX predicts a centre's offset from its cell without bounds, and `[yolo]` passes it through a sigmoid.
Stretched by a large `scale_x_y`, the sigmoid is nearly a straight line.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from jaxnet.errors import JaxnetError
from jaxnet.interop.yolox.convolutions import Convolution
from jaxnet.interop.yolox.graph import Graph, Node

# What may follow the heads: operators that arrange their rows, and those of the decoding.
_ARRANGING = ("Reshape", "Flatten", "Transpose", "Concat", "Squeeze", "Unsqueeze")
_DECODING = ("Slice", "Split", "Gather", "Add", "Mul", "Exp", "Expand", "ScatterND", "Cast")
# The least that serves is taken, since the scale also multiplies the rounding of the sigmoid.
_SCALES = (128, 256, 512, 1024, 2048, 4096)
_ALLOWED_ERROR = 1e-3  # in fractions of the input
_MARGIN = 2  # other images may give offsets so many times as far


class Head(NamedTuple):
    """The three convolutions that predict at one stride, and the Concat that joins them."""

    box: Node
    objectness: Node
    classes: Node
    joined: Node
    stride: int


def find_heads(graph: Graph) -> list[Head]:
    """The heads, from the finest to the coarsest."""
    heads = [head for node in graph.ancestors(graph.outputs) if (head := _match_head(graph, node))]
    if not heads:
        cause = "this is no YOLOX: no Concat joins convolutions for a box, an objectness and the classes"
        raise JaxnetError(f"{cause}; no other ONNX model can be imported", graph.path)
    for head in heads:
        if class_count(graph, head) != class_count(graph, heads[0]):
            raise graph.refusal(head.joined, "has another number of classes than the first head")
    return sorted(heads, key=lambda head: head.stride)


def class_count(graph: Graph, head: Head) -> int:
    return graph.shapes[head.classes.output][1]


def decodes_boxes(graph: Graph, heads: list[Head]) -> bool:
    """Whether the graph gives boxes in pixels, and not offsets in cells. Refuses any other ending."""
    body = set(graph.ancestors([head.joined.output for head in heads]))
    ending = [node for node in graph.ancestors(graph.outputs) if node not in body]
    cure = "export the model without NMS or other post-processing"
    for node in sorted(ending, key=lambda node: node.operator != "NonMaxSuppression"):
        if node.operator not in _ARRANGING + _DECODING:
            raise JaxnetError(f"{node.label} is no part of YOLOX's decoding; {cure}", graph.path)
    batch, _, height, width = graph.input_shape
    cells = sum((height // head.stride) * (width // head.stride) for head in heads)
    expected = [batch, cells, 5 + class_count(graph, heads[0])]
    shapes = [list(graph.shapes.get(output, ())) for output in graph.outputs]
    if shapes != [expected]:
        raise JaxnetError(f"YOLOX has one output {expected}, but this file has {shapes}; {cure}", graph.path)
    return any(node.operator == "Exp" for node in ending)


def _match_head(graph: Graph, node: Node) -> Head | None:
    """The head that ends in this node, if it joins a box, a sigmoid of one channel and another sigmoid."""
    if node.operator != "Concat" or len(node.inputs) != 3 or node.attributes["axis"] not in (1, -3):
        return None
    box = _convolution(graph, node.inputs[0])
    objectness = _convolution_before_sigmoid(graph, node.inputs[1])
    classes = _convolution_before_sigmoid(graph, node.inputs[2])
    if not (box and objectness and classes) or len(graph.shapes[node.output]) != 4:
        return None
    if graph.shapes[box.output][1] != 4 or graph.shapes[objectness.output][1] != 1:
        return None
    _, _, height, width = graph.input_shape
    _, _, rows, columns = graph.shapes[node.output]
    stride = height // rows
    if (rows * stride, columns * stride) != (height, width):
        raise graph.refusal(
            node, f"has {columns} x {rows} cells, which do not divide {width} x {height} evenly"
        )
    return Head(box, objectness, classes, node, stride)


def _convolution(graph: Graph, tensor: str) -> Node | None:
    node = graph.producer(tensor)
    return node if node and node.operator == "Conv" else None


def _convolution_before_sigmoid(graph: Graph, tensor: str) -> Node | None:
    node = graph.producer(tensor)
    return _convolution(graph, node.inputs[0]) if node and node.operator == "Sigmoid" else None


def choose_scale_x_y(graph: Graph, heads: list[Head], images: np.ndarray) -> int:
    """The scale under which the sigmoid is straight enough for offsets well beyond those of these images."""
    box_maps = graph.run_on_rgb(images, [head.box.output for head in heads])
    from_cell_middle = [np.abs(box_map[:, :2] - 0.5).max() for box_map in box_maps]
    offsets = _MARGIN * np.array(from_cell_middle, np.float64)
    cells_across = np.array([min(box_map.shape[2:]) for box_map in box_maps])
    for scale in _SCALES:
        shortfalls = offsets - scale / 2 * np.tanh(2 * offsets / scale)
        if (shortfalls / cells_across).max() <= _ALLOWED_ERROR:
            return scale
    return _SCALES[-1]


def for_stretched_sigmoid(box: Convolution, scale_x_y: int) -> Convolution:
    """Rescales the x and y filters, so that `[yolo]` makes YOLOX's offsets of their logits.

    Near 0, `[yolo]` turns a logit t into the offset 0.5 + t * scale_x_y / 4.
    """
    factor = np.array([4 / scale_x_y, 4 / scale_x_y, 1, 1])
    shift = np.array([0.5, 0.5, 0, 0])
    return replace(box, kernel=box.kernel * factor, bias=(box.bias - shift) * factor)
