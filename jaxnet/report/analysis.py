"""All that a report says of a detector, as numbers: its errors, and the likely errors of the labels."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxnet.data.dataset import Dataset
from jaxnet.detection.detections import Detections
from jaxnet.detection.detector import Detector
from jaxnet.formats.instances import Instances
from jaxnet.image.boxes import areas
from jaxnet.metrics.coco import NO_SCORE, SIZES
from jaxnet.metrics.error_causes import ERRORS, Cause, Verdicts, error_costs, judge
from jaxnet.metrics.matching import is_excused, is_hit, without_ignored
from jaxnet.metrics.operating_points import OperatingPoint, operating_points
from jaxnet.metrics.suspects import Suspect, find_suspects, side_of_large_boxes

_SPLIT_TITLES = {"train": "training images", "valid": "validation images", "test": "test images"}


class SuspectImage(NamedTuple):
    """A suspect, and the index of its image in the split."""

    image: int
    suspect: Suspect


@dataclass(frozen=True)
class SearchedSplit:
    """A split, and how the model fares on it.

    Attributes:
        name: `train`, `valid` or `test`.
        suspects: The likeliest first.
        point: Precision and recall at the threshold to use.
    """

    name: str
    dataset: Dataset
    suspects: list[SuspectImage]
    point: OperatingPoint

    @property
    def title(self) -> str:
        return _SPLIT_TITLES[self.name]


def search_split(
    name: str, dataset: Dataset, found: Iterable[Sequence[Detections]], threshold: float
) -> SearchedSplit:
    """Keeps no detections but the suspects', so a split may be of any size. Drafts get no score.

    Args:
        found: For each image, the detections that `detect` would give at `threshold` or a lower one, and
            those down to the faintest.
    """
    large_side = side_of_large_boxes(dataset.labels.all.counted)
    suspects = []
    hits = 0
    detection_count = 0
    label_count = 0
    for image, ((usual, faintest), labels) in enumerate(zip(found, dataset.labels, strict=True)):
        suspects += [SuspectImage(image, each) for each in find_suspects(faintest, labels, large_side)]
        if labels.drafted_by is None:
            kept = usual[(usual.scores > threshold) & ~is_excused(usual, labels)]
            hits += int(is_hit(kept, labels.counted).sum())
            detection_count += len(kept)
            label_count += len(labels.counted)
    suspects.sort(key=lambda each: -each.suspect.doubt)
    point = OperatingPoint.of(threshold, hits, detection_count, label_count)
    return SearchedSplit(name, dataset, suspects, point)


def suspect_records(splits: Iterable[SearchedSplit], names: Sequence[str]) -> list[dict[str, Any]]:
    """The `suspects` of `jaxnet.evaluate`: those of all the splits, the likeliest first."""
    records = [suspect_record(split, each, names) for split in splits for each in split.suspects]
    return sorted(records, key=lambda record: -record["doubt"])


def suspect_record(split: SearchedSplit, located: SuspectImage, names: Sequence[str]) -> dict[str, Any]:
    image, suspect = located
    labels = split.dataset.labels[image]
    detection = suspect.detection
    return {
        "image": split.dataset.images.name(image),
        "kind": suspect.kind,
        "box": [round(value, 1) for value in suspect.xyxy.tolist()],
        "split": split.name,
        "doubt": round(suspect.doubt, 4),
        "labelled": None if suspect.label is None else names[labels.class_ids[suspect.label]],
        "predicted": detection.names[0] if detection else None,
        "score": round(float(detection.scores[0]), 4) if detection else None,
    }


class ClassRow(NamedTuple):
    """`train_boxes` is None without a training split, and `point` is at the threshold to use."""

    name: str
    boxes: int
    train_boxes: int | None
    ap50: float
    point: OperatingPoint
    false_positives: int


class SizeRow(NamedTuple):
    """`ap` is COCO's, or None where no box has that size."""

    name: str
    boxes: int
    ap: float | None


class CauseRow(NamedTuple):
    """`cost` is in mean AP50, and `errors` are counted at the threshold to use."""

    cause: Cause
    cost: float
    errors: int


class JudgedImage(NamedTuple):
    """An image of the scored split, with its detections at the threshold to use.

    Attributes:
        found, labels: Those that count.
        excused, ignored: The other detections and labels.
    """

    image: int
    found: Detections
    labels: Instances
    verdicts: Verdicts
    excused: Detections
    ignored: Instances

    @property
    def not_found(self) -> int:
        return int((~self.verdicts.is_found).sum())

    @property
    def false_positives(self) -> int:
        return len(self.found) - self.verdicts.count_of(Cause.CORRECT)


