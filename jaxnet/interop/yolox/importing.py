"""`import_model`: translates the graph, calibrates and checks the net, and only then writes its files."""

import logging
import os
import tempfile
from collections.abc import Mapping
from pathlib import Path

import cv2
import numpy as np

from jaxnet.errors import JaxnetError, StrPath
from jaxnet.formats.files import require_writable, write_lines
from jaxnet.formats.weights import Header
from jaxnet.interop.yolox.graph import PIXEL_FORMATS, Graph
from jaxnet.interop.yolox.heads import Head, choose_scale_x_y, decodes_boxes, find_heads
from jaxnet.interop.yolox.layers import CfgLayer, lay_out
from jaxnet.network.calibration import (
    candidates_after_calibration,
    lengthen_quiet_filters,
    recalibrate_batch_norm,
)
from jaxnet.network.model import Model
from jaxnet.network.spec import read_cfg
from jaxnet.network.weights import initial_variables
from jaxnet.recipes.modern import ModernDetector
from jaxnet.runtime.compiler import enable_compile_cache

_log = logging.getLogger("jaxnet")

_TOLERANCE = 2e-3  # of a score, and of a box in fractions of the input
_MOST_FIRST_SPREAD = 10  # YOLOX-Nano's is 0.8, and would be 46 if it had been trained on normalised pixels
_CALIBRATION_IMAGES = 8
_CHECKED_IMAGES = 2
_LEAST_VARIANCE = 0.03  # leaves over nine in ten of YOLOX-Nano's filters at norm 1
_UPDATES = 1000  # for one who trains the cfg as it is
_ABOUT = (
    "# YOLOX (Ge, Liu, Wang, Li and Sun, 2021), imported from ONNX by jaxnet. It takes RGB in 0..1.",
    "# Each head has one anchor, as large as a cell. Its large scale_x_y lets a centre lie far from it.",
)

# Of the generated images, which stand in for photographs.
_SHAPES = 600  # in each image
_SMALLEST_RADIUS = 0.008  # as a share of the longer side
_LARGEST_RADIUS = 0.4
_BRIGHTNESS_SPREAD = 55  # these four are standard deviations, in levels of 0..255
_COLOUR_SPREAD = 18
_SHADING = 15
_GRAIN = 3


def import_model(onnx: StrPath, out: StrPath, trained_on: str | None = None) -> tuple[Path, Path]:
    """Turns a YOLOX ONNX file into a cfg and weights that can be trained, and returns their paths.

    Args:
        out: The STEM of STEM.cfg and STEM.weights, or either of those names. Neither file may exist.
        trained_on: The pixels that the net takes: `bgr` in 0..255, `normalised-rgb` by ImageNet's mean and
            deviation, or `rgb` in 0..1. It must be given unless the weights are those of a net for `bgr`.
    """
    if trained_on not in (None, *PIXEL_FORMATS):
        raise JaxnetError(f"trained_on is one of {', '.join(PIXEL_FORMATS)}, not {trained_on!r}")
    stem = Path(out).with_suffix("") if Path(out).suffix in (".cfg", ".weights") else Path(out)
    if os.path.isdir(stem):
        example = stem / Path(onnx).stem
        raise JaxnetError(f"--out is a folder; give the files a name, as in --out {example}", stem)
    cfg, weights = Path(f"{stem}.cfg"), Path(f"{stem}.weights")  # a dot in the stem stays
    for path in (cfg, weights):
        if os.path.lexists(path):
            raise JaxnetError("this file exists already; move it away, or choose another name", path)
    require_writable(cfg.parent)

    graph = Graph(Path(onnx), PIXEL_FORMATS[trained_on or "bgr"])
    heads = find_heads(graph)
    is_decoded = decodes_boxes(graph, heads)
    _, _, height, width = graph.input_shape
    images = _stand_in_images(_CALIBRATION_IMAGES, height, width)
    layers = lay_out(graph, heads, choose_scale_x_y(graph, heads, images[:_CHECKED_IMAGES]))
    if trained_on is None:
        _require_bgr_weights(graph, images[:_CHECKED_IMAGES])
    lines = _cfg_lines(layers, height, width)
    model = recalibrate_batch_norm(_build_model(lines, layers), images)
    model = lengthen_quiet_filters(model, _LEAST_VARIANCE)
    _check_import(model, graph, heads, is_decoded, images[:_CHECKED_IMAGES])

    model.save(weights)
    try:
        write_lines(cfg, lines)
    except BaseException:
        weights.unlink()
        raise
    return cfg, weights


def _require_bgr_weights(graph: Graph, images: np.ndarray) -> None:
    """Raises if the first layer was trained on far smaller values than 0..255.

    Its batch norm gives each channel a spread near 1 on the pixels that it was trained on.
    """
    first = next(node for node in graph.nodes if node.operator == "Conv")
    norms = (node for node in graph.nodes if node.operator == "BatchNormalization")
    normalized = next((node for node in norms if node.inputs[0] == first.output), first)
    (feature_maps,) = graph.run_on_rgb(images, [normalized.output])
    spreads = feature_maps.std(axis=(0, 2, 3))
    if np.median(spreads) > _MOST_FIRST_SPREAD:
        cause = "its first layer was not trained on BGR in 0..255, and the file does not say on what"
        choices = "normalised-rgb, as YOLOX before release 0.1.1 was, or with rgb (in 0..1) or bgr"
        raise JaxnetError(f"{cause}; run `jaxnet import` with --trained-on {choices}", graph.path)


