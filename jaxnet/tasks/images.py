"""What the tasks that read labelled images share."""

from abc import ABC, abstractmethod
from collections.abc import Generator, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from jaxnet.data.dataset import Dataset, Wanted
from jaxnet.data.feed import Feed, Feeding
from jaxnet.data.loader import Batch
from jaxnet.data.sources import read_dataset, read_splits
from jaxnet.errors import warn
from jaxnet.formats.datafile import DataFile
from jaxnet.network.model import Model
from jaxnet.network.spec import NetSpec
from jaxnet.training.loop import OwnRows
from jaxnet.vision.boxes import Detections


class ImageTask(ABC):
    """Trains on the `train` entry of a `.data` file, and scores its `valid` entry.

    Class attributes:
        unused_options: The keys of `[net]` that this kind of net has no use for, with their neutral values.
    """

    score_names: ClassVar[tuple[str, ...]]
    unused_options: ClassVar[Mapping[str, float]]

    def __init__(
        self,
        spec: NetSpec,
        data: DataFile,
        feeding: Feeding,
        devices: int | None = None,
        splits: Mapping[str, Dataset] | None = None,
    ) -> None:
        """`splits` are those of `data`, if they have been read already."""
        for problem in spec.options.loading_problems:
            raise problem.error()
        net = spec.sections[0]
        for key, neutral in self.unused_options.items():
            if net.departs(key, neutral):
                net.problem("has no effect on training this kind of net, as in Darknet", key).warn()
        splits = splits or read_splits(data, self.wanted(spec, data))
        self.spec, self.devices, self.train = spec, devices, splits["train"]
        self.valid, self.names = splits[_scored_split(data)], self.shown_names(spec, data, self.train)
        self.feed = Feed(self.train, spec.options.input_shape.channels, feeding)
        self.samples = len(self.feed.order.samples)
        self.identity = {f"--{key}": str(getattr(feeding, key)) for key in ("shuffle", "balance")}
        self.identity["--subset"] = f"{feeding.subset:g}"
        self.set_up()

    def set_up(self) -> None:  # noqa: B027 (optional)
        """Whatever else the kind of task prepares or checks."""

    @classmethod
    def evaluate(
        cls, model: Model, data: DataFile, devices: int | None, plots: Path | None
    ) -> dict[str, Any]:
        model, valid = cls.with_valid(model, data)
        return {**cls.report(model, valid, devices, plots), "images": len(valid)}

    @classmethod
    def with_valid(cls, model: Model, data: DataFile) -> tuple[Model, Dataset]:
        """The model with the set's names, and the images to score."""
        wanted = cls.wanted(model.spec, data)
        valid = read_dataset(
            data, _scored_split(data), replace(wanted, names=wanted.names or cls.own_names(model))
        )
        return replace(model, names=cls.shown_names(model.spec, data, valid) or model.names), valid

    def batches(self, start: int, own_rows: OwnRows = range) -> Generator[Batch, None, None]:
        size = self.spec.options.batch
        return self.feed.batches(self.sample, size, start, own_rows(size))

    @classmethod
    def own_names(cls, model: Model) -> tuple[str, ...] | None:
        """The model's names, if they are those of the labels' classes."""
        return model.names if model.spec.label_classes == model.spec.classes else None

    @classmethod
    def wanted(cls, spec: NetSpec, data: DataFile) -> Wanted:
        names = data.class_names(spec.classes, "labels") if spec.label_classes == spec.classes else None
        return Wanted(spec.label_classes, names, bool(spec.detectors))

    @classmethod
    def shown_names(cls, spec: NetSpec, data: DataFile, dataset: Dataset) -> tuple[str, ...] | None:
        return data.class_names(spec.classes) or (
            dataset.names if spec.label_classes == spec.classes else None
        )

    @abstractmethod
    def sample(
        self, drawn: Iterator[tuple[np.ndarray, np.ndarray]], iteration: int, rng: np.random.Generator
    ) -> Batch:
        """See `feed.Maker`."""

    @abstractmethod
    def score(self, model: Model, valid: Dataset | None = None) -> Mapping[str, float]:
        """By default on the whole valid set."""

    @classmethod
    @abstractmethod
    def report(
        cls, model: Model, valid: Dataset, devices: int | None, plots: Path | None = None
    ) -> dict[str, Any]:
        """The result of `jaxnet.evaluate`."""

    @abstractmethod
    def describe(self, pixels: np.ndarray, truth: np.ndarray) -> Detections:
        """A sample's truth, for drawing."""


def _scored_split(data: DataFile) -> str:
    if "valid" not in data and "train" in data:
        warn("has no valid list, so the score is that of the training images and flatters the net", data.file)
        return "train"
    return "valid"
