"""An exported net in int8: finds the layers that must stay float, and has ONNX Runtime quantise the rest."""

import heapq
import logging
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from jaxnet.choices import OBB, POSE, SEGMENT
from jaxnet.errors import JaxnetError
from jaxnet.export.editing import copy_of, set_constants, set_nodes
from jaxnet.export.int8_calibration import (
    PICKING_OPERATORS,
    Calibration,
    FloatNet,
    Layer,
    calibrate,
    rounded_weights,
)
from jaxnet.formats.files import writing
from jaxnet.formats.shape_kind import ShapeKind
from jaxnet.interop.onnx_model import exported_shapes
from jaxnet.interop.onnx_session import channels_first, import_runtime, open_session, run_session
from jaxnet.shapes import Keypoints, Masks, OrientedBoxes, Shapes
from jaxnet.shapes.quadrangles import rotated_iou

_log = logging.getLogger("jaxnet")

Outputs = Sequence[np.ndarray]

_TRIAL_IMAGES = 8
_TRIAL_SHAPES = 64  # of each image: those of the best scores
_STEEPEST_GAUSSIAN = np.exp(-0.5)  # the greatest slope of exp(-x² / 2)
_HARMLESS = 0.015  # a `distortion`; it costs YOLOX-Nano about 0.005 of AP
# What may stay float, so that the file is still small and fast.
_MOST_FLOAT_WEIGHTS = 0.1
_MOST_FLOAT_MULTIPLICATIONS = 0.15
# The search makes fewer trials of a larger net.
_MULTIPLICATIONS_OF_ALL_TRIALS = 2e12
_LEAST_TRIALS = 12
_MOST_TRIALS = 60


