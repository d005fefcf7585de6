"""`jaxnet.export_onnx`: a model as ONNX, with the metadata that its user needs."""

import logging
import math
from dataclasses import replace
from pathlib import Path

import numpy as np

from jaxnet.detection.net_detector import NetDetector, last_head
from jaxnet.detection.selection import NMS_LIMIT, SCORE_THRESHOLD, require_fractions
from jaxnet.errors import JaxnetError, StrPath
from jaxnet.evaluation import open_to_score
from jaxnet.export.measuring import ExportData, ExportFigures, judge_reduced_form, most_objects
from jaxnet.export.raw_heads import describe_heads, describe_input
from jaxnet.extras import require
from jaxnet.formats.datafile import DataFile, data_beside
from jaxnet.formats.files import atomic_write, require_writable
from jaxnet.formats.onnx_metadata import ONNX_EXPORT, ExportMetadata
from jaxnet.formats.outputs import require_replaceable
from jaxnet.interop.onnx_session import import_runtime
from jaxnet.network.model import Model, require_net
from jaxnet.shapes import shape_type
from jaxnet.tasks.registry import choose_task
from jaxnet.tasks.scoring import COCO

_log = logging.getLogger("jaxnet")

_LARGEST_BATCH = 1024
_FEWEST_ROWS = 300
_MOST_ROWS = 1_000_000
_ROWS_PER_OBJECT = 2  # leaves room for false boxes, and for a fuller image than the data has


def export_onnx(
    model: Model,
    path: StrPath,
    threshold: float | None = None,
    *,
    nms: float | None = None,
    with_nms: bool = False,
    max_detections: int | None = None,
    raw_heads: bool = False,
    batch: int | None = None,
    half: bool = False,
    int8: bool = False,
    data: StrPath | None = None,
) -> list[ExportFigures]:
    """Writes the model as ONNX. If ONNX Runtime is installed, it must first reproduce jaxnet's outputs.

    The input is float32 `[batch, channels, height, width]` in 0..1. A detector gives `boxes`
    (`[batch, n, 4]`, relative cx, cy, w, h) and `scores` (`[batch, n, classes]`), before NMS. Any
    keypoints, oriented boxes or masks follow as further outputs, in every form.

    Args:
        path: The file. Only an earlier export is replaced, and not by one that scores notably below float32.
        threshold, nms: Go into the metadata, with the class names, the way to resize and any `pixel_range`.
        with_nms: Gives one output instead, `detections`: `[batch, rows, 6]`, rows `(x1, y1, x2, y2, score,
            class)` in fractions of the input, the best first, padded with zeros. It has the scores above
            `threshold` if that is given, and otherwise all above 0.001.
        max_detections: The number of those rows, which implies `with_nms`. By default it is twice the objects
            of the most crowded image of `data`, or of the `.data` file beside the cfg, and at least 300.
        raw_heads: Gives the feature maps that enter the heads instead, `head_0`, `head_1` and so on. The
            metadata says how to decode them.
        batch: Fixes the batch size, and with it the shapes of the input and all outputs.
        half: Stores and computes the layers in float16.
        int8: Quantises the layers that bear it. It is calibrated on the training images of `data`.
        data: A `.data` file or a folder, on whose valid images a detector or a classifier is measured.

    Returns:
        With `data`, the figures of the float32 original and then, if it differs, of the file.
    """
    require_net(model)
    with_nms = with_nms or max_detections is not None
    if raw_heads and with_nms:
        cure = "leave out --raw-heads, or --with-nms and --max-detections"
        raise JaxnetError(f"raw heads end before the boxes that NMS needs; {cure}")
    _check_options(model, with_nms, half, int8, data)
    if batch is not None and batch not in range(1, _LARGEST_BATCH + 1):
        raise JaxnetError(f"batch must be a whole number from 1 to {_LARGEST_BATCH}, not {batch}")
    if max_detections is not None and not 1 <= max_detections <= _MOST_ROWS:
        raise JaxnetError(f"max_detections must be from 1 to {_MOST_ROWS:,}, not {max_detections}")
    require_replaceable(path, ONNX_EXPORT)
    require_writable(Path(path).parent)
    nms = NMS_LIMIT if nms is None else nms
    kept_threshold = model.tile_threshold if model.spec.tiled else model.threshold
    own_threshold = next(each for each in (threshold, kept_threshold, SCORE_THRESHOLD) if each is not None)
    require_fractions(own_threshold, nms)
    least_score = min(COCO.score, own_threshold) if threshold is None else threshold
    data_file = None if data is None else open_to_score(model, data)
    metadata = replace(
        _metadata(model, own_threshold, nms),
        precision="int8" if int8 else "float16" if half else "float32",
        least_score=least_score if with_nms else None,
        max_detections=int(max_detections or _rows_for(model, data_file)) if with_nms else None,
        batch=int(batch) if batch else None,
        heads=describe_heads(model.spec) if raw_heads else None,
        input=describe_input(model.spec) if raw_heads else None,
    )
    images = None if data_file is None else ExportData(model, data_file, metadata)
    calibration_images = images.calibration_images() if images and int8 else []

    contents = _build_forms(model, own_threshold, metadata, calibration_images)
    figures = images.compare(contents, Path(path)) if images else []
    if len(figures) > 1 and (half or int8):
        original, reduced = figures
        judge_reduced_form(original, reduced, Path(path), metadata)
    with atomic_write(path) as file:
        file.write(contents[metadata.form])
    if metadata.tiled:
        _log.info(
            "The file takes tiles of %d x %d at full resolution. jaxnet cuts and merges them; "
            "another program must do so itself",
            metadata.width,
            metadata.height,
        )
    return figures


