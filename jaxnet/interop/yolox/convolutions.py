"""Reads ONNX's convolutions, and folds into them what Darknet has no layer for."""

from dataclasses import dataclass, replace

import numpy as np

from jaxnet.interop.yolox.graph import Graph, Node
from jaxnet.layers.ops.batch_norm import EPSILON

# The operators with which exporters write Focus. Each only moves pixels.
_MOVING_OPERATORS = ("Slice", "Concat", "Gather", "Reshape", "Transpose", "SpaceToDepth")


@dataclass(frozen=True)
class Convolution:
    """A square convolution with a bias.

    Attributes:
        source: The tensor that it reads.
        kernel: `[size, size, channels of a group, filters]`.
    """

    source: str
    kernel: np.ndarray
    bias: np.ndarray
    stride: int
    padding: int
    groups: int

    def plain_weights(self) -> dict[str, np.ndarray]:
        return {"kernel": self.kernel, "bias": self.bias}

    def weights_with_batch_norm(self) -> dict[str, np.ndarray]:
        """The same function as filters of norm 1 and a batch norm, with statistics yet to be measured."""
        norm = np.sqrt(np.square(self.kernel).sum(axis=(0, 1, 2)))
        return {
            "kernel": self.kernel / np.where(norm > 0, norm, 1),
            "bias": self.bias,
            "scale": norm,
            "mean": np.zeros_like(norm),
            "variance": np.full_like(norm, 1 - EPSILON),
        }


def read_convolution(graph: Graph, node: Node) -> Convolution:
    """Reads a Conv node, or a BatchNormalization together with the Conv before it."""
    if node.operator == "BatchNormalization":
        return _read_normalized(graph, node)
    kernel, *bias = _stored_operands(graph, node)
    if kernel.ndim != 4 or kernel.shape[2] != kernel.shape[3]:
        raise graph.refusal(node, "has a kernel that is not square")
    if set(node.attributes.get("dilations", [1])) != {1}:
        raise graph.refusal(node, "is dilated")
    stride, padding = read_stride_and_padding(graph, node, kernel.shape[2])
    return Convolution(
        source=node.inputs[0],
        kernel=kernel.transpose(2, 3, 1, 0),
        bias=bias[0] if bias else np.zeros(len(kernel)),
        stride=stride,
        padding=padding,
        groups=node.attributes.get("group", 1),
    )


def read_stride_and_padding(graph: Graph, node: Node, size: int) -> tuple[int, int]:
    """Those of a Conv or a MaxPool, which must be the same in all directions."""
    strides = set(node.attributes.get("strides", [1]))
    pads = set(node.attributes.get("pads", [0]))
    if node.attributes.get("auto_pad", "").startswith("SAME"):
        is_centred = strides == {1} and size % 2 == 1
        pads = {size // 2} if is_centred else set()
    if len(strides) != 1 or len(pads) != 1:
        raise graph.refusal(node, "has a stride or a padding that differs between the sides")
    return strides.pop(), pads.pop()


def reads_image(graph: Graph, convolution: Convolution) -> bool:
    """Whether no other convolution comes before this one."""
    return all(node.operator != "Conv" for node in graph.ancestors([convolution.source]))


def as_first_layer(graph: Graph, convolution: Convolution) -> Convolution:
    """Folds in Focus, and the mixing of Darknet's RGB in 0..1 into what the net takes.

    Focus turns each block of 2x2 pixels into 12 channels. A 3x3 convolution after it is a 6x6 one at
    stride 2 on the image.
    """
    block, origins = _trace_focus(graph, convolution.source)
    size, _, _, filters = convolution.kernel.shape
    kernel = np.zeros((size * block, size * block, 3, filters))
    for channel, (colour, row, column) in enumerate(origins):
        kernel[row::block, column::block, colour] += convolution.kernel[:, :, channel]
    return replace(
        convolution,
        source=graph.input,
        kernel=graph.pixel_format.mixing @ kernel,
        stride=convolution.stride * block,
        padding=convolution.padding * block,
    )


def _trace_focus(graph: Graph, tensor: str) -> tuple[int, list[tuple[int, int, int]]]:
    """The side of Focus's block, and where in a block each channel is from: its colour, row and column.

    It sends an image of numbered pixels through the graph, which works however the slices are written.
    """
    nodes = graph.ancestors([tensor])
    if not nodes:
        return 1, [(colour, 0, 0) for colour in range(3)]
    for node in nodes:
        if node.operator not in _MOVING_OPERATORS:
            raise graph.refusal(node, "changes the pixels before the first convolution")
    _, colours, height, width = graph.input_shape
    numbered = np.arange(colours * height * width, dtype=np.float32).reshape(colours, height, width)
    (moved,) = graph.run(numbered[None], [tensor])
    block = max(1, height // moved.shape[2])
    offsets = {numbered[origin]: origin for origin in np.ndindex(colours, block, block)}
    origins = []
    for channel in moved[0]:
        colour, row, column = offsets.get(channel.flat[0], (0, 0, 0))
        if not np.array_equal(channel, numbered[colour, row::block, column::block]):
            raise graph.refusal(nodes[-1], "arranges the pixels in another way than Focus does")
        origins.append((colour, row, column))
    return block, origins


def _read_normalized(graph: Graph, node: Node) -> Convolution:
    previous = graph.producer(node.inputs[0])
    if previous is None or previous.operator != "Conv":
        raise graph.refusal(node, "does not follow a convolution")
    convolution = read_convolution(graph, previous)
    scale, bias, mean, variance = _stored_operands(graph, node)
    gain = scale / np.sqrt(variance + node.attributes.get("epsilon", 1e-5))
    return replace(
        convolution, kernel=convolution.kernel * gain, bias=(convolution.bias - mean) * gain + bias
    )


def _stored_operands(graph: Graph, node: Node) -> list[np.ndarray]:
    """All operands but the first, in float64."""
    names = [name for name in node.inputs[1:] if name]
    if any(name not in graph.constants for name in names):
        raise graph.refusal(node, "has weights that depend on the image")
    operands = [graph.constants[name].astype(np.float64) for name in names]
    if not all(np.isfinite(operand).all() for operand in operands):
        raise graph.refusal(node, "has weights that are NaN or infinite")
    return operands
