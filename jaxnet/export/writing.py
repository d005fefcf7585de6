"""`jaxnet.export_onnx`: a model as ONNX, with the metadata that its user needs."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from jaxnet.detection.predictions import class_names, last_head
from jaxnet.detection.thresholds import NMS_LIMIT, SCORE_THRESHOLD, require_fractions
from jaxnet.errors import JaxnetError, StrPath, warn
from jaxnet.export.measuring import ExportData, ExportFigures, warn_of_losses
from jaxnet.formats.datafile import read_data
from jaxnet.formats.files import atomic_write, require_writable
from jaxnet.formats.onnx_metadata import ONNX_EXPORT, ExportMetadata
from jaxnet.formats.outputs import require_replaceable
from jaxnet.interop.onnx_export import build_onnx, serialize
from jaxnet.interop.onnx_session import import_runtime
from jaxnet.network.model import Model
from jaxnet.tasks.detection_scores import COCO
from jaxnet.tasks.registry import choose_task


def export_onnx(
    model: Model,
    path: StrPath,
    threshold: float | None = None,
    *,
    nms: float | None = None,
    with_nms: bool = False,
    half: bool = False,
    int8: bool = False,
    data: StrPath | None = None,
) -> list[ExportFigures]:
    """Writes the model as ONNX. If ONNX Runtime is installed, it must first reproduce jaxnet's outputs.

    The input is float32 `[batch, channels, height, width]` in 0..1. A detector gives `boxes`
    (`[batch, n, 4]`, relative cx, cy, w, h) and `scores` (`[batch, n, classes]`), before NMS.

    Args:
        path: The file. Only an earlier export is replaced.
        threshold, nms: Go into the metadata, with the class names, the way to resize and any `pixel_range`.
        with_nms: Gives one output instead, `detections`: `[batch, 300, 6]`, rows `(x1, y1, x2, y2, score,
            class)` in fractions of the input, the best first, padded with zeros. It has the scores above
            `threshold` if that is given, and otherwise all above 0.001.
        half: Stores and computes the layers in float16.
        int8: Quantises the layers that bear it. It is calibrated on the training images of `data`.
        data: A `.data` file, on whose valid images a detector or a classifier is measured.

    Returns:
        With `data`, the figures of the float32 original and then, if it differs, of the file.
    """
    _check_options(model, with_nms, half, int8, data)
    require_replaceable(path, ONNX_EXPORT)
    require_writable(Path(path).parent)
    nms = NMS_LIMIT if nms is None else nms
    own_threshold = next(each for each in (threshold, model.threshold, SCORE_THRESHOLD) if each is not None)
    require_fractions(own_threshold, nms)
    least_score = min(COCO.score, own_threshold) if threshold is None else threshold
    plain = _metadata(model, own_threshold, nms)
    metadata = replace(
        plain,
        precision="int8" if int8 else "float16" if half else "float32",
        least_score=least_score if with_nms else None,
    )
    images = None if data is None else ExportData(model, read_data(data), metadata)
    calibration_images = images.calibration_images() if images and int8 else []

    proto = build_onnx(model, own_threshold)
    contents = {plain.form: serialize(proto, plain)}
    if metadata != plain:
        contents[metadata.form] = serialize(
            _convert(proto, metadata, calibration_images, model.spec.file), metadata
        )
    with atomic_write(path) as file:
        file.write(contents[metadata.form])

    figures = images.compare(contents, Path(path)) if images else []
    if len(figures) > 1 and (half or int8):
        original, reduced = figures
        warn_of_losses(original, reduced, is_int8=int8)
    return figures


def _check_options(model: Model, with_nms: bool, half: bool, int8: bool, data: StrPath | None) -> None:
    if half and int8:
        raise JaxnetError("half and int8 are two number formats; choose one")
    if int8 and data is None:
        raise JaxnetError("int8 is calibrated on your training images; give their .data file with --data")
    if int8:
        import_runtime("quantising to int8")
    if with_nms and last_head(model.spec).nms_exponent is not None:
        cause = "the cfg asks for DIoU-NMS, but ONNX has only plain NMS, which may drop a few more boxes"
        warn(cause, model.spec.file)


def _convert(proto: Any, metadata: ExportMetadata, calibration_images: list[Any], cfg: Path) -> Any:
    """Gives a float32 `onnx.ModelProto` the form that the metadata states."""
    # Not above, since these import `onnx`, which is an extra.
    from jaxnet.interop.int8.quantizing import quantize
    from jaxnet.interop.onnx_half import convert_to_half
    from jaxnet.interop.onnx_nms import append_nms

    if metadata.precision == "int8":
        proto = quantize(proto, calibration_images, cfg)
    elif metadata.precision == "float16":
        convert_to_half(proto, cfg)
    if metadata.least_score is not None and metadata.nms is not None:
        append_nms(proto, metadata.least_score, metadata.nms)
    return proto


def _metadata(model: Model, threshold: float, nms: float) -> ExportMetadata:
    spec = model.spec
    height, width, _ = spec.options.input_shape
    metadata = ExportMetadata(
        width=width, height=height, resize="none", names=model.names, pixel_range=spec.options.pixel_range
    )
    if spec.detectors:
        head = spec.detectors[-1]
        return replace(
            metadata,
            names=class_names(model),
            resize="letterbox" if spec.letter_box else "stretch",
            threshold=threshold,
            nms=nms,
            nms_exponent=head.nms_exponent,
            label_map=head.label_map or None,
        )
    try:
        return replace(metadata, resize=choose_task(spec).resize)
    except JaxnetError:  # a net that fits no task can still be exported
        return metadata
