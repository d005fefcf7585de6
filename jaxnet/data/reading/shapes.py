"""Which shapes a set has, and making them those of a net or a project."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from jaxnet.choices import OBB, POSE, SEGMENT, SHAPE_TASKS
from jaxnet.data.dataset import Dataset
from jaxnet.data.reading.contents import Contents
from jaxnet.errors import JaxnetError, StrPath, warn
from jaxnet.formats.annotations import Annotation, Drawn
from jaxnet.formats.figures import Figure, with_figures
from jaxnet.formats.shape_kind import ShapeKind, flips_by_names

_TASKS = {Drawn.KEYPOINTS: POSE, Drawn.ORIENTED: OBB}  # anything else is a mask


def name_the_task(task: str) -> str:
    return f"`--task {task}` learns their {SHAPE_TASKS[task]}"


def name_the_tasks(annotations: Sequence[Annotation]) -> str:
    """Those that the objects' shapes would serve, or nothing if there are only boxes."""
    counts = Counter(drawn for annotation in annotations for drawn in annotation.drawn)
    tasks = {_TASKS.get(drawn, SEGMENT) for drawn in counts}
    if any(annotation.has_loose_points for annotation in annotations):
        tasks.add(POSE)
    if counts[Drawn.POLYGON] > counts[Drawn.ORIENTED]:  # a few polygons happen to be rectangles
        tasks.discard(OBB)
    return ", and ".join(map(name_the_task, sorted(tasks)))


def kind_of_set(task: str, annotations: Sequence[Annotation], contents: Contents) -> ShapeKind:
    """Raises if there are objects, and none of them has the task's shapes."""
    figures = [figure for annotation in annotations for figure in annotation.figures]
    if figures and not any(figure.serves(task) for figure in figures):
        cause = f"none of its {len(figures):,} objects is labelled with {SHAPE_TASKS[task]}"
        cure = "export the set in a format that has them, such as YOLO text or COCO"
        if others := name_the_tasks(annotations):
            cure += f"; as it is, {others}"
        raise JaxnetError(f"{cause}; {cure}", contents.source, kind="no shapes")
    if task != POSE:
        return ShapeKind(task)

    declared = [description.data.shapes for description in contents.descriptions]
    declared += dict.fromkeys(kind for annotation in annotations for kind in annotation.keypoint_kinds)
    kinds = [kind for kind in declared if kind and kind.task == POSE]
    names = [name for kind in kinds for name in kind.point_names]
    drawn = [name for own in dict.fromkeys(figure.point_names for figure in figures) for name in own]
    names += sorted(drawn, key=int) if all(map(str.isdecimal, drawn)) else drawn
    unnamed = {len(each.keypoints) for each in figures if each.keypoints is not None and not each.point_names}
    kind = _joined(kinds, tuple(dict.fromkeys(names)), max(unnamed, default=0))
    if unnamed - {kind.points}:
        counts = " and ".join(map(str, sorted({*unnamed, kind.points})))
        cure = "give all objects the same keypoints, or name them"
        raise JaxnetError(f"its objects have {counts} keypoints; {cure}", contents.source)
    return kind


def _joined(kinds: Sequence[ShapeKind], names: tuple[str, ...], unnamed_points: int) -> ShapeKind:
    """One kind with all these keypoints, for a set whose classes or files each have their own."""
    points = len(names) or unnamed_points or max((kind.points for kind in kinds), default=0)
    same = (kind for kind in kinds if kind.points == points and kind.point_names in ((), names))
    joined = next(same, ShapeKind(POSE, points))
    links = [
        (names.index(kind.point_names[start]), names.index(kind.point_names[end]))
        for kind in kinds
        if kind.point_names
        for start, end in kind.links
    ]
    flips = joined.flips or flips_by_names(names)
    return replace(joined, point_names=names, flips=flips, links=joined.links or tuple(dict.fromkeys(links)))


def in_order_of(kind: ShapeKind, figure: Figure) -> Figure:
    """The figure with its named keypoints in their places among the kind's. The others are hidden."""
    if figure.keypoints is None or figure.point_names in ((), kind.point_names):
        return figure
    keypoints = np.zeros((kind.points, 3))
    keypoints[list(map(kind.point_names.index, figure.point_names))] = figure.keypoints
    return Figure(figure.outline, keypoints, kind.point_names)


def with_shapes_of(kind: ShapeKind | None, dataset: Dataset, source: StrPath) -> Dataset:
    """The set, which was read for the kind's task, with the kind's keypoints. None drops all shapes.

    Keypoints are matched by name where both have names, and else by their order.
    """
    own = dataset.shapes
    if own == kind or not dataset.boxes:
        return dataset
    objects = dataset.labels.all
    if kind is None or not len(objects):
        return replace(dataset, labels=dataset.labels.with_all(with_figures(objects, [], kind)), shapes=kind)
    if own is None or own.task != kind.task:
        cause = f"has {own or 'boxes alone'}, but {kind} are needed"
        raise JaxnetError(f"{cause}; give a set whose labels have them", source, kind="no shapes")

    places = list(range(own.points))
    if own.point_names and kind.point_names:
        places = _places_by_name(own.point_names, kind.point_names, source)
        if missing := [name for place, name in enumerate(kind.point_names) if place not in places]:
            warn(f"has no keypoint {', '.join(missing)}, so these count as hidden", source)
    elif own.points != kind.points:
        cause = f"has {own} for each object, but {kind.points} are needed"
        raise JaxnetError(f"{cause}; label the same keypoints, in the same order", source)
    keypoints = np.zeros((len(objects), kind.points, 3))
    keypoints[:, places] = objects.keypoints
    labels = dataset.labels.with_all(replace(objects, keypoints=keypoints))
    return replace(dataset, labels=labels, shapes=kind)


def _places_by_name(own: Sequence[str], wanted: Sequence[str], source: StrPath) -> list[int]:
    places = {_spelling(name): place for place, name in enumerate(wanted)}
    if len(places) < len(wanted):  # they differ in their spelling alone
        places = {}
    places |= {name: place for place, name in enumerate(wanted)}
    if unknown := [name for name in own if name not in places and _spelling(name) not in places]:
        cause = f"has {len(own)} keypoints, and {unknown[0]!r} is none of the {len(wanted)} that are needed"
        raise JaxnetError(f"{cause} ({', '.join(wanted)}); rename or remove it", source)
    return [places[name if name in places else _spelling(name)] for name in own]


def _spelling(name: str) -> str:
    return "".join(filter(str.isalnum, name.casefold()))
