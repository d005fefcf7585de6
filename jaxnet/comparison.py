"""`jaxnet.compare`: several models on the same images, and whether they differ by more than chance."""

import os
import statistics
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypedDict, cast

import numpy as np

from jaxnet.data.dataset import Dataset
from jaxnet.data.splitting.groups import Group, connected
from jaxnet.data.splitting.splits import related_images
from jaxnet.detection.detect import AnyModel, as_detector
from jaxnet.detection.detector import ClassMap, Detector, Wrapper
from jaxnet.detection.selection import Thresholds
from jaxnet.errors import JaxnetError, StrPath
from jaxnet.evaluation import Trial, open_to_score, require_split
from jaxnet.formats.datafile import DataFile
from jaxnet.formats.files import require_writable
from jaxnet.formats.outputs import OutputKind, require_replaceable
from jaxnet.formats.results import write_json
from jaxnet.metrics.bootstrap import FEWEST_GROUPS, Difference, difference, draw_resamples, resampled_aps
from jaxnet.metrics.coco import ImageMatches
from jaxnet.metrics.scores import Scores
from jaxnet.projects.folder import ProjectFolder
from jaxnet.projects.loading import load
from jaxnet.projects.model_files import Names
from jaxnet.projects.trained_on import TrainingSearch, present_project

_VERSION = 1
_COMPARISON_JSON = OutputKind.starting_with("a file from `compare`", rb'\s*\{\s*"jaxnet_comparison":')
_TIMED_IMAGES = 15
_LONGEST_TIMING_SECONDS = 5
_SHORTEST_BLOCK = 10  # of the frames into which a long clip is cut


class ComparedModel(Scores):
    """The keys of `evaluate`, and these.

    Attributes:
        class_ap: COCO's AP for each of `classes`, or None for one without a label.
        lacking_classes: The labelled classes that the model does not have. They count as missed.
        milliseconds: The median time from one decoded image to its detections, once the net is compiled.
        trained_on: How many images of the split it has trained on, or None if nothing is known of that.
    """

    name: str
    class_ap: list[float | None]
    lacking_classes: list[str]
    milliseconds: float
    trained_on: int | None


class ModelDifference(Difference):
    """A model's `coco_ap` less that of the first.

    Attributes:
        classes: The same for each class, or None for one without a label.
        shared_classes: The same over the classes that both have, if one of them lacks others.
    """

    name: str
    baseline: str
    classes: list[Difference | None]
    shared_classes: Difference | None


class Comparison(TypedDict):
    """What `compare` returns.

    Attributes:
        measure: What all scores go by: `box`, unless all models and the data have the same shapes.
        images: How many were scored.
        left_out: How many more the split has, which a model has trained on.
        resembling: How many of those scored are as close to a training image as a next frame is.
        groups: How many units the bootstrap draws. Near-copies and neighbouring frames make one.
        differences: One for each model after the first.
    """

    jaxnet_comparison: int
    data: str
    split: str
    measure: str
    images: int
    left_out: int
    resembling: int
    groups: int
    models: list[ComparedModel]
    differences: list[ModelDifference]


@dataclass(frozen=True)
class _Entrant:
    name: str
    model: AnyModel

    @property
    def weights(self) -> Path | None:
        return None if isinstance(self.model, Detector) else self.model.source

    @property
    def scale(self) -> tuple[str, tuple[float, ...]] | None:
        """What two models must share for the scores of their shapes to be comparable."""
        kind = as_detector(self.model).shape_kind
        return (kind.task, kind.sigmas) if kind else None

    def trial(self, data: DataFile, split: str, with_shapes: bool) -> Trial:
        try:
            return Trial.prepare(as_detector(self.model), data, split, with_shapes=with_shapes)
        except JaxnetError as error:
            raise JaxnetError(f"cannot be scored, because of this: {error}", self.name) from None


