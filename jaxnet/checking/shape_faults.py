"""The faults of keypoints, oriented boxes and masks that only the whole set shows, each with its count."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from jaxnet.data.dataset import TRAIN, Dataset
from jaxnet.errors import JaxnetError, StrPath, warn
from jaxnet.formats.class_names import list_names
from jaxnet.formats.datafile import DataFile
from jaxnet.formats.figures import HIDDEN, Figure, figures_of
from jaxnet.formats.instances import Instances
from jaxnet.formats.shape_kind import ShapeKind

_FAR_OUTSIDE = 0.5  # of a box's longer side
_LEAST_AREA = 1e-4  # of the area of its box, which rounding may leave to points on a line
_ROUNDING = 1e-5


def check_shapes(splits: Mapping[str, Dataset], data: DataFile) -> list[JaxnetError]:
    """Warns of doubtful shapes. It is a fault if a split has none at all."""
    train = splits[TRAIN]
    if "shapes" in data and data.shapes and not train.shapes:
        cause = f"has labels with {data.shapes}, of which this net learns only the boxes"
        warn(f"{cause}; `jaxnet new --task {data.shapes.task}` makes one that learns both", data.file)
    distinct = {split: each for split, each in splits.items() if split == TRAIN or each is not train}
    return [fault for split, each in distinct.items() for fault in _check_split(split, each, data.file)]


def _check_split(split: str, dataset: Dataset, file: StrPath) -> list[JaxnetError]:
    kind = dataset.shapes
    if kind is None:
        return []
    labels = dataset.labels.counted
    objects = labels.all
    if not len(objects):
        return []
    figures = figures_of(objects)
    has_shape = np.array([figure.serves(kind.task) for figure in figures])
    if not has_shape.any():
        cause = (
            f"the net is for {kind}, but none of the {len(objects)} objects of {split} has more than a box"
        )
        return [JaxnetError(f"{cause}; label those, or train a detector of boxes", file, kind="no shapes")]

    for is_doubtful, cause, cure in _doubts(objects, figures, has_shape):
        if is_doubtful.any():
            first = dataset.images.name(int(labels.image_indices[is_doubtful.argmax()]))
            count = f"{is_doubtful.sum()} of the {len(objects)} objects of {split}"
            warn(f"{count} {cause}, starting with this image's; {cure}", first)
    if split == TRAIN and objects.keypoints is not None:
        _warn_of_unlabelled_points(kind, objects.keypoints, file)
    if split == TRAIN and objects.corners is not None and _are_upright(objects.corners):
        cause = f"all {len(objects)} oriented boxes of train are upright"
        warn(f"{cause}; see that the set was exported with its angles", file)
    return []


def _doubts(
    objects: Instances, figures: Sequence[Figure], has_shape: np.ndarray
) -> Iterator[tuple[np.ndarray, str, str]]:
    """For each fault: which objects have it, what it is, and its cure."""
    lacking = "no keypoint" if objects.keypoints is not None else "no mask"
    yield ~has_shape, f"have {lacking}", "they train only the boxes, until they are labelled"
    if objects.keypoints is not None:
        offsets = np.abs(objects.keypoints[..., :2] - objects.cxcywh[:, None, :2])
        overhangs = (offsets - objects.sides[:, None] / 2).max(axis=2)
        is_far = overhangs > _FAR_OUTSIDE * objects.sides.max(axis=1, keepdims=True)
        is_astray = (is_far & (objects.keypoints[..., 2] != HIDDEN)).any(axis=1)
        cure = "move it, or give it the flag 0 if it has no position"
        yield is_astray, "have a keypoint far outside their box", cure
        return
    areas = np.array([figure.area for figure in figures])
    is_flat = has_shape & (areas <= _LEAST_AREA * objects.sides.prod(axis=1))
    yield is_flat, "have an outline without an area", "draw them again, or delete them"


def _warn_of_unlabelled_points(kind: ShapeKind, keypoints: np.ndarray, file: StrPath) -> None:
    unlabelled = np.flatnonzero((keypoints[..., 2] == HIDDEN).all(axis=0)).tolist()
    if unlabelled:
        names = [kind.point_names[point] if kind.point_names else f"number {point}" for point in unlabelled]
        cause = f"train never gives a position to {len(names)} of the {kind} ({list_names(names)})"
        warn(f"{cause}; label some, since those cannot be learnt otherwise", file)


def _are_upright(corners: np.ndarray) -> bool:
    first_sides = corners[:, 1] - corners[:, 0]
    return bool((np.abs(first_sides).min(axis=1) < _ROUNDING).all())
