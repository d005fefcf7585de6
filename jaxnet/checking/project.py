"""The cfg against the data against the weights. `check` and `fit` both come through here."""

import warnings
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path

import jax

from jaxnet.checking import contents
from jaxnet.data.dataset import Dataset, Wanted
from jaxnet.data.feed import Feeding
from jaxnet.data.ledger import Ledger
from jaxnet.data.reading import Reading
from jaxnet.data.sources import read_splits, wanted_without_a_net
from jaxnet.errors import Faults, JaxnetWarning
from jaxnet.formats.datafile import DataFile
from jaxnet.network.model import Model
from jaxnet.network.spec import NetSpec
from jaxnet.network.weights import damage
from jaxnet.tasks.choice import image_task, training_faults
from jaxnet.tasks.images import ImageTask
from jaxnet.training import hosts
from jaxnet.training.folder import folder_faults


@dataclass
class Inspection:
    """Each method goes as far as it can, and adds what is wrong to `faults`."""

    faults: Faults = field(default_factory=Faults)
    splits: dict[str, Dataset] = field(default_factory=dict)
    counts: dict[str, contents.Counts] = field(default_factory=dict)
    identity: dict[str, str] = field(default_factory=dict)

    def of_cfg(self, spec: NetSpec) -> None:
        self.faults.add(*training_faults(spec))
        for section in spec.sections:
            for notice in section.training_notices:
                notice.warn()

    def of_start(self, model: Model, out: Path | None, clear: bool) -> None:
        self.faults.add(*damage(model.spec, model.variables, model.source))
        if hosts.is_first():
            self.faults.add(*folder_faults(out, model, clear))

    def of_data(self, spec: NetSpec | None, data: DataFile, images: bool = True) -> None:
        """Without a `spec`, the data is held against its own count of classes."""
        with closing(Ledger()) as ledger:
            reading = Reading(self.faults, ledger)
            self.splits = read_splits(data, wanted := self._wanted(spec, data), reading)
            distinct = {id(dataset): dataset for dataset in self.splits.values()} if images else {}
            channels = spec.options.input_shape.channels if spec else 3
            by_set = {key: contents.digests(dataset, channels, reading) for key, dataset in distinct.items()}
        for split, dataset in self.splits.items():
            self.counts[split] = contents.Counts.of(dataset, wanted.classes or len(dataset.names or ()))
        if images:
            hashes = {split: by_set[id(dataset)] for split, dataset in self.splits.items()}
            self.identity = contents.identity(self.splits, hashes)
            if len(distinct) == 2:
                contents.warn_of_shared_images(self.splits["valid"], hashes)
        if train := self.splits.get("train"):
            if not self.faults:  # else the boxes may be in the files that could not be read
                contents.warn_of_empty_classes(train, self.counts["train"], data.file)
            if spec and train.boxes:
                contents.warn_of_small_boxes(train, spec.options.input_shape)

    def task(self, spec: NetSpec, data: DataFile, feeding: Feeding, devices: int | None) -> ImageTask:
        """Raises all faults so far."""
        self.faults.raise_any()
        task = image_task(spec)(spec, data, feeding, devices, self.splits)
        task.identity |= self.identity
        return task

    def _wanted(self, spec: NetSpec | None, data: DataFile) -> Wanted:
        wanted = Wanted(spec.label_classes, None, bool(spec.detectors)) if spec else Wanted(None, None, None)
        with self.faults.noting():
            if spec:
                self.faults.add(*(problem.error() for problem in spec.options.loading_problems))
                return image_task(spec).wanted(spec, data)
            wanted = replace(wanted, classes=data.classes)
            return wanted_without_a_net(data)
        return wanted


def try_scoring(task: ImageTask, model: Model, fully: bool) -> None:
    """On a few images, and `fully` as `evaluate` does or else as training does.

    That the starting weights find nothing, or give no numbers before their first update, is no fault.
    """
    few = task.valid.first(max(2, task.devices or jax.local_device_count()))
    with warnings.catch_warnings(action="ignore", category=JaxnetWarning):
        if fully:
            task.report(model, few.first(1), task.devices)
        else:
            task.score(model, few)
