"""A look at a training before it starts: pictures of its augmented batches."""

import itertools
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from jaxnet.data.image_loader import LoaderOptions
from jaxnet.data.reading.in_place import open_data
from jaxnet.errors import JaxnetError, StrPath
from jaxnet.formats.datafile import DataFile
from jaxnet.formats.files import unused_path
from jaxnet.image.drawing import contact_sheet, save_picture
from jaxnet.network.spec import NetSpec
from jaxnet.tasks.image_task import ImageTask
from jaxnet.tasks.registry import choose_task


def preview_batches(
    spec: NetSpec,
    data: StrPath | DataFile,
    out: StrPath,
    count: int = 1,
    *,
    prefix: str = "batch-",
    seed: int = 0,
    shuffle: str = "global",
    subset: float = 1,
    balance: bool = False,
) -> list[Path]:
    """Saves each of the first `count` training batches as a picture with its labels, and returns the paths.

    `jaxnet.fit` explains the arguments from `seed` on.
    """
    data = open_data(data, for_training=True, shapes=spec.options.shapes)
    loader_options = LoaderOptions(seed=seed, shuffle=shuffle, subset=subset, balance=balance)
    if data.as_in_darknet:  # the pictures are of the batches that its training will see
        loader_options = replace(loader_options, lenient=True, as_darknet=True)
    task_class = choose_task(spec, data)
    if not issubclass(task_class, ImageTask):
        raise JaxnetError(f"the {task_class.name} task has no pictures to show", spec.file)
    splits = task_class.read_splits(spec, data)
    task = task_class(spec, data, loader_options, splits=splits)
    paths = []
    with closing(task.batches(0)) as batches:
        for number, batch in enumerate(itertools.islice(batches, max(count, 0)), 1):
            path = unused_path(Path(out), f"{prefix}{number}", ".jpg")
            save_picture(contact_sheet(task.pictures(batch)), path)
            paths.append(path)
    return paths
