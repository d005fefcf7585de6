"""The checks that `jaxnet.check` and `jaxnet.fit` share. Each goes as far as it can, and returns its faults.

The data flows one way: `load_data` reads it, `inspect_data` checks it, and `build_task` makes the task.
"""

import warnings
from collections.abc import Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from jaxnet.checking import contents
from jaxnet.checking.shape_faults import check_shapes
from jaxnet.data.dataset import Dataset, LabelRequirements
from jaxnet.data.digests import (
    array_fingerprint,
    exact_copies,
    image_fingerprint,
    label_fingerprint,
    mask_fingerprint,
    scan_images,
)
from jaxnet.data.image_loader import LoaderOptions
from jaxnet.data.reading.in_place import read_splits
from jaxnet.data.scan import Scan, ScanCache
from jaxnet.data.sources.entries import requirements_without_a_net
from jaxnet.errors import Faults, JaxnetError, JaxnetWarning, warn
from jaxnet.formats.datafile import DataFile
from jaxnet.network.model import Model
from jaxnet.network.spec import NetSpec
from jaxnet.network.weights import find_damage
from jaxnet.tasks.base import FileTask
from jaxnet.tasks.registry import choose_task, training_faults
from jaxnet.training import hosts
from jaxnet.training.run_folder import folder_faults
from jaxnet.training.run_record import read_progress

_RGB_CHANNELS = 3


@dataclass(frozen=True)
class LoadedData:
    """The lists and labels of a `.data` file. No image has been decoded yet.

    Attributes:
        splits: `train` and `valid`, which may be one object. A split that cannot be read is left out.
        unit: What the samples are called.
        classes: How many classes the labels may have, or 0 if that is unknown.
        faults: What went wrong in reading.
    """

    file: DataFile
    splits: Mapping[str, Any]
    unit: str
    classes: int
    faults: tuple[JaxnetError, ...]


@dataclass(frozen=True)
class CheckedData:
    """The data, and what its check found.

    Attributes:
        faults: The errors met in reading, and the images that cannot be decoded.
        counts: The images and labels in each split.
        fingerprint: Checksums of the splits. A checkpoint stores them, so their wording is fixed.
        facts: The `IMAGE_FACTS` of each split of images.
    """

    loaded: LoadedData
    faults: tuple[JaxnetError, ...]
    counts: dict[str, contents.Counts]
    fingerprint: dict[str, str]
    facts: dict[str, np.ndarray]


def check_cfg(spec: NetSpec) -> list[JaxnetError]:
    """Returns what keeps the net from training, and warns of what is doubtful."""
    faults = training_faults(spec)
    for notice in spec.training_notices:
        notice.warn()
    return faults


def check_start(model: Model, out: Path | None, clear: bool) -> list[JaxnetError]:
    """Returns the faults of the starting weights and of the run's folder."""
    faults = list(find_damage(model.spec, model.variables, model.source))
    if hosts.is_first():
        faults.extend(folder_faults(out, model, clear))
    return faults


def check_data(spec: NetSpec | None, data: DataFile, lenient: bool = False) -> CheckedData:
    """Reads the data and inspects it. Without a `spec`, it is held against its own count of classes.

    Args:
        lenient: As in `LoaderOptions`.
    """
    with closing(ScanCache()) as cache:
        return inspect_data(spec, load_data(spec, data, cache), cache, lenient)


def read_labels_only(spec: NetSpec | None, data: DataFile) -> LoadedData:
    """Reads the lists and labels, which takes far less time than `check_data`."""
    with closing(ScanCache()) as cache:
        return load_data(spec, data, cache)


def load_data(spec: NetSpec | None, data: DataFile, cache: ScanCache) -> LoadedData:
    """Reads the data as the net's task does. Without a net or a task, it reads them as labelled images."""
    faults = Faults()
    scan = Scan(faults, cache)
    task_class = None
    if spec:
        with faults.collecting():
            task_class = choose_task(spec, data)
            faults.add(*task_class.faults(spec))
    if spec and task_class:
        splits = task_class.read_splits(spec, data, scan)
        return LoadedData(data, splits, task_class.unit, task_class.classes(spec), faults.errors)
    if "task" in data or "target" in data:  # these may not be labelled images, and only a net could tell
        return LoadedData(data, {}, "images", 0, faults.errors)
    requirements = _own_requirements(data, faults)
    splits = read_splits(data, requirements, scan)
    return LoadedData(data, splits, "images", requirements.classes or 0, faults.errors)


def _own_requirements(data: DataFile, faults: Faults) -> LabelRequirements:
    """The classes that the `.data` file states. If its names file is faulty, the count still serves."""
    classes = None
    with faults.collecting():
        classes = data.classes
        return requirements_without_a_net(data)
    return LabelRequirements(classes, names=None, boxes=None)


