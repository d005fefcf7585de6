"""The generated sets that a net trains on when it is given no data.

Only its outline tells a shape's class. Colour, size, stretch and tilt are random.
"""

import colorsys
import os
import string
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from jaxnet.errors import JaxnetError
from jaxnet.formats.files import atomic_write, write_lines
from jaxnet.formats.masks import NO_CLASS
from jaxnet.image.boxes import pairwise_iou, xyxy_to_cxcywh
from jaxnet.image.drawing import save_picture

_UNFINISHED = ".unfinished"

_SIZE = 256
_MOST_OVERLAP = 0.25  # the IoU from which a new shape is left out
_SPLITS = {"train": 1200, "valid": 200}

# The number of training images for each task.
COUNTS = {"classes": 3000, "tags": 6000, "masks": 3000, "super": 300, "captcha": 20000, "autoencoder": 3000}

_SCENE_SIZE = (64, 64)
_CAPTCHA_WIDTH = 96
_CAPTCHA_HEIGHT = 32
_CAPTCHA_ALPHABET = list(string.digits + string.ascii_lowercase)


@contextmanager
def filling(folder: Path, names: Iterable[str]) -> Iterator[None]:
    """Lets the block write these files and subfolders, unless they exist and are not its own leftovers."""
    marker = folder / _UNFINISHED
    if not marker.exists():
        for name in names:
            if os.path.lexists(folder / name):
                cause = "is in the way of the demo set"
                raise JaxnetError(f"{cause}; give --data, or choose another --out", folder / name)
        write_lines(marker, [])
    yield
    marker.unlink(missing_ok=True)


def _polygon(corners: int, radii: tuple[float, ...] = (1,)) -> np.ndarray:
    """Returns `[corners, 2]` points around the origin, clockwise from the top, at each of `radii` in turn."""
    angles = 2 * np.pi * np.arange(corners) / corners
    directions = np.column_stack([np.sin(angles), -np.cos(angles)])
    return directions * np.resize(radii, corners)[:, None]


_OUTLINES = {
    "disc": _polygon(40),
    "square": np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)]) * 0.8,
    "triangle": _polygon(3) * 1.15,
    "star": _polygon(10, (1.1, 0.45)),
}
SHAPES = list(_OUTLINES)
DEMO_CLASSES = len(SHAPES)


def write_demo(folder: Path, classes: int = DEMO_CLASSES) -> Path:
    """Writes the set as an ordinary Darknet project, unless it is there, and returns its `.data` file.

    Args:
        classes: The net's class count. Fewer than four leaves shapes out, and more leaves classes empty.
    """
    if classes != DEMO_CLASSES:
        folder = folder / f"demo-{classes}"
    data = folder / "demo.data"
    if data.is_file():
        return data
    lists = [f"demo-{split}.txt" for split in _SPLITS]
    with filling(folder, [*_SPLITS, *lists, "demo.names"]):
        _write_project(data, classes)
    return data


def _write_project(data: Path, classes: int) -> None:
    folder = data.parent
    shapes = SHAPES[:classes]
    for seed, (split, count) in enumerate(_SPLITS.items()):
        images = [f"{split}/{index:04}.jpg" for index in range(count)]
        for index, image in enumerate(images):
            _write_scene(np.random.default_rng([seed, index]), shapes, folder / image)
        write_lines(folder / f"demo-{split}.txt", images)
    unused_names = [f"unused {class_id}" for class_id in range(len(shapes), classes)]
    write_lines(folder / "demo.names", shapes + unused_names)
    entries = [f"{split} = demo-{split}.txt" for split in _SPLITS]
    write_lines(data, [f"classes = {classes}", *entries, "names = demo.names"])


def _write_scene(rng: np.random.Generator, shapes: list[str], path: Path) -> None:
    """Writes a picture, and its label file beside it."""
    picture, labels, _ = draw_scene(rng, shapes)
    with atomic_write(path) as file:
        picture.save(file, "JPEG", quality=90)
    write_lines(path.with_suffix(".txt"), [" ".join(f"{value:.5g}" for value in row) for row in labels])


