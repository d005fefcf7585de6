"""Training: check everything, build the task, and run the loop."""

import logging
import math
import os
import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypedDict

from numpy.typing import ArrayLike

from jaxnet import loggers
from jaxnet.checking.inspection import (
    CheckedData,
    build_task,
    check_cfg,
    check_data,
    check_start,
    without_scored_images,
)
from jaxnet.data.dataset import Dataset
from jaxnet.data.demo import COUNTS, DEMO_CLASSES, write_demo, write_task_demo
from jaxnet.data.image_loader import LoaderOptions
from jaxnet.data.reading.in_place import open_data
from jaxnet.errors import Faults, JaxnetError, StrPath
from jaxnet.formats.class_names import match_names
from jaxnet.formats.datafile import DataFile, data_beside
from jaxnet.image.notebook_html import in_notebook
from jaxnet.network.model import Model, require_net
from jaxnet.network.spec import NetSpec
from jaxnet.tasks.ready_batches import ReadyBatches
from jaxnet.tasks.registry import choose_task
from jaxnet.tasks.scoring import in_model_order
from jaxnet.training.callbacks import Callback
from jaxnet.training.chart import Chart
from jaxnet.training.history import Update
from jaxnet.training.loop import train
from jaxnet.training.progress import ProgressBar
from jaxnet.training.run_record import holds_checkpoint
from jaxnet.training.timetable import EarlyStopping, RunSettings

_log = logging.getLogger("jaxnet")


class FitOptions(TypedDict, total=False):
    """The arguments of `fit` but for the model, the data and the folder, to be passed on as `**options`."""

    steps: int | None
    seed: int
    devices: int | None
    callbacks: Iterable[Callback]
    log: str | Sequence[str] | None
    clear: bool
    save_every: int
    on_update: Callable[[Update], object] | None
    shuffle: str
    subset: float
    balance: bool
    cache_mb: float | None
    cache_dir: StrPath | None
    threads: int | None
    accept_changes: bool
    patience: int | None
    minutes: float | None
    since: float | None
    augment_on: str


def fit(
    model: Model,
    data: StrPath | Iterable[tuple[ArrayLike, ArrayLike]],
    steps: int | None = None,
    out: StrPath | None = None,
    seed: int = 0,
    devices: int | None = None,
    *,
    callbacks: Iterable[Callback] = (),
    log: str | Sequence[str] | None = None,
    clear: bool = False,
    save_every: int = 100,
    on_update: Callable[[Update], object] | None = None,
    shuffle: str = "global",
    subset: float = 1,
    balance: bool = False,
    cache_mb: float | None = None,
    cache_dir: StrPath | None = None,
    threads: int | None = None,
    accept_changes: bool = False,
    patience: int | None = None,
    minutes: float | None = None,
    since: float | None = None,
    augment_on: str = "auto",
) -> Model:
    """Trains by the cfg's recipe from the model's `seen` counter on, and returns a new model.

    Before the first update it makes the checks of `check`, and raises their errors together.

    Args:
        data: A `.data` file, or anything else that `read_dataset` takes; or `(inputs, labels)` pairs, each
            one update. `inputs` is floats in 0..1 or uint8. A detector's labels are `[batch, boxes, 5]`: rows
            `(class, cx, cy, w, h)`, zero-padded.
        steps: Stops after so many updates, unless `max_batches` or the end of the pairs comes first.
        out: A folder for weights, history and the checkpoint. A run that it already holds is continued.
        seed: Fixes the order of the images, their augmentation, and dropout.
        devices: How many devices to use; by default all. The result is the same, up to rounding.
        callbacks: Each is told of the start, the updates, scores and saves, and the end.
        log: `tensorboard`, `mlflow` or a list of such names, to add those loggers to the callbacks.
        clear: Counts from iteration 0, and moves any run in `out` aside.
        accept_changes: Goes on with the run in `out` although its cfg, data or seed has changed, or although
            `patience` or a callback has ended it.
        patience: Stops once so many epochs have passed without a better score on the validation set.
        minutes: Fits what is left of the cfg's schedule into this time, with more updates or with fewer.
        since: When the `minutes` began, by `time.monotonic()`; by default with this call.
        save_every: Updates between two checkpoints.
        on_update: A function that serves as a callback's `on_update`. In a notebook, it replaces the bar.
        shuffle: `global`, `files`, `infile`, `none` or `replace`. From here on, all are for a `.data` file.
        subset: The share of the training images to use.
        balance: Draws each class equally often.
        cache_mb: Memory for decoded images. By default they are kept if the whole set fits.
        cache_dir: A local folder for the decoded images that do not fit.
        threads: The number of loader threads; by default one for each core.
        augment_on: Where a detector's images are warped and recoloured: `host`, or `device`, which then keeps
            the whole set. `auto` takes the device if it is a GPU with room for the set.
    """
    since = time.monotonic() if since is None else since
    require_net(model)
    if minutes is not None and not 0 < minutes < math.inf:
        raise JaxnetError(f"the time must be a number of minutes above 0, such as 5 or 0.5, not {minutes:g}")
    if steps is not None and steps < 0:
        raise JaxnetError(f"steps must be at least 0, not {steps}")
    if save_every is not None and save_every < 1:
        raise JaxnetError(f"save_every must be at least 1, not {save_every}")
    if patience is not None and patience < 1:
        raise JaxnetError(f"patience must be at least 1 epoch, not {patience}")
    loader_options = LoaderOptions(
        seed=seed,
        shuffle=shuffle,
        subset=subset,
        balance=balance,
        cache_mb=cache_mb,
        cache_dir=None if cache_dir is None else Path(cache_dir),
        threads=threads,
        augment_on=augment_on,
    )
    folder = None if out is None else Path(out)
    hooks = _chosen_callbacks(callbacks, on_update, log)
    if patience:
        hooks.append(EarlyStopping(patience))
    if folder:
        hooks.append(Chart())
    settings = RunSettings(
        steps=steps,
        out=folder,
        seed=seed,
        devices=devices,
        clear=clear,
        accept_changes=accept_changes,
        save_every=save_every,
        callbacks=hooks,
        patience=patience,
        minutes=minutes,
        since=since,
    )
    if isinstance(data, str | os.PathLike | DataFile):
        return train_on_files(model, data, loader_options, settings)
    return _train_on_batches(model, data, loader_options, settings)


