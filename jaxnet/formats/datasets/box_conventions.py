"""What the four numbers of a box mean, where a format leaves that open or a converter got it wrong."""

import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from jaxnet.errors import JaxnetError
from jaxnet.formats.annotations import Annotation, Convention
from jaxnet.formats.figures import NO_FIGURE

# Drawing and rounding may take a box out of its image by this share of its own side, or of the image's.
_SLACK_OF_BOX = 0.1
_SLACK_OF_IMAGE = 0.005
# The boxes of cut-off objects may truly overhang. A format's own convention is doubted from either of these.
_TELLING_SHARE = 0.15
_TELLING_COUNT = 20
_COLUMN_NAMES = {
    Convention.CORNERS: "xmin,ymin,xmax,ymax",
    Convention.SIZE: "left,top,w,h",
    Convention.CENTRE: "cx,cy,w,h",
}


class OnImage(NamedTuple):
    """An annotation, and the `(width, height)` of its image in the unit of its boxes."""

    annotation: Annotation
    size: tuple[float, float]


def settle_conventions(labelled: Iterable[OnImage]) -> None:
    """Corrects the annotations' corners where the numbers allow one reading, and raises where they are wrong.

    Fractions in place of pixels are scaled. Where a file leaves the convention open, the one that keeps the
    boxes inside their images is taken. Boxes that fit only by another convention than their format's stop it.
    """
    groups: dict[object, list[OnImage]] = defaultdict(list)
    for each in labelled:
        annotation = each.annotation
        if annotation.corners and not annotation.in_fractions:
            _scale_fractions(each)
        if annotation.corners and annotation.conventions:
            groups[annotation.format, annotation.conventions].append(each)

    for group in groups.values():
        if len(group[0].annotation.conventions) > 1:
            _choose_convention(group)
            continue
        # One batch among several may come from a faulty converter.
        batches = defaultdict(list)
        for each in group:
            file = each.annotation.file
            batches[os.path.dirname(file) if each.annotation.is_sidecar else file].append(each)
        for batch in (group, *batches.values()):
            _require_own_convention(batch)


def _scale_fractions(each: OnImage) -> None:
    """Boxes and figures are judged apart, since a converter may have scaled only the one."""
    annotation = each.annotation
    width, height = annotation.size if min(annotation.size) > 0 else each.size
    if _are_fractions([value for box in annotation.corners for value in box]):
        annotation.corners = [
            (left * width, top * height, right * width, bottom * height)
            for left, top, right, bottom in annotation.corners
        ]
    points = [figure.points for figure in annotation.figures if figure is not NO_FIGURE]
    if points and _are_fractions(np.vstack(points).ravel()):
        annotation.figures = [figure.scaled(width, height) for figure in annotation.figures]


def _are_fractions(values: Sequence[float] | np.ndarray) -> bool:
    """No real objects lie wholly in an image's first pixel or two."""
    return all(-1 <= value <= 2 for value in values) and any(value % 1 for value in values)


def _choose_convention(group: Sequence[OnImage]) -> None:
    first = group[0].annotation
    misfits = _count_misfits(group)
    best, *others = sorted(first.conventions, key=misfits.__getitem__)
    if not all(_fits_far_better(misfits[best], misfits[other]) for other in others):
        cause = f"its boxes could be {' or '.join(f'({each.value})' for each in first.conventions)}"
        names = " or ".join(_COLUMN_NAMES[each] for each in first.conventions)
        raise JaxnetError(f"{cause}; say which by four columns named {names}", first.file)
    for annotation, _ in group:
        read_as = annotation.conventions[0]
        annotation.corners = [best.corners(*read_as.numbers(*box)) for box in annotation.corners]
        annotation.conventions = (best,)


def _require_own_convention(batch: Sequence[OnImage]) -> None:
    first = batch[0].annotation
    (own,) = first.conventions
    misfits = _count_misfits(batch)
    count = sum(len(annotation.corners) for annotation, _ in batch)
    best = min(Convention, key=misfits.__getitem__)
    is_telling = misfits[own] >= min(_TELLING_SHARE * count, _TELLING_COUNT)
    if is_telling and _fits_far_better(misfits[best], misfits[own]):
        example = next(each for each in batch if _count_misfits([each])[own])
        cause = (
            f"{misfits[own]:,} of {count:,} boxes, here and in the files like it, reach outside their image "
            f"or end before they start; they would fit as ({best.value}), "
            f"but {first.format} has ({own.value})"
        )
        cure = "convert them, or if the objects do reach past the edge, cut their boxes off there"
        raise JaxnetError(f"{cause}; {cure}", example.annotation.file)


def _fits_far_better(misfits: int, other_misfits: int) -> bool:
    """A careless box or two prove nothing."""
    return other_misfits >= 10 * misfits + 3


def _count_misfits(group: Sequence[OnImage]) -> dict[Convention, int]:
    """How many boxes each convention would turn inside out, or put partly outside their image."""
    corners = np.array([box for annotation, _ in group for box in annotation.corners], float)
    sizes = np.array([size for annotation, size in group for _ in annotation.corners], float)
    misfits = {}
    with np.errstate(all="ignore"):  # numbers that are not finite are refused later, with their image
        numbers = group[0].annotation.conventions[0].numbers(*corners.T)
        for convention in Convention:
            top_left, bottom_right = np.hsplit(np.column_stack(convention.corners(*numbers)), 2)
            sides = bottom_right - top_left
            overhang = np.maximum(-top_left, bottom_right - sizes)
            slack = np.maximum(_SLACK_OF_BOX * sides, _SLACK_OF_IMAGE * sizes)
            misfits[convention] = int(((sides < 0) | (overhang > slack)).any(axis=1).sum())
    return misfits