def _check_options(model: Model, with_nms: bool, half: bool, int8: bool, data: StrPath | None) -> None:
    require("onnx", "onnx", "exporting to ONNX")
    if half and int8:
        raise JaxnetError("half and int8 are two number formats; choose one")
    if int8 and data is None:
        raise JaxnetError("int8 is calibrated on your training images; give their .data file with --data")
    if int8:
        import_runtime("quantising to int8")
    if with_nms and _nms_exponent(model) is not None and model.spec.letter_box:
        cause = "DIoU-NMS measures distances in the photo, whose shape a letterboxed net does not know"
        cure = "export without --with-nms, or build plain NMS in with --set nms_kind=default"
        raise JaxnetError(f"{cause}; {cure}", model.spec.file)


def _nms_exponent(model: Model) -> float | None:
    """That of DIoU-NMS, which oriented boxes do not take."""
    kind = model.spec.options.shapes
    return None if kind and shape_type(kind).replaces_box else last_head(model.spec).nms_exponent


def _rows_for(model: Model, data: StrPath | DataFile | None) -> int:
    """How many detections to leave room for, in whole hundreds."""
    data = data or data_beside(model.spec.file)
    objects = most_objects(model, data) if data else 0
    rows = max(100 * math.ceil(_ROWS_PER_OBJECT * objects / 100), _FEWEST_ROWS)
    if rows > _FEWEST_ROWS:
        _log.info(
            "The file has room for %d detections, since an image of the data has %d objects", rows, objects
        )
    return rows


def _build_forms(
    model: Model, threshold: float, metadata: ExportMetadata, calibration_images: list[np.ndarray]
) -> dict[str, bytes]:
    """The file in plain float32, and in the form that the metadata states. The keys name the forms."""
    import onnx  # not above, since it is an extra

    from jaxnet.export import editing, graph, int8, nms

    proto = graph.build_onnx(model, threshold)
    plain = metadata.plain()
    onnx.helper.set_model_props(proto, plain.as_properties())
    plain_content = proto.SerializeToString()
    heads = graph.declare_heads(model.spec)
    if metadata.heads:
        decoder = editing.part_between(proto, heads, proto.graph.output)
        metadata = replace(metadata, decoder=decoder.SerializeToString())
    if metadata.precision == "int8":  # before the cut, since its trials judge boxes and scores
        proto = int8.quantize(proto, calibration_images, model.spec.file, metadata.shapes)
    if metadata.heads:
        proto = editing.part_between(proto, proto.graph.input, heads)
    if metadata.precision == "float16":
        editing.convert_to_half(proto, model.spec.file)
    if metadata.batch:
        editing.fix_batch(proto.graph, metadata.batch)
    if metadata.max_detections and metadata.least_score is not None and metadata.nms is not None:
        rows = metadata.max_detections
        shape_head = model.spec.shape_head
        nms.append_nms(proto, rows, metadata.least_score, metadata.nms, metadata.nms_exponent, shape_head)
    onnx.helper.set_model_props(proto, metadata.as_properties())
    return {plain.form: plain_content, metadata.form: proto.SerializeToString()}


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
            names=NetDetector(model).class_names,
            resize="letterbox" if spec.letter_box else "stretch",
            tiled=spec.tiled or None,
            threshold=threshold,
            nms=nms,
            nms_exponent=_nms_exponent(model),
            label_map=head.label_map or None,
            shapes=spec.options.shapes,
        )
    try:
        return replace(metadata, resize=choose_task(spec).resize)
    except JaxnetError:  # a net that fits no task can still be exported
        return metadata
