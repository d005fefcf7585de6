"""All that a report says of a detector, as numbers."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from jaxnet.data.dataset import Dataset
from jaxnet.detection.detections import Detections
from jaxnet.detection.detector import Detector
from jaxnet.formats.figures import Figure
from jaxnet.formats.instances import Instances
from jaxnet.image.boxes import areas
from jaxnet.metrics.coco import NO_SCORE, SIZES
from jaxnet.metrics.error_causes import ERRORS, Cause, Verdicts, error_costs, judge
from jaxnet.metrics.measures import Measure
from jaxnet.metrics.operating_points import OperatingPoint
from jaxnet.metrics.suspects import Sighting
from jaxnet.report.commands import Commands
from jaxnet.report.review import FIRM_DOUBT, Proposal, SearchedSplit, open_proposals, search_split

TINY_SIDE = 24  # in pixels of the net's input: three cells of the usual finest grid
CAUSE_TITLES = {
    Cause.MISSED: "missed",
    Cause.WRONG_CLASS: "wrong class",
    Cause.BADLY_PLACED: "badly placed",
    Cause.DUPLICATE: "duplicate",
    Cause.BACKGROUND: "background",
    Cause.CLASS_AND_PLACE: "wrong class and place",
    Cause.POOR_SHAPE: "poor shape",
}

_CONFUSIONS = 5


class ClassRow(NamedTuple):
    """`train_boxes` is None without a training split, and `point` is at the threshold to use."""

    class_id: int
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


class InputSizeRow(NamedTuple):
    """The labels that have some size at the net's input, and the share of them that is found."""

    boxes: int
    recall: float


class CauseRow(NamedTuple):
    """`cost` is in F1. It and `errors` are at the threshold to use."""

    cause: Cause
    cost: float
    errors: int


class PointRow(NamedTuple):
    """A keypoint, how often it is labelled on an object that is found, and the median of `point_errors`."""

    name: str
    labelled: int
    error: float


class ConfusionRow(NamedTuple):
    """How often a labelled class is taken for another."""

    labelled: ClassRow
    predicted: ClassRow
    errors: int


class SuspectRow(NamedTuple):
    """How many suspects a split has, and how many of them have a doubt of `FIRM_DOUBT` or more."""

    split: SearchedSplit
    suspects: int
    firm: int


class JudgedImage(NamedTuple):
    """An image of the scored split, with its detections at the threshold to use.

    Attributes:
        found, labels: Those that count.
        excused, ignored: The other detections and labels.
        figures: The shape of each of `found`, in fractions.
        areas: Those of `labels` in square pixels, by which they are small, medium or large.
        point_errors: Those of `Measure`, for each object whose box is found.
    """

    image: int
    found: Detections
    labels: Instances
    verdicts: Verdicts
    excused: Detections
    ignored: Instances
    figures: list[Figure]
    areas: np.ndarray
    point_errors: np.ndarray

    @classmethod
    def of(cls, image: int, measure: Measure) -> "JudgedImage":
        matched, is_excused = measure.matching
        found, labels = measure.found[~is_excused], measure.labels.counted
        verdicts = judge(found, labels, matched[~is_excused])
        rows = np.flatnonzero(~is_excused)
        label_rows = np.flatnonzero(~measure.labels.is_ignored)
        has_box = np.isin(verdicts.causes, [Cause.CORRECT, Cause.POOR_SHAPE])
        return cls(
            image,
            found,
            labels,
            verdicts,
            excused=measure.found[is_excused],
            ignored=measure.labels.ignored,
            figures=measure.figures(rows),
            areas=measure.label_areas[label_rows],
            point_errors=measure.point_errors(rows[has_box], label_rows[verdicts.targets[has_box]]),
        )

    def sighting(self, row: int) -> Sighting:
        return Sighting.of(self.found, row)._replace(figure=self.figures[row])

    @property
    def not_found(self) -> int:
        return int((~self.verdicts.is_found).sum())

    @property
    def false_positives(self) -> int:
        return len(self.found) - self.verdicts.count_of(Cause.CORRECT)


