"""Builds a small YOLOX as ONNX, with random weights and meaningless names, as several exporters would."""

from dataclasses import dataclass

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

WIDTH = 4  # the channels of the stem
CLASSES = 3
STRIDES = (8, 16, 32)


@dataclass(frozen=True)
class Style:
    """How the net is built and exported.

    Attributes:
        verbose: Weights come from Constant nodes, Identity nodes lie between, and batch norm is not fused.
        reach: About how far the centres lie from their cells, in cells.
        pixel_spread: About how far the values of the pixels that it is made for lie apart.
    """

    opset: int = 11
    activation: str = "SiLU"
    depth: int = 1
    height: int = 64
    width: int = 96
    batch: int | str = 1
    verbose: bool = False
    decoded: bool = False
    reach: float = 0.5
    pixel_spread: float = 128


def tiny_yolox(style):
    """The `onnx.ModelProto`. Styles that differ only in how they export give the same function."""
    return _Builder(style).build()


class _Builder:
    def __init__(self, style):
        self.style = style
        self.weights_rng = np.random.default_rng(0)
        self.names_rng = np.random.default_rng(1)
        self.nodes = []
        self.initializers = []
        self.channels = {}

    def build(self):
        style = self.style
        image = self.name()
        x = self.conv(self.focus(image), WIDTH, 3, gain=1 / style.pixel_spread)
        x = self.csp(self.conv(x, 2 * WIDTH, 3, stride=2), style.depth)
        fine = self.conv(x, 2 * WIDTH, 3, stride=2)
        middle = self.conv(fine, 3 * WIDTH, 3, stride=2)
        coarse = self.pyramid_pool(self.conv(middle, 4 * WIDTH, 3, stride=2))
        middle = self.conv(self.concat(self.upsample(coarse), middle), 3 * WIDTH, 1)
        fine = self.conv(self.concat(self.upsample(middle), fine), 2 * WIDTH, 1)
        coarse = self.conv(self.concat(self.conv(middle, WIDTH, 3, stride=2), coarse), 4 * WIDTH, 1)
        flat_heads = [self.flatten(self.head(x)) for x in (fine, middle, coarse)]
        rows = self.op("Transpose", self.op("Concat", *flat_heads, axis=2), perm=[0, 2, 1])
        if style.decoded:
            rows = self.decode(rows)
        shape = [style.batch, 3, style.height, style.width]
        graph = helper.make_graph(
            self.nodes,
            "net",
            [helper.make_tensor_value_info(image, TensorProto.FLOAT, shape)],
            [helper.make_tensor_value_info(rows, TensorProto.FLOAT, [style.batch, None, 5 + CLASSES])],
            self.initializers,
        )
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", style.opset)], ir_version=8)
        onnx.checker.check_model(model)
        return model

    def name(self):
        return self.names_rng.bytes(6).hex()

    def op(self, operator, *inputs, **attributes):
        output = self.name()
        self.nodes.append(helper.make_node(operator, inputs, [output], self.name(), **attributes))
        if self.style.verbose and operator != "Identity":
            output = self.op("Identity", output)
        self.channels[output] = self.channels.get(inputs[0]) if inputs else None
        return output

    def constant(self, value, dtype=np.float32):
        tensor = numpy_helper.from_array(np.asarray(value, dtype), self.name())
        if self.style.verbose:
            return self.op("Constant", value=tensor)
        self.initializers.append(tensor)
        return tensor.name

    def integers(self, *lists):
        return [self.constant(values, np.int64) for values in lists]

    def concat(self, *parts):
        joined = self.op("Concat", *parts, axis=1)
        self.channels[joined] = sum(self.channels[part] for part in parts)
        return joined

    def focus(self, image):
        self.channels[image] = 3
        return self.concat(*(self.every_other(image, *start) for start in [(0, 0), (1, 0), (0, 1), (1, 1)]))

    def every_other(self, image, row, column):
        end = 2**31
        if self.style.opset < 10:  # Slice has no steps yet
            rows, columns = self.integers(
                range(row, self.style.height, 2), range(column, self.style.width, 2)
            )
            return self.op("Gather", self.op("Gather", image, rows, axis=2), columns, axis=3)
        if self.style.opset >= 13:
            return self.op("Slice", image, *self.integers([row, column], [end, end], [-2, -1], [2, 2]))
        rows = self.op("Slice", image, *self.integers([row], [end], [2], [2]))
        return self.op("Slice", rows, *self.integers([column], [end], [3], [2]))

    def linear(self, x, kernel, bias, stride=1):
        operands = [self.constant(value) for value in (kernel, bias) if value is not None]
        y = self.op("Conv", x, *operands, strides=[stride] * 2, pads=[kernel.shape[2] // 2] * 4)
        self.channels[y] = len(kernel)
        return y

    def random_kernel(self, x, filters, size):
        shape = (filters, self.channels[x], size, size)
        return self.weights_rng.normal(size=shape) / np.sqrt(np.prod(shape[1:]))

    def conv(self, x, filters, size, stride=1, gain=1.3):
        kernel = gain * self.random_kernel(x, filters, size)
        kernel[0] *= size == 3  # a dead filter, as pruning leaves them
        scale, variance = self.weights_rng.uniform(0.7, 1.3, (2, filters))
        bias, mean = self.weights_rng.normal(0, 0.2, (2, filters))
        if self.style.verbose:
            norm = map(self.constant, (scale, bias, mean, variance))
            y = self.op("BatchNormalization", self.linear(x, kernel, None, stride), *norm, epsilon=1e-3)
        else:
            factor = scale / np.sqrt(variance + 1e-3)
            y = self.linear(x, kernel * factor[:, None, None, None], bias - mean * factor, stride)
        if self.style.activation == "SiLU":
            sigmoid = self.op("Sigmoid", y)
            return self.op("Mul", sigmoid, y) if self.style.verbose else self.op("Mul", y, sigmoid)
        attributes = {"alpha": 0.1} if self.style.activation == "LeakyRelu" else {}
        return self.op(self.style.activation, y, **attributes)

    def csp(self, x, depth):
        main = self.conv(x, WIDTH, 1)
        bypass = self.conv(x, WIDTH, 1)
        for _ in range(depth):
            residual = self.conv(main, WIDTH, 3, gain=0.5)
            main = self.op("Add", main, residual) if self.style.verbose else self.op("Add", residual, main)
        return self.concat(main, bypass)

    def pyramid_pool(self, x):
        pools = [self.op("MaxPool", x, kernel_shape=[size] * 2, pads=[size // 2] * 4) for size in (3, 5)]
        return self.conv(self.concat(x, *pools), self.channels[x], 1)

    def upsample(self, x):
        if self.style.opset < 10:
            return self.op("Upsample", x, self.constant([1, 1, 2, 2]), mode="nearest")
        if self.style.opset < 13:
            return self.op("Resize", x, self.constant([]), self.constant([1, 1, 2, 2]), mode="nearest")
        sizes = self.op("Mul", self.op("Shape", x), *self.integers([1, 1, 2, 2]))
        return self.op("Resize", x, "", "", sizes, mode="nearest")

    def head(self, x):
        def predict(branch, bias):
            return self.linear(branch, self.random_kernel(branch, len(bias), 1), bias)

        classes = predict(self.conv(x, WIDTH, 3), np.zeros(CLASSES))
        box_branch = self.conv(x, WIDTH, 3)
        box = predict(box_branch, np.array([self.style.reach, -self.style.reach, 0, 0]))
        objectness = predict(box_branch, np.ones(1))
        return self.concat(box, self.op("Sigmoid", objectness), self.op("Sigmoid", classes))

    def flatten(self, x):
        batch = self.op("Gather", self.op("Shape", x), *self.integers([0]))
        return self.op("Reshape", x, self.op("Concat", batch, *self.integers([5 + CLASSES, -1]), axis=0))

    def decode(self, rows):
        def columns(start, end):
            return self.op("Slice", rows, *self.integers([start], [end], [2]))

        corners, strides = map(self.constant, cell_grid(self.style.height, self.style.width))
        centres = self.op("Mul", self.op("Add", columns(0, 2), corners), strides)
        sizes = self.op("Mul", self.op("Exp", columns(2, 4)), strides)
        return self.op("Concat", centres, sizes, columns(4, 5 + CLASSES), axis=2)


def cell_grid(height, width):
    """Each cell's column and row `[cells, 2]`, and its stride `[cells, 1]`."""
    cells = [(x, y, s) for s in STRIDES for y in range(height // s) for x in range(width // s)]
    return np.split(np.array(cells), [2], axis=1)
