"""One way in to all that finds boxes."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from jaxnet.network.model import Model
from jaxnet.tasks.detection import NMS_LIMIT, look_at
from jaxnet.vision.boxes import Detections
from jaxnet.vision.display import in_notebook
from jaxnet.vision.image import ImageLike, read_image

Item = TypeVar("Item")


def detect(model: Model, image: ImageLike, threshold: float = 0.25, *, nms: float = NMS_LIMIT) -> Detections:
    """Finds the objects in one image, as `darknet detector test` does.

    Args:
        image: A path, a Pillow image or a uint8 RGB array.
        threshold: Only scores above it are kept. A box is listed once for each class that passes.
        nms: A box goes if it overlaps a better one of its class by more than this.
    """
    found = Finder(model, threshold, nms).one(image)
    return replace(found, _image=image) if in_notebook() else found


@dataclass(frozen=True)
class Finder:
    model: Model
    threshold: float
    nms: float
    devices: int | None = None

    def one(self, image: ImageLike) -> Detections:
        (found,) = self.each([image], read_image)
        return found

    def each(self, items: Iterable[Item], read: Callable[[Item, int], np.ndarray]) -> Iterator[Detections]:
        """In order, with later items under way. `read` gives an item's pixels, with so many channels."""
        sightings = look_at(self.model, items, read, self.devices)
        return (sighting.select(self.threshold, self.nms) for sighting in sightings)