def review_split(
    name: str, dataset: Dataset, found: Iterable[Sequence[Measure]], threshold: float
) -> tuple[SearchedSplit, list[JudgedImage]]:
    """`search_split`, which in the same pass also judges each image."""
    images: list[JudgedImage] = []

    def judged(measures: Sequence[Measure]) -> Sequence[Measure]:
        images.append(JudgedImage.of(len(images), measures[0]))
        return measures

    return search_split(name, dataset, map(judged, found), threshold), images


class Mistake(NamedTuple):
    """One of the errors that the causes count.

    Attributes:
        class_id: That of the label, or else of the detection.
        label, detection: Their rows in the image, where it has them.
    """

    image: JudgedImage
    cause: Cause
    class_id: int
    label: int | None
    detection: int | None


@dataclass(frozen=True)
class Analysis:
    """The results of an evaluation, and what follows from them.

    Attributes:
        scores: Those of `jaxnet.evaluate`.
        points: Precision and recall on `scored` at each threshold.
        images: Those of `scored`.
        train: The training split, if there is one beside `scored`.
    """

    detector: Detector
    commands: Commands
    scores: dict[str, Any]
    points: Sequence[OperatingPoint]
    images: Sequence[JudgedImage]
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
    def is_tiled(self) -> bool:
        return self.commands.on_tiles

    @property
    def has_shapes(self) -> bool:
        """Whether the scores go by shapes."""
        return self.scores.get("measure", Measure.name) != Measure.name

    @property
    def ap_title(self) -> str:
        return f"{self.scores['measure'].capitalize()} AP" if self.has_shapes else "COCO AP"

    @property
    def links(self) -> Sequence[tuple[int, int]]:
        """The pairs of keypoints that a picture joins."""
        return self.detector.shape_kind.links if self.detector.shape_kind else ()

    @property
    def has_ignored(self) -> bool:
        return any(len(image.ignored) for image in self.images) or any(
            split.dataset.labels.all.is_ignored.any() for split in self.splits
        )

    @cached_property
    def proposals(self) -> list[Proposal]:
        """The likely label errors, the likeliest first."""
        return open_proposals(self.splits, self.names, self.commands.data.file)

    @cached_property
    def suspects(self) -> list[SuspectRow]:
        rows = []
        for split in self.splits:
            doubts = [each.suspect.doubt for each in self.proposals if each.split is split]
            rows.append(SuspectRow(split, len(doubts), sum(doubt >= FIRM_DOUBT for doubt in doubts)))
        return rows

    @cached_property
    def worst_images(self) -> list[JudgedImage]:
        """The images that have errors, those with the most first."""
        faulty = [image for image in self.images if image.not_found or image.false_positives]
        return sorted(faulty, key=lambda image: -(image.not_found + image.false_positives))

    @cached_property
    def mistakes(self) -> list[Mistake]:
        mistakes = []
        for image in self.worst_images:
            causes, targets, _, is_missed = image.verdicts
            for label in np.flatnonzero(is_missed).tolist():
                mistakes.append(Mistake(image, Cause.MISSED, int(image.labels.class_ids[label]), label, None))
            for row in np.flatnonzero(causes != Cause.CORRECT).tolist():
                target = int(targets[row]) if targets[row] >= 0 else None
                class_id = image.found.class_ids[row] if target is None else image.labels.class_ids[target]
                mistakes.append(Mistake(image, Cause(causes[row]), int(class_id), target, row))
        return mistakes

    @cached_property
    def causes(self) -> list[CauseRow]:
        """The costliest first."""
        costs = error_costs([image.verdicts for image in self.images])
        counts = Counter(mistake.cause for mistake in self.mistakes)
        rows = [
            CauseRow(cause, costs[cause], counts[cause])
            for cause in ERRORS
            if self.has_shapes or cause != Cause.POOR_SHAPE
        ]
        return sorted(rows, key=lambda row: (-row.cost, -row.errors))

    @cached_property
    def confusions(self) -> list[ConfusionRow]:
        """The commonest few."""
        pairs = Counter(
            (mistake.class_id, int(mistake.image.found.class_ids[mistake.detection]))
            for mistake in self.mistakes
            if mistake.cause == Cause.WRONG_CLASS
        )
        rows = {row.class_id: row for row in self.classes}
        return [
            ConfusionRow(rows[labelled], rows[predicted], count)
            for (labelled, predicted), count in pairs.most_common(_CONFUSIONS)
        ]

    @cached_property
    def classes(self) -> list[ClassRow]:
        """The classes that have boxes, the weakest first, and then the others."""
        class_ids = np.concatenate([image.found.class_ids for image in self.images])
        is_correct = np.concatenate([image.verdicts.causes == Cause.CORRECT for image in self.images])
        detections = Counter(class_ids.tolist())
        hits = Counter(class_ids[is_correct].tolist())
        train_boxes = Counter(self.train.dataset.labels.all.counted.class_ids.tolist() if self.train else ())
        threshold = self.scored.point.threshold
        rows = [
            ClassRow(
                class_id=class_id,
                name=score["name"],
                boxes=score["truths"],
                train_boxes=train_boxes[class_id] if self.train else None,
                ap50=score["ap"],
                point=OperatingPoint.of(threshold, hits[class_id], detections[class_id], score["truths"]),
                false_positives=detections[class_id] - hits[class_id],
            )
            for class_id, score in enumerate(self.scores["classes"])
        ]
        return sorted(rows, key=lambda row: (row.boxes == 0, row.ap50, -row.boxes, -row.false_positives))

    @cached_property
    def keypoints(self) -> list[PointRow]:
        """The least exact first."""
        kind = self.detector.shape_kind
        errors = np.concatenate([image.point_errors for image in self.images])
        if not (kind and errors.size):
            return []
        rows = []
        for name, own in zip(kind.point_names or range(kind.points), errors.T, strict=True):
            if len(known := own[~np.isnan(own)]):
                rows.append(PointRow(str(name), len(known), float(np.median(known))))
        return sorted(rows, key=lambda row: -row.error)

    @cached_property
    def sizes(self) -> list[SizeRow]:
        """From small to large."""
        label_areas = np.concatenate([image.areas for image in self.images])
        rows = []
        for name, (least, most) in SIZES.items():
            ap = self.scores[f"coco_ap_{name}"]
            boxes = int(((least <= label_areas) & (label_areas < most)).sum())
            rows.append(SizeRow(name, boxes, None if ap == NO_SCORE else ap))
        return rows

    @property
    def input_side(self) -> int:
        """The longer one."""
        height, width, _ = self.detector.input_shape
        return max(height, width)

    @cached_property
    def image_side(self) -> int:
        """The longer one, of the median image."""
        return int(np.median([max(image.found.image_size) for image in self.images]))

    @cached_property
    def input_sizes(self) -> tuple[InputSizeRow, InputSizeRow]:
        """The boxes under `TINY_SIDE` once the image is scaled to the net, and the others."""
        sides = [
            np.sqrt(areas(image.labels.xyxy_px(image.found.image_size)))
            * (1 if self.is_tiled else self.input_side / max(image.found.image_size))
            for image in self.images
        ]
        is_tiny = np.concatenate(sides) < TINY_SIDE
        is_found = np.concatenate([image.verdicts.is_found for image in self.images])
        tiny, others = (
            InputSizeRow(len(found), int(found.sum()) / max(len(found), 1))
            for found in (is_found[is_tiny], is_found[~is_tiny])
        )
        return tiny, others
