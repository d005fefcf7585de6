"""Drawing labelled bounding boxes, counting lines and zones, contact sheets and charts, and saving them."""

import colorsys
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from jaxnet.errors import StrPath, warn
from jaxnet.formats.files import atomic_write
from jaxnet.image.boxes import pairwise_iou
from jaxnet.image.fonts import letter, sized_font

PAINTED = b"Boxes drawn by jaxnet"  # the comment of a JPEG that must never pass for a photo

_HEADER_BYTES = 128
_LONGEST_LABEL = 200
_LONGEST_JPEG_SIDE = 65_500
_GOLDEN_RATIO = 0.618034  # steps of this around the hue circle keep any number of classes apart
_FARTHEST_ROW = 4  # in label heights from the box
_LABELLED_SHARE = 0.05  # of a picture of outlines, which more labels would hide


class Drawable(Protocol):
    """The keypoints, oriented boxes or masks of some objects, as `Shapes` has them."""

    def draw(
        self, pixels: np.ndarray, colours: Sequence[Sequence[int]], thickness: int
    ) -> dict[int, np.ndarray]: ...


def draw_labelled_boxes(
    pixels: np.ndarray,
    xyxy: np.ndarray,
    class_ids: np.ndarray,
    names: Sequence[str],
    scores: np.ndarray,
    font: StrPath | None = None,
    track_ids: np.ndarray | None = None,
    shapes: Drawable | None = None,
) -> Image.Image:
    """Returns a picture of RGB pixels with each box outlined and labelled. A score of NaN is not written.

    Where labels compete for a place, the earlier box gets it. With `track_ids`, they choose the colours.
    A shape that has an outline stands in for its box.
    """
    thickness, font_size = _pen_for(pixels)
    colours = [class_colour(number) for number in (class_ids if track_ids is None else track_ids)]
    outlines = {}
    if shapes is not None:
        pixels = pixels.copy()
        outlines = shapes.draw(pixels, colours, thickness)
        xyxy = xyxy.astype(float)
        for row, outline in outlines.items():
            xyxy[row] = _top_of(outline, font_size / 2)
    picture = Image.fromarray(pixels)
    canvas = ImageDraw.Draw(picture)
    last_pixel = np.tile(picture.size, 2) - 1
    corners = np.clip(xyxy, 0, last_pixel).round().astype(int)
    labels = _labels(names, scores, font, font_size)
    if track_ids is not None:
        pairs = zip(track_ids, labels, strict=True)
        labels = [_Label(f"#{track_id} {label.text}", label.font) for track_id, label in pairs]
    label_height = round(font_size * 1.25)
    sizes = [(math.ceil(label.font.getlength(label.text)) + 2 * thickness, label_height) for label in labels]
    rows = np.arange(len(labels))
    if outlines and track_ids is None:
        rows = _few_to_label(class_ids, np.prod(sizes, axis=1) / (picture.width * picture.height))
    placed = place_labels(corners[rows], np.array(sizes)[rows], picture.size)
    places = {int(rows[position]): place for position, place in placed.items()}

    for row, box in enumerate(corners.tolist()):
        if row not in outlines:
            canvas.rectangle(box, outline=colours[row], width=thickness)
    for row, place in places.items():
        link = _shortest_link(corners[row], np.array(place))
        if math.dist(*link) > 2:  # the label does not touch its box
            canvas.line(link, colours[row], thickness)
    for row, (left, top, right, bottom) in places.items():  # labels lie over all lines
        canvas.rectangle((left, top, right - 1, bottom - 1), fill=colours[row])
        baseline = top + round(0.95 * font_size)
        canvas.text((left + thickness, baseline), labels[row].text, "black", labels[row].font, anchor="ls")
    return picture


def _top_of(outline: np.ndarray, slack: float) -> tuple[float, ...]:
    """A flat xyxy box for a label to rest on: the highest point, or the top edge if that is level."""
    x, y = outline.T
    high_x = x[y <= y.min() + slack]
    return high_x.min(), y.min(), high_x.max(), y.min()


