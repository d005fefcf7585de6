"""Object detection: a detector's training batches and its mAP."""

import itertools
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any

import numpy as np
from PIL import Image

from jaxnet.data.augment.detection import augment_boxes, plan_windows
from jaxnet.data.augment.mosaic import augment_with_mosaic, plan_mosaics
from jaxnet.data.augment.options import Augmentation
from jaxnet.data.augment.tile_table import TileTable, tabulate
from jaxnet.data.dataset import Dataset
from jaxnet.data.loader import BATCHES_AHEAD, Batch, prefetch
from jaxnet.data.pages import StoredImage
from jaxnet.data.scan import Scan
from jaxnet.detection.detections import Detections, draw_boxes
from jaxnet.detection.predictions import ModelDetector, RawPredictions, last_head, run_detector
from jaxnet.errors import JaxnetError, warn
from jaxnet.formats.cfg import PJREDDIE
from jaxnet.formats.datafile import DataFile
from jaxnet.image.boxes import cxcywh_to_xyxy
from jaxnet.layers.base import Shape
from jaxnet.metrics.average_precision import score_classes
from jaxnet.metrics.coco import coco_scores
from jaxnet.network.model import Model
from jaxnet.network.options.augmentation import CLASSIFIERS_ONLY
from jaxnet.network.options.schedule import RandomSizes
from jaxnet.network.spec import NetSpec
from jaxnet.tasks.base import class_name
from jaxnet.tasks.detection_scores import (
    COCO,
    DARKNET_MAP,
    evaluate_detector,
    mean_ap,
    read_boxes,
    score_detector,
    shown_names,
)
from jaxnet.tasks.image_task import Drawn, ImageTask
from jaxnet.tasks.scoring import EvaluationOptions
from jaxnet.training.feeding.store import fall_back, try_storing
from jaxnet.training.memory import MemoryPlan

_MAX_CANDIDATES_IN_TRAINING = 10_000  # of an image; an untrained net has so many that NMS would take minutes
_DARKNET_MAP_IN_TRAINING = DARKNET_MAP._replace(most=_MAX_CANDIDATES_IN_TRAINING)
_COCO_IN_TRAINING = COCO._replace(most=_MAX_CANDIDATES_IN_TRAINING)

_LABEL_COLUMNS = 5  # class, cx, cy, w, h
_MOSAIC_IMAGES = 4
_MIXUP_IMAGES = 2
_MOST_BOXES_IN_A_MOSAIC = 512


class DetectionTask(ImageTask):
    name = "boxes"
    needs = "with a head such as [yolo]"
    score_names: tuple[str, ...] = ("map50",)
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
        return read_boxes(data, split, spec.classes, spec.label_classes, names, scan)

    @classmethod
    def shown_names(cls, spec: NetSpec, data: DataFile, split: Dataset) -> tuple[str, ...] | None:
        return shown_names(data, split, spec.classes, spec.label_classes)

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
        if spec.options.modern:
            self.score_names = ("coco_ap", "map50")
            most_boxes = max(int(self.train.labels.counts.max()), 1)
            self._box_slots = min(_MOSAIC_IMAGES * most_boxes, max(most_boxes, _MOST_BOXES_IN_A_MOSAIC))
        else:
            self._box_slots = self._count_box_slots()

    def _count_box_slots(self) -> int:
        """How many boxes a sample has room for under Darknet's recipe. Warns if an image has more."""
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
        augmentation = self._augmentation_at(iteration)
        if modern := self.spec.options.modern:
            pixels, boxes = augment_with_mosaic(drawn, augmentation, modern.zoom, rng)
        else:
            pixels, boxes = augment_boxes(drawn, augmentation, rng)
        return Batch(pixels, self._padded([boxes])[0])

    def batches_on_device(
        self, devices: Sequence[Any], start: int, memory: MemoryPlan
    ) -> Generator[Batch, None, None]:
        augment_on = self.loader_options.augment_on
        if keys := self._keys_for_the_host():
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
        options = self.spec.options
        augmentation = self._augmentation_at(iteration)
        draws = self.loader.draws(stored, options.batch, iteration)
        modern = options.modern
        plans = (
            plan_mosaics(draws, augmentation, modern.zoom) if modern else plan_windows(draws, augmentation)
        )
        return tabulate(plans), self._padded([plan.labels for plan in plans])

    def _keys_for_the_host(self) -> list[str]:
        """The augmentations in use that only the host can render."""
        if self.spec.options.modern:
            return []
        augmentation = self._augmentation
        in_use = {
            "mixup": augmentation.mixup and not augmentation.mosaic,
            "blur": augmentation.blur,
            "gaussian_noise": augmentation.gaussian_noise,
        }
        return [key for key, is_used in in_use.items() if is_used]

    def size_at(self, iteration: int) -> tuple[int, int] | None:
        return self._random_sizes.at(iteration, self.loader.order.seed) if self._random_sizes else None

    def _augmentation_at(self, iteration: int) -> Augmentation:
        augmentation = self._augmentation
        if size := self.size_at(iteration):
            width, height = size
            augmentation = replace(augmentation, width=width, height=height)
        options = self.spec.options
        if options.modern:
            augmentation = replace(augmentation, mosaic=options.augmentation_at(iteration).mosaic)
        return augmentation

    def _padded(self, boxes_by_sample: Sequence[np.ndarray]) -> np.ndarray:
        """Fills each sample's boxes up with zeros, to `[samples, slots, 5]`."""
        padded = np.zeros((len(boxes_by_sample), self._box_slots, _LABEL_COLUMNS), np.float32)
        for slots, boxes in zip(padded, boxes_by_sample, strict=True):
            slots[: len(boxes)] = boxes[: self._box_slots]
        return padded

    def score(self, model: Model, valid: Dataset | None = None) -> Mapping[str, float]:
        valid = valid or self.valid
        with_coco = "coco_ap" in self.score_names
        for_darknet = []
        for_coco = []
        for predictions in raw_predictions(model, valid, self.devices):
            for_darknet.append(predictions.select(*_DARKNET_MAP_IN_TRAINING))
            if with_coco:
                for_coco.append(predictions.select(*_COCO_IN_TRAINING))
        labels = list(valid.labels)
        classes = model.spec.label_classes
        class_scores, _ = score_classes(for_darknet, labels, classes)
        scores = {"map50": mean_ap(class_scores)}
        if with_coco:
            return {"coco_ap": coco_scores(for_coco, labels, classes, by_size=False)["coco_ap"], **scores}
        return scores

    @classmethod
    def evaluate(
        cls, model: Model, data: DataFile, devices: int | None, options: EvaluationOptions
    ) -> dict[str, Any]:
        return evaluate_detector(ModelDetector(model), data, devices, options)

    @classmethod
    def report(cls, model: Model, valid: Dataset, devices: int | None) -> dict[str, Any]:
        return score_detector(ModelDetector(model), valid, devices)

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


def raw_predictions(model: Model, valid: Dataset, devices: int | None) -> Iterator[RawPredictions]:
    """Runs the net on each image of a set, with its classes numbered as in the label files."""
    return run_detector(model, range(len(valid)), valid.images.decode, devices, as_labelled=True)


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
