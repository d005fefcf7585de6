"""jaxnet: Darknet, rebuilt as pure functions in JAX.

The names below are imported on first use, so that reading a message or `--help` does not wait for JAX.
"""

import importlib
from typing import TYPE_CHECKING, Any

from jaxnet import allocator
from jaxnet.errors import JaxnetError, JaxnetWarning

if TYPE_CHECKING:
    from jaxnet.api import check, evaluate, export_onnx, fit, predict
    from jaxnet.checking.report import Report
    from jaxnet.data.pack import pack
    from jaxnet.haar.cascade import Cascade, load_cascade
    from jaxnet.network.model import Model, load
    from jaxnet.network.module import layer
    from jaxnet.network.spec import NetSpec, read_cfg
    from jaxnet.projects.new import new_project
    from jaxnet.tasks.finding import detect
    from jaxnet.tasks.text import generate
    from jaxnet.tasks.video import detect_video
    from jaxnet.training.history import Update
    from jaxnet.vision.boxes import Detections
    from jaxnet.vision.drawing import draw_boxes
    from jaxnet.vision.image import read_image

__all__ = [
    "Cascade",
    "Detections",
    "JaxnetError",
    "JaxnetWarning",
    "Model",
    "NetSpec",
    "Report",
    "Update",
    "check",
    "detect",
    "detect_video",
    "draw_boxes",
    "evaluate",
    "export_onnx",
    "fit",
    "generate",
    "layer",
    "load",
    "load_cascade",
    "new_project",
    "pack",
    "predict",
    "read_cfg",
    "read_image",
]

_HOMES = {
    "Cascade": "haar.cascade",
    "Detections": "vision.boxes",
    "Model": "network.model",
    "NetSpec": "network.spec",
    "Report": "checking.report",
    "Update": "training.history",
    "check": "api",
    "detect": "tasks.finding",
    "detect_video": "tasks.video",
    "draw_boxes": "vision.drawing",
    "evaluate": "api",
    "export_onnx": "api",
    "fit": "api",
    "generate": "tasks.text",
    "layer": "network.module",
    "load": "network.model",
    "load_cascade": "haar.cascade",
    "new_project": "projects.new",
    "pack": "data.pack",
    "predict": "api",
    "read_cfg": "network.spec",
    "read_image": "vision.image",
}


allocator.share_one_arena()


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'jaxnet' has no attribute {name!r}")
    return getattr(importlib.import_module(f"jaxnet.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