def draw_scene(
    rng: np.random.Generator,
    shapes: list[str],
    counts: tuple[int, int] = (2, 6),
    radii: tuple[int, int] = (16, 60),
) -> tuple[Image.Image, np.ndarray, Image.Image]:
    """Returns a picture, its labels as rows `(class, cx, cy, w, h)`, and a mask of each pixel's class.

    Args:
        counts: The fewest and the most shapes to try.
        radii: The smallest and the largest radius of a shape, in pixels.
    """
    picture = _draw_background(rng)
    canvas = ImageDraw.Draw(picture)
    mask = Image.new("L", picture.size, NO_CLASS)
    count = rng.integers(min(counts), max(counts) + 1)
    log_radii = rng.uniform(np.log(min(radii)), np.log(max(radii)), count)
    class_ids = []
    boxes = np.empty((0, 4))
    for radius in np.sort(np.exp(log_radii))[::-1]:  # smaller shapes lie on top, so none is hidden
        class_id = int(rng.integers(len(shapes)))
        outline = _draw_outline(rng, shapes[class_id], radius)
        box = np.concatenate([outline.min(axis=0), outline.max(axis=0)])[None]
        if (pairwise_iou(box, boxes) < _MOST_OVERLAP).all():
            points = outline.ravel().tolist()
            canvas.polygon(points, _draw_colour(rng, darkest=0.65), outline="black")
            ImageDraw.Draw(mask).polygon(points, class_id)
            class_ids.append(class_id)
            boxes = np.concatenate([boxes, box])
    return picture, np.column_stack([class_ids, xyxy_to_cxcywh(boxes) / _SIZE]), mask


def _draw_background(rng: np.random.Generator) -> Image.Image:
    """Returns a picture of dark, smooth blotches under random strokes."""
    rows, columns = rng.integers(3, 9, 2)
    blotches = rng.integers(10, 150, (rows, columns, 3), np.uint8)
    picture = Image.fromarray(blotches).resize((_SIZE, _SIZE), Image.Resampling.BICUBIC)
    canvas = ImageDraw.Draw(picture)
    for _ in range(rng.integers(8, 20)):
        centre = rng.uniform(0, _SIZE, 2)
        point_count = rng.integers(2, 5)
        points = centre + rng.normal(0, 30, (point_count, 2))
        canvas.line(points.ravel().tolist(), _draw_colour(rng, darkest=0.1), width=int(rng.integers(1, 5)))
    return picture


def _draw_outline(rng: np.random.Generator, shape: str, radius: float) -> np.ndarray:
    """Returns the shape's points `[corners, 2]`, stretched, tilted and placed wholly inside the picture."""
    tilt = rng.uniform(-0.4, 0.4)
    rotation = np.array([[np.cos(tilt), np.sin(tilt)], [-np.sin(tilt), np.cos(tilt)]])
    stretch = rng.uniform(0.8, 1.2, 2)
    outline = (_OUTLINES[shape] * radius * stretch) @ rotation
    return outline + rng.uniform(-outline.min(axis=0), _SIZE - outline.max(axis=0))


def _draw_colour(rng: np.random.Generator, darkest: float) -> tuple[int, ...]:
    rgb = colorsys.hsv_to_rgb(rng.random(), rng.uniform(0.2, 1), rng.uniform(darkest, 1))
    return tuple(round(255 * part) for part in rgb)


