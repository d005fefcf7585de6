"""Object detection: a detector's training batches and its mAP."""

import itertools
import logging
from collections.abc import Generator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any

import numpy as np
from PIL import Image

from jaxnet.data.augment.options import Augmentation
from jaxnet.data.augment.tile_table import TileTable, tabulate
from jaxnet.data.dataset import Dataset, LabelRequirements
from jaxnet.data.loader import BATCHES_AHEAD, Batch, prefetch
from jaxnet.data.pages import StoredImage
from jaxnet.data.reading.in_place import read_split
from jaxnet.data.scan import Scan
from jaxnet.detection.detections import Detections, draw_boxes
from jaxnet.detection.net_detector import NetDetector, last_head
from jaxnet.errors import JaxnetError, warn
from jaxnet.formats.cfg import PJREDDIE
from jaxnet.formats.class_names import list_names
from jaxnet.formats.datafile import DataFile
from jaxnet.image.boxes import cxcywh_to_xyxy
from jaxnet.layers.base import Shape
from jaxnet.network.model import Model
from jaxnet.network.options.augmentation import CLASSIFIERS_ONLY
from jaxnet.network.options.schedule import RandomSizes
from jaxnet.network.spec import NetSpec
from jaxnet.tasks.base import class_name
from jaxnet.tasks.image_task import Drawn, ImageTask
from jaxnet.tasks.scoring import (
    COCO,
    read_for_detector,
    read_labelled,
    score,
    unscored_classes,
    without_drafts,
)
from jaxnet.training.checkpoint import SCORED_CLASSES
from jaxnet.training.feeding.store import fall_back, try_storing
from jaxnet.training.memory import MemoryPlan

_LABEL_COLUMNS = 5  # class, cx, cy, w, h
_log = logging.getLogger("jaxnet")
_MOSAIC_IMAGES = 4
_MIXUP_IMAGES = 2


