"""`import_model`: translates the graph, calibrates and checks the net, and only then writes its files."""

import os
import tempfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from jaxnet.errors import JaxnetError, StrPath
from jaxnet.formats.files import require_writable, write_lines
from jaxnet.formats.weights import Header
from jaxnet.interop.yolox.centres import choose_scale_x_y
from jaxnet.interop.yolox.check import check_import
from jaxnet.interop.yolox.graph import Graph
from jaxnet.interop.yolox.heads import decodes_boxes, find_heads
from jaxnet.interop.yolox.layers import CfgLayer
from jaxnet.interop.yolox.layout import lay_out
from jaxnet.interop.yolox.stand_ins import stand_in_images
from jaxnet.network.calibration import lengthen_quiet_filters, recalibrate_batch_norm
from jaxnet.network.model import Model
from jaxnet.network.options.recipe import modern_settings
from jaxnet.network.spec import read_cfg
from jaxnet.network.weights import initial_variables
from jaxnet.runtime.compile_cache import enable_compile_cache

_CALIBRATION_IMAGES = 8
_CHECKED_IMAGES = 2
_LEAST_VARIANCE = 0.03  # leaves over nine in ten of YOLOX-Nano's filters at norm 1
_UPDATES = 1000  # for one who trains the cfg as it is
_ABOUT = (
    "# YOLOX (Ge, Liu, Wang, Li and Sun, 2021), imported from ONNX by jaxnet. It takes RGB in 0..1.",
    "# Each head has one anchor, as large as a cell. Its large scale_x_y lets a centre lie far from it.",
)


def import_model(onnx: StrPath, out: StrPath) -> tuple[Path, Path]:
    """Turns a YOLOX ONNX file into a cfg and weights that can be trained, and returns their paths.

    Args:
        out: The STEM of STEM.cfg and STEM.weights, or either of those names. Neither file may exist.
    """
    stem = Path(out).with_suffix("") if Path(out).suffix in (".cfg", ".weights") else Path(out)
    if os.path.isdir(stem):
        example = stem / Path(onnx).stem
        raise JaxnetError(f"--out is a folder; give the files a name, as in --out {example}", stem)
    cfg, weights = Path(f"{stem}.cfg"), Path(f"{stem}.weights")  # a dot in the stem stays
    for path in (cfg, weights):
        if os.path.lexists(path):
            raise JaxnetError("this file exists already; move it away, or choose another name", path)
    require_writable(cfg.parent)

    graph = Graph(Path(onnx))
    heads = find_heads(graph)
    is_decoded = decodes_boxes(graph, heads)
    _, _, height, width = graph.input_shape
    images = stand_in_images(_CALIBRATION_IMAGES, height, width)
    layers = lay_out(graph, heads, choose_scale_x_y(graph, heads, images[:_CHECKED_IMAGES]))
    lines = _cfg_lines(layers, height, width)
    model = recalibrate_batch_norm(_build_model(lines, layers), images)
    model = lengthen_quiet_filters(model, _LEAST_VARIANCE)
    check_import(model, graph, heads, is_decoded, images[:_CHECKED_IMAGES])

    model.save(weights)
    try:
        write_lines(cfg, lines)
    except BaseException:
        weights.unlink()
        raise
    return cfg, weights


def _cfg_lines(layers: list[CfgLayer], height: int, width: int) -> list[str]:
    net = {"width": width, "height": height, "channels": 3, "letter_box": 1, "batch": 16, "subdivisions": 1}
    recipe = modern_settings(is_detector=True, is_pretrained=True, updates=_UPDATES)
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