def _cfg_lines(layers: list[CfgLayer], height: int, width: int) -> list[str]:
    net = {"width": width, "height": height, "channels": 3, "letter_box": 1, "batch": 16, "subdivisions": 1}
    recipe = {
        "recipe": "modern",
        "max_batches": _UPDATES,
        **ModernDetector.project_settings(is_pretrained=True, updates=_UPDATES),
    }
    lines = [*_ABOUT, *_section_lines("net", net | recipe)]
    for layer in layers:
        lines += _section_lines(layer.kind, layer.options)
    return lines


def _section_lines(kind: str, options: Mapping[str, object]) -> list[str]:
    return ["", f"[{kind}]", *(f"{key}={value}" for key, value in options.items())]


def _build_model(lines: list[str], layers: list[CfgLayer]) -> Model:
    with tempfile.TemporaryDirectory() as folder:
        draft = Path(folder, "imported.cfg")
        write_lines(draft, lines)
        spec = read_cfg(draft)
    tensors = [{name: value.astype(np.float32) for name, value in layer.weights.items()} for layer in layers]
    enable_compile_cache()
    return Model(spec, initial_variables(spec, 0, tensors), None, "float32", Header())


def _check_import(
    model: Model, graph: Graph, heads: list[Head], is_decoded: bool, images: np.ndarray
) -> None:
    """Raises unless every cell gives the original's box and scores.

    Args:
        is_decoded: Whether the graph gives boxes in pixels.
        images: uint8 RGB `[n, height, width, 3]`.
    """
    _, _, height, width = graph.input_shape
    (rows,) = graph.run_on_rgb(images, graph.outputs)
    pixels = rows[..., :4] if is_decoded else _decode(rows, heads, height, width)
    boxes = pixels / [width, height, width, height]
    scores = rows[..., 4:5] * rows[..., 5:]
    imported = candidates_after_calibration(model, images)
    with np.errstate(invalid="ignore"):
        # A box that is larger than the image is compared in proportion to its size.
        box_error = np.max(np.abs(imported.cxcywh - boxes) / np.maximum(np.abs(boxes), 1))
    score_error = np.max(np.abs(imported.scores - scores))
    errors = f"{box_error:.1g} in a box and {score_error:.1g} in a score"
    if not (box_error <= _TOLERANCE and score_error <= _TOLERANCE):  # NaN fails too
        cause = f"the imported net differs from the original by up to {errors}, so nothing was written"
        raise JaxnetError(f"{cause}; the file must decode its boxes as YOLOX does, or not at all", graph.path)
    _log.info("The imported net differs from the original in ONNX Runtime by at most %s", errors)


def _decode(rows: np.ndarray, heads: list[Head], height: int, width: int) -> np.ndarray:
    """YOLOX's boxes `[n, cells, 4]` as (cx, cy, w, h) in pixels."""
    cells = [
        (column, row, head.stride)
        for head in heads
        for row, column in np.ndindex(height // head.stride, width // head.stride)
    ]
    corners, strides = np.split(np.array(cells), [2], axis=1)
    with np.errstate(over="ignore"):
        return np.concatenate([rows[..., :2] + corners, np.exp(rows[..., 2:4])], axis=2) * strides


def _stand_in_images(count: int, height: int, width: int) -> np.ndarray:
    """uint8 `[count, height, width, 3]`, the same in each call.

    They follow the dead leaves model: shapes of all sizes that cover each other have the edges, flat areas
    and spectrum of natural images.
    """
    rng = np.random.default_rng(0)
    return np.stack([_dead_leaves(rng, height, width) for _ in range(count)])


def _dead_leaves(rng: np.random.Generator, height: int, width: int) -> np.ndarray:
    tone = rng.uniform(80, 160) + rng.normal(0, _COLOUR_SPREAD, 3)
    canvas = np.full((height, width, 3), tone, np.float32)
    # Many small shapes and few large ones, so that each scale covers a like share of the image.
    radii = max(height, width) / rng.uniform(1 / _LARGEST_RADIUS, 1 / _SMALLEST_RADIUS, _SHAPES)
    for radius in radii:
        centre = (int(rng.integers(width)), int(rng.integers(height)))
        axes = (int(radius), int(radius * rng.uniform(0.2, 1)))
        colour = tone + rng.normal(0, _BRIGHTNESS_SPREAD) + rng.normal(0, _COLOUR_SPREAD, 3)
        cv2.ellipse(canvas, centre, axes, rng.uniform(0, 180), 0, 360, colour.tolist(), cv2.FILLED)
    shading = cv2.resize(rng.normal(0, _SHADING, (8, 8)), (width, height), interpolation=cv2.INTER_CUBIC)
    grain = rng.normal(0, _GRAIN, (height, width))
    image = cv2.GaussianBlur(canvas, (3, 3), 0.6) + (shading + grain)[..., None]
    return image.clip(0, 255).astype(np.uint8)