class DetectionTask(ImageTask):
    name = "boxes"
    needs = "with a head such as [yolo]"
    score_names = ("map50",)
    unused_options = CLASSIFIERS_ONLY
    _scores_as_darknet = False

    @classmethod
    def takes(cls, spec: NetSpec) -> bool:
        return bool(spec.detectors)

    @classmethod
    def classes(cls, spec: NetSpec) -> int:
        return spec.label_classes

    @classmethod
    def read(
        cls, spec: NetSpec, data: DataFile, split: str, names: tuple[str, ...] | None, scan: Scan
    ) -> Dataset:
        if spec.label_classes != spec.classes:  # with a `map` in the cfg, the data names the net's classes
            return read_split(data, split, LabelRequirements(spec.label_classes, names, boxes=True), scan)
        return read_labelled(data, split, spec.classes, names, boxes=True, scan=scan)

    @classmethod
    def read_for(cls, model: Model, data: DataFile, split: str) -> Dataset:
        return read_for_detector(NetDetector(model), data, split)

    @classmethod
    def shown_names(cls, spec: NetSpec, data: DataFile, split: Dataset) -> tuple[str, ...] | None:
        return data.class_names(spec.classes) or (split.names if spec.label_classes == spec.classes else None)

    def set_up(self) -> None:
        super().set_up()
        spec = self.spec
        for head in spec.heads:
            if head.pairs_images:
                cause = "needs two views of each image; train it from batches of your own with jaxnet.fit"
                raise spec.section_of(head).error(cause)
        loading = last_head(spec).loading
        self._random_sizes = _random_sizes(spec)
        self._augmentation = replace(
            spec.options.augmentation,
            letter_box=spec.letter_box,
            jitter=loading.jitter,
            resize=loading.resize,
        )
        self._box_slots = (
            self.recipe.box_slots(int(self.train.labels.counts.max())) or self._count_box_slots()
        )

    def _count_box_slots(self) -> int:
        """How many boxes a sample has room for under the head's `max`. Warns if an image has more."""
        head = last_head(self.spec)
        limit = head.loading.max_boxes
        counts = self.train.labels.counts
        most_boxes = int(counts.max())
        if most_boxes > limit:
            cause = f"has {most_boxes} boxes, of which each update sees a random {limit}"
            fullest_image = self.train.images.name(int(counts.argmax()))
            warn(f"{cause}; set max={most_boxes} in the last [{head.kind}]", fullest_image)
        images_in_sample = 1
        if self._augmentation.mosaic:
            images_in_sample = _MOSAIC_IMAGES
        elif self._augmentation.mixup:
            images_in_sample = _MIXUP_IMAGES
        return min(most_boxes * images_in_sample, limit)

    def sample(self, drawn: Drawn, iteration: int, rng: np.random.Generator) -> Batch:
        pixels, boxes = self.recipe.augment_boxes(_as_rows(drawn), self._augmentation_at(iteration), rng)
        return Batch(pixels, self._padded([boxes])[0])

    def batches_on_device(
        self, devices: Sequence[Any], start: int, memory: MemoryPlan
    ) -> Generator[Batch, None, None]:
        augment_on = self.loader_options.augment_on
        if keys := self.recipe.host_only_augmentations(self._augmentation):
            fall_back(augment_on, f"the device does not do {' or '.join(keys)}")
            return
        images = self.loader.paged_set()
        store = try_storing(images, devices, augment_on, memory)
        if not store:
            return

        def start_batch(iteration: int) -> Batch | None:
            table, boxes = self.plan_batch(images.stored, iteration)
            augmentation = self._augmentation_at(iteration)
            shape = Shape(augmentation.height, augmentation.width, self.spec.options.input_shape.channels)
            pixels = store.render(table, shape)
            return None if pixels is None else Batch(pixels, boxes)

        # Planning is Python, so more threads would only take turns.
        with closing(prefetch(start_batch, itertools.count(start + 1), BATCHES_AHEAD, threads=1)) as batches:
            while batch := next(batches):
                yield batch

    def plan_batch(self, stored: Mapping[int, StoredImage], iteration: int) -> tuple[TileTable, np.ndarray]:
        """The host's share of a batch that the devices render: what they are to draw, and its boxes."""
        draws = self.loader.draws(stored, self.spec.options.batch, iteration)
        draws = [draw._replace(images=_as_rows(draw.images)) for draw in draws]
        plans = self.recipe.plan_boxes(draws, self._augmentation_at(iteration))
        return tabulate(plans), self._padded([plan.labels for plan in plans])

    def size_at(self, iteration: int) -> tuple[int, int] | None:
        return self._random_sizes.at(iteration, self.loader.order.seed) if self._random_sizes else None

    def _augmentation_at(self, iteration: int) -> Augmentation:
        augmentation = self._augmentation
        if size := self.size_at(iteration):
            width, height = size
            augmentation = replace(augmentation, width=width, height=height)
        return self.recipe.augmentation_at(augmentation, iteration)

    def _padded(self, boxes_by_sample: Sequence[np.ndarray]) -> np.ndarray:
        """Fills each sample's boxes up with zeros, to `[samples, slots, 5]`."""
        padded = np.zeros((len(boxes_by_sample), self._box_slots, _LABEL_COLUMNS), np.float32)
        for slots, boxes in zip(padded, boxes_by_sample, strict=True):
            slots[: len(boxes)] = boxes[: self._box_slots]
        return padded

    def prepare_scoring(self, data: DataFile, as_darknet: bool) -> None:
        self._scores_as_darknet = as_darknet
        if as_darknet:
            return
        self.valid = without_drafts(self.valid, "valid", data.file)
        names = [class_name(self.valid.names, class_id) for class_id in range(self.spec.label_classes)]
        if unscored := unscored_classes(self.valid, names):
            _log.info("Classes with no valid box, which the scores leave out: %s", list_names(unscored))
            if self.score_names[0] == "map50":
                self.identity[SCORED_CLASSES] = "those with boxes"

    def score(self, model: Model, valid: Dataset | None = None) -> Mapping[str, float]:
        with_coco = "coco_ap" in self.score_names
        scored = score(
            NetDetector(model).for_labels(), valid or self.valid, self.devices, COCO if with_coco else None
        )
        coco_ap = {"coco_ap": scored.coco()["coco_ap"]} if with_coco else {}
        return {**coco_ap, "map50": scored.darknet_map50 if self._scores_as_darknet else scored.map50}

    @classmethod
    def report(cls, model: Model, valid: Dataset, devices: int | None) -> dict[str, Any]:
        return score(NetDetector(model).for_labels(), valid, devices).all_scores()

    def picture(self, pixels: np.ndarray, targets: np.ndarray) -> Image.Image:
        height, width, _ = pixels.shape
        box_widths = targets[:, 3]
        labels = targets[box_widths > 0]  # the other rows are padding
        class_ids = labels[:, 0].astype(int)
        cxcywh = labels[:, 1:]
        xyxy = cxcywh_to_xyxy(cxcywh) * (width, height, width, height)
        names = tuple(class_name(self.train.names, class_id) for class_id in class_ids)
        no_scores = np.full(len(labels), np.nan)
        return draw_boxes(pixels, Detections(xyxy, no_scores, class_ids, names, (width, height)))


def _as_rows(drawn: Drawn) -> Drawn:
    return ((image, labels.counted.rows) for image, labels in drawn)


def _random_sizes(spec: NetSpec) -> RandomSizes | None:
    """The input sizes that `random` draws, if it is set. Each is checked, lest one fail hours into a run."""
    head = last_head(spec)
    if not head.loading.random:
        return None
    options = spec.options
    is_pjreddie = spec.dialect == PJREDDIE
    sizes = RandomSizes(
        head.site.net_size, head.loading.random, options.resize_step, options.max_batches, is_pjreddie
    )
    for width, height in sorted(sizes.possible()):
        if not _runs_at_size(spec, width, height):
            cause = f"would train at {width} x {height}, which this net cannot take"
            cure = "set random=0, or set resize_step in [net] to the net's stride"
            raise spec.section_of(head).error(f"{cause}; {cure}", "random")
    return sizes


def _runs_at_size(spec: NetSpec, width: int, height: int) -> bool:
    """Whether the layers fit together at this input size, with the same weights."""
    try:
        return spec.resized(width, height).weights_bytes == spec.weights_bytes
    except JaxnetError:
        return False
