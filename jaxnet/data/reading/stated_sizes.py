"""From an annotation's pixels to label rows, with the size that it states held against the image's own."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from jaxnet.choices import OBB
from jaxnet.data.dataset import LooseImages
from jaxnet.data.scan import Scan
from jaxnet.errors import JaxnetError, StrPath, combined, warn
from jaxnet.formats.annotations import Annotation
from jaxnet.formats.datasets.box_conventions import OnImage, settle_conventions
from jaxnet.formats.figures import Figure, is_near_image, smallest_rectangle
from jaxnet.formats.labels import labels_from_xyxy
from jaxnet.image.boxes import xyxy_to_cxcywh
from jaxnet.image.file_types import SIDEWAYS, UPRIGHT, exif_orientation, upright_boxes

# The pictures that boxes may have been drawn on.
CANVASES = {
    "upright": "the image as it is shown",
    "stored": "the image as it is stored, before EXIF turns it",
    "scaled": "a copy of the stated size",
}
_OVERHANG = 1.02  # a box that ends within this share of a picture's side may have been drawn on it


class Sizes(NamedTuple):
    """An image's `(width, height)` as it is stated and as it is shown, and its EXIF orientation."""

    stated: tuple[float, float]
    upright: tuple[float, float]
    orientation: int = UPRIGHT

    @property
    def differ(self) -> bool:
        return not _is_same_size(self.stated, self.upright)

    @property
    def stored(self) -> tuple[float, float]:
        width, height = self.upright
        return (height, width) if self.orientation in SIDEWAYS else (width, height)

    @property
    def largest(self) -> tuple[float, float]:
        """What holds a box on any of the canvases."""
        return max(self.stated[0], self.upright[0]), max(self.stated[1], self.upright[1])

    @property
    def stated_canvas(self) -> str:
        """The canvas, if the stated size is right."""
        return "stored" if _is_same_size(self.stated, self.stored) else "scaled"

    def of(self, canvas: str) -> tuple[float, float]:
        return {"upright": self.upright, "stored": self.stored, "scaled": self.stated}[canvas]

    def is_turned(self, canvas: str) -> bool:
        """Whether boxes on that canvas must turn with the image."""
        if canvas != "scaled":
            return canvas == "stored"
        is_wide = self.stated[0] > self.stated[1]
        return self.orientation in SIDEWAYS and is_wide != (self.upright[0] > self.upright[1])


@dataclass(frozen=True)
class LabelledImage:
    """An image's file, with one annotation of it."""

    image: str
    annotation: Annotation


class Labelling(NamedTuple):
    """An annotation, with its rows `(0, cx, cy, w, h)` and, for a task, its figures on the upright image."""

    annotation: Annotation
    rows: np.ndarray
    figures: Sequence[Figure] = ()


def labellings_of(
    pairs: Sequence[LabelledImage], canvas: str | None, task: str | None, scan: Scan
) -> list[Labelling | JaxnetError]:
    """Returns each pair's labels in fractions of the upright image, or its fault.

    Where the sizes differ and no `canvas` is given, the boxes decide it if only one can hold them all.
    """
    measured = list(scan.attempts("image sizes", lambda pair: _measure(pair, canvas, task, scan), pairs))
    settle_conventions(
        OnImage(pair.annotation, sizes.largest)
        for pair, sizes in zip(pairs, measured, strict=True)
        if isinstance(sizes, Sizes)
    )
    differing: dict[Sizes, list[LabelledImage]] = defaultdict(list)
    for pair, sizes in zip(pairs, measured, strict=True):
        if isinstance(sizes, Sizes) and sizes.differ:
            differing[sizes].append(pair)
    settled = _settle(differing, canvas)

    results: list[Labelling | JaxnetError] = []
    for pair, sizes in zip(pairs, measured, strict=True):
        if isinstance(sizes, JaxnetError):
            results.append(sizes)
        elif not sizes.differ:
            fitting = _canvas_of_fitting_size(pair.annotation, sizes, canvas)
            results.append(_labelling(pair, sizes, fitting, task))
        elif sizes in settled:
            results.append(_labelling(pair, sizes, settled[sizes], task))
        else:
            results.append(_in_doubt(pair, sizes))
    return results


def warn_of_omitted(annotations: Iterable[Annotation], source: StrPath) -> None:
    for what, count in Counter(what for each in annotations for what in each.omitted).items():
        warn(f"{count} objects are {what}, and are left out", source)