def compare(
    models: "Sequence[StrPath | AnyModel]",
    data: StrPath | None = None,
    *,
    split: str = "valid",
    json: StrPath | None = None,
    names: Mapping[str, Names] | None = None,
    precision: str = "auto",
    devices: int | None = None,
) -> Comparison:
    """Scores detectors as `evaluate` does, on the images that none of them is known to have trained on.

    Each is held against the first by a paired bootstrap. Models of different tasks are compared by their
    boxes. No project is changed.

    Args:
        models: Two or more, each loaded already or anything that `load` takes.
        data: Anything that `read_dataset` takes. By default it is the first project's, as that is now.
        json: A file for the result. It replaces only an earlier comparison.
        names: For any of the `models` that are given by name, class names in place of its own.
        precision: As for `load`, for the models that are given by name and are no ONNX files.
        split, devices: As for `evaluate`.
    """
    require_replaceable(json, _COMPARISON_JSON, [data] if data else [])
    if json:
        require_writable(Path(json).parent)
    entrants = _load_all(models, names or {}, precision)
    data_file = open_to_score(entrants[0].model, data or _data_of_first_project(entrants))
    require_split(data_file, split)
    have_same_task = len({entrant.scale for entrant in entrants}) == 1
    trials = [entrant.trial(data_file, split, have_same_task) for entrant in entrants]
    if len({trial.detector.classes for trial in trials}) > 1:
        cause = "names no classes, and the models have different ones"
        raise JaxnetError(f"{cause}; add a names file, by which they are matched", data_file.file)

    search = TrainingSearch(trials[0].dataset, data_file)
    seen = [search.seen_by(entrant.weights) for entrant in entrants]
    left_out: set[int] = set().union(*filter(None, seen))
    trials = [replace(trial, dataset=trial.dataset.without(left_out)) for trial in trials]
    dataset = trials[0].dataset
    if not len(dataset.labels.all.counted):
        trained = " or ".join(
            dict.fromkeys(each.name for each, own in zip(entrants, seen, strict=True) if own)
        )
        cause = f"{trained} has trained on every {split} image with a label, which leaves none to compare on"
        raise JaxnetError(f"{cause}; give --data or --split with other images", data_file.file)

    groups = _groups(dataset)
    weights = draw_resamples(groups)
    results = []
    aps = []
    for entrant, trial, own_seen in zip(entrants, trials, seen, strict=True):
        scored, scores = trial.run(devices)
        aps.append(resampled_aps(scored.matches, len(scored.names), weights))
        result: dict[str, Any] = {"name": entrant.name, **scores, "split": split}
        result["class_ap"] = [None if np.isnan(ap) else ap for ap in aps[-1][:, 0].tolist()]
        result["lacking_classes"] = _lacking_classes(trial.detector, scores["unscored_classes"])
        result["trained_on"] = None if own_seen is None else len(own_seen)
        results.append(cast(ComparedModel, result))
    for each, milliseconds in zip(results, _milliseconds(trials), strict=True):
        each["milliseconds"] = milliseconds

    shown = _classes_by_group(scored.matches, groups, len(scored.names))
    comparison = Comparison(
        jaxnet_comparison=_VERSION,
        data=os.fspath(data_file.file),
        split=split,
        measure=scored.measure.name,
        images=len(dataset),
        left_out=len(left_out),
        resembling=len(search.resembling - left_out),
        groups=len(groups),
        models=results,
        differences=[
            _model_difference(each, results[0], own_aps, aps[0], shown)
            for each, own_aps in zip(results[1:], aps[1:], strict=True)
        ],
    )
    if json:
        write_json(json, comparison)
    return comparison


def _load_all(
    models: "Sequence[StrPath | AnyModel]", names: Mapping[str, Names], precision: str
) -> list[_Entrant]:
    if isinstance(models, str | os.PathLike) or len(models) < 2:
        raise JaxnetError("a comparison needs two models or more; `evaluate` scores one")
    names_by_path = {Path(name): own for name, own in names.items()}
    paths = [Path(model) for model in models if isinstance(model, str | os.PathLike)]
    for path in names_by_path.keys() - paths:
        raise JaxnetError("has class names given, but is none of the models; write it as among those", path)

    entrants = []
    for model in models:
        if isinstance(model, str | os.PathLike):
            name = os.fspath(model)
            own_precision = "auto" if name.lower().endswith(".onnx") else precision
            entrant = _Entrant(name, load(name, names=names_by_path.get(Path(name)), precision=own_precision))
            if not (entrant.weights or isinstance(entrant.model, Detector)):
                raise JaxnetError(
                    "is a cfg without weights; give a project, or in Python a loaded model", name
                )
        else:
            file = model.file if isinstance(model, Detector) else model.source or model.spec.file
            entrant = _Entrant(os.fspath(file), model)
        if not (isinstance(entrant.model, Detector) or entrant.model.spec.detectors):
            cure = "score each model with `evaluate`, on the same --data"
            raise JaxnetError(f"is no detector, and only those can be compared; {cure}", entrant.name)
        entrants.append(entrant)
    return entrants


