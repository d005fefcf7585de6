"""`Detector`: whatever offers candidate boxes, be it a net, an export, a cascade or a wrapper of these."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from jaxnet.detection.detections import Detections
from jaxnet.detection.selection import (
    NMS_LIMIT,
    SCORE_THRESHOLD,
    Candidates,
    Thresholds,
    require_fractions,
    select,
)
from jaxnet.formats.shape_kind import ShapeKind
from jaxnet.image.decoding import ImageReader, Item
from jaxnet.image.deep_pixels import PixelRange


class Detector(ABC):
    """Finds bounding boxes.

    Attributes:
        file: The cfg, ONNX or XML file, for messages.
        input_shape: `(height, width, channels)`.
        classes: How many classes it tells apart.
        names: The class names, if they are known.
        shape_kind: What it finds beside the boxes, if anything.
        pixel_range: The values of a deep image that become black and white, if the net states them.
        label_map: If the cfg has a `map`, as YOLO9000's has, the net's class for each class of the labels.
        sees_all_scales: Whether tiles would be of no use to it.
        needs_tiles: Whether it was trained on tiles, and so runs on them unless it is told not to.
        threshold, tile_threshold, nms: What `detect` uses unless it is given others.
    """

    file: Path
    input_shape: tuple[int, int, int]
    classes: int
    names: tuple[str, ...] | None
    shape_kind: ShapeKind | None = None
    pixel_range: PixelRange | None = None
    label_map: Sequence[int] = ()
    sees_all_scales = False
    needs_tiles = False
    threshold: float = SCORE_THRESHOLD
    tile_threshold: float = SCORE_THRESHOLD
    nms: float = NMS_LIMIT

    @abstractmethod
    def candidates(
        self,
        items: Iterable[Item],
        read: ImageReader[Item],
        limits: Sequence[Thresholds],
        devices: int | None,
    ) -> Iterator[Sequence[Candidates]]:
        """Yields each image's candidates for each of `limits`, while threads read the images that follow.

        All limits share one run of the net. Candidates that would not pass may be left out.
        """

    def detections(
        self,
        items: Iterable[Item],
        read: ImageReader[Item],
        limits: Sequence[Thresholds],
        devices: int | None,
    ) -> Iterator[list[Detections]]:
        """Yields each image's detections under each of `limits`."""
        names = self.class_names
        for offers in self.candidates(items, read, limits, devices):
            yield [select(offer, limit, names) for offer, limit in zip(offers, limits, strict=True)]

    @property
    def class_names(self) -> tuple[str, ...]:
        """The name of each class, or its number if there are no names."""
        return self.names or tuple(map(str, range(self.classes)))

    def uses_tiles(self, tile: bool | None) -> bool:
        """Whether it runs on tiles, given the option `tile`."""
        return self.needs_tiles if tile is None else tile

    def own_threshold(self, tile: bool | None) -> float:
        """The threshold that goes with the option `tile`."""
        return self.tile_threshold if self.uses_tiles(tile) else self.threshold

    def for_labels(self) -> "Detector":
        """The detector of the classes that its label files have. Only with a `label_map` is it another."""
        return self

    def require_thresholds(self, threshold: float, nms: float) -> None:
        """Raises unless it can detect with the thresholds that a user has chosen."""
        require_fractions(threshold, nms)


class Wrapper(Detector):
    """A detector that works through another, and starts with that one's input and classes."""

    def __init__(self, inner: Detector) -> None:
        self.inner = inner
        self.file = inner.file
        self.input_shape = inner.input_shape
        self.pixel_range = inner.pixel_range
        self.classes = inner.classes
        self.names = inner.names
        self.shape_kind = inner.shape_kind
        self.needs_tiles = inner.needs_tiles


class ClassMap(Wrapper):
    """Gives another detector's boxes under other classes, and leaves out those that have none.

    Args:
        own_ids: For a class of the inner detector, its index in `names`. Those that share one are merged.
    """

    def __init__(self, inner: Detector, names: Sequence[str], own_ids: Mapping[int, int]) -> None:
        super().__init__(inner)
        self.classes = len(names)
        self.names = tuple(names)
        self._own_ids = np.array([own_ids.get(inner_id, -1) for inner_id in range(inner.classes)])
        reached = set(own_ids.values())
        self._merges = len(reached) < len(own_ids)
        self.lacking_names = [name for own_id, name in enumerate(names) if own_id not in reached]

    def candidates(
        self,
        items: Iterable[Item],
        read: ImageReader[Item],
        limits: Sequence[Thresholds],
        devices: int | None,
    ) -> Iterator[Sequence[Candidates]]:
        for offers in self.inner.candidates(items, read, limits, devices):
            yield list(map(self._mapped, offers))

    def _mapped(self, offer: Candidates) -> Candidates:
        """An object may have a box of each merged class, even where the inner detector has done its NMS."""
        class_ids = self._own_ids[offer.class_ids]
        return replace(offer, class_ids=class_ids, needs_nms=offer.needs_nms or self._merges)[class_ids >= 0]