def inspect_data(
    spec: NetSpec | None, loaded: LoadedData, cache: ScanCache, lenient: bool = False
) -> CheckedData:
    """Decodes every image, counts the samples, and warns of what is doubtful about the set."""
    faults = Faults()
    faults.add(*loaded.faults)
    splits = loaded.splits
    facts = {}
    fingerprint: dict[str, str]
    if loaded.unit == "images":
        channels = spec.options.input_shape.channels if spec else _RGB_CHANNELS
        pixel_range = spec.options.pixel_range if spec else None
        facts = contents.scan_splits(splits, channels, Scan(faults, cache))
        if flat := contents.check_contrast(splits, facts, pixel_range, must=bool(spec) and not lenient):
            faults.add(flat)
        fingerprint = {}
        for split, dataset in splits.items():
            fingerprint |= image_fingerprint(split, facts[split]["hash"]) | label_fingerprint(split, dataset)
        if not faults:  # else a bad mask would be reported twice
            fingerprint |= mask_fingerprint(splits, Scan(faults, cache))
        if spec and not faults and (test := _read_test(spec, loaded, cache)):
            splits = {**splits, "test": test}
            facts["test"] = scan_images(test, channels, Scan(cache=cache))
    else:
        fingerprint = array_fingerprint(splits, loaded.unit)

    counts = {}
    for split, samples in splits.items():
        classes = loaded.classes or len(samples.names or ())
        counts[split] = contents.Counts.of(samples, classes)

    train = splits.get("train")
    if isinstance(train, Dataset):
        if not faults:  # else the missing boxes may be in the files that could not be read
            contents.warn_of_empty_classes(train, counts["train"], loaded.file.file)
        if spec and train.boxes:
            contents.warn_of_small_boxes(train, spec)
        if not faults:
            faults.add(*check_shapes(loaded.splits, loaded.file))
    return CheckedData(loaded, faults.errors, counts, fingerprint, facts)


def _read_test(spec: NetSpec, loaded: LoadedData, cache: ScanCache) -> Dataset | None:
    """The test split, whose images a training must keep out. That it cannot be read stops no training."""
    data = loaded.file
    if "test" not in data or data.as_in_darknet:
        return None
    with suppress(JaxnetError), warnings.catch_warnings(action="ignore", category=JaxnetWarning):
        return choose_task(spec, data).read(
            spec, data, "test", loaded.splits["train"].names, Scan(cache=cache)
        )
    return None


def without_scored_images(checked: CheckedData, run_folder: Path | None) -> CheckedData:
    """Takes the images out of `train` that `valid` or `test` has too, even under another name.

    They stay where none would be left, in Darknet's commands, and for a run that has been training on them.
    """
    loaded = checked.loaded
    is_resumed = hosts.decision_of_first(_has_trained_on(checked, run_folder))
    if checked.faults or "train" not in checked.facts:
        return checked
    train = loaded.splits["train"]
    for split in ("valid", "test"):
        facts = checked.facts
        if split not in facts or loaded.splits.get(split) is loaded.splits["train"]:
            continue
        is_copy = exact_copies(facts["train"], facts[split])
        if not is_copy.any():
            continue
        cause = f"{is_copy.sum()} of the {len(train)} train images are also in {split}, starting with this"
        first = train.images.name(int(is_copy.argmax()))
        if is_copy.all() or loaded.file.as_in_darknet or is_resumed:
            cure = "--clear starts a run without them" if is_resumed else "keep each in one list"
            warn(f"{cause}, which flatters the score; {cure}", first)
        else:
            warn(f"{cause}; they are only scored", first)
            train = train.without(np.flatnonzero(is_copy).tolist())
            checked = _with_train(checked, train, facts["train"][~is_copy])
    return checked


def _has_trained_on(checked: CheckedData, run_folder: Path | None) -> bool:
    """Whether the folder holds a run of these very training images. The first release did not record them."""
    key = "the train images"
    with suppress(JaxnetError):  # the training itself reports a damaged checkpoint
        if run := run_folder and read_progress(run_folder):
            return not run.fingerprint or run.fingerprint.get(key) == checked.fingerprint.get(key)
    return False


def _with_train(checked: CheckedData, train: Dataset, facts: np.ndarray) -> CheckedData:
    loaded = checked.loaded
    splits = {**loaded.splits, "train": train}
    counts = contents.Counts.of(train, len(checked.counts["train"].classes))
    return replace(
        checked,
        loaded=replace(loaded, splits=splits),
        counts=checked.counts | {"train": counts},
        fingerprint=checked.fingerprint
        | image_fingerprint("train", facts["hash"])
        | label_fingerprint("train", train),
        facts=checked.facts | {"train": facts},
    )


def build_task(
    spec: NetSpec, checked: CheckedData, loader_options: LoaderOptions, devices: int | None
) -> FileTask[Any]:
    """Makes the net's task from data that has no faults."""
    data = checked.loaded.file
    task_class = choose_task(spec, data)
    return task_class(spec, data, loader_options, checked.loaded.splits, devices, checked.fingerprint)


def try_evaluating(task: FileTask[Any], model: Model) -> None:
    """Scores one sample as `jaxnet.evaluate` will. That the starting weights find nothing is no fault."""
    with warnings.catch_warnings(action="ignore", category=JaxnetWarning):
        task.report(model, task.valid.first(1), task.devices)