def _data_of_first_project(entrants: Sequence[_Entrant]) -> Path:
    """For an earlier run too it is the present data, whose labels may have been corrected since."""
    for entrant in entrants:
        if entrant.weights and (run := ProjectFolder.of_weights(entrant.weights)):
            return present_project(run).data
    raise JaxnetError("give --data, since only a project brings its own")


def _groups(dataset: Dataset) -> list[Group]:
    """Images that show one scene are right or wrong together. A long clip counts as several blocks."""
    largest = max(len(dataset) // FEWEST_GROUPS, _SHORTEST_BLOCK)
    return connected(range(len(dataset)), related_images(dataset).links, largest)


def _classes_by_group(images: Sequence[ImageMatches], groups: Sequence[Group], classes: int) -> np.ndarray:
    """bool `[groups, classes]`: whether a group has a label of a class that counts."""
    shown = np.zeros((len(images), classes), bool)
    for has_class, image in zip(shown, images, strict=True):
        has_class[image.label_class_ids[image.is_to_find[:, 0]]] = True
    return np.array([shown[group].any(axis=0) for group in groups])


def _lacking_classes(detector: Detector, unscored: Sequence[str]) -> list[str]:
    while isinstance(detector, Wrapper) and not isinstance(detector, ClassMap):
        detector = detector.inner
    lacking = detector.lacking_names if isinstance(detector, ClassMap) else ()
    return [name for name in lacking if name not in unscored]


def _milliseconds(trials: Sequence[Trial]) -> list[float]:
    """The models take turns on each image, so that other work on the machine slows all of them alike."""
    images = trials[0].dataset.sample(_TIMED_IMAGES).images

    def seconds_for(trial: Trial, index: int) -> float:
        detector = trial.detector
        pixels = images.decode(index, detector.input_shape[-1], detector.pixel_range)
        limits = Thresholds(score=trial.own_threshold, nms=detector.nms)
        start = time.perf_counter()
        list(detector.detections([index], lambda *_: pixels, [limits], devices=1))
        return time.perf_counter() - start

    for trial in trials:
        seconds_for(trial, 0)  # compiles for a single image
    rounds: list[list[float]] = []
    while len(rounds) < len(images) and sum(map(sum, rounds)) < _LONGEST_TIMING_SECONDS:
        rounds.append([seconds_for(trial, len(rounds)) for trial in trials])
    return [1000 * statistics.median(seconds) for seconds in zip(*rounds, strict=True)]


def _model_difference(
    model: ComparedModel,
    baseline: ComparedModel,
    aps: np.ndarray,
    baseline_aps: np.ndarray,
    shown: np.ndarray,
) -> ModelDifference:
    """`shown` is from `_classes_by_group`."""

    def over(class_ids: Sequence[int]) -> Difference:
        groups = int(shown[:, class_ids].any(axis=1).sum())
        return difference(aps[class_ids, :], baseline_aps[class_ids, :], groups)

    labelled = np.flatnonzero(shown.any(axis=0)).tolist()
    lacking = {*model["lacking_classes"], *baseline["lacking_classes"]}
    shared = [class_id for class_id in labelled if model["classes"][class_id]["name"] not in lacking]
    return {
        "name": model["name"],
        "baseline": baseline["name"],
        **over(labelled),
        "shared_classes": over(shared) if lacking and shared else None,
        "classes": [over([class_id]) if class_id in labelled else None for class_id in range(len(aps))],
    }