def _measure(pair: LabelledImage, canvas: str | None, task: str | None, scan: Scan) -> Sizes:
    annotation = pair.annotation
    needs_size = not annotation.in_fractions or canvas == "stored" or task == OBB  # an angle is among pixels
    if not (annotation.corners and needs_size):
        return Sizes((1, 1), (1, 1))
    file = LooseImages([pair.image])
    as_json = scan.recall(lambda: f"{file.stamp(0)} size", lambda: json.dumps(file.size(0)).encode())
    width, height = json.loads(as_json)
    sizes = Sizes(annotation.size if _states_size(annotation) else (width, height), (width, height))
    if sizes.differ or canvas == "stored":
        return sizes._replace(orientation=exif_orientation(file.read(0)))
    return sizes


def _states_size(annotation: Annotation) -> bool:
    return all(side > 0 for side in annotation.size)


def _is_same_size(first: tuple[float, float], second: tuple[float, float]) -> bool:
    return abs(first[0] - second[0]) <= 1 and abs(first[1] - second[1]) <= 1


def _canvas_of_fitting_size(annotation: Annotation, sizes: Sizes, canvas: str | None) -> str:
    """A stated size that only the upright image has prevails over the wish for the stored one."""
    rules_out_stored = _states_size(annotation) and not _is_same_size(sizes.stated, sizes.stored)
    return "stored" if canvas == "stored" and not rules_out_stored else "upright"


def _settle(differing: dict[Sizes, list[LabelledImage]], canvas: str | None) -> dict[Sizes, str]:
    """Chooses the canvas for each way in which sizes differ, where it can, and warns of each choice."""
    settled = {}
    for sizes, pairs in differing.items():
        reach = np.max([box[2:] for pair in pairs for box in pair.annotation.corners], axis=0)
        candidates = ("upright", sizes.stated_canvas)
        possible = [each for each in candidates if (reach <= np.multiply(sizes.of(each), _OVERHANG)).all()]
        if canvas:
            settled[sizes] = sizes.stated_canvas if canvas == "scaled" else canvas
        elif len(possible) == 1:
            settled[sizes] = possible[0]

    for chosen in dict.fromkeys(settled.values()):
        groups = [sizes for sizes in settled if settled[sizes] == chosen]
        count = sum(len(differing[sizes]) for sizes in groups)
        first = differing[groups[0]][0]
        choice = f"for {count} such images, the boxes are taken to be on {CANVASES[chosen]}"
        cure = "`jaxnet new --boxes-on` says otherwise"
        warn(f"{_difference(first, groups[0])}; {choice}; {cure}", first.annotation.file)
    return settled


def _difference(pair: LabelledImage, sizes: Sizes) -> str:
    stated, upright = (f"{width:g} x {height:g}" for width, height in (sizes.stated, sizes.upright))
    verb = "EXIF turns it to" if sizes.orientation in SIDEWAYS else "it is"
    return f"gives the size {stated} for {pair.image}, but {verb} {upright}"


def _in_doubt(pair: LabelledImage, sizes: Sizes) -> JaxnetError:
    ways = (f"`--boxes-on {each}` for {CANVASES[each]}" for each in ("upright", sizes.stated_canvas))
    message = f"{_difference(pair, sizes)}; say what the boxes were drawn on: {', or '.join(ways)}"
    return JaxnetError(message, pair.annotation.file, kind="stated size")


def _labelling(pair: LabelledImage, sizes: Sizes, canvas: str, task: str | None) -> Labelling | JaxnetError:
    annotation = pair.annotation
    corners = np.array(annotation.corners, float).reshape(-1, 4)
    if annotation.shape_faults:
        return combined(annotation.shape_faults)
    figures = annotation.figures if task else []
    try:
        if annotation.in_fractions:
            rows = np.insert(xyxy_to_cxcywh(corners), 0, 0, axis=1).astype(np.float32)
        else:
            rows = labels_from_xyxy(np.insert(corners, 0, 0, axis=1), *sizes.of(canvas))
            figures = [figure.moved(lambda points: points / sizes.of(canvas)) for figure in figures]
        if not all(is_near_image(figure.points).all() for figure in figures):
            raise ValueError("a point of a shape lies far outside the image")
    except ValueError as error:
        message = f"for {pair.image}, {error}; correct the file or export it again"
        return JaxnetError(message, annotation.file, kind="box value")

    def upright_points(points: np.ndarray) -> np.ndarray:
        return upright_boxes(np.hstack([points, points]), sizes.orientation)[:, :2]

    if sizes.is_turned(canvas):
        rows[:, 1:] = upright_boxes(rows[:, 1:], sizes.orientation)
        figures = [figure.moved(upright_points) for figure in figures]
    if task == OBB:
        figures = [smallest_rectangle(figure, sizes.upright) for figure in figures]
    return Labelling(annotation, rows, figures)
