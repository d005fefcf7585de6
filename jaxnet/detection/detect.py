"""`detect` and `detect_all`: one way to find objects with a net, a net on tiles, or a Haar cascade."""

import os
from collections import deque
from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
from PIL import Image

from jaxnet.data.loader import prefetch
from jaxnet.detection import tiles
from jaxnet.detection.class_choice import Classes, choose_classes
from jaxnet.detection.detections import Detections
from jaxnet.detection.detector import Detector, Item
from jaxnet.detection.nms import suppress_across_classes
from jaxnet.detection.thresholds import (
    NMS_LIMIT,
    SCORE_THRESHOLD,
    Thresholds,
    require_fractions,
)
from jaxnet.errors import JaxnetError
from jaxnet.image.decoding import ImageLike, ImageReader, read_image
from jaxnet.image.deep_pixels import PixelRange
from jaxnet.image.notebook_html import in_notebook

if TYPE_CHECKING:  # these import JAX, which an exported model does without
    from jaxnet.detection.haar.cascade import Cascade
    from jaxnet.network.model import Model

    AnyModel: TypeAlias = Model | Detector | Cascade

_FAINT_SCORE = 0.1


def detect(
    model: "AnyModel",
    image: ImageLike,
    threshold: float | None = None,
    *,
    nms: float | None = None,
    tile: bool = False,
    classes: Classes | None = None,
    agnostic_nms: bool = False,
) -> Detections:
    """Finds the objects in one image, as `darknet detector test` does.

    Args:
        model: From `load`, `fit` or `load_cascade`.
        image: A path, a file's bytes, an open file, a Pillow image or a uint8 RGB array.
        threshold: Only scores above it are kept. A bounding box is listed once for each class that passes.
            A model's own threshold comes before the default.
        nms: Non-maximum suppression drops a box whose IoU with a better one of its class is above this.
            A model's own limit comes before the default. A cascade groups its windows instead.
        tile: Also runs the net on overlapping tiles of the image, at full size and at each halving of
            it, to find small objects.
        classes: Keeps only these, each given by its name or its id.
        agnostic_nms: Then also drops a box that overlaps a better one of another class by more than `nms`.
    """
    if isinstance(image, list | tuple | Generator):
        raise JaxnetError("detect takes one image; for several, loop over detect_all(model, images)")
    detector = BatchDetector(model, threshold, nms, None, tile, classes, agnostic_nms)
    if not in_notebook():
        return detector.one(image)
    if hasattr(image, "read"):  # the file may be closed by the time that the notebook draws on it
        image = read_image(image, pixel_range=detector.pixel_range)
    return replace(detector.one(image), _image=image)


def detect_all(
    model: "AnyModel",
    images: Iterable[ImageLike],
    threshold: float | None = None,
    *,
    nms: float | None = None,
    tile: bool = False,
    devices: int | None = None,
    classes: Classes | None = None,
    agnostic_nms: bool = False,
) -> Iterator[Detections]:
    """Yields what `detect` finds in each image, in order. No image is read until you loop over it.

    It is faster than a loop over `detect`: threads read the next images while the net runs, and an
    accelerator takes them in batches.

    Args:
        model: From `load`, `fit` or `load_cascade`.
        images: Any iterable of what `detect` takes, such as a list, a generator or an array
            `[images, height, width, channels]`. Only a few batches are drawn ahead.
        threshold, nms, classes, agnostic_nms: As in `detect`.
        tile: Also runs the net on overlapping tiles of each image, to find small objects.
        devices: How many devices share the images; by default all. A cascade runs on one.
    """
    if is_one_image(images):
        raise JaxnetError(
            "detect_all takes an iterable of images, but got one path or image; "
            "pass a list such as [image] or sorted(folder.glob('*.jpg')), or call detect"
        )
    return BatchDetector(model, threshold, nms, devices, tile, classes, agnostic_nms).each(images, read_image)


def is_one_image(source: object) -> bool:
    """Without this check, a path would be read by letters, a file by lines and an array by rows."""
    if isinstance(source, np.ndarray):
        return source.ndim in (2, 3)
    return isinstance(source, str | bytes | bytearray | os.PathLike | Image.Image) or hasattr(source, "read")


def as_detector(model: "AnyModel") -> "Detector | Cascade":
    """Any net as a `Detector`. A cascade stays as it is."""
    if isinstance(model, Detector):
        return model
    from jaxnet.detection.predictions import ModelDetector
    from jaxnet.network.model import Model

    return ModelDetector(model) if isinstance(model, Model) else model


