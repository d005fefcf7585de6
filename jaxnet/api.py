"""`fit` and `evaluate`: they choose the task, then wire data, model and loop together."""

import os
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike

from jaxnet.data.feed import Feeding
from jaxnet.errors import JaxnetError, StrPath
from jaxnet.formats.datafile import read_data
from jaxnet.layers.heads.detector import Detector
from jaxnet.network.model import Model
from jaxnet.network.spec import NetSpec
from jaxnet.tasks.classification import ClassifierTask, is_classifier
from jaxnet.tasks.detector_training import DetectorTask
from jaxnet.tasks.images import ImageTask
from jaxnet.tasks.ready import ReadyBatches
from jaxnet.training.history import Update
from jaxnet.training.loop import Settings, Task, train


def fit(
    model: Model,
    data: StrPath | Iterable[tuple[ArrayLike, ArrayLike]],
    steps: int | None = None,
    out: StrPath | None = None,
    seed: int = 0,
    devices: int | None = None,
    *,
    clear: bool = False,
    save_every: int = 100,
    on_update: Callable[[Update], object] | None = None,
    shuffle: str = "global",
    subset: float = 1,
    balance: bool = False,
    cache_mb: float | None = None,
    cache_dir: StrPath | None = None,
    threads: int | None = None,
) -> Model:
    """Trains by the cfg's recipe from the model's `seen` counter on, and returns a new model.

    Args:
        data: A `.data` file, or `(inputs, truth)` pairs, each one update. `inputs` is floats in 0..1 or
            uint8. A detector's `truth` is `[batch, boxes, 5]`: rows `(class, cx, cy, w, h)`, zero-padded.
        steps: Stops after so many updates, unless `max_batches` or the end of the pairs comes first.
        out: A folder for weights, history and resume state. A run that it already holds is continued.
        seed: Of the order of the images, their augmentation, and dropout.
        devices: How many to use; by default all. The result is the same, up to rounding.
        clear: Counts from iteration 0, and moves any run in `out` aside.
        save_every: Updates between two saves.
        on_update: Is called with an `Update` for each one.
        shuffle: `global`, `files`, `infile`, `none` or `replace`. From here on, all are for a `.data` file.
        subset: The share of the training images to use.
        balance: Draws each class equally often.
        cache_mb: Memory for decoded images. By default they are kept if the whole set fits.
        cache_dir: A local folder for the decoded images that do not fit.
        threads: Of the loader; by default one for each core.
    """
    for name, value, least in (("steps", steps, 0), ("save_every", save_every, 1)):
        if value is not None and value < least:
            raise JaxnetError(f"{name} must be at least {least}, not {value}")
    spill = None if cache_dir is None else Path(cache_dir)
    feeding = Feeding(
        seed=seed,
        shuffle=shuffle,
        subset=subset,
        balance=balance,
        cache_mb=cache_mb,
        cache_dir=spill,
        threads=threads,
    )
    require_trainable(model.spec)
    for section in model.spec.sections:
        for notice in section.training_notices:
            notice.warn()
    task: Task
    if isinstance(data, str | os.PathLike):
        task = images = image_task(model.spec)(model.spec, read_data(data), feeding, devices)
        model = replace(model, names=images.names or model.names)
    elif feeding != Feeding(seed=seed):
        raise JaxnetError(
            "ready batches are used as they are; shuffle, subset and the like need a .data file"
        )
    else:
        task = ReadyBatches(model.spec, data)
    folder = None if out is None else Path(out)
    settings = Settings(
        steps=steps,
        out=folder,
        seed=seed,
        devices=devices,
        clear=clear,
        save_every=save_every,
        on_update=on_update,
    )
    return train(model, task, settings)


def evaluate(model: Model, data: StrPath, *, devices: int | None = None) -> dict[str, Any]:
    """Scores the `valid` entry of a `.data` file, on all devices or on so many.

    Returns:
        The number of `images`. For a classifier, `top1` and `top5`. For a detector, `map50` as Darknet
        defines it; `coco_ap`, `coco_ap50` and `coco_ap75` from pycocotools; and `classes`, which has for each
        its `name`, `ap`, `truths`, and `true_positives` and `false_positives` above a score of 0.25.
    """
    return image_task(model.spec).evaluate(model, read_data(data), devices)


def image_task(spec: NetSpec) -> type[ImageTask]:
    if not (spec.detectors or is_classifier(spec)):
        cause = (
            "the net is neither a detector nor a classifier with one plain [softmax], so no loader fits it"
        )
        raise JaxnetError(f"{cause}; pass your own batches to jaxnet.fit", spec.file)
    return DetectorTask if spec.detectors else ClassifierTask


def require_trainable(spec: NetSpec) -> None:
    for section in spec.sections:
        for problem in section.training_problems:
            raise problem.error()
    if not spec.heads:
        raise JaxnetError("no layer defines a loss; end the net with a head such as [yolo]", spec.file)
    if (
        len(
            {
                isinstance(head, Detector) or head.pairs_images or head.site.in_shape.size
                for head in spec.heads
            }
        )
        > 1
    ):
        raise JaxnetError(
            "its heads need different kinds or sizes of truth, but a batch has only one", spec.file
        )
    if not any(layer.tensors() for layer in spec.layers):
        raise JaxnetError("no layer has weights, so there is nothing to train", spec.file)
