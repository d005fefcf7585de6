"""Which task a net has, and whether it can be trained at all."""

from pathlib import Path
from typing import Any

from jaxnet.errors import Faults, JaxnetError, did_you_mean
from jaxnet.formats.datafile import DataFile
from jaxnet.layers.heads.detector import DetectionHead
from jaxnet.network.spec import NetSpec
from jaxnet.recipes.base import choose_recipe
from jaxnet.tasks.autoencoder import AutoencoderTask
from jaxnet.tasks.base import FileTask
from jaxnet.tasks.captcha import CaptchaTask
from jaxnet.tasks.classification import ClassificationTask
from jaxnet.tasks.detection import DetectionTask
from jaxnet.tasks.go.task import GoTask
from jaxnet.tasks.segmentation import SegmentationTask
from jaxnet.tasks.super_resolution import SuperResolutionTask
from jaxnet.tasks.table import TableTask
from jaxnet.tasks.tags import TagsTask
from jaxnet.tasks.text import TextTask

# The first task that fits a net is chosen, so the more particular ones come first.
_TASKS_IN_ORDER: tuple[type[FileTask[Any]], ...] = (
    DetectionTask,
    TextTask,
    TableTask,
    GoTask,
    SuperResolutionTask,
    AutoencoderTask,
    CaptchaTask,
    ClassificationTask,
    TagsTask,
    SegmentationTask,
)
TASKS = {task.name: task for task in _TASKS_IN_ORDER}


def choose_task(spec: NetSpec, data: DataFile | None = None, source: object = None) -> type[FileTask[Any]]:
    """Returns the task that the `.data` file names, or else the first that fits the net and its input.

    Args:
        source: The input of a prediction. If it is a path, its suffix helps to choose.
    """
    if data and "task" in data:
        return _named_task(spec, data)
    suffix = _input_suffix(data, source)
    for task in _TASKS_IN_ORDER:
        if task.takes(spec) and task.suggested(spec, suffix):
            return task
    raise JaxnetError("the net fits none of jaxnet's tasks; pass your own batches to jaxnet.fit", spec.file)


def _named_task(spec: NetSpec, data: DataFile) -> type[FileTask[Any]]:
    values, line = data.entries["task"]
    name = values[0]
    task = TASKS.get(name.lower())
    if task is None:
        cause = f"task = {name} is unknown{did_you_mean(name, TASKS)}"
        raise JaxnetError(f"{cause}; use one of {', '.join(TASKS)}", data.file, line)
    if not task.takes(spec):
        cause = f"the {task.name} task needs a net {task.needs}"
        raise JaxnetError(f"{cause}; change the net or the task", spec.file)
    return task


def _input_suffix(data: DataFile | None, source: object) -> str:
    """The suffix of the file that the net will read, or "" if there is no such file."""
    if isinstance(source, str | Path):
        return _suffix(str(source))
    if data is None:
        return ""
    if "target" in data:  # only a table has a target column
        return ".csv"
    for split in ("train", "valid"):
        if split in data:
            return _suffix(data.values(split)[0])
    return ""


def _suffix(path: str) -> str:
    _, _, extension = path.rpartition(".")
    return f".{extension.lower()}"


def training_faults(spec: NetSpec) -> list[JaxnetError]:
    """What keeps a net from training, whatever its task."""
    causes = []
    if not spec.heads:
        causes.append("no layer defines a loss; end the net with a head such as [yolo]")
    if _heads_need_different_labels(spec):
        causes.append("its heads need different kinds or sizes of ground truth, but a batch has only one")
    if not any(layer.tensors() for layer in spec.layers):
        causes.append("no layer has weights, so there is nothing to train")
    faults = Faults()
    faults.add(*(problem.error() for problem in spec.training_problems))
    faults.add(*(JaxnetError(cause, spec.file) for cause in causes))
    with faults.collecting():
        choose_recipe(spec)
    return list(faults.errors)


def _heads_need_different_labels(spec: NetSpec) -> bool:
    kinds: set[str | int] = set()
    for head in spec.heads:
        takes_boxes = isinstance(head, DetectionHead) or head.pairs_images
        kinds.add("boxes" if takes_boxes else head.site.in_shape.size)
    return len(kinds) > 1
