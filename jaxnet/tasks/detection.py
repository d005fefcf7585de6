"""Object detection: a detector's training batches and its mAP."""

import itertools
import logging
from collections.abc import Generator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any

import numpy as np
from PIL import Image

from jaxnet.data import tiled_set
from jaxnet.data.augment.mosaic import turns_images
from jaxnet.data.augment.options import Augmentation
from jaxnet.data.augment.shape_targets import shape_targets, shapes_of_targets
from jaxnet.data.augment.tile_table import TileTable, tabulate
from jaxnet.data.dataset import Dataset, LabelRequirements
from jaxnet.data.loader import BATCHES_AHEAD, Batch, BoxTargets, prefetch
from jaxnet.data.pages import StoredImage
from jaxnet.data.reading.in_place import read_split
from jaxnet.data.scan import Scan
from jaxnet.detection.detections import Detections, draw_boxes
from jaxnet.detection.net_detector import NetDetector, last_head
from jaxnet.detection.tiles import with_tiles
from jaxnet.errors import JaxnetError, StrPath, warn
from jaxnet.formats.cfg import PJREDDIE
from jaxnet.formats.class_names import list_names
from jaxnet.formats.datafile import DataFile
from jaxnet.formats.instances import ANY_CLASS, Ignore, Instances
from jaxnet.layers.base import Shape
from jaxnet.metrics.measures import choose_measure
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

_log = logging.getLogger("jaxnet")

# Scoring a tile costs about a third of training on one, so scores then take about a tenth of the time.
_SAMPLES_PER_SCORED_TILE = 3


