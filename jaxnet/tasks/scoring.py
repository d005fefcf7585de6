"""Scoring a model on labelled images: matching their classes, and the scores of any `Detector`.

Nothing here imports JAX.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import asdict, dataclass, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from jaxnet.data.dataset import Dataset, LabelRequirements
from jaxnet.data.former_classes import FormerClasses
from jaxnet.data.reading.in_place import read_split
from jaxnet.data.scan import Scan
from jaxnet.detection.detections import Detections
from jaxnet.detection.detector import ClassMap, Detector
from jaxnet.detection.selection import NMS_LIMIT, Thresholds, select_unfinished
from jaxnet.errors import JaxnetError, StrPath, warn
from jaxnet.formats.class_names import list_names, match_classes
from jaxnet.formats.datafile import DataFile
from jaxnet.formats.instances import Instances
from jaxnet.formats.shape_kind import ShapeKind
from jaxnet.metrics.average_precision import ClassScore, Curve, score_classes
from jaxnet.metrics.coco import ImageMatches, coco_scores, match_by, match_image
from jaxnet.metrics.matching import Matching
from jaxnet.metrics.measures import Measure, choose_measure
from jaxnet.metrics.operating_points import THRESHOLDS, OperatingPoint, best_point, operating_points

# A trained net has far fewer candidates in an image. An untrained one has all, and NMS would take minutes.
_MOST_CANDIDATES = 30_000
_CANDIDATES_PER_OBJECT = 30  # where that gives more
# The thresholds of `darknet detector map`, and of `darknet detector valid`, which writes results for COCO.
DARKNET_MAP = Thresholds(score=0.005, nms=NMS_LIMIT, most=_MOST_CANDIDATES)
COCO = Thresholds(score=0.001, nms=0.6, most=_MOST_CANDIDATES)

_Read = TypeVar("_Read")


@dataclass(frozen=True, kw_only=True)
class EvaluationOptions:
    """The options of `jaxnet.evaluate` that only some tasks have."""

    plots: Path | None = None
    report: Path | None = None
    crops: int = 1
    tile: bool = False

    def require_only(self, followed: Collection[str], task: str, net: Path) -> None:
        """Raises if an option differs from its default, although the task does not follow it."""
        if self.report and "report" not in followed:
            cure = (
                "give --plots for its curves and confusion matrix"
                if "plots" in followed
                else "leave that out"
            )
            raise JaxnetError(f"the report is only for detectors, and this is the {task} task; {cure}", net)
        for option in fields(self):
            if getattr(self, option.name) != option.default and option.name not in followed:
                raise JaxnetError(f"the {task} task has no {option.name}; leave that out", net)


def scored_split(data: DataFile) -> str:
    """The split that Darknet's commands and an export score: `valid`, or else with a warning `train`."""
    if "valid" not in data and "train" in data:
        warn("has no valid list, so the score is that of the training images and flatters the net", data.file)
        return "train"
    return "valid"


def read_labelled(
    data: DataFile,
    split: str,
    classes: int,
    names: tuple[str, ...] | None,
    boxes: bool,
    scan: Scan | None = None,
    shapes: ShapeKind | None = None,
) -> Dataset:
    """Reads a split that has so many classes. `names` serve where the data has none."""
    own_scan = scan or Scan()
    with own_scan.faults.collecting():
        names = data.class_names(classes, "labels") or names
    dataset = read_split(data, split, LabelRequirements(classes, names, boxes, shapes), own_scan)
    if scan is None:
        own_scan.faults.raise_any()
    return dataset


def read_to_score(
    data: DataFile,
    split: str,
    classes: int,
    names: tuple[str, ...] | None,
    boxes: bool,
    shapes: ShapeKind | None = None,
) -> Dataset:
    """Reads a split for a model of these classes. Where both have names, the data keeps its own classes."""
    if names and data.class_names(data.classes or classes):
        classes = data.classes or classes
    dataset = read_labelled(data, split, classes, names, boxes, shapes=shapes)
    # Data may have `labels`, which are the words in its paths, and other `names` to show.
    shown = data.class_names(classes)
    if not shown:
        return dataset
    known = set(names or ())
    goes_by_labels = len(known.intersection(dataset.names or ())) > len(known.intersection(shown))
    return dataset if goes_by_labels else replace(dataset, names=shown)


