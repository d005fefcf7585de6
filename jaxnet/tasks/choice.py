"""Which job a net has, and whether it can be trained at all."""

from pathlib import Path
from typing import Any

from jaxnet.errors import JaxnetError, did_you_mean
from jaxnet.formats.datafile import DataFile
from jaxnet.layers.heads.detector import Detector
from jaxnet.network.spec import NetSpec
from jaxnet.tasks.autoencoder import Autoencoder
from jaxnet.tasks.base import Job
from jaxnet.tasks.boxes import Boxes
from jaxnet.tasks.captcha import Captcha
from jaxnet.tasks.classes import Classes
from jaxnet.tasks.go import Go
from jaxnet.tasks.masks import Masks
from jaxnet.tasks.superres import SuperResolution
from jaxnet.tasks.table import Table
from jaxnet.tasks.tags import Tags
from jaxnet.tasks.text import Text

_JOBS: tuple[type[Job[Any]], ...] = (
    Boxes,
    Text,
    Table,
    Go,
    SuperResolution,
    Autoencoder,
    Captcha,
    Classes,
    Tags,
    Masks,
)
JOBS = {job.name: job for job in _JOBS}


def job_of(spec: NetSpec, data: DataFile | None = None, source: object = None) -> type[Job[Any]]:
    """The one that the `.data` file names, else the first that the net and the file to be read suggest."""
    if data and "task" in data:
        (name, *_), line = data.entries["task"]
        if not (job := JOBS.get(name.lower())):
            raise JaxnetError(
                f"task = {name} is unknown{did_you_mean(name, JOBS)}; use one of {', '.join(JOBS)}",
                data.file,
                line,
            )
        if not job.takes(spec):
            raise JaxnetError(
                f"the {job.name} job needs a net {job.needs}; change the net or the task", spec.file
            )
        return job
    if data and not isinstance(source, str | Path):
        source = ".csv" * ("target" in data) or next(
            (data.values(x)[0] for x in ("train", "valid") if x in data), ""
        )
    suffix = f".{str(source).rpartition('.')[2].lower()}" if isinstance(source, str | Path) else ""
    for job in _JOBS:
        if job.takes(spec) and job.suggested(spec, suffix):
            return job
    raise JaxnetError("the net fits none of jaxnet's jobs; pass your own batches to jaxnet.fit", spec.file)


def training_faults(spec: NetSpec) -> list[JaxnetError]:
    faults = [problem.error() for section in spec.sections for problem in section.training_problems]
    truths = {
        isinstance(head, Detector) or head.pairs_images or head.site.in_shape.size for head in spec.heads
    }
    causes = {
        "no layer defines a loss; end the net with a head such as [yolo]": not spec.heads,
        "its heads need different kinds or sizes of truth, but a batch has only one": len(truths) > 1,
        "no layer has weights, so there is nothing to train": not any(
            layer.tensors() for layer in spec.layers
        ),
    }
    return faults + [JaxnetError(cause, spec.file) for cause, found in causes.items() if found]