@dataclass(frozen=True)
class BatchDetector:
    """A model together with the options of `detect_all`.

    Attributes:
        keeps_faint: Whether it also gives the boxes that score a little too low, down to 0.1.
    """

    model: "AnyModel"
    threshold: float | None = None
    nms: float | None = None
    devices: int | None = None
    tile: bool = False
    classes: Classes | None = None
    agnostic_nms: bool = False
    keeps_faint: bool = False

    @property
    def pixel_range(self) -> PixelRange | None:
        detector = as_detector(self.model)
        return detector.pixel_range if isinstance(detector, Detector) else None

    @property
    def limits(self) -> Thresholds:
        """The thresholds that were given, and for the others the model's own."""
        detector = as_detector(self.model)
        own = Thresholds(SCORE_THRESHOLD, NMS_LIMIT)
        if isinstance(detector, Detector):
            own = Thresholds(detector.tile_threshold if self.tile else detector.threshold, detector.nms)
        score = own.score if self.threshold is None else self.threshold
        return Thresholds(score, own.nms if self.nms is None else self.nms)

    @property
    def class_names(self) -> tuple[str, ...]:
        detector = as_detector(self.model)
        return detector.class_names() if isinstance(detector, Detector) else (detector.name,)

    @cached_property
    def chosen_ids(self) -> list[int] | None:
        """The ids of `classes`."""
        return None if self.classes is None else choose_classes(self.classes, self.class_names)

    def one(self, image: ImageLike) -> Detections:
        """The detections in a single image."""
        (found,) = self.each([image], read_image)
        return found

    def each(self, items: Iterable[Item], read: ImageReader[Item]) -> Iterator[Detections]:
        """Yields the detections of each item in order, while later items are under way."""
        all_found = self._of_all_classes(items, read)
        if chosen_ids := self.chosen_ids:
            all_found = (found[np.isin(found.class_ids, chosen_ids)] for found in all_found)
        if self.agnostic_nms:
            limit = self.limits.nms
            all_found = (suppress_across_classes(found, limit) for found in all_found)
        return all_found

    def _of_all_classes(self, items: Iterable[Item], read: ImageReader[Item]) -> Iterator[Detections]:
        detector = as_detector(self.model)
        given = self.limits
        limits = given._replace(score=min(given.score, _FAINT_SCORE)) if self.keeps_faint else given
        if not isinstance(detector, Detector):
            require_fractions(given.score, given.nms)
            if self.tile:
                raise JaxnetError("a cascade already looks at all scales; leave out tile")
            rgb_images = prefetch(lambda item: read(item, 3, None), items, ahead=1)
            return (found[found.scores > limits.score] for found in map(detector._find, rgb_images))
        detector.require_thresholds(given.score, given.nms)
        if self.tile:
            results = detect_in_tiles(detector, items, read, [limits], self.devices)
            all_found = (found for (found,) in results)
        else:
            all_predictions = detector.predictions(items, read, self.devices)
            all_found = (predictions.select(*limits) for predictions in all_predictions)
        return (replace(found, _pixel_range=detector.pixel_range) for found in all_found)


def detect_in_tiles(
    detector: Detector,
    items: Iterable[Item],
    read: ImageReader[Item],
    limits: Sequence[Thresholds],
    devices: int | None,
    as_labelled: bool = False,
) -> Iterator[tuple[Detections, ...]]:
    """Runs the net on the tiles of each item, and yields its merged detections for each of `limits`.

    The tiles of all items form one stream, so that batches stay full across images.

    Args:
        limits: They share one run of the net.
        as_labelled: As in `Detector.predictions`.
    """
    height, width, channels = detector.input_shape
    under_way = deque[tiles.Tile]()

    def tile_pixels() -> Iterator[np.ndarray]:
        for item in items:
            for tile in tiles.cut_tiles(read(item, channels, detector.pixel_range), width, height):
                under_way.append(tile)
                yield tile.pixels

    image_tiles: list[tiles.Tile] = []
    selections: list[list[Detections]] = []  # by tile, and then by limit
    for predictions in detector.predictions(tile_pixels(), read_image, devices, as_labelled):
        tile = under_way.popleft()
        image_tiles.append(tile)
        selections.append([predictions.select(*limit) for limit in limits])
        if tile.is_whole_image:  # which is the last tile of its item
            yield tuple(
                tiles.merge_tiles(image_tiles, [by_limit[number] for by_limit in selections], limit.nms)
                for number, limit in enumerate(limits)
            )
            image_tiles = []
            selections = []