class DetectionTask(ImageTask):
    name = "boxes"
    needs = "with a head such as [yolo]"
    score_names = ("map50",)
    unused_options = CLASSIFIERS_ONLY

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
        wanted = LabelRequirements(spec.label_classes, names, boxes=True, shapes=spec.options.shapes)
        if spec.label_classes != spec.classes:  # with a `map` in the cfg, the data names the net's classes
            return read_split(data, split, wanted, scan)
        return read_labelled(data, split, spec.classes, names, boxes=True, scan=scan, shapes=wanted.shapes)

    @classmethod
    def read_for(cls, model: Model, data: DataFile, split: str) -> Dataset:
        return read_for_detector(NetDetector(model), data, split)

    @classmethod
    def shown_names(cls, spec: NetSpec, data: DataFile, split: Dataset) -> tuple[str, ...] | None:
        return data.class_names(spec.classes) or (split.names if spec.label_classes == spec.classes else None)

    @classmethod
    def options_unused_by(cls, spec: NetSpec) -> Mapping[str, float]:
        if not spec.options.shapes:
            return cls.unused_options
        return {key: neutral for key, neutral in cls.unused_options.items() if key != "angle"}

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
        self._has_warned_of_dropping = False
        self._size_slots()

    def crops_per_decoding(self) -> int | None:
        if not self.spec.tiled:
            return None
        options = self.spec.options
        return tiled_set.crops_per_decoding(self.train, options.max_batches * options.batch)

    def _size_slots(self) -> None:
        """Gives a sample room for all its boxes, unless the recipe goes by a `max` that the last head sets.

        Darknet's own commands also keep its default.
        """
        labels = self.train.labels
        counts = labels.counted.counts
        images_in_sample = self.recipe.images_in_sample(self._augmentation)
        self._ignored_slots = images_in_sample * int((labels.counts - counts).max())
        if self.spec.tiled:
            fullest, most_boxes = tiled_set.fullest_crop(self.train, self._augmentation)
        else:
            fullest, most_boxes = int(counts.argmax()), int(counts.max())
        self._box_slots = self._needed_slots = images_in_sample * max(most_boxes, 1)
        head = last_head(self.spec)
        is_capped = "max" in self.spec.section_of(head).options or self.loader_options.as_darknet
        if not is_capped or "max" in self.recipe.unused_head_keys:
            return
        self._box_slots = min(self._needed_slots, head.loading.max_boxes)
        if most_boxes > self._box_slots:
            self._report_dropped(f"has {most_boxes} boxes", self.train.images.name(fullest))

    def _report_dropped(self, cause: str, file: StrPath) -> None:
        """Raises, or warns where Darknet's numbers are wanted."""
        loss = f"of which max={self._box_slots} lets an update see only so many, and the rest as background"
        cure = f"set max={self._needed_slots} in the last [{last_head(self.spec).kind}], or with --set"
        if not self.loader_options.lenient:
            raise JaxnetError(f"{cause}, {loss}; {cure}", file)
        if not self._has_warned_of_dropping:
            self._has_warned_of_dropping = True
            warn(f"{cause}, {loss}; {cure}", file)

    def sample(self, drawn: Drawn, iteration: int, rng: np.random.Generator) -> Batch:
        return Batch(*self.recipe.augment_boxes(drawn, self._augmentation_at(iteration), rng))

    def collate(self, targets: Sequence[Instances]) -> BoxTargets:
        counted = [labels.counted for labels in targets]
        if self.spec.tiled:  # a crop of a reduced image may have more, and is there for its large objects
            counted = [_largest(labels, self._needed_slots) for labels in counted]
        if (most_boxes := max(map(len, counted))) > self._box_slots:
            self._report_dropped(f"mixes images into a sample of {most_boxes} boxes", self.spec.file)
            counted = [labels[: self._box_slots] for labels in counted]
        kind = self.spec.options.shapes
        shapes = shape_targets(kind, counted, self._box_slots) if kind else None
        padded = [labels.padded(self._box_slots) for labels in counted]
        class_ids = np.stack([labels.class_ids for labels in padded])
        cxcywh = np.stack([labels.cxcywh for labels in padded])
        if not self._ignored_slots:
            return BoxTargets(class_ids, cxcywh, shapes=shapes)
        ignored = np.stack([labels.ignored.padded(self._ignored_slots).cxcywh for labels in targets])
        return BoxTargets(class_ids, cxcywh, ignored, shapes)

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
            pixels = store.render(table, shape, turns_images(augmentation))
            return None if pixels is None else Batch(pixels, boxes)

        # Planning is Python, so more threads would only take turns.
        with closing(prefetch(start_batch, itertools.count(start + 1), BATCHES_AHEAD, threads=1)) as batches:
            while batch := next(batches):
                yield batch

    def plan_batch(self, stored: Mapping[int, StoredImage], iteration: int) -> tuple[TileTable, BoxTargets]:
        """The host's share of a batch that the devices render: what they are to draw, and its boxes."""
        draws = self.loader.draws(stored, self.spec.options.batch, iteration)
        plans = self.recipe.plan_boxes(draws, self._augmentation_at(iteration))
        return tabulate(plans), self.collate([plan.labels for plan in plans])

    def size_at(self, iteration: int) -> tuple[int, int] | None:
        if not self._random_sizes:
            return None
        sizes = replace(self._random_sizes, max_batches=self.plan_at(iteration).last_iteration or 0)
        return sizes.at(iteration, self.loader.order.seed)

    def _augmentation_at(self, iteration: int) -> Augmentation:
        augmentation = self._augmentation
        if size := self.size_at(iteration):
            width, height = size
            augmentation = replace(augmentation, width=width, height=height)
        place = self.plan_at(iteration).place(iteration)
        return self.recipe.augmentation_at(augmentation, place.reached)

    def prepare_scoring(self, data: DataFile) -> None:
        if self.spec.tiled:
            tiles = len(self.valid) * tiled_set.tiles_per_image(self.valid, self._augmentation)
            self.scored_samples = round(tiles)
            self.samples_between_scores = round(_SAMPLES_PER_SCORED_TILE * tiles)
        if self.loader_options.as_darknet:
            return
        self.valid = without_drafts(self.valid, "valid", data.file)
        if kind := self.spec.options.shapes:
            measure = choose_measure(kind, self.valid.labels.all)
            _log.info("The COCO AP of this run is the %s AP", measure.name)
        names = [class_name(self.valid.names, class_id) for class_id in range(self.spec.label_classes)]
        if unscored := unscored_classes(self.valid, names):
            _log.info("Classes with no valid box, which the scores leave out: %s", list_names(unscored))
            if self.score_names[0] == "map50":
                self.identity[SCORED_CLASSES] = "those with boxes"

    def score(self, model: Model, valid: Dataset | None = None) -> Mapping[str, float]:
        with_coco = "coco_ap" in self.score_names
        detector = with_tiles(NetDetector(model).for_labels())
        scored = score(
            detector, valid or self.valid, self.devices, COCO if with_coco else None, by_size=False
        )
        coco_ap = {"coco_ap": scored.coco()["coco_ap"]} if with_coco else {}
        map50 = scored.darknet_map50 if self.loader_options.as_darknet else scored.map50
        return {**coco_ap, "map50": map50}

    @classmethod
    def report(cls, model: Model, valid: Dataset, devices: int | None) -> dict[str, Any]:
        return score(with_tiles(NetDetector(model).for_labels()), valid, devices).all_scores()

    def picture(self, pixels: np.ndarray, targets: BoxTargets) -> Image.Image:
        height, width, _ = pixels.shape
        labels = Instances.of(targets.class_ids, targets.cxcywh)
        if targets.ignored is not None:
            labels = Instances.concatenate([labels, Instances.of(ANY_CLASS, targets.ignored, Ignore.REGION)])
        is_filled = labels.sides.min(axis=1) > 0  # the others are padding
        size = (width, height)
        shapes = None
        if kind := self.spec.options.shapes:
            shapes = shapes_of_targets(kind, targets.shapes, labels)[is_filled].moved(size)
        labels = labels[is_filled]
        names = tuple(
            "ignored" if class_id == ANY_CLASS else class_name(self.train.names, class_id)
            for class_id in labels.class_ids
        )
        colours = np.where(labels.is_ignored, self.spec.label_classes, labels.class_ids)
        no_scores = np.full(len(labels), np.nan)
        return draw_boxes(
            pixels, Detections(labels.xyxy_px(size), no_scores, colours, names, size, shapes=shapes)
        )


def _largest(labels: Instances, count: int) -> Instances:
    """At most so many of the boxes, in their order."""
    if len(labels) <= count:
        return labels
    by_area = np.argsort(-labels.sides.prod(axis=1), kind="stable")
    return labels[np.sort(by_area[:count])]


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
