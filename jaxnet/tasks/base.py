"""The base classes of the tasks that train from files."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Generator, Mapping
from contextlib import closing
from typing import Any, ClassVar, Generic

import jax
import numpy as np
from PIL import Image

from jaxnet.data.dataset import ArrayDataset
from jaxnet.data.image_loader import LoaderOptions
from jaxnet.data.loader import Batch, SampleOrder, training_batches
from jaxnet.data.scan import Scan
from jaxnet.data.sources.entries import Split, data_splits
from jaxnet.errors import JaxnetError, JaxnetWarning
from jaxnet.formats.class_names import list_names, match_classes
from jaxnet.formats.datafile import DataFile
from jaxnet.network.model import Model
from jaxnet.network.options.augmentation import ALL_AUGMENTATIONS
from jaxnet.network.spec import NetSpec
from jaxnet.recipes.base import choose_recipe
from jaxnet.tasks.scoring import EvaluationOptions
from jaxnet.training.task import OwnRows, Task
from jaxnet.training.time_plan import TimePlan

Prediction = list[tuple[str, float]] | str | Image.Image | list[str] | list[float]  # see `jaxnet.predict`


class FileTask(Task, ABC, Generic[Split]):
    """Trains on the `train` entry of a `.data` file, and scores its `valid` entry.

    The class methods choose the task, read its data, evaluate and predict. Only training needs an instance.

    Class attributes:
        name: The value of `task` in a `.data` file that selects this task.
        needs: What `takes` asks of a net, in words.
        unit: What the samples are called in messages.
        has_classes: Whether the net's outputs are classes, which a user may name.
        resize: How an image is resized to the net, for an export's metadata.
        unused_options: The keys of `[net]` that the task has no use for, with their neutral values.
        own_keys: The keys of `[net]` that the task can train with, although other tasks refuse them.
    """

    name: ClassVar[str]
    needs: ClassVar[str]
    unit: ClassVar[str] = "images"
    has_classes: ClassVar[bool] = True
    resize: ClassVar[str] = "none"
    unused_options: ClassVar[Mapping[str, float]] = ALL_AUGMENTATIONS
    own_keys: ClassVar[tuple[str, ...]] = ()

    def __init__(
        self,
        spec: NetSpec,
        data: DataFile,
        loader_options: LoaderOptions,
        splits: Mapping[str, Split],
        devices: int | None = None,
        fingerprint: Mapping[str, str] | None = None,
    ) -> None:
        """Prepares to train.

        Args:
            splits: What `read_splits` gave for `data`.
            devices: How many devices to score on; by default all.
            fingerprint: The checksums of the splits, by which a resumed run notices changed data.
        """
        faults = self.faults(spec)
        if faults:
            raise faults[0]
        self._warn_of_unused_options(spec)
        self.spec = spec
        self.recipe = choose_recipe(spec)
        self.loader_options = loader_options
        self.devices = devices
        self.train: Split = splits["train"]
        self.valid: Split = splits["valid"]
        self.scored_samples = len(self.valid)
        self.plan_at = lambda iteration: TimePlan.ordinary(spec.options.max_batches)
        self.names = self.shown_names(spec, data, self.train)
        self.identity = {
            "--shuffle": str(loader_options.shuffle),
            "--balance": str(loader_options.balance),
            "--subset": f"{loader_options.subset:g}",
            **(fingerprint or {}),
        }
        self.set_up()
        # A score on the training set would pick the weights that overfit most.
        self.score_names = (self.recipe.score_names or self.score_names) if "valid" in data else ()

    @classmethod
    def options_unused_by(cls, spec: NetSpec) -> Mapping[str, float]:
        """Those of `unused_options` that this net has no use for either."""
        return cls.unused_options

    def _warn_of_unused_options(self, spec: NetSpec) -> None:
        net = spec.net_section
        for key, neutral in self.options_unused_by(spec).items():
            if key in net.options and net.departs(key, neutral):
                net.problem("has no effect on training this kind of net, as in Darknet", key).warn()

    @abstractmethod
    def set_up(self) -> None:
        """Prepares for `batches`, and sets `samples`."""

    @classmethod
    @abstractmethod
    def takes(cls, spec: NetSpec) -> bool:
        """Whether the net can do this task."""

    @classmethod
    def suggested(cls, spec: NetSpec, suffix: str) -> bool:
        """Whether to choose this task when the `.data` file names none. `suffix` is that of the data."""
        return True

    @classmethod
    def faults(cls, spec: NetSpec) -> list[JaxnetError]:
        """What in the cfg keeps this task from training."""
        problems = spec.options.loading_problems
        return [problem.error() for problem in problems if problem.key not in cls.own_keys]

    @classmethod
    @abstractmethod
    def read(
        cls, spec: NetSpec, data: DataFile, split: str, names: tuple[str, ...] | None, scan: Scan
    ) -> Split:
        """Reads `train` or `valid`.

        Args:
            names: The class names that are known already.
            scan: Collects the faults of single files or lines.
        """

    @classmethod
    def read_splits(cls, spec: NetSpec, data: DataFile, scan: Scan | None = None) -> dict[str, Split]:
        """Reads both splits. Faults go to the `scan`, and are raised if there is none."""

        def read_split(split: str, names: tuple[str, ...] | None, split_scan: Scan) -> Split:
            return cls.read(spec, data, split, names, split_scan)

        return data_splits(data, read_split, scan)

    @classmethod
    def shown_names(cls, spec: NetSpec, data: DataFile, split: Split) -> tuple[str, ...] | None:
        """The class names for results, which may differ from those that the labels use."""
        return split.names

    @classmethod
    def classes(cls, spec: NetSpec) -> int:
        """How many classes the labels have, or 0 in a task without classes."""
        return spec.classes if cls.has_classes else 0

    @abstractmethod
    def batches(self, start: int, own_rows: OwnRows = range) -> Generator[Batch, None, None]: ...

    def batch_like(self, iteration: int) -> Batch:
        def whole(one_row: np.ndarray) -> np.ndarray:
            return np.broadcast_to(one_row, (self.spec.options.rows, *one_row.shape[1:]))

        with closing(self.batches(iteration - 1, own_rows=lambda rows: [0])) as batches:
            return jax.tree.map(whole, next(batches))

    def prepare_scoring(self, data: DataFile) -> None:
        """Settles what a training scores, before it starts. Only a detector has a choice."""

    def try_scoring(self, model: Model) -> None:
        few_samples = self.valid.first(max(2, self.devices or jax.local_device_count()))
        # That the starting weights find nothing, or give NaN before their first update, is no fault.
        with warnings.catch_warnings(action="ignore", category=JaxnetWarning):
            self.score(model, few_samples)

    def score(self, model: Model, valid: Split | None = None) -> Mapping[str, float]:
        """The scores that training tracks, by default on the whole valid set."""
        scores = self.report(model, valid or self.valid, self.devices)
        return {name: scores[name] for name in self.score_names}

    @classmethod
    @abstractmethod
    def report(cls, model: Model, valid: Split, devices: int | None) -> dict[str, Any]:
        """The scores of `jaxnet.evaluate`."""

    @classmethod
    def evaluate(
        cls, model: Model, data: DataFile, split: str, devices: int | None, options: EvaluationOptions
    ) -> dict[str, Any]:
        """Reads a split, and returns its scores and, as the last entry, its size."""
        options.require_only((), cls.name, model.spec.file)
        samples = cls.read_for(model, data, split)
        return {**cls.report(model, samples, devices), cls.unit: len(samples)}

    @classmethod
    def read_for(cls, model: Model, data: DataFile, split: str) -> Split:
        """Reads a split to score a model on. Only detectors and classifiers take classes in another order."""
        scan = Scan()
        samples = cls.read(model.spec, data, split, model.names, scan)
        scan.faults.raise_any()
        if cls.has_classes and model.names and samples.names:
            matches = match_classes(model.names, samples.names, data.file)
            if matches != list(range(len(matches))):
                cause = f"its classes must be in the model's order, which is {list_names(model.names)}"
                raise JaxnetError(f"{cause}; reorder them, or name the model's with --names", data.file)
        return samples

    @classmethod
    def predict(cls, model: Model, source: Any, data: DataFile | None, top: int) -> Prediction:
        """Runs the net on one input. `jaxnet.predict` says what each task returns."""
        command = "detect" if model.spec.detectors else "generate"
        raise JaxnetError(f"this net is for `{command}`, not for `predict`", model.spec.file)


class ArrayTask(FileTask[ArrayDataset]):
    """A task that draws its batches from the rows of an `ArrayDataset`."""

    def set_up(self) -> None:
        options = self.loader_options
        count = len(self.train)
        sample_classes = None  # rows (sample, class)
        if options.balance:
            sample_classes = np.column_stack([np.arange(count), self.train.targets]).astype(int)
        self._order = SampleOrder([count], options.seed, options.shuffle, options.subset, sample_classes)
        self.samples = len(self._order.samples)

    def batches(self, start: int, own_rows: OwnRows = range) -> Generator[Batch, None, None]:
        batch_size = self.spec.options.batch
        threads = self.loader_options.threads or 1
        return training_batches(self.sample, self._order, batch_size, start, own_rows(batch_size), threads)

    @abstractmethod
    def sample(self, index: int, iteration: int, rng: np.random.Generator) -> Batch:
        """Makes the input and the ground truth of one row of the train set."""


def class_name(names: tuple[str, ...] | None, class_id: int) -> str:
    """The name of a class, or its number if there are no names."""
    return names[class_id] if names else str(class_id)


def best_of(model: Model, scores: np.ndarray, top: int) -> list[tuple[str, float]]:
    """The `top` best `(name, score)` of scores `[classes]`."""
    scores = np.nan_to_num(scores)
    best_classes = np.argsort(-scores, kind="stable")[:top].tolist()
    return [(class_name(model.names, class_id), float(scores[class_id])) for class_id in best_classes]
