"""`jaxnet.evaluate`: the scores of a model on labelled data. An exported model is scored without JAX."""

import logging
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypedDict, cast

from jaxnet.choices import SHAPE_TASKS
from jaxnet.data.dataset import SPLITS, Dataset, LabelRequirements
from jaxnet.data.reading.in_place import open_data, read_split
from jaxnet.detection.detect import AnyModel, as_detector
from jaxnet.detection.detector import Detector
from jaxnet.detection.selection import Thresholds
from jaxnet.detection.tiles import with_tiles
from jaxnet.errors import JaxnetError, StrPath, warn
from jaxnet.formats.datafile import DataFile
from jaxnet.formats.files import require_writable
from jaxnet.formats.outputs import OutputKind, require_replaceable
from jaxnet.formats.results import write_json
from jaxnet.metrics.measures import Measure
from jaxnet.metrics.operating_points import box_confusion
from jaxnet.metrics.plots import save_plots
from jaxnet.metrics.scores import SCORES, Scores
from jaxnet.report.analysis import Analysis, review_split
from jaxnet.report.commands import Commands
from jaxnet.report.page import require_page_writable, write_page
from jaxnet.report.review import SearchedSplit, search_split
from jaxnet.tasks.scoring import (
    COCO,
    DARKNET_MAP,
    EvaluationOptions,
    ScoredSet,
    measure_set,
    read_for_detector,
    score,
    with_any_shapes,
    with_classes_of,
    without_drafts,
)
from jaxnet.training.run_record import read_progress

_log = logging.getLogger("jaxnet")

_SCORES_JSON = OutputKind.starting_with(
    "a file of scores from `evaluate`", rb'\s*\{\s*"(%b)":' % "|".join(SCORES).encode()
)


class EvaluateOptions(TypedDict, total=False):
    """The keyword arguments of `evaluate`, for the methods that pass them on."""

    split: str
    devices: int | None
    plots: StrPath | None
    report: StrPath | None
    json: StrPath | None
    crops: int
    tile: bool | None


def evaluate(
    model: AnyModel,
    data: StrPath,
    *,
    split: str = "valid",
    devices: int | None = None,
    plots: StrPath | None = None,
    report: StrPath | None = None,
    json: StrPath | None = None,
    crops: int = 1,
    tile: bool | None = None,
) -> Scores:
    """Scores a model on a split of anything that `read_dataset` takes. Their classes are matched by name.

    Args:
        split: `valid`, `train` or `test`. On `test` no threshold is picked: the model's own is used.
        devices: How many devices to use; by default all.
        plots: A folder for precision-recall curves and a confusion matrix.
        report: For a detector, a folder for `index.html`: its errors, doubtful labels, and what to do next.
        json: A file for the scores. It replaces only earlier scores.
        crops: For a classifier, 1 scores the centre of each image, and 10 the mean of ten crops.
        tile: For a detector, as in `detect`.

    Returns:
        The `split`, and the number of `images`. For a classifier, `top1` and `top5`. For a detector, `map50`
        and `coco_ap` with its variants, over the classes that have boxes; the `threshold`, with its
        `precision`, `recall` and `f1`; `classes`; and with a report, `suspects`. A detector of shapes is
        scored by those, and also has `measure` and `box_ap`. `docs/commands.md` lists the keys, and
        `docs/tasks.md` those of the other tasks.
    """
    is_detector = isinstance(model, Detector) or bool(model.spec.detectors)
    options = EvaluationOptions(
        plots=None if plots is None else Path(plots),
        report=None if report is None else Path(report),
        crops=crops,
        tile=as_detector(model).uses_tiles(tile) if is_detector else bool(tile),
    )
    require_replaceable(json, _SCORES_JSON, [data])
    if json:
        require_writable(Path(json).parent)
    if options.plots:
        require_writable(options.plots)
    if options.report:
        require_page_writable(options.report)
    data_file = open_to_score(model, data)
    require_split(data_file, split)
    if isinstance(model, Detector) or model.spec.detectors:
        scores = _evaluate_detector(model, data_file, split, devices, options)
    else:
        from jaxnet.tasks.registry import choose_task  # not above, since it imports JAX

        scores = choose_task(model.spec, data_file).evaluate(model, data_file, split, devices, options)
    scores["split"] = split
    if json:
        write_json(json, scores)
    return cast(Scores, scores)


def open_to_score(model: AnyModel, data: StrPath | DataFile) -> DataFile:
    """`open_data`, which keeps the split of the run in whose folder the model's weights lie."""
    run = None
    if not isinstance(model, Detector) and model.source:
        with suppress(JaxnetError):  # a damaged checkpoint stops no scoring
            run = read_progress(model.source.parent)
    shapes = model.shape_kind if isinstance(model, Detector) else model.spec.options.shapes
    fingerprint = run.fingerprint if run else None
    return with_any_shapes(lambda kind: open_data(data, run=fingerprint, shapes=kind), shapes)


