"""The photos of a report. Boxes, shapes and names stay lines and text, which the page lays over them."""

import base64
import io
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image

from jaxnet.errors import printable
from jaxnet.formats.figures import HIDDEN, NO_FIGURE, Figure, figures_of
from jaxnet.formats.instances import Ignore, Instances
from jaxnet.image.boxes import pairwise_intersection
from jaxnet.image.drawing import place_labels
from jaxnet.metrics.error_causes import Cause
from jaxnet.metrics.suspects import Sighting
from jaxnet.report.analysis import CAUSE_TITLES, JudgedImage

_JPEG_QUALITY = 65
_USUAL_CROP = 0.3  # of the image's longer side
_CROP_IN_BOXES = (2.2, 8)  # the least and the most
_LEAST_CROP_PX = 64

# In the units of the overlay, which are about the page's pixels.
_TAG_HEIGHT = 16
_LETTER_WIDTH = 6.6
_TAG_PADDING = 6
_OUTLINE_TOLERANCE = 0.3

_LONGEST_NAME = 24
_MOST_TAGS = 12
_IGNORED_KINDS = {Ignore.OBJECT: "difficult", Ignore.CROWD: "crowd"}

Links = Sequence[tuple[int, int]]  # the pairs of keypoints to join


class _Format(NamedTuple):
    """The longer side of the JPEG at most, that of its overlay, and how many boxes that has room for."""

    jpeg_side: int
    overlay_side: int
    most_marks: int


_WHOLE_IMAGE = _Format(800, 440, 200)
_CLOSE_UP = _Format(416, 300, 24)  # a page has hundreds


class Mark(NamedTuple):
    """An object to draw.

    Attributes:
        xyxy: In pixels.
        style: A class of the page's style sheet.
        note: Its name in the large view.
        figure: Any shape, in fractions of the image.
    """

    xyxy: np.ndarray
    style: str
    note: str
    tag: str | None = None
    figure: Figure = NO_FIGURE


class Rectangle(NamedTuple):
    """A rectangle of the overlay. `lines` and `dots` are SVG paths: its object's outline and keypoints."""

    left: int
    top: int
    width: int
    height: int
    style: str
    text: str
    lines: str
    dots: str

    @classmethod
    def of(cls, xyxy: Sequence[int], style: str, text: str, lines: str = "", dots: str = "") -> "Rectangle":
        left, top, right, bottom = xyxy
        return cls(left, top, max(right - left, 1), max(bottom - top, 1), style, text, lines, dots)


class Picture(NamedTuple):
    """A JPEG in base 64, with the size and the shapes of its overlay."""

    jpeg: str
    width: int
    height: int
    boxes: list[Rectangle]
    tags: list[Rectangle]


def truth_and_prediction(
    pixels: np.ndarray, image: JudgedImage, names: Sequence[str], links: Links
) -> list[Picture]:
    """The image with its labels, and with its detections. Only the errors get a tag."""
    truths = []
    label_boxes = image.labels.xyxy_px(image.found.image_size)
    for row, figure in enumerate(figures_of(image.labels)):
        name = names[image.labels.class_ids[row]]
        if image.verdicts.is_found[row]:
            truths.append(Mark(label_boxes[row], "right", f"{name}: found", None, figure))
        else:
            truths.append(Mark(label_boxes[row], "wrong", f"{name}: not found", _short(name), figure))

    predictions = []
    for row, (class_id, xyxy, score) in enumerate(image.found.rows()):
        name = names[class_id]
        cause = Cause(image.verdicts.causes[row])
        figure = image.figures[row]
        if cause == Cause.CORRECT:
            predictions.append(Mark(np.array(xyxy), "right", f"{name} {score:.0%}", None, figure))
        else:
            note = f"{name} {score:.0%}: {CAUSE_TITLES[cause]}"
            predictions.append(Mark(np.array(xyxy), "wrong", note, f"{_short(name)} {score:.0%}", figure))
    for name, (_, xyxy, score) in zip(image.excused.names, image.excused.rows(), strict=True):
        predictions.append(Mark(np.array(xyxy), "excused", f"{name} {score:.0%}: not counted"))

    ignored = _ignored_marks(image.ignored, image.found.image_size, names)
    whole = [0, 0, *image.found.image_size]
    return [_picture(pixels, whole, marks + ignored, links, _WHOLE_IMAGE) for marks in (truths, predictions)]