def _few_to_label(class_ids: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """The first row of each class, which explains its colour, and then as many others as there is room for.

    Args:
        shares: The share of the picture that each label would cover.
    """
    firsts = np.sort(np.unique(class_ids, return_index=True)[1])
    others = np.setdiff1d(np.arange(len(class_ids)), firsts)
    return np.append(firsts, others[shares[others].cumsum() <= _LABELLED_SHARE - shares[firsts].sum()])


def _pen_for(pixels: np.ndarray) -> tuple[int, int]:
    """The thickness of lines and the size of letters, in pixels."""
    height, width = pixels.shape[:2]
    mean_side = (width * height) ** 0.5
    return max(1, round(mean_side / 280)), max(9, round(min(mean_side / 42, height / 2)))


class _Label(NamedTuple):
    text: str
    font: ImageFont.FreeTypeFont


def _labels(names: Sequence[str], scores: np.ndarray, font: StrPath | None, font_size: int) -> list[_Label]:
    letterings = {name: letter(name[:_LONGEST_LABEL], font) for name in dict.fromkeys(names)}
    labels = []
    for name, score in zip(names, scores, strict=True):
        text, font_file = letterings[name]
        if not np.isnan(score):
            text += f" {score:.0%}"
        labels.append(_Label(text, sized_font(font_file, font_size)))
    return labels


def _shortest_link(box: np.ndarray, place: np.ndarray) -> list[tuple[int, ...]]:
    """The ends of the line that ties a label to its box."""
    on_box = np.clip(place[:2], box[:2], box[2:])
    on_label = np.clip(on_box, place[:2], place[2:] - 1)
    return [tuple(on_box.tolist()), tuple(on_label.tolist())]


def draw_places(
    pixels: np.ndarray,
    places: Sequence[tuple[str, np.ndarray, np.ndarray | None]],
    rows: Sequence[tuple[str, str]],
) -> Image.Image:
    """Returns a picture of RGB pixels with counting lines and zones, and a table at the top left.

    Args:
        places: For each, its name and its points `[n, 2]` in pixels. A line also has the unit vector of its
            arrow that says "in", where a zone has None.
        rows: For each row of the table, a name and the text after it.
    """
    picture = Image.fromarray(pixels)
    canvas = ImageDraw.Draw(picture)
    thickness, font_size = _pen_for(pixels)

    def write(text: str, centre: np.ndarray) -> None:
        text, font_file = letter(text[:_LONGEST_LABEL])
        font = sized_font(font_file, font_size)
        half = np.array([font.getlength(text) + 4, font_size + 4]) / 2
        inside = tuple(np.clip(centre, half, picture.size - half))
        canvas.text(inside, text, "yellow", font, anchor="mm", stroke_width=2, stroke_fill="black")

    captions = []
    for name, points, inwards in places:
        middle = points[:2].mean(axis=0)
        if inwards is None:
            strokes = [np.vstack([points, points[:1]])]
            captions.append((name, middle))
        else:
            tip = middle + 2 * font_size * inwards
            sideways = 0.4 * font_size * np.array([inwards[1], -inwards[0]])
            neck = tip - 0.7 * font_size * inwards
            strokes = [points, np.array([middle, tip]), np.array([neck + sideways, tip, neck - sideways])]
            captions += [(name, (middle + points[1]) / 2), ("in", tip + 0.8 * font_size * inwards)]
        for colour, width in (("black", thickness + 3), ("yellow", thickness + 1)):  # legible on any ground
            for stroke in strokes:
                canvas.line(stroke.ravel().tolist(), colour, width)
    for text, centre in captions:  # which lie over all lines
        write(text, centre)

    row_height = round(font_size * 1.25)
    for row, (name, numbers) in enumerate(rows):
        text, font_file = letter(name[:_LONGEST_LABEL])
        label = _Label(f" {text}: {numbers} ", sized_font(font_file, font_size))
        top = row * row_height
        canvas.rectangle((0, top, label.font.getlength(label.text), top + row_height), fill="black")
        canvas.text((0, top + round(0.95 * font_size)), label.text, "yellow", label.font, anchor="ls")
    return picture


def write_text(pixels: np.ndarray, text: str, start: tuple[int, int], colour: Any, size_px: int) -> None:
    """Writes on the array itself, from the left end of the baseline."""
    lettering = letter(text)
    picture = Image.fromarray(pixels)
    font = sized_font(lettering.font, size_px)
    ImageDraw.Draw(picture).text(start, lettering.text, tuple(colour), font, anchor="ls")
    pixels[...] = np.asarray(picture)


def contact_sheet(pictures: Sequence[Image.Image]) -> Image.Image:
    """Lays out pictures of one size in a grid, each with a thin white border."""
    border = 1
    columns = math.ceil(len(pictures) ** 0.5)
    rows = math.ceil(len(pictures) / columns)
    cell_width = pictures[0].width + 2 * border
    cell_height = pictures[0].height + 2 * border
    sheet = Image.new("RGB", (columns * cell_width, rows * cell_height), "white")
    for number, picture in enumerate(pictures):
        row, column = divmod(number, columns)
        sheet.paste(picture, (column * cell_width + border, row * cell_height + border))
    return sheet


def save_picture(picture: Image.Image, path: Path) -> None:
    """Saves a PNG or a JPEG, by the path's suffix."""
    kind = "PNG" if path.suffix == ".png" else "JPEG"
    if kind == "JPEG" and max(picture.size) > _LONGEST_JPEG_SIDE:
        picture = picture.copy()
        picture.thumbnail((_LONGEST_JPEG_SIDE, _LONGEST_JPEG_SIDE))
        warn(f"is shrunk to {picture.width:,} x {picture.height:,}, since a JPEG can be no larger", path)
    with atomic_write(path) as file:
        picture.save(file, kind, quality=92)


def is_painted(image: StrPath) -> bool:
    """Whether the file has the comment `PAINTED`."""
    with suppress(OSError), open(image, "rb") as file:
        return PAINTED in file.read(_HEADER_BYTES)
    return False


def class_colour(class_id: int) -> tuple[int, ...]:
    """Returns a class's bright RGB colour, in 0..255."""
    hue = (0.3 + class_id * _GOLDEN_RATIO) % 1
    return tuple(round(255 * part) for part in colorsys.hsv_to_rgb(hue, 0.6, 1))


def place_labels(xyxy: np.ndarray, sizes: np.ndarray, picture_size: tuple[int, int]) -> dict[int, list[int]]:
    """Gives each label in turn the nearest free place. One that finds none is left out.

    Args:
        xyxy: int `[n, 4]`: the boxes, the most important first.
        sizes: int `[n, 2]`: the width and height of their labels.

    Returns:
        For the row of a box, the xyxy of its label.
    """
    placed: dict[int, list[int]] = {}
    taken = np.zeros((0, 4), int)
    for row, (box, size) in enumerate(zip(xyxy.tolist(), sizes, strict=True)):
        last_corner = np.maximum(picture_size - size, 0)
        corners = np.clip(_corners_to_try(box, *size), 0, last_corner)
        places = np.hstack([corners, corners + size])
        free = places[~pairwise_iou(places, taken).any(axis=1)]
        if len(free):
            placed[row] = free[0].tolist()
            taken = np.vstack([taken, free[0]])
    return placed


def _corners_to_try(box: list[int], width: int, height: int) -> list[tuple[int, int]]:
    """Top left corners for a label, the best first: on the box's edges, beside it, and then farther off."""
    left, top, right, bottom = box
    on_the_edges = [top - height, bottom + 1]
    if bottom - top >= 2 * height:  # otherwise a label inside would hide the object
        on_the_edges = [top - height, top, bottom + 1, bottom + 1 - height]
    farther = []
    for rows in range(1, _FARTHEST_ROW + 1):
        farther += [top - height - rows * height, bottom + 1 + rows * height]

    def at_both_ends(tops: list[int]) -> list[tuple[int, int]]:
        return [(x, y) for y in tops for x in (left, right + 1 - width)]

    beside = [(right + 1, top), (left - width, top)]
    return at_both_ends(on_the_edges) + beside + at_both_ends(farther)


@contextmanager
def chart_figure(path: Path, inches: tuple[float, float]) -> Iterator[Any]:
    """Yields a figure, and saves it to `path`. Without pyplot, it needs no screen and disturbs no plot."""
    from matplotlib.figure import Figure
    from matplotlib.text import Text

    figure = Figure(inches, dpi=100, layout="constrained")
    yield figure
    for text in figure.findobj(Text):
        text.get_fontproperties().set_file(letter(text.get_text()).font)
    with atomic_write(path) as file:
        figure.savefig(file, format="png")


def escape_label(name: str, longest: int = 30) -> str:
    """Returns the name shortened and escaped, so that Matplotlib does not read it as a formula."""
    name = letter(name).text
    if len(name) > longest:
        name = name[: longest - len("...")] + "..."
    return name.replace("$", r"\$")