def quantize(
    proto: onnx.ModelProto, images: Sequence[np.ndarray], cfg: Path, shapes: ShapeKind | None = None
) -> onnx.ModelProto:
    """The net in ONNX's QDQ form, with uint8 feature maps, and int8 kernels with a scale for each filter.

    Args:
        images: float32 `[height, width, channels]` each, like those that the net will see.
        shapes: What a detector gives after its boxes and scores.
    """
    net = FloatNet(proto)
    if not net.layers:
        cause = "has no convolution between its first and last layers to quantise"
        raise JaxnetError(f"{cause}; export without int8", cfg)
    _log.info("Calibrating on %d images, and looking for layers that need float32", len(images))
    calibration = calibrate(net, images)
    if not calibration.is_finite:
        raise JaxnetError("the net's feature maps are not finite on these images; train it for longer", cfg)
    trial_images = images[:: max(len(images) // _TRIAL_IMAGES, 1)][:_TRIAL_IMAGES]
    sensitive = _find_sensitive_layers(net, calibration, trial_images, shapes)
    layers = [layer for layer in net.layers if layer not in sensitive]
    convolutions = sum(node.op_type == "Conv" for node in proto.graph.node)
    message = "%d of %d convolutions are int8; the first, the last ones and %d sensitive ones stay float32"
    _log.info(message, len(layers), convolutions, len(sensitive))
    return _run_quantizer(net, layers, calibration, images[0])


def _run_quantizer(
    net: FloatNet, layers: Sequence[Layer], calibration: Calibration, image: np.ndarray
) -> onnx.ModelProto:
    """The quantiser insists on an image to calibrate on, although it is given every range."""
    import_runtime()
    from onnxruntime import quantization

    class OneImage(quantization.CalibrationDataReader):
        feeds = iter([{net.input: channels_first(image[None])}])

        def get_next(self) -> dict[str, np.ndarray] | None:
            return next(self.feeds, None)

    rounded = copy_of(net.proto)
    for layer in layers:
        set_constants(rounded.graph, rounded_weights(net, layer, calibration))
    nodes = net.int8_nodes(layers)
    with_inherited_scale = {node.output[0] for node in nodes if node.op_type in PICKING_OPERATORS}
    ranges = {name: calibration.ranges[name] for name in net.int8_tensors(layers)}
    overrides = {
        name: [{"rmin": np.float32(low), "rmax": np.float32(high)}]
        for name, (low, high) in ranges.items()
        if name not in with_inherited_scale
    }
    with writing(tempfile.gettempdir()), tempfile.TemporaryDirectory() as folder, _root_logger_kept():
        source = Path(folder, "float32.onnx")
        result = Path(folder, "int8.onnx")
        onnx.save(rounded, source)
        quantization.quantize_static(
            source,
            result,
            OneImage(),
            quant_format=quantization.QuantFormat.QDQ,
            op_types_to_quantize=sorted({node.op_type for node in nodes}),
            nodes_to_quantize=[node.name for node in nodes],
            per_channel=True,
            reduce_range=True,  # or sums of products would saturate on an x86 CPU without VNNI
            activation_type=quantization.QuantType.QUInt8,
            weight_type=quantization.QuantType.QInt8,
            extra_options={"TensorQuantOverrides": overrides},
        )
        graph = onnx.load(result).graph
    del graph.value_info[:]  # inferred shapes, which only take room
    rounded.graph.CopyFrom(graph)  # and so the file keeps jaxnet as its producer
    return rounded


@contextmanager
def _root_logger_kept() -> Iterator[None]:
    """The quantiser logs advice to the root logger. One without a handler would print it, ever after too."""
    handler = logging.NullHandler()
    logging.root.addHandler(handler)
    try:
        yield
    finally:
        logging.root.removeHandler(handler)


def _find_sensitive_layers(
    net: FloatNet, calibration: Calibration, images: Sequence[np.ndarray], shapes: ShapeKind | None
) -> list[Layer]:
    """The layers to keep in float, judged by the outputs for some images."""

    def outputs(int8_layers: Sequence[Layer]) -> Outputs:
        content = _with_rounding(net, int8_layers, calibration).SerializeToString()
        session = open_session(content, fuse_int8=False)
        of_each_image = [run_session(session, image[None]) for image in images]
        return [np.concatenate(parts) for parts in zip(*of_each_image, strict=True)]

    expected = outputs([])
    trial_cost = len(images) * sum(layer.multiplications for layer in net.layers)
    trials = int(np.clip(_MULTIPLICATIONS_OF_ALL_TRIALS / max(trial_cost, 1), _LEAST_TRIALS, _MOST_TRIALS))
    return search(net.layers, lambda layers: distortion(outputs(layers), expected, shapes), trials)


def search(layers: Sequence[Layer], measure: Callable[[Sequence[Layer]], float], trials: int) -> list[Layer]:
    """Halves the most harmful run of layers, again and again, and takes out the single layers that result.

    The distortions of runs roughly add up, so it stops when those that are left are harmless together.

    Args:
        measure: The distortion if only the given layers are int8.
        trials: The most calls of `measure`. After those, a run is taken out whole or not at all.
    """
    runs = [(-measure(layers), 0, len(layers))]  # a heap, so the most harmful comes first
    trials -= 1
    sensitive: list[Layer] = []
    while -sum(negated_distortion for negated_distortion, _, _ in runs) > _HARMLESS:
        _, start, end = heapq.heappop(runs)
        if end - start > 1 and trials >= 2:
            middle = (start + end) // 2
            for half_start, half_end in ((start, middle), (middle, end)):
                heapq.heappush(runs, (-measure(layers[half_start:half_end]), half_start, half_end))
            trials -= 2
        elif _may_stay_float([*sensitive, *layers[start:end]], layers):
            sensitive += layers[start:end]
    return sensitive


def distortion(found: Outputs, expected: Outputs, shapes: ShapeKind | None = None) -> float:
    """The squared error of the scores, or of any other output, as a share of their squares.

    A box or a shape that moves by a share of its size counts as if its score had changed by that share.
    """
    is_detector = len(expected) > 1
    place = 1 if is_detector else 0
    scores = expected[place].astype(np.float64)
    error = np.square(found[place] - scores).sum()
    if is_detector:
        boxes = expected[0].astype(np.float64)
        sides = np.tile(np.abs(boxes[..., 2:]), 2).clip(1e-6)
        with np.errstate(invalid="ignore"):  # an untrained net has infinite boxes
            shifts = np.fmin((np.abs(found[0] - boxes) / sides).sum(axis=2), 1)
        if shapes:
            shifts = np.fmax(shifts, _shape_shifts(found, expected, shapes))
        error += (np.square(shifts) * np.square(scores).sum(axis=2)).sum()
    return float(error / max(np.square(scores).sum(), 1e-30))


def _shape_shifts(found: Outputs, expected: Outputs, kind: ShapeKind) -> np.ndarray:
    """`[images, slots]`: how far the shapes of the best slots have changed, from 0 to 1."""

    def finished(outputs: Outputs, image: int, slots: np.ndarray) -> Shapes:
        boxes, _, *rest = (output[image] for output in outputs)
        return exported_shapes(kind, boxes, *rest)[slots].finished()

    boxes, scores, *_ = expected
    shifts = np.zeros(scores.shape[:2])
    for image, best_scores in enumerate(scores.max(axis=2)):
        slots = np.argsort(best_scores)[-_TRIAL_SHAPES:]
        with np.errstate(all="ignore"):  # an untrained net has infinite boxes
            pair = finished(found, image, slots), finished(expected, image, slots)
            shifts[image, slots] = _SHAPE_SHIFTS[kind.task](*pair, boxes[image, slots, 2:])
    return np.fmin(shifts, 1)


def _keypoint_shifts(found: Keypoints, expected: Keypoints, sizes: np.ndarray) -> np.ndarray:
    """The most that the keypoint similarity with any label can change."""
    distances = np.linalg.norm((found.points - expected.points)[..., :2], axis=2)
    spreads = 2 * np.outer(np.sqrt(sizes.prod(axis=1)), expected.kind.sigmas)
    visible = expected.points[..., 2]
    return _STEEPEST_GAUSSIAN * (distances / spreads * visible).sum(axis=1) / visible.sum(axis=1)


def _corner_shifts(found: OrientedBoxes, expected: OrientedBoxes, sizes: np.ndarray) -> np.ndarray:
    return 1 - rotated_iou(found.corners, expected.corners).diagonal()


def _mask_shifts(found: Masks, expected: Masks, sizes: np.ndarray) -> np.ndarray:
    union = np.maximum(found.patches, expected.patches).sum(axis=(1, 2))
    return np.abs(found.patches - expected.patches).sum(axis=(1, 2)) / union


_SHAPE_SHIFTS: dict[str, Callable[[Any, Any, np.ndarray], np.ndarray]] = {
    POSE: _keypoint_shifts,
    OBB: _corner_shifts,
    SEGMENT: _mask_shifts,
}


def _may_stay_float(some: Sequence[Layer], layers: Sequence[Layer]) -> bool:
    def share(count: Callable[[Layer], int]) -> float:
        return sum(map(count, some)) / max(sum(map(count, layers)), 1)

    is_small = share(lambda layer: layer.weights) <= _MOST_FLOAT_WEIGHTS
    is_fast = share(lambda layer: layer.multiplications) <= _MOST_FLOAT_MULTIPLICATIONS
    return is_small and is_fast


def _with_rounding(net: FloatNet, layers: Sequence[Layer], calibration: Calibration) -> onnx.ModelProto:
    """The float net with the rounding that int8 would bring to these layers.

    It is built in a small part of the time that the quantiser takes.
    """
    proto = copy_of(net.proto)
    rounded_tensors = set(net.int8_tensors(layers))
    constants: dict[str, np.ndarray] = {}
    for layer in layers:
        constants |= rounded_weights(net, layer, calibration)
    nodes = []
    for node in proto.graph.node:
        nodes.append(node)
        (name,) = node.output
        if name in rounded_tensors:
            exact, as_bytes, scale, zero = (f"{name}_{part}" for part in ("exact", "bytes", "scale", "zero"))
            constants[scale] = np.array(calibration.ranges[name].scale, np.float32)
            constants[zero] = np.array(calibration.ranges[name].zero_point, np.uint8)
            node.output[0] = exact
            nodes.append(onnx.helper.make_node("QuantizeLinear", [exact, scale, zero], [as_bytes]))
            nodes.append(onnx.helper.make_node("DequantizeLinear", [as_bytes, scale, zero], [name]))
    set_nodes(proto.graph, nodes)
    set_constants(proto.graph, constants)
    return proto