def write_task_demo(folder: Path, task: str) -> Path:
    """Writes the set unless it is there, and returns its `.data` file."""
    data = folder / "demo.data"
    if data.is_file():
        return data
    with filling(folder, ["demo-train", "demo-valid", "demo.names"]):
        write_split(folder / "demo-train", task, seed=0, count=COUNTS[task])
        write_split(folder / "demo-valid", task, seed=1, count=COUNTS[task] // 10)
        entries = [f"task = {task}", "train = demo-train/images", "valid = demo-valid/images"]
        if task in ("classes", "tags", "masks"):
            write_lines(folder / "demo.names", SHAPES)
            entries.append("names = demo.names")
        write_lines(data, entries)
    return data


def write_split(folder: Path, task: str, seed: int, count: int) -> Path:
    """Writes `count` images with their labels, and returns the folder of the images."""
    write_sample = _SAMPLE_WRITERS[task]
    for index in range(count):
        write_sample(np.random.default_rng([seed, index]), folder / "images" / f"{index:05}.png")
    return folder / "images"


def _draw_small_scene(
    rng: np.random.Generator, most_shapes: int, radii: tuple[int, int]
) -> tuple[Image.Image, list[int], Image.Image]:
    """Returns a shrunken scene of shapes, the class of each shape, and the segmentation mask."""
    picture, labels, mask = draw_scene(rng, SHAPES, (1, most_shapes), radii)
    class_ids = [int(class_id) for class_id, *_ in labels]
    picture = picture.resize(_SCENE_SIZE, Image.Resampling.BOX)
    mask = mask.resize(_SCENE_SIZE, Image.Resampling.NEAREST)
    return picture, class_ids, mask


def _write_classification_sample(rng: np.random.Generator, path: Path) -> None:
    picture, (class_id,), _ = _draw_small_scene(rng, most_shapes=1, radii=(50, 90))
    save_picture(picture, path.with_stem(f"{path.stem}_{SHAPES[class_id]}"))


def _write_tagging_sample(rng: np.random.Generator, path: Path) -> None:
    picture, class_ids, _ = _draw_small_scene(rng, most_shapes=4, radii=(30, 60))
    save_picture(picture, path)
    write_lines(path.with_suffix(".txt"), map(str, sorted(set(class_ids))))


def _write_segmentation_sample(rng: np.random.Generator, path: Path) -> None:
    picture, _, mask = _draw_small_scene(rng, most_shapes=3, radii=(36, 64))
    save_picture(picture, path)
    save_picture(mask, path.parent.with_name("mask") / path.name)


def _write_full_size_scene(rng: np.random.Generator, path: Path) -> None:
    picture, _, _ = draw_scene(rng, SHAPES)
    save_picture(picture, path)


def _write_captcha(rng: np.random.Generator, path: Path) -> None:
    """Writes three to five characters of random size, place and shade, under crossing lines and noise."""
    size = (_CAPTCHA_WIDTH, _CAPTCHA_HEIGHT)
    text = "".join(rng.choice(_CAPTCHA_ALPHABET, rng.integers(3, 6)))
    picture = Image.new("L", size, int(rng.integers(170, 256)))
    canvas = ImageDraw.Draw(picture)
    for position, character in enumerate(text):
        x = 12 + 18 * position + rng.uniform(-3, 3)
        y = _CAPTCHA_HEIGHT / 2 + rng.uniform(-3, 3)
        shade = int(rng.integers(90))
        font = _font(int(rng.integers(17, 24)))
        canvas.text((x, y), character.upper(), shade, font, anchor="mm")
    for _ in range(3):
        ends = rng.random(4) * (*size, *size)
        canvas.line(ends.tolist(), fill=int(rng.integers(150)))
    noise = rng.normal(0, 10, (_CAPTCHA_HEIGHT, _CAPTCHA_WIDTH))
    pixels = (np.asarray(picture) + noise).clip(0, 255).astype(np.uint8)
    save_picture(Image.fromarray(pixels), path.with_stem(f"{text}.{path.stem}"))


@cache
def _font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(size)


_SAMPLE_WRITERS: dict[str, Callable[[np.random.Generator, Path], None]] = {
    "classes": _write_classification_sample,
    "tags": _write_tagging_sample,
    "masks": _write_segmentation_sample,
    "super": _write_full_size_scene,
    "captcha": _write_captcha,
    "autoencoder": _write_captcha,
}
