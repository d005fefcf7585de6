"""`detect` and `detect_all`, and the pipeline behind them and behind videos, counts and pre-labels."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import replace
from importlib import import_module
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, TypedDict, TypeVar, Unpack

import numpy as np
from PIL import Image

from jaxnet.detection.detections import Detections, ImageFile
from jaxnet.detection.detector import Detector
from jaxnet.detection.nms import box_iou
from jaxnet.detection.selection import Classes, Thresholds, choose_classes, suppress_across_classes
from jaxnet.detection.tiles import with_tiles
from jaxnet.detection.tracking.clips import ClipTracker
from jaxnet.detection.tracking.places import GivenPlaces
from jaxnet.detection.tracking.tally import Tally
from jaxnet.detection.tracking.tracker import SAME_OBJECT, one_box_each
from jaxnet.errors import JaxnetError
from jaxnet.image.decoding import ImageLike, ImageReader, Item, read_image
from jaxnet.image.fonts import letter
from jaxnet.image.notebook_html import in_notebook
from jaxnet.image.video import Span

if TYPE_CHECKING:  # it imports JAX, which an exported model does without
    from jaxnet.network.model import Model

AnyModel: TypeAlias = "Model | Detector"
Note = TypeVar("Note")

_FAINT_SCORE = 0.1  # down to this, a box that scores too low makes a pre-label less certain


class DetectOptions(TypedDict, total=False):
    """The options that all ways to detect share.

    Attributes:
        nms: Non-maximum suppression drops a box whose IoU with a better one of its class is above this. By
            default it is an export's own, or 0.45. Oriented boxes go by their own IoU. A cascade groups its
            windows instead.
        tile: Also runs the net on overlapping tiles of the image, at full size and at each halving of
            it, to find small objects. By default only a model that was trained on tiles does.
        classes: Keeps only these, each given by its name or its id.
        agnostic_nms: Then also drops a box that overlaps a better one of another class by more than `nms`.
        devices: How many devices share the images or tiles; by default all. A cascade runs on one.
    """

    nms: float | None
    tile: bool | None
    classes: Classes | None
    agnostic_nms: bool
    devices: int | None


def detect(
    model: AnyModel,
    image: ImageLike,
    threshold: float | None = None,
    *,
    keep_image: bool | None = False,
    **options: Unpack[DetectOptions],
) -> Detections:
    """Finds the objects in one image, as `darknet detector test` does.

    Args:
        model: From `load`, `fit` or `load_cascade`.
        image: A path, a file's bytes, an open file, a Pillow image or a uint8 RGB array. For a frame of
            OpenCV's, pass `from_bgr(frame)`.
        threshold: Only scores above it are kept. A bounding box is listed once for each class that passes.
            By default it is the model's `threshold`, or with tiles its `tile_threshold`, or else 0.25.
        keep_image: Gives the result a copy of the pixels, for `draw` and `crops`. Without it the result is
            small, and remembers only an image's path. None keeps the pixels of an image that is no file.
            In a notebook they are always kept.
        options: `nms`, `tile`, `classes`, `agnostic_nms` and `devices`; see `DetectOptions`.
    """
    if isinstance(image, list | tuple | Generator):
        raise JaxnetError("detect takes one image; for several, loop over detect_all(model, images)")
    pipeline = Pipeline(model, threshold, **options)
    file = ImageFile.of(image)
    if keep_image is None:
        keep_image = file is None
    if not (keep_image or in_notebook()):
        return replace(pipeline.one(image), _file=file)
    _, _, channels = pipeline.detector.input_shape
    if hasattr(image, "read"):  # an open file can be read only once
        image = read_image(image, channels, pipeline.detector.pixel_range)
    # A copy, since the caller may fill its array again.
    pixels = read_image(image, 3, pipeline.detector.pixel_range).copy()
    return replace(pipeline.one(pixels if channels == 3 else image), _pixels=pixels)


def detect_all(
    model: AnyModel,
    images: Iterable[ImageLike],
    threshold: float | None = None,
    **options: Unpack[DetectOptions],
) -> Iterator[Detections]:
    """Yields what `detect` finds in each image, in order. No image is read until you loop over it.

    It is faster than a loop over `detect`: threads read the next images while the net runs, and an
    accelerator takes them in batches. The results keep no pixels, so any number of them fit in memory.

    Args:
        model, threshold, options: As in `detect`.
        images: Any iterable of what `detect` takes, such as a list, a generator or an array
            `[images, height, width, channels]`. Only a few batches are drawn ahead.
    """
    if is_one_image(images):
        raise JaxnetError(
            "detect_all takes an iterable of images, but got one path or image; "
            "pass a list such as [image] or sorted(folder.glob('*.jpg')), or call detect"
        )
    pairs = Pipeline(model, threshold, **options).paired(images, ImageFile.of)
    return (replace(found, _file=file) for file, found in pairs)


def is_one_image(source: object) -> bool:
    """Without this check, a path would be read by letters, a file by lines and an array by rows."""
    if isinstance(source, np.ndarray):
        return source.ndim in (2, 3)
    return isinstance(source, str | bytes | bytearray | os.PathLike | Image.Image) or hasattr(source, "read")


def as_detector(model: AnyModel) -> Detector:
    if isinstance(model, Detector):
        return model
    from jaxnet.detection.net_detector import NetDetector  # not above, since it imports JAX

    return NetDetector(model)


class LoadedDetector(Detector):
    """A detector that a user holds in place of a `Model`."""

    def detect(
        self,
        image: ImageLike,
        threshold: float | None = None,
        *,
        keep_image: bool | None = None,
        **options: Unpack[DetectOptions],
    ) -> Detections:
        """Finds the objects in one image, as `Model.detect` does."""
        return detect(self, image, threshold, keep_image=keep_image, **options)


class FrameResult(NamedTuple):
    """What a pipeline makes of one image or frame.

    Attributes:
        with_faint: The detector's boxes, of which `detections` are some.
        tally: What has been counted in the clip so far.
        span: The frame's place in its clip. An image has None.
    """

    detections: Detections
    with_faint: Detections
    tally: Tally = Tally()
    span: Span | None = None

    @property
    def certainty(self) -> float:
        """That of the weakest decision, from 0 to 1.

        For a detection it is the score, less that of a second class for the same object. For an object that
        scored too low, it is 1 less that score.
        """
        found, others = self.detections, self.with_faint
        is_same = box_iou(found.tightest_boxes, others.tightest_boxes) > SAME_OBJECT
        is_rival = is_same & (found.class_ids[:, None] != others.class_ids[None])
        leads = found.scores - np.where(is_rival, others.scores[None], 0).max(axis=1, initial=0)
        left_out = others.scores[~is_same.any(axis=0)]
        return float(np.concatenate([leads, 1 - left_out]).min(initial=1).clip(0, 1))

    def draw(self, image: ImageLike) -> np.ndarray:
        """A copy of the image with the boxes, and with any lines, zones and counts."""
        return self.tally.draw(np.asarray(self.detections.draw(image)))


class Pipeline:
    """A model with the options of `detect_frames`. Its clips have no track id in common.

    Args:
        for_labels: Whether the detections are to become labels, which need a `certainty`.
    """

    def __init__(
        self,
        model: AnyModel,
        threshold: float | None = None,
        *,
        nms: float | None = None,
        tile: bool | None = None,
        classes: Classes | None = None,
        agnostic_nms: bool = False,
        devices: int | None = None,
        track: bool = False,
        line: GivenPlaces | None = None,
        zone: GivenPlaces | None = None,
        for_labels: bool = False,
    ) -> None:
        detector = as_detector(model)
        if threshold is None:
            threshold = detector.own_threshold(tile)
        self.limits = Thresholds(threshold, detector.nms if nms is None else nms)
        detector.require_thresholds(self.limits.score, self.limits.nms)
        self.detector = with_tiles(detector, tile)
        self.tile = detector.uses_tiles(tile)
        self.chosen_ids = None if classes is None else choose_classes(classes, detector.class_names)
        tracks = track or line is not None or zone is not None
        self.tracker = ClipTracker(threshold, line, zone) if tracks else None
        self._agnostic_nms = agnostic_nms
        self._devices = devices
        self._for_labels = for_labels

    def each(self, items: Iterable[Item], read: ImageReader[Item]) -> Iterator[Detections]:
        """Yields the detections of each item in order, while later items are under way."""
        limits = self.limits
        if self._for_labels:
            limits = limits._replace(score=min(limits.score, _FAINT_SCORE))
        if self.tracker:
            limits = limits._replace(score=min(limits.score, self.tracker.faint_score))
        for (found,) in self.detector.detections(items, read, [limits], self._devices):
            if self.chosen_ids:
                found = found[np.isin(found.class_ids, self.chosen_ids)]
            if self._agnostic_nms:
                found = suppress_across_classes(found, limits.nms)
            yield replace(found, _pixel_range=self.detector.pixel_range)

    def one(self, image: ImageLike) -> Detections:
        """The detections in a single image."""
        (found,) = self.each([image], read_image)
        return found

    def warm_up(self) -> None:
        """Compiles the net, and loads the font and the tracker's solver. Each would cost live frames."""
        self.one(np.zeros((64, 64, 3), np.uint8))
        letter("0")
        if self.tracker:
            import_module("scipy.optimize")

    def paired(
        self, images: Iterable[ImageLike], note: Callable[[Any], Note]
    ) -> Generator[tuple[Note, Detections], None, None]:
        """Yields a note that was taken of each image, such as its path, with its detections."""
        notes = deque[Note]()

        def noted(image: ImageLike) -> ImageLike:
            notes.append(note(image))
            return image

        # A list stays one, since a net chooses its devices by the length.
        items = list(map(noted, images)) if isinstance(images, list | tuple) else map(noted, images)
        for found in self.each(items, read_image):
            yield notes.popleft(), found

    def untracked(self, with_faint: Detections) -> FrameResult:
        """The result for an image on its own, from what `each` has given."""
        found = with_faint
        if self.tracker or self._for_labels:  # which need one box for each object
            found = one_box_each(found[found.scores > self.limits.score])
        return FrameResult(found, with_faint)

    def follow(
        self, frames: Iterable[tuple[Note, Detections, Span]], rate: float, live: bool = False
    ) -> Iterator[tuple[Note, FrameResult]]:
        """Yields the note and the result of each frame of one clip, tracked and counted if that is asked for.

        Args:
            rate, live: As in `ClipTracker.track`.
        """
        if not self.tracker:
            for note, found, span in frames:
                yield note, self.untracked(found)._replace(span=span)
            return
        timed = (((note, found, span), found, span.number, span.start) for note, found, span in frames)
        for (note, found, span), tracked, tally in self.tracker.track(timed, rate, live):
            yield note, FrameResult(tracked, found, tally, span)