def require_split(data: DataFile, split: str) -> None:
    if split not in SPLITS:
        raise JaxnetError(f"the split to score is test, valid or train, not {split!r}")
    if split == "valid" and "valid" not in data and "train" in data:
        cure = "add `valid = <path>`, or score the training images with --split train, which flatters the net"
        raise JaxnetError(f"has no valid entry; {cure}", data.file)
    if split == "test" and "test" not in data:
        cure = "add `test = <path>` for images that have picked neither the weights nor the threshold"
        raise JaxnetError(f"has no test split; {cure}, or leave out --split", data.file)


@dataclass(frozen=True)
class Trial:
    """A detector with the images that it is to be scored on.

    Attributes:
        detector: With the data's classes, and on tiles if it is scored so.
        own_threshold: The one with which it detects.
        drafts: How many more images the split has, whose labels are a model's.
    """

    detector: Detector
    own_threshold: float
    split: str
    dataset: Dataset
    drafts: int

    @classmethod
    def prepare(
        cls,
        detector: Detector,
        data: DataFile,
        split: str,
        tile: bool | None = None,
        with_shapes: bool = True,
    ) -> "Trial":
        own_threshold = detector.own_threshold(tile)
        whole_split = read_for_detector(detector, data, split, with_shapes)
        dataset = without_drafts(whole_split, split, data.file)
        detector = with_tiles(with_classes_of(dataset, detector, data.file), tile)
        return cls(detector, own_threshold, split, dataset, len(whole_split) - len(dataset))

    def run(self, devices: int | None) -> tuple[ScoredSet, dict[str, Any]]:
        """What the detector finds, and the scores of `evaluate`. The test split picks no threshold."""
        scored = score(self.detector, self.dataset, devices)
        of_shapes = (
            {"measure": scored.measure.name, "box_ap": scored.box_ap} if self.detector.shape_kind else {}
        )
        return scored, {
            **scored.all_scores(self.own_threshold if self.split == "test" else None),
            **of_shapes,
            "unscored_classes": scored.unscored_classes,
            "unscored_drafts": self.drafts,
            "images": len(self.dataset),
        }

    def again(self, scored: ScoredSet, threshold: float, devices: int | None) -> Iterable[Sequence[Measure]]:
        """Each image's detections above a threshold, and the faintest. For shapes, the net runs anew."""
        if scored.measure is not Measure:
            return measure_set(self.detector, self.dataset, _search_limits(threshold), devices)
        images = zip(scored.for_darknet, scored.for_coco, scored.labels, strict=True)
        return (
            [Measure(usual[usual.scores > threshold], labels), Measure(faintest, labels)]
            for usual, faintest, labels in images
        )


def _search_limits(threshold: float) -> list[Thresholds]:
    return [DARKNET_MAP._replace(score=max(threshold, DARKNET_MAP.score)), COCO]


def _evaluate_detector(
    model: AnyModel, data: DataFile, split: str, devices: int | None, options: EvaluationOptions
) -> dict[str, Any]:
    detector = as_detector(model)
    options.require_only(("plots", "report", "tile"), "boxes", detector.file)
    trial = Trial.prepare(detector, data, split, options.tile)
    scored, scores = trial.run(devices)
    task = detector.shape_kind.task if detector.shape_kind else None
    if task and scored.measure is Measure:
        warn(f"has no {SHAPE_TASKS[task]} in its {split} labels, so only the boxes are scored", data.file)
        task = None
    if options.plots:
        _, curves = scored.by_class
        save_plots(options.plots, scored.names, curves, box_confusion(*scored.counted))
    if options.report:
        threshold = scores["threshold"]
        searched, images = review_split(
            split, trial.dataset, trial.again(scored, threshold, devices), threshold
        )
        has_other_train = "train" in data and data.values("train") != data.values(split)
        train = _search_training_split(trial.detector, data, threshold, devices) if has_other_train else None
        weights = None if isinstance(model, Detector) else model.source
        commands = Commands(detector, weights, data, options.tile, task)
        analysis = Analysis(trial.detector, commands, scores, scored.points(), images, searched, train)
        write_page(analysis, options.report)
        scores["suspects"] = [proposal.record(analysis.names) for proposal in analysis.proposals]
    return scores


def _search_training_split(
    detector: Detector, data: DataFile, threshold: float, devices: int | None
) -> SearchedSplit | None:
    """Its likely label errors, by a detector that has the data's classes. A fault in it stops no report."""
    try:
        wanted = LabelRequirements(detector.classes, detector.names, boxes=True)
        train = with_any_shapes(
            lambda kind: read_split(data, "train", replace(wanted, shapes=kind)), detector.shape_kind
        )
        _log.info("Looking for label errors in the %s training images", f"{len(train):,}")
        found = measure_set(detector, train, _search_limits(threshold), devices)
        return search_split("train", train, found, threshold)
    except JaxnetError as error:
        warn(f"the report leaves out the training images, because of this: {error.faults[0]}")
        return None
