"""Running a `Model` on images with JAX, and turning its raw predictions into detections."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from jaxnet.detection.detections import Detections
from jaxnet.detection.detector import Detector, Item
from jaxnet.detection.selection import Selector, are_passing
from jaxnet.detection.thresholds import Thresholds, require_fractions
from jaxnet.errors import JaxnetError
from jaxnet.image.decoding import ImageReader
from jaxnet.image.resize import BilinearNeighbours, letterbox, stretch
from jaxnet.layers.heads.detector import DetectionHead
from jaxnet.network.batched import Row, run_batched
from jaxnet.network.model import Model
from jaxnet.network.module import Network
from jaxnet.network.spec import NetSpec


@dataclass(frozen=True)
class RawPredictions:
    """All candidate boxes of one image, before any threshold and NMS.

    Attributes:
        row: The image's row of a batch of `TopCandidates`, which is still on the device.
        image_size: `(width, height)`.
        names: The name of each class.
    """

    spec: NetSpec
    row: Row
    image_size: tuple[int, int]
    names: Sequence[str]

    def select(
        self, threshold: float, nms: float, most: int | None = None, plain_overlap: bool = False
    ) -> Detections:
        """The candidates that score above `threshold` and survive NMS at the limit `nms`.

        Args:
            most: Lets at most this many of the best scores into NMS, which bounds its time.
            plain_overlap: Uses plain IoU in NMS, even if the cfg asks for DIoU.
        """
        require_fractions(threshold, nms)
        head = last_head(self.spec)
        cxcywh, scores = self._candidates_above(threshold)
        selector = Selector(self.image_size, head.site.net_size if self.spec.letter_box else None, self.names)
        exponent = None if plain_overlap else head.nms_exponent
        return selector.select(cxcywh, scores, Thresholds(threshold, nms, most), exponent)

    def _candidates_above(self, threshold: float) -> tuple[np.ndarray, np.ndarray]:
        """cxcywh `[n, 4]` and scores `[n, classes]` of the candidates with any score above the threshold."""
        top = self.row.results
        best_are_enough = self.row.fetch(top.cutoff) <= threshold
        candidates = self.row.fetch(top.best if best_are_enough else top.everything)
        passing = are_passing(candidates.cxcywh, candidates.scores, threshold)
        if last_head(self.spec).gated:
            passing &= candidates.objectness > threshold
        return candidates.cxcywh[passing], candidates.scores[passing]


class ModelDetector(Detector):
    """A `Model` as a `Detector`."""

    def __init__(self, model: Model) -> None:
        spec = model.spec
        head = last_head(spec)
        self.model = model
        self.file = spec.file
        self.input_shape = spec.options.input_shape
        self.pixel_range = spec.options.pixel_range
        self.classes = head.classes
        self.label_classes = head.label_classes
        self.names = model.names
        if model.threshold is not None:
            self.threshold = model.threshold
        if model.tile_threshold is not None:
            self.tile_threshold = model.tile_threshold

    def predictions(
        self,
        items: Iterable[Item],
        read: ImageReader[Item],
        devices: int | None = None,
        as_labelled: bool = False,
    ) -> Iterator[RawPredictions]:
        return run_detector(self.model, items, read, devices, as_labelled)

    def with_names(self, names: tuple[str, ...] | None) -> Self:
        return type(self)(replace(self.model, names=names))

    def class_names(self, as_labelled: bool = False) -> tuple[str, ...]:
        return class_names(self.model, as_labelled)


def run_detector(
    model: Model,
    items: Iterable[Item],
    read: ImageReader[Item],
    devices: int | None = None,
    as_labelled: bool = False,
) -> Iterator[RawPredictions]:
    """Runs the net on each image, while threads read those that follow.

    Args:
        as_labelled: Whether to give the classes of the label files, where the cfg has a `map` for them.
    """
    maps_classes = as_labelled and last_head(model.spec).label_map
    method = Network.top_mapped_candidates if maps_classes else Network.top_candidates
    if model.spec.options.time_steps > 1:  # each image is a sequence of its own
        model = replace(model, spec=model.spec.changed(time_steps=1))
    height, width, channels = model.spec.options.input_shape
    names = class_names(model, as_labelled)
    resize = letterbox if model.spec.letter_box else stretch

    def prepare(item: Item) -> tuple[BilinearNeighbours, tuple[int, int]]:
        pixels = read(item, channels, model.spec.options.pixel_range)
        image_height, image_width = pixels.shape[:2]
        return resize(pixels, width, height), (image_width, image_height)

    for row, image_size in run_batched(model, method, prepare, items, devices):
        yield RawPredictions(model.spec, row, image_size, names)


def last_head(spec: NetSpec) -> DetectionHead:
    """The last detection head, whose options decide the classes and the kind of NMS."""
    if not spec.detectors:
        raise JaxnetError("the net has no detection head such as [yolo], so it finds no boxes", spec.file)
    return spec.detectors[-1]


def class_names(model: Model, as_labelled: bool = False) -> tuple[str, ...]:
    """The name of each class, or its number if the model has no names. See `run_detector`."""
    head = last_head(model.spec)
    names = model.names or tuple(map(str, range(head.classes)))
    if as_labelled and head.label_map:
        return tuple(names[class_id] for class_id in head.label_map)
    return names