def in_model_order(dataset: Dataset, names: tuple[str, ...] | None, data: StrPath) -> Dataset:
    """The set with its classes numbered as a model's `names` are. Those that the model lacks come last."""
    if not names or not dataset.names:
        return dataset
    matches = match_classes(names, dataset.names, data)
    if matches == list(range(len(names))):
        return dataset
    all_names = list(names)
    class_ids = []
    for name, match in zip(dataset.names, matches, strict=True):
        class_ids.append(len(all_names) if match is None else match)
        if match is None:
            all_names.append(name)
    return replace(dataset, labels=dataset.labels.with_classes(class_ids), names=tuple(all_names))


def warn_of_unknown_classes(names: Sequence[str], data: StrPath) -> None:
    if names:
        warn(f"has classes that the model lacks, so they count as missed: {list_names(names)}", data)


def with_any_shapes(read: Callable[[ShapeKind | None], _Read], kind: ShapeKind | None) -> _Read:
    """Reads data with a model's shapes or, if it has none of those, with its boxes alone."""
    try:
        return read(kind)
    except JaxnetError as error:
        if not any(fault.kind == "no shapes" for fault in error.faults):
            raise
    return read(None)


def read_for_detector(detector: Detector, data: DataFile, split: str, with_shapes: bool = True) -> Dataset:
    """Reads a split to score the detector on. With a `map` in the cfg, the data names the net's classes."""

    def read(kind: ShapeKind | None) -> Dataset:
        if not detector.label_map:
            return read_to_score(data, split, detector.classes, detector.names, boxes=True, shapes=kind)
        wanted = LabelRequirements(len(detector.label_map), None, boxes=True, shapes=kind)
        dataset = read_split(data, split, wanted)
        names = data.class_names(detector.classes) or detector.class_names
        return replace(dataset, names=tuple(names[class_id] for class_id in detector.label_map))

    return with_any_shapes(read, detector.shape_kind if with_shapes else None)


def with_classes_of(dataset: Dataset, detector: Detector, data: StrPath) -> Detector:
    """The detector, with the classes of a set from `read_for_detector` in place of its own."""
    if not dataset.names:
        return detector.for_labels()
    if detector.label_map or not detector.names:
        return ClassMap(
            detector.for_labels(), dataset.names, {each: each for each in range(len(dataset.names))}
        )
    detector = _with_present_names(detector, dataset.names, Path(data))
    matches = match_classes(detector.class_names, dataset.names, data)
    data_ids = {match: data_id for data_id, match in enumerate(matches) if match is not None}
    mapped = ClassMap(detector, dataset.names, data_ids)
    warn_of_unknown_classes(mapped.lacking_names, data)
    return mapped


def _with_present_names(detector: Detector, present: tuple[str, ...], data: Path) -> Detector:
    """On a project's data, an older detector's classes are changed as `jaxnet classes` changed the labels."""
    names = detector.class_names
    if data.suffix != ".data" or names == present[: len(names)]:
        return detector
    new_names = FormerClasses.read(data.parent).present_names(names, present, "model")
    kept = list(dict.fromkeys(filter(None, new_names)))
    if new_names == list(names) or not kept:
        return detector
    return ClassMap(detector, kept, {old: kept.index(name) for old, name in enumerate(new_names) if name})


def without_drafts(dataset: Dataset, split: str, data: StrPath) -> Dataset:
    """The images that may be scored. A model's uncorrected drafts would flatter it, and others like it."""
    drafts = dataset.labels.drafts
    if not drafts:
        return dataset
    drafter = next(iter(drafts.values()))
    cause = f"are drafts by {drafter} that nobody has corrected"
    if len(drafts) == len(dataset):
        cure = "correct them first, or score images that a person has labelled"
        raise JaxnetError(f"the labels of all its {split} images {cause}, and so give no score; {cure}", data)
    warn(
        f"the labels of {len(drafts):,} of its {len(dataset):,} {split} images {cause}, so are not scored",
        data,
    )
    return dataset.without(drafts)


def unscored_classes(dataset: Dataset, names: Sequence[str]) -> list[str]:
    """Those of the classes `names` that the set has no label of, so that no score covers them."""
    counts = np.bincount(dataset.labels.all.counted.class_ids, minlength=len(names))
    return [name for name, count in zip(names, counts, strict=False) if not count]


