"""A `Model` as a `Detector`: its net runs with JAX, and only the candidates that may pass are fetched."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import jax

from jaxnet.detection.detector import Detector
from jaxnet.detection.selection import Candidates, Thresholds
from jaxnet.errors import JaxnetError
from jaxnet.image.decoding import ImageReader, Item
from jaxnet.image.resize import BilinearNeighbours, letterbox, stretch
from jaxnet.layers.heads.detector import DetectionHead, TopCandidates
from jaxnet.network.batched import Row, run_batched
from jaxnet.network.compiled import Method
from jaxnet.network.model import Model
from jaxnet.network.module import Network, pick_top_candidates
from jaxnet.network.spec import NetSpec
from jaxnet.shapes import shapes_of_net


class NetDetector(Detector):
    """Runs the net in batches, on any number of devices.

    Args:
        boxes_only: Leaves out any shapes, as Darknet does, so that NMS goes by the upright boxes.

    Attributes:
        nms_exponent: That of the last head, which decides the kind of NMS.
    """

    def __init__(self, model: Model, boxes_only: bool = False) -> None:
        if model.spec.options.time_steps > 1:  # each image is a sequence of its own
            model = replace(model, spec=model.spec.changed(time_steps=1))
        self._model = model
        self._head = last_head(model.spec)
        self._method: Method = Network.top_candidates
        self.file = model.spec.file
        self.input_shape = model.spec.options.input_shape
        self.pixel_range = model.spec.options.pixel_range
        self.classes = self._head.classes
        self.names = model.names
        self.shape_kind = None if boxes_only else model.spec.options.shapes
        self.needs_tiles = model.spec.tiled
        self.label_map = self._head.label_map
        self.nms_exponent = self._head.nms_exponent
        if model.threshold is not None:
            self.threshold = model.threshold
        if model.tile_threshold is not None:
            self.tile_threshold = model.tile_threshold

    def candidates(
        self,
        items: Iterable[Item],
        read: ImageReader[Item],
        limits: Sequence[Thresholds],
        devices: int | None,
    ) -> Iterator[Sequence[Candidates]]:
        height, width, channels = self.input_shape
        resize = letterbox if self._model.spec.letter_box else stretch

        def prepare(item: Item) -> tuple[BilinearNeighbours, tuple[int, int]]:
            pixels = read(item, channels, self.pixel_range)
            image_height, image_width = pixels.shape[:2]
            return resize(pixels, width, height), (image_width, image_height)

        for row, image_size in run_batched(self._model, self._method, prepare, items, devices):
            yield [self._fetch(row, limit, image_size) for limit in limits]

    def _fetch(self, row: Row, limits: Thresholds, image_size: tuple[int, int]) -> Candidates:
        """Copies only the best of an image's `TopCandidates` from the device, unless others pass too."""
        top = row.results
        best_are_enough = row.fetch(top.cutoff) <= limits.score
        cxcywh, objectness, scores = row.fetch(top.best if best_are_enough else top.everything)
        shapes = None
        if self.shape_kind:
            values, prototypes = row.fetch(top.shapes)
            if best_are_enough:
                values = values[row.fetch(top.best_slots)]
            shapes = shapes_of_net(self.shape_kind, cxcywh, values, prototypes)
        if self._head.gated:
            is_object = objectness > limits.score
            cxcywh = cxcywh[is_object]
            scores = scores[is_object]
            shapes = None if shapes is None else shapes[is_object]
        letterbox_size = self._head.site.net_size if self._model.spec.letter_box else None
        return Candidates.of_net(
            cxcywh, scores, limits, image_size, letterbox_size, self.nms_exponent, shapes
        )

    def for_labels(self) -> Detector:
        return _MappedNet(self._model, boxes_only=not self.shape_kind) if self.label_map else self


class _MappedNet(NetDetector):
    """Scores the classes of the cfg's `map`.

    A `ClassMap` could not: with a tree of classes, the net's usual candidates have one class for each box.
    """

    def __init__(self, model: Model, boxes_only: bool) -> None:
        super().__init__(model, boxes_only)
        names = self.class_names
        self.names = tuple(names[class_id] for class_id in self.label_map)
        self.classes = len(self.label_map)
        self.label_map = ()
        self._method = top_mapped_candidates


def top_mapped_candidates(network: Network, images: jax.Array) -> TopCandidates:
    """Like `Network.top_candidates`, with a score for each class of the cfg's `map`."""
    return pick_top_candidates(network.spec, network(images), mapped=True)


def last_head(spec: NetSpec) -> DetectionHead:
    """The last detection head, whose options decide the classes and the kind of NMS."""
    if not spec.detectors:
        raise JaxnetError("the net has no detection head such as [yolo], so it finds no boxes", spec.file)
    return spec.detectors[-1]
