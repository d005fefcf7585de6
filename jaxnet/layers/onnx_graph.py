"""ONNX expressions, built without importing `onnx`. Feature maps are `[batch, channels, height, width]`."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

OPSET = 13  # old enough for OpenCV, TensorRT and phones
_LEAST_DIVISOR = 1e-20

Weights = Mapping[str, np.ndarray]


@dataclass(frozen=True, eq=False, repr=False)
class Node:
    """An operator applied to other nodes and to constants. Arithmetic on it builds further nodes."""

    operator: str
    inputs: tuple["Node | np.ndarray | None", ...] = ()
    attributes: Mapping[str, Any] = field(default_factory=dict)

    __array_ufunc__ = None  # so that an array on the left leaves the operation to us

    def op(self, operator: str, *others: "Node | ArrayLike | None", **attributes: Any) -> "Node":
        """Applies an ONNX operator, with this node as its first input. `None` skips an optional input."""
        return Node(operator, (self, *map(_operand, others)), attributes)

    def __add__(self, other: "Node | ArrayLike") -> "Node":
        return self if _is_scalar(other, 0) else self.op("Add", _float_operand(other))

    def __mul__(self, other: "Node | ArrayLike") -> "Node":
        return self if _is_scalar(other, 1) else self.op("Mul", _float_operand(other))

    def __sub__(self, other: "Node | ArrayLike") -> "Node":
        return self.op("Sub", _float_operand(other))

    def __truediv__(self, other: "Node") -> "Node":
        return self.op("Div", other)

    def __matmul__(self, other: "Node | ArrayLike") -> "Node":
        return self.op("MatMul", _float_operand(other))

    def __rmatmul__(self, other: ArrayLike) -> "Node":
        return Node("MatMul", (_float_operand(other), self))

    def __neg__(self) -> "Node":
        return self.op("Neg")

    __radd__, __rmul__ = __add__, __mul__

    def clip(self, low: float, high: float) -> "Node":
        return self.op("Clip", float(low), float(high))

    def above(self, limit: float) -> "Node":
        """1 where the value is above the limit, and 0 elsewhere."""
        return (self - limit).op("Sign").op("Relu")

    def reshape(self, *sides: int) -> "Node":
        """Reshapes to `[batch, *sides]`."""
        return self.op("Reshape", [-1, *sides])

    def unflatten(self, shape: tuple[int, int, int]) -> "Node":
        """Reshapes values in Darknet's order to a feature map of `(height, width, channels)`."""
        height, width, channels = shape
        return self.reshape(channels, height, width)

    def unsqueeze(self, axis: int) -> "Node":
        return self.op("Unsqueeze", [axis])

    def transpose(self, *axes: int) -> "Node":
        return self.op("Transpose", perm=axes)

    def slice(self, axis: int, start: int, end: int, step: int = 1) -> "Node":
        return self.op("Slice", [start], [end], [axis], [step])

    def take(self, axis: int, indices: ArrayLike) -> "Node":
        return self.op("Gather", indices, axis=axis)

    def pad_end(self, *after: int, value: float = 0) -> "Node":
        """Pads the end of each axis but the batch, by one count for each."""
        if not any(after):
            return self
        starts = [0] * (1 + len(after))
        ends = [0, *after]
        return self.op("Pad", starts + ends, float(value), mode="constant")  # pnnx needs the default said

    def sum(self, axis: int) -> "Node":
        """Sums along an axis, which stays with length 1."""
        return self.op("ReduceSum", [axis])

    def max(self, axis: int) -> "Node":
        """The maximum along an axis, which stays with length 1."""
        return self.op("ReduceMax", axes=[axis])


class Output(NamedTuple):
    """An output of the graph, and its shape without the batch axis."""

    node: Node
    shape: tuple[int, ...]


def arctan2(y: Node, x: Node) -> Node:
    """numpy's function, for which ONNX has no operator."""
    on_the_right = (y / x.op("Abs").op("Max", _LEAST_DIVISOR)).op("Atan")
    half_turn = (-y).above(0) * (-2 * np.pi) + np.pi
    return on_the_right + (-x).above(0) * (half_turn - 2 * on_the_right)


def concatenate(axis: int, *parts: Node) -> Node:
    """Concatenates the parts along an axis."""
    first, *rest = parts
    return first.op("Concat", *rest, axis=axis) if rest else first


def per_channel(values: ArrayLike) -> np.ndarray:
    """Shapes a constant with one value for each channel, to broadcast against a feature map."""
    return np.reshape(values, (1, -1, 1, 1))


def _operand(value: Node | ArrayLike | None) -> Node | np.ndarray | None:
    """Gives a constant one of the two types that the graph uses: int64 or float32."""
    if value is None or isinstance(value, Node):
        return value
    array = np.asarray(value)
    return array.astype(np.int64 if array.dtype.kind in "iu" else np.float32)


def _float_operand(value: Node | ArrayLike) -> Node | np.ndarray:
    return value if isinstance(value, Node) else np.asarray(value, np.float32)


def _is_scalar(value: Node | ArrayLike, number: float) -> bool:
    return isinstance(value, int | float) and value == number