@dataclass(frozen=True)
class ScoredSet:
    """What a detector found in a labelled set, and the scores that follow. Made by `score`.

    It holds no shapes, which would outgrow the memory, but how they have matched.

    Attributes:
        measure: What the scores go by.
        labels: Each image's, with the ignored ones.
        for_darknet, for_coco: Each image's detections for Darknet's mAP and for COCO's AP.
        matchings, matches: What has become of those of `for_darknet`, and of those of `for_coco`.
    """

    names: tuple[str, ...]
    measure: type[Measure]
    labels: Sequence[Instances]
    for_darknet: Sequence[Detections]
    matchings: Sequence[Matching]
    for_coco: Sequence[Detections]
    matches: Sequence[ImageMatches]

    @cached_property
    def counted(self) -> tuple[list[Detections], list[Instances]]:
        """`for_darknet` and `labels`, without what is ignored and the detections that have found it."""
        found = [
            detections[~matching.is_excused] if matching.is_excused.any() else detections
            for detections, matching in zip(self.for_darknet, self.matchings, strict=True)
        ]
        return found, [self.measure.scorable(labels).counted for labels in self.labels]

    @cached_property
    def _hits(self) -> np.ndarray:
        return np.concatenate([matching.hits for matching in self.matchings])

    @cached_property
    def by_class(self) -> tuple[list[ClassScore], list[Curve]]:
        return score_classes(*self.counted, len(self.names), hits=self._hits)

    def points(self, thresholds: Sequence[float] = THRESHOLDS) -> list[OperatingPoint]:
        return operating_points(*self.counted, self._hits, thresholds)

    @property
    def map50(self) -> float:
        """The mean AP of the classes that have boxes."""
        scores, _ = self.by_class
        aps = [each.ap for each in scores if each.truths]
        return sum(aps) / max(len(aps), 1)

    @property
    def unscored_classes(self) -> list[str]:
        scores, _ = self.by_class
        return [name for name, each in zip(self.names, scores, strict=True) if not each.truths]

    @property
    def darknet_map50(self) -> float:
        """Darknet counts a class without boxes as 0, and knows of nothing that is ignored."""
        scores, _ = score_classes(self.for_darknet, [each.counted for each in self.labels], len(self.names))
        return sum(each.ap for each in scores) / len(scores)

    def coco(self) -> dict[str, float]:
        return coco_scores(self.matches, len(self.names))

    @property
    def box_ap(self) -> float:
        """COCO's AP of the boxes, whatever the measure."""
        return coco_scores(list(map(match_image, self.for_coco, self.labels)), len(self.names))["coco_ap"]

    def all_scores(self, threshold: float | None = None) -> dict[str, Any]:
        """The mAP, COCO's AP, the scores of each class, and those at a threshold, by default the best."""
        scores, _ = self.by_class
        if threshold is None:
            point = best_point(self.points())
        else:
            (point,) = self.points([threshold])
        return {
            "map50": self.map50,
            **self.coco(),
            **({"best_threshold": point.threshold} if threshold is None else {}),
            **point._asdict(),
            "classes": [
                {"name": name, **asdict(each)} for name, each in zip(self.names, scores, strict=True)
            ],
        }


def score(
    detector: Detector,
    dataset: Dataset,
    devices: int | None,
    coco: Thresholds | None = COCO,
    by_size: bool = True,
) -> ScoredSet:
    """Runs a detector on a set that has its classes. It is scored by its shapes if the set has them.

    Args:
        coco: With None, the result serves only Darknet's mAP.
        by_size: See `match_by`.
    """
    limits = [DARKNET_MAP, coco] if coco else [DARKNET_MAP]
    for_darknet, matchings, for_coco, matches = [], [], [], []
    for usual, *faintest in measure_set(detector, dataset, limits, devices):
        for_darknet.append(usual.found)
        matchings.append(usual.matching)
        for measure in faintest:
            for_coco.append(measure.found)
            matches.append(match_by(measure, by_size))
    measure_type = choose_measure(detector.shape_kind, dataset.labels.all)
    labels = list(dataset.labels)
    return ScoredSet(detector.class_names, measure_type, labels, for_darknet, matchings, for_coco, matches)


def measure_set(
    detector: Detector, dataset: Dataset, limits: Sequence[Thresholds], devices: int | None
) -> Iterator[list[Measure]]:
    """For each image, its detections under each of `limits`, which get room for the most crowded image."""
    most = max(_MOST_CANDIDATES, _CANDIDATES_PER_OBJECT * int(dataset.labels.counts.max(initial=0)))
    limits = [limit._replace(most=most) for limit in limits]
    measure_type = choose_measure(detector.shape_kind, dataset.labels.all)
    names = detector.class_names
    all_offers = detector.candidates(range(len(dataset)), dataset.images.decode, limits, devices)
    for offers, labels in zip(all_offers, dataset.labels, strict=True):
        selected = (select_unfinished(*each, names) for each in zip(offers, limits, strict=True))
        yield [measure_type(found, labels, shapes) for found, shapes in selected]
