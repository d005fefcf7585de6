"""On graphs that are built by hand, so that nothing is compiled."""

import logging
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

from jaxnet import JaxnetError
from jaxnet.export.editing import convert_to_half, copy_of, set_constants
from jaxnet.export.int8 import distortion, quantize, search
from jaxnet.export.int8_calibration import FloatNet, Layer, calibrate, rounded_weights
from jaxnet.interop.onnx_session import open_session, run_session

CFG = Path("net.cfg")
IMAGES = np.random.default_rng(0).random((4, 8, 8, 3), np.float32)
# The kinds of layer in yolov4-tiny, and the swish, depthwise convolution and shortcut of YOLOX.
NET = """
<ir_version: 7, opset_import: ["" : 13]>
net (float[batch, 3, 8, 8] images) => (float[batch, 4, 8, 8] output) {
    first = Conv (images, first_kernel, first_bias)
    a = Conv (first, a_kernel, a_bias)
    gate = Sigmoid (a)
    swish = Mul (a, gate)
    b = Conv <group = 8, pads = [1, 1, 1, 1]> (swish, b_kernel, b_bias)
    relu = Relu (b)
    c = Conv (relu, c_kernel, c_bias)
    leaky = LeakyRelu <alpha = 0.1> (c)
    part = Slice (leaky, start, end, axis)
    d = Conv <pads = [1, 1, 1, 1]> (part, d_kernel, d_bias)
    sum = Add (d, leaky)
    joined = Concat <axis = 1> (sum, leaky)
    pooled = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (joined)
    large = Resize <mode = "nearest"> (pooled, , scales)
    e = Conv (large, e_kernel, e_bias)
    last = Conv (e, last_kernel, last_bias)
    output = Tanh (last)
}
"""
KERNELS = {
    "first": (3, 3, 1, 1),
    "a": (8, 3, 1, 1),
    "b": (8, 1, 3, 3),
    "c": (32, 8, 1, 1),
    "d": (32, 16, 3, 3),
    "e": (8, 64, 1, 1),
    "last": (4, 8, 1, 1),
}


@pytest.fixture
def proto():
    proto = onnx.parser.parse_model(NET)
    rng = np.random.default_rng(0)
    constants = {"start": np.array([16]), "end": np.array([32]), "axis": np.array([1])}
    constants["scales"] = np.array([1, 1, 2, 2], np.float32)
    for name, shape in KERNELS.items():
        constants[f"{name}_kernel"] = rng.normal(0, np.prod(shape[1:]) ** -0.5, shape).astype(np.float32)
        constants[f"{name}_bias"] = rng.normal(0, 0.1, shape[0]).astype(np.float32)
    set_constants(proto.graph, constants)
    for node in proto.graph.node:
        node.name = f"to_{node.output[0]}"
    return proto


def output_of(proto):
    return run_session(open_session(proto.SerializeToString()), IMAGES)[0]


def kernel_types(proto):
    """The number format in which each convolution's kernel is stored."""
    stored = [tensor for tensor in proto.graph.initializer if len(tensor.dims) == 4]
    return {tensor.name.split("_")[0]: onnx.numpy_helper.to_array(tensor).dtype.name for tensor in stored}


def test_onnx_runtime_runs_one_unbroken_chain_of_int8(proto, tmp_path, monkeypatch):
    monkeypatch.setattr(logging.root, "handlers", [])
    quantized = quantize(proto, IMAGES, CFG)
    assert not logging.root.handlers
    onnx.checker.check_model(quantized, full_check=True)
    assert kernel_types(quantized) == dict.fromkeys("abcde", "int8") | {"first": "float32", "last": "float32"}
    np.testing.assert_allclose(output_of(quantized), output_of(proto), atol=0.1)

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "fused.onnx")
    onnxruntime.InferenceSession(quantized.SerializeToString(), options)
    operators = Counter(node.op_type for node in onnx.load(tmp_path / "fused.onnx").graph.node)
    assert (operators["QuantizeLinear"], operators["QLinearConv"], operators["DequantizeLinear"]) == (1, 5, 1)


def test_a_layer_whose_one_channel_drowns_the_others_stays_float(proto):
    constants = {name: value.copy() for name, value in FloatNet(proto).constants.items()}
    constants["a_bias"][0] = 500
    constants["b_kernel"][0] /= 500
    set_constants(proto.graph, constants)
    quantized = quantize(proto, IMAGES, CFG)
    types = kernel_types(quantized)
    assert [types[name] for name in "abcde"] == ["float32", "float32", "int8", "int8", "int8"]
    np.testing.assert_allclose(output_of(quantized), output_of(proto), atol=0.1)


def test_the_bias_makes_up_for_the_rounding_of_a_kernel(proto):
    net = FloatNet(proto)
    layer, *_ = net.layers
    kernel, bias = rounded_weights(net, layer, calibrate(net, IMAGES)).values()
    kernel_errors = (kernel - net.constants["a_kernel"])[:, :, 0, 0]
    inputs = IMAGES @ net.constants["first_kernel"][:, :, 0, 0].T + net.constants["first_bias"]
    uncorrected = (inputs @ kernel_errors.T).mean(axis=(0, 1, 2))
    assert np.abs(uncorrected).max() > 1e-4
    np.testing.assert_allclose(uncorrected + bias, net.constants["a_bias"], atol=1e-6)


@pytest.mark.parametrize("seed", range(10))
def test_the_search_finds_the_harmful_layers_within_its_trials_and_its_budget(seed):
    rng = np.random.default_rng(seed)
    layers = [Layer("", "", "", str(number), weights=1, multiplications=1) for number in range(100)]
    *harmful, too_large = rng.choice(100, 4, replace=False).tolist()
    layers[too_large] = layers[too_large]._replace(weights=50)
    harm = {layers[number]: rng.uniform(0.05, 0.5) for number in [*harmful, too_large]}
    trials = []

    def measure(some):
        trials.append(some)
        return sum(harm.get(layer, 1e-5) for layer in some)

    assert set(search(layers, measure, 60)) == {layers[number] for number in harmful}
    trials.clear()
    assert sum(layer.weights for layer in search(layers, measure, 12)) <= 14
    assert len(trials) <= 12


def test_distortion_counts_moved_boxes_by_their_scores():
    boxes = np.array([[[0.5, 0.5, 0.2, 0.2], [0.5, 0.5, np.inf, 0.2]]])
    scores = np.array([[[0.8], [0]]])
    moved = boxes + np.array([[[0.02, 0, 0, 0]]])
    assert distortion([moved, scores], [boxes, scores]) == pytest.approx(0.1**2)
    assert distortion([boxes, scores / 2], [boxes, scores]) == pytest.approx(0.5**2)


def test_half_converts_every_kernel_and_keeps_the_ends_float32(proto):
    half = copy_of(proto)
    convert_to_half(half, CFG)
    onnx.checker.check_model(half, full_check=True)
    assert set(kernel_types(half).values()) == {"float16"}
    assert [node.op_type for node in half.graph.node[-2:]] == ["Cast", "Tanh"]
    np.testing.assert_allclose(output_of(half), output_of(proto), atol=5e-3)


def test_numbers_beyond_a_format_are_refused(proto):
    set_constants(
        proto.graph, {name: np.full(KERNELS[name[0]], 1e30, np.float32) for name in ("a_kernel", "b_kernel")}
    )
    with pytest.raises(JaxnetError, match="not finite"):
        quantize(proto, IMAGES, CFG)
    with pytest.raises(JaxnetError, match="float16 ends at 65504"):
        convert_to_half(proto, CFG)