@dataclass(frozen=True)
class Analysis:
    """The results of an evaluation, and what follows from them.

    Attributes:
        scores: Those of `jaxnet.evaluate`.
        found: The detections of each image of `scored`, as for Darknet's mAP.
        train: The training split, if there is one beside `scored`.
    """

    detector: Detector
    data_file: Path
    scores: dict[str, Any]
    found: Sequence[Detections]
    scored: SearchedSplit
    train: SearchedSplit | None

    @property
    def splits(self) -> list[SearchedSplit]:
        return [self.scored, self.train] if self.train else [self.scored]

    @property
    def names(self) -> tuple[str, ...]:
        return self.detector.class_names

    @property
    def picks_threshold(self) -> bool:
        """False on the test split, which is scored at the model's own threshold."""
        return "best_threshold" in self.scores

    @property
    def has_ignored(self) -> bool:
        return any(split.dataset.labels.all.is_ignored.any() for split in self.splits)

    @cached_property
    def _counted(self) -> tuple[list[Detections], list[Instances]]:
        return without_ignored(self.found, list(self.scored.dataset.labels))

    @cached_property
    def points(self) -> list[OperatingPoint]:
        return operating_points(*self._counted)

    @cached_property
    def images(self) -> list[JudgedImage]:
        images = []
        for image, (found, labels) in enumerate(zip(self.found, self.scored.dataset.labels, strict=True)):
            passing = found[found.scores > self.scored.point.threshold]
            excused = is_excused(passing, labels)
            kept = passing[~excused]
            verdicts = judge(kept, labels.counted)
            images.append(
                JudgedImage(image, kept, labels.counted, verdicts, passing[excused], labels.ignored)
            )
        return images

    @cached_property
    def worst_images(self) -> list[JudgedImage]:
        """The images that have errors, those with the most first."""
        faulty = [image for image in self.images if image.not_found or image.false_positives]
        return sorted(faulty, key=lambda image: -(image.not_found + image.false_positives))

    @cached_property
    def causes(self) -> list[CauseRow]:
        """The costliest first."""
        costs = error_costs(*self._counted)
        rows = [
            CauseRow(cause, costs[cause], sum(image.verdicts.count_of(cause) for image in self.images))
            for cause in ERRORS
        ]
        return sorted(rows, key=lambda row: -row.cost)

    @cached_property
    def confusions(self) -> list[tuple[tuple[str, str], int]]:
        """How often each true class is taken for each other, the commonest pair first."""
        pairs = Counter[tuple[str, str]]()
        for image in self.images:
            for row in np.flatnonzero(image.verdicts.causes == Cause.WRONG_CLASS):
                true_class = image.labels.class_ids[image.verdicts.targets[row]]
                pairs[self.names[true_class], image.found.names[row]] += 1
        return pairs.most_common()

    @cached_property
    def classes(self) -> list[ClassRow]:
        """The classes that have boxes, the weakest first, and then those that only have detections."""
        class_ids = np.concatenate([image.found.class_ids for image in self.images])
        is_correct = np.concatenate([image.verdicts.causes == Cause.CORRECT for image in self.images])
        detections = Counter(class_ids.tolist())
        hits = Counter(class_ids[is_correct].tolist())
        train_boxes = Counter(self.train.dataset.labels.all.counted.class_ids.tolist() if self.train else ())
        threshold = self.scored.point.threshold
        rows = [
            ClassRow(
                name=score["name"],
                boxes=score["truths"],
                train_boxes=train_boxes[class_id] if self.train else None,
                ap50=score["ap"],
                point=OperatingPoint.of(threshold, hits[class_id], detections[class_id], score["truths"]),
                false_positives=detections[class_id] - hits[class_id],
            )
            for class_id, score in enumerate(self.scores["classes"])
            if score["truths"] or detections[class_id]
        ]
        return sorted(rows, key=lambda row: (row.boxes == 0, row.ap50, -row.boxes))

    @cached_property
    def sizes(self) -> list[SizeRow]:
        """From small to large."""
        xyxy = np.concatenate([image.labels.xyxy_px(image.found.image_size) for image in self.images])
        box_areas = areas(xyxy)
        rows = []
        for name, (least, most) in SIZES.items():
            ap = self.scores[f"coco_ap_{name}"]
            boxes = int(((least <= box_areas) & (box_areas < most)).sum())
            rows.append(SizeRow(name, boxes, None if ap == NO_SCORE else ap))
        return rows
