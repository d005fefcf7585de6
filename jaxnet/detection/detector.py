"""`Detector`: what detection and scoring need of a net, whether JAX or ONNX Runtime runs it."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Protocol, Self, TypeVar

from jaxnet.detection.detections import Detections
from jaxnet.detection.thresholds import NMS_LIMIT, SCORE_THRESHOLD, require_fractions
from jaxnet.image.decoding import ImageReader
from jaxnet.image.deep_pixels import PixelRange

Item = TypeVar("Item")


class Predictions(Protocol):
    """What one run of a net gave for one image. It serves for any number of thresholds."""

    def select(self, threshold: float, nms: float, most: int | None = None) -> Detections:
        """The candidates that score above `threshold` and survive NMS at the limit `nms`.

        Args:
            most: Lets at most this many of the best scores into NMS, which bounds its time.
        """


class Detector(ABC):
    """A net that finds bounding boxes.

    Attributes:
        file: The cfg or ONNX file, for messages.
        input_shape: `(height, width, channels)`.
        pixel_range: The values of a deep image that become black and white, if the net states them.
        classes: How many classes it tells apart.
        label_classes: How many classes label files have. With a `map` in the cfg, they are fewer.
        names: The class names, if they are known.
        threshold, nms: What `detect` uses unless it is given others.
    """

    file: Path
    input_shape: tuple[int, int, int]
    pixel_range: PixelRange | None
    classes: int
    label_classes: int
    names: tuple[str, ...] | None
    threshold: float = SCORE_THRESHOLD
    tile_threshold: float = SCORE_THRESHOLD
    nms: float = NMS_LIMIT

    @abstractmethod
    def predictions(
        self,
        items: Iterable[Item],
        read: ImageReader[Item],
        devices: int | None = None,
        as_labelled: bool = False,
    ) -> Iterator[Predictions]:
        """Runs the net on each image, while threads read those that follow.

        Args:
            as_labelled: Whether to give the classes of the label files, where the cfg has a `map` for them.
        """

    @abstractmethod
    def with_names(self, names: tuple[str, ...] | None) -> Self:
        """A copy with these class names."""

    def class_names(self, as_labelled: bool = False) -> tuple[str, ...]:
        """The name of each class of `predictions`, or its number if there are no names."""
        return self.names or tuple(map(str, range(self.classes)))

    def require_thresholds(self, threshold: float, nms: float) -> None:
        """Raises unless it can detect with the thresholds that a user has chosen."""
        require_fractions(threshold, nms)