def _ignored_marks(ignored: Instances, image_size: tuple[int, int], names: Sequence[str]) -> list[Mark]:
    marks = []
    for xyxy, class_id, kind, figure in zip(
        ignored.xyxy_px(image_size), ignored.class_ids, ignored.ignore, figures_of(ignored), strict=True
    ):
        what = "all classes" if kind == Ignore.REGION else f"{names[class_id]} ({_IGNORED_KINDS[kind]})"
        marks.append(Mark(xyxy, "ignored", f"{what}: ignored", None, figure))
    return marks


def close_up(
    pixels: np.ndarray,
    labels: Instances,
    label: int | None,
    seen: Sighting | None,
    names: Sequence[str],
    links: Links,
) -> Picture:
    """The surroundings of a label, of a detection, or of both. These are named, and other labels drawn."""
    height, width, _ = pixels.shape
    label_boxes = labels.xyxy_px((width, height))
    figures = figures_of(labels)
    marks = []
    if seen:
        name = names[seen.class_id]
        score = f"{seen.score:.0%}"
        xyxy = np.clip(seen.xyxy, 0, (width, height, width, height))
        figure = seen.figure if label is None else _tied(seen.figure, figures[label])
        marks.append(Mark(xyxy, "model", f"model: {name} {score}", f"model: {_short(name)} {score}", figure))
    if label is not None:
        name = names[labels.class_ids[label]]
        marks.append(
            Mark(label_boxes[label], "label", f"label: {name}", f"label: {_short(name)}", figures[label])
        )

    crop = _surroundings([mark.xyxy for mark in marks], (width, height))
    (shared,) = pairwise_intersection(np.array([crop]), label_boxes)
    rows = np.flatnonzero((shared > 0) & (np.arange(len(labels)) != label))
    distances = np.abs(label_boxes[rows] - marks[0].xyxy).sum(axis=1)
    nearest = labels[rows[distances.argsort()[: _CLOSE_UP.most_marks]]]
    others = nearest.counted
    for xyxy, class_id, figure in zip(
        others.xyxy_px((width, height)), others.class_ids, figures_of(others), strict=True
    ):
        marks.append(Mark(xyxy, "other", names[class_id], None, figure))
    marks += _ignored_marks(nearest.ignored, (width, height), names)
    return _picture(pixels, crop, marks, links, _CLOSE_UP)


def _tied(seen: Figure, labelled: Figure) -> Figure:
    """The model's keypoints with a line from each to its label, which shows those that are swapped."""
    if seen.keypoints is None or labelled.keypoints is None:
        return seen
    both = np.stack([seen.keypoints, labelled.keypoints], axis=1)
    return seen._replace(outline=tuple(both[(both[..., 2] != HIDDEN).all(axis=1), :, :2]))