class _OnUpdate(Callback):
    """`fit`'s argument `on_update`."""

    def __init__(self, function: Callable[[Update], object]) -> None:
        self._function = function

    def on_update(self, update: Update) -> None:
        self._function(update)


def _chosen_callbacks(
    callbacks: Iterable[Callback] | None,
    on_update: Callable[[Update], object] | None,
    log: str | Sequence[str] | None,
) -> list[Callback]:
    """The caller's callbacks and loggers, and in a notebook the bar."""
    chosen = list(callbacks or ())
    for callback in chosen:
        if not isinstance(callback, Callback):
            cure = "give instances of jaxnet.Callback's subclasses, or a plain function as on_update"
            raise JaxnetError(f"callbacks holds {callback!r}; {cure}")
    names = [log] if isinstance(log, str) else log or ()
    chosen += map(loggers.named, dict.fromkeys(names))
    if on_update:
        chosen.append(_OnUpdate(on_update))
    elif in_notebook() and not any(isinstance(callback, ProgressBar) for callback in chosen):
        chosen.append(ProgressBar())
    return chosen


def train_on_files(
    model: Model, data: StrPath | DataFile, loader_options: LoaderOptions, settings: RunSettings
) -> Model:
    """Reads and checks the data, raises all faults together, builds the task, and trains."""
    if settings.out and holds_checkpoint(settings.out) and not (settings.clear or settings.accept_changes):
        loader_options = replace(loader_options, lenient=True)  # a run goes on as it was begun
    faults = _model_faults(model, settings)
    with faults.collecting():
        data_file = open_data(data, for_training=True, shapes=model.spec.options.shapes)
        checked = check_data(model.spec, data_file, loader_options.lenient)
        faults.add(*checked.faults)
    faults.raise_any()

    checked = without_scored_images(checked, None if settings.clear else settings.out)
    reordered = _in_order_of_the_model(checked, model)
    task = build_task(model.spec, reordered or checked, loader_options, settings.devices)
    if task.score_names:
        task.prepare_scoring(data_file)
    if not reordered:
        model = replace(model, names=task.names or model.names)
    cfgs_own_data = data_beside(model.spec.file)
    if reordered or (cfgs_own_data and cfgs_own_data.resolve() != data_file.file.resolve()):
        task.names_to_keep = model.names
    scored = f"{len(task.valid)} to score" if task.score_names else "and no valid list to score"
    _log.info("%d %s to train on, %s", task.samples, task.unit, scored)
    return train(model, task, settings)


def _in_order_of_the_model(checked: CheckedData, model: Model) -> CheckedData | None:
    """The data with the model's class ids, or None unless it has the model's classes in another order."""
    loaded = checked.loaded
    train_set = loaded.splits["train"]
    if not (isinstance(train_set, Dataset) and train_set.names and model.names):
        return None
    matches = match_names(train_set.names, model.names)
    in_order = list(range(len(model.names)))
    if matches == in_order or Counter(matches) != Counter(in_order):
        return None
    if train_set.masks:
        cure = "give the model the data's names (names=) to have it learn their order"
        raise JaxnetError(f"its masks number the model's classes in another order; {cure}", loaded.file.file)
    _log.info("The data lists the model's classes in another order, so they are matched by name")
    splits = {
        name: in_model_order(split, model.names, loaded.file.file) for name, split in loaded.splits.items()
    }
    fingerprint = {**checked.fingerprint, "the order of the classes": ", ".join(model.names)}
    return replace(checked, loaded=replace(loaded, splits=splits), fingerprint=fingerprint)


def _train_on_batches(
    model: Model, batches: Iterable[Any], loader_options: LoaderOptions, settings: RunSettings
) -> Model:
    faults = _model_faults(model, settings)
    if loader_options != LoaderOptions(seed=settings.seed):
        raise JaxnetError(
            "ready batches are used as they are; shuffle, subset and the like need a .data file"
        )
    faults.raise_any()
    return train(model, ReadyBatches(model.spec, batches), settings)


def _model_faults(model: Model, settings: RunSettings) -> Faults:
    """The faults of the cfg, the starting weights and the run's folder."""
    faults = Faults()
    faults.add(*check_cfg(model.spec))
    faults.add(*check_start(model, settings.out, settings.clear))
    return faults


def write_demo_set(spec: NetSpec, folder: StrPath) -> Path:
    """Writes the demo set of the net's task into the folder, and returns its `.data` file."""
    if spec.detectors:
        return write_demo(Path(folder), spec.label_classes)
    task_class = choose_task(spec)
    has_demo = task_class.name in COUNTS
    classes = task_class.classes(spec)
    has_other_classes = classes > 0 and classes != DEMO_CLASSES
    if not has_demo or has_other_classes:
        raise JaxnetError("no demo set fits this net; give it its data with --data", spec.file)
    return write_task_demo(Path(folder), task_class.name)
