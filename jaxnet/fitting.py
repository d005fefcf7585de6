"""Training: check everything, build the task, and run the loop."""

import logging
import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike

from jaxnet.checking.inspection import build_task, check_cfg, check_data, check_labels, check_start
from jaxnet.data.image_loader import LoaderOptions
from jaxnet.errors import Faults, JaxnetError, StrPath, combined
from jaxnet.formats.datafile import DataFile, read_data
from jaxnet.image.notebook_html import in_notebook as in_notebook
from jaxnet.network.model import Model, load
from jaxnet.network.spec import NetSpec, read_cfg
from jaxnet.tasks.ready_batches import ReadyBatches
from jaxnet.tasks.registry import choose_task
from jaxnet.training.background import showing_notices
from jaxnet.training.history import Update
from jaxnet.training.loop import RunSettings, train
from jaxnet.training.notebook import LiveView as LiveView
from jaxnet.training.progress_line import ProgressLine as ProgressLine

_log = logging.getLogger("jaxnet")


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
    accept_changes: bool = False,
    patience: int | None = None,
    augment_on: str = "auto",
) -> Model:
    """Trains by the cfg's recipe from the model's `seen` counter on, and returns a new model.

    Before the first update it makes the checks of `check`, and raises their errors together.

    Args:
        data: A `.data` file, or `(inputs, labels)` pairs, each one update. `inputs` is floats in 0..1 or
            uint8. A detector's labels are `[batch, boxes, 5]`: rows `(class, cx, cy, w, h)`, zero-padded.
        steps: Stops after so many updates, unless `max_batches` or the end of the pairs comes first.
        out: A folder for weights, history and the checkpoint. A run that it already holds is continued.
        seed: Fixes the order of the images, their augmentation, and dropout.
        devices: How many devices to use; by default all. The result is the same, up to rounding.
        clear: Counts from iteration 0, and moves any run in `out` aside.
        accept_changes: Goes on with the run in `out` although its cfg, data or seed has changed.
        patience: Stops once so many epochs have passed without a better score on the validation set.
        save_every: Updates between two checkpoints.
        on_update: Is called with an `Update` for each one. In a notebook, it replaces the bar and the chart.
            An exception in it stops the run, and is raised once that is saved.
        shuffle: `global`, `files`, `infile`, `none` or `replace`. From here on, all are for a `.data` file.
        subset: The share of the training images to use.
        balance: Draws each class equally often.
        cache_mb: Memory for decoded images. By default they are kept if the whole set fits.
        cache_dir: A local folder for the decoded images that do not fit.
        threads: The number of loader threads; by default one for each core.
        augment_on: Where a detector's images are warped and recoloured: `host`, or `device`, which then keeps
            the whole set. `auto` takes the device if it is a GPU with room for the set.
    """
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
    if on_update is None and in_notebook():
        on_update = LiveView(model.spec.file.name, folder)
    settings = RunSettings(
        steps=steps,
        out=folder,
        seed=seed,
        devices=devices,
        clear=clear,
        accept_changes=accept_changes,
        save_every=save_every,
        on_update=on_update,
        patience=patience,
    )
    with showing_notices(on_update.show_notice) if isinstance(on_update, LiveView) else nullcontext():
        if isinstance(data, str | os.PathLike | DataFile):
            return train_on_files(model, data, loader_options, settings)
        return _train_on_batches(model, data, loader_options, settings)


def train_on_files(
    model: Model, data: StrPath | DataFile, loader_options: LoaderOptions, settings: RunSettings
) -> Model:
    """Reads and checks the data, raises all faults together, builds the task, and trains."""
    faults = _model_faults(model, settings)
    with faults.collecting():
        data_file = data if isinstance(data, DataFile) else read_data(data)
        checked = check_data(model.spec, data_file)
        faults.add(*checked.faults)
    faults.raise_any()

    task = build_task(model.spec, checked, loader_options, settings.devices)
    model = replace(model, names=task.names or model.names)
    _log.info("%d %s to train on, %d to score", task.samples, task.unit, len(task.valid))
    return train(model, task, settings)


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


def load_for_training(
    cfg: StrPath,
    weights: StrPath | None,
    data: StrPath | None,
    *,
    precision: str,
    dialect: str,
    seed: int,
    overrides: Mapping[str, object],
) -> Model:
    """Loads the model that a training starts from, with whole, cut or random weights.

    If that fails, the error also lists the faults of the labels, so that one round of fixes can do.
    """
    faults = Faults()
    with faults.collecting():
        return load(cfg, weights, None, precision, dialect, partial=True, seed=seed, overrides=overrides)
    spec = None
    with faults.collecting():
        spec = read_cfg(cfg, dialect, overrides=overrides)
    if data:
        with faults.collecting():
            faults.add(*check_labels(spec, read_data(data)))
    raise combined(faults.errors)


def sample_unit(spec: NetSpec, data: StrPath | None) -> str:
    """What the net's samples are called, such as "images" or "rows"."""
    try:
        data_file = read_data(data) if data else None
        return choose_task(spec, data_file).unit
    except JaxnetError:  # `fit` reports this fault along with any others
        return "images"