def _surroundings(boxes: Sequence[np.ndarray], image_size: tuple[int, int]) -> list[int]:
    """The xyxy of a square around the boxes, as far as the image has room for it."""
    corners = np.reshape(boxes, (-1, 2))
    low = corners.min(axis=0)
    high = corners.max(axis=0)
    least, most = np.multiply(_CROP_IN_BOXES, (high - low).max())
    side = max(np.clip(_USUAL_CROP * max(image_size), least, most), _LEAST_CROP_PX)
    size = np.minimum(np.ceil(side), image_size)
    start = np.clip((low + high - size) // 2, 0, image_size - size)
    return np.concatenate([start, start + size]).astype(int).tolist()


def _picture(
    pixels: np.ndarray, crop: Sequence[int], marks: Sequence[Mark], links: Links, form: _Format
) -> Picture:
    """The part of the image within the xyxy of `crop`."""
    left, top, right, bottom = crop
    photo = Image.fromarray(pixels[top:bottom, left:right])
    scale = form.overlay_side / max(photo.size)
    width, height = (max(round(side * scale), 1) for side in photo.size)
    photo.thumbnail((form.jpeg_side, form.jpeg_side))
    jpeg = io.BytesIO()
    photo.save(jpeg, "JPEG", quality=_JPEG_QUALITY, optimize=True)

    marks = sorted(marks, key=lambda mark: mark.tag is None)[: form.most_marks]  # the last are drawn lowest
    xyxy = (np.reshape([mark.xyxy for mark in marks], (-1, 4)) - (left, top, left, top)) * scale
    xyxy = xyxy.clip(0, (width, height, width, height)).round().astype(int)
    is_visible = (xyxy[:, 2:] > 0).all(axis=1) & (xyxy[:, :2] < (width, height)).all(axis=1)
    image_height, image_width, _ = pixels.shape

    def in_overlay(fractions: np.ndarray) -> np.ndarray:
        return (fractions * (image_width, image_height) - (left, top)) * scale

    boxes = []
    for row in np.flatnonzero(is_visible):
        lines, dots = _paths(marks[row].figure.moved(in_overlay), links)
        boxes.append(Rectangle.of(xyxy[row].tolist(), marks[row].style, marks[row].note, lines, dots))

    texts = [mark.tag for mark in marks[:_MOST_TAGS] if mark.tag is not None]
    sizes = np.array([(_tag_width(text), _TAG_HEIGHT) for text in texts])
    places = place_labels(xyxy[: len(texts)], sizes, (width, height))
    tags = [
        Rectangle.of(place, marks[row].style + _anchor(place, xyxy[row]), texts[row])
        for row, place in places.items()
        if _touches(place, xyxy[row])  # one that was pushed off would seem to name another box
    ]
    return Picture(base64.b64encode(jpeg.getvalue()).decode(), width, height, boxes[::-1], tags)


def _paths(figure: Figure, links: Links) -> tuple[str, str]:
    """The SVG paths of its lines and of its dots."""
    rings = [
        cv2.approxPolyDP(part.astype(np.float32), _OUTLINE_TOLERANCE, closed=True)[:, 0]
        for part in figure.outline
    ]
    dots = []
    if figure.keypoints is not None:
        points, is_shown = figure.keypoints[:, :2], figure.keypoints[:, 2] != HIDDEN
        rings += [points[list(ends)] for ends in links if is_shown[list(ends)].all()]
        dots = list(points[is_shown, None])

    def path(parts: Sequence[np.ndarray]) -> str:
        return "".join("M" + " ".join(f"{value:.1f}" for value in part.ravel()) + "z" for part in parts)

    return path(rings), path(dots)


def _anchor(place: Sequence[int], box: np.ndarray) -> str:
    """The classes that name the corner of a tag which stays at its box when the large view shrinks it."""
    left, _, right, bottom = place
    box_left, box_top, box_right, _ = box
    is_above = bottom <= box_top
    ends_at_box = abs(right - box_right) < abs(left - box_left)
    return " above" * bool(is_above) + " ending" * bool(ends_at_box)


def _touches(place: Sequence[int], box: np.ndarray) -> bool:
    reach = np.add(place, (-2, -2, 2, 2))
    return bool(pairwise_intersection(reach[None], box[None]).any())


def _short(name: str) -> str:
    name = printable(name)
    return name if len(name) <= _LONGEST_NAME else name[: _LONGEST_NAME - 1] + "…"


def _tag_width(text: str) -> int:
    """In a font of fixed width, where Chinese and its like take two places."""
    places = sum(2 if unicodedata.east_asian_width(letter) in "WF" else 1 for letter in text)
    return round(places * _LETTER_WIDTH + _TAG_PADDING)
