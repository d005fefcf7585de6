"""Detections as a labelled set, to be corrected in a labelling tool and added to a project."""

import itertools
import os
import re
import time
from collections.abc import Iterable
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, Unpack
from unicodedata import normalize

import cv2
import numpy as np
from PIL import Image

from jaxnet.detection.detect import AnyModel, DetectOptions, FrameResult, Pipeline
from jaxnet.detection.detections import Detections
from jaxnet.detection.detector import Detector
from jaxnet.errors import JaxnetError, StrPath, printable
from jaxnet.formats import limits
from jaxnet.formats.annotations import Annotation, corners_around
from jaxnet.formats.figures import NO_FIGURE, Figure
from jaxnet.formats.files import atomic_write, read_bytes, require_writable, unused_paths, write_lines
from jaxnet.formats.labels import is_class_list
from jaxnet.formats.prelabels import LAYOUTS, REVIEW_COLUMNS, REVIEW_LIST, FileIdentity, write_record
from jaxnet.formats.results import write_table
from jaxnet.image.decoding import IMAGE_SUFFIXES, decode_values, list_images, read_image
from jaxnet.image.drawing import save_picture

# Where a list of images would be misread: control codes, backslashes, quotes, and some starts and ends.
_UNSAFE_IN_A_STEM = re.compile(r"""[\x00-\x1f\x7f\\"\ud800-\udfff]|^[\s.#~']|[\s.']$""")
# Label Studio's converter passes over others, even `.JPG`.
_SUFFIXES_FOR_ALL_TOOLS = (".jpg", ".jpeg", ".png")
_CHECKPOINT_SHARE = 0.05  # of the time, at most


class Prelabel(NamedTuple):
    """An image of the set: its copy, where that came from, its labels, and how sure the model is of them.

    Attributes:
        figures: The shape of each of the `detections`, which keep none since a mask is far larger.
    """

    image: Path
    source: str
    detections: Detections
    certainty: float
    figures: list[Figure]


def save_labels(
    model: AnyModel,
    images: StrPath | Iterable[StrPath],
    out: StrPath,
    format: str = "darknet",
    threshold: float | None = None,
    **options: Unpack[DetectOptions],
) -> dict[Path, float]:
    """Copies images into a new set, with what `detect` finds as their labels. `add_to_project` reads it.

    Args:
        model: From `load`, `fit` or `load_cascade`.
        images: A folder or an image file, or several.
        out: A new or empty folder.
        format: `darknet`, `coco` or `voc`. The last cannot hold keypoints, oriented boxes or masks.
        threshold, options: As in `detect`.

    Returns:
        For each copy the model's certainty, from 0 to 1. The least certain comes first.
    """
    sources = [images] if isinstance(images, str | os.PathLike) else list(images)
    if not sources or not all(isinstance(source, str | os.PathLike) for source in sources):
        raise JaxnetError("save_labels copies image files; give it their paths, or their folder")
    files = [file for source in sources for file in list_images(source)]
    pipeline = Pipeline(model, threshold, for_labels=True, **options)
    with closing(PrelabelSet(Path(out), format, pipeline.detector)) as prelabels:
        for file, found in zip(files, pipeline.each(files, read_image), strict=True):
            prelabels.add_file(file, pipeline.untracked(found))
    return {each.image: each.certainty for each in prelabels.least_certain_first()}


class PrelabelSet:
    """A set that is being written into a new or empty folder. Close it however the run ends."""

    def __init__(self, folder: Path, format: str, detector: Detector) -> None:
        if format not in LAYOUTS:
            raise JaxnetError(f"the formats of labels are {', '.join(LAYOUTS)}, not {format!r}")
        if detector.shape_kind and not LAYOUTS[format].holds_shapes:
            others = " or ".join(name for name, layout in LAYOUTS.items() if layout.holds_shapes)
            cause = f"the model finds {detector.shape_kind}, which {format} labels cannot hold"
            raise JaxnetError(f"{cause}; choose {others}")
        if os.path.lexists(folder) and not (folder.is_dir() and not os.listdir(folder)):
            cause = "exists already, and labels are never written among others"
            raise JaxnetError(f"{cause}; name a new folder", folder)
        require_writable(folder)
        self.folder = folder
        self.review_list = folder / REVIEW_LIST
        self._layout = LAYOUTS[format]
        self._classes = [" ".join(printable(name).split()) for name in detector.class_names]
        self._shape_kind = detector.shape_kind
        self._model = printable(detector.file.stem)
        self._prelabels: list[Prelabel] = []
        self._originals: dict[str, FileIdentity] = {}
        self._stems: list[str] = []  # `_label_files` reads each as it comes
        self._label_files = unused_paths(folder / self._layout.image_folder, self._stems, ".txt")
        self._checkpoint_due = 0.0

    @property
    def size(self) -> int:
        return len(self._prelabels)

    def add_file(self, image: Path, result: FrameResult) -> None:
        """The copy keeps each pixel, so that `add` knows an image that the project has already."""
        content = read_bytes(image, "image", limits.BULK_BYTES)
        suffix = image.suffix.lower() if image.suffix.lower() in IMAGE_SUFFIXES else ".jpg"
        png = None if suffix in _SUFFIXES_FOR_ALL_TOOLS else _as_png(content, image)
        copy = self._new_path(image.stem, ".png" if png else suffix)
        if png:
            self._originals[copy.name] = FileIdentity.of(content)
        self._enter(copy, str(image), result)
        with atomic_write(copy) as file:
            file.write(png or content)

    def add_frame(self, pixels: np.ndarray, stem: str, video: str, result: FrameResult) -> None:
        copy = self._new_path(stem, ".jpg")
        self._enter(copy, video, result)
        save_picture(Image.fromarray(pixels), copy)

    def least_certain_first(self) -> list[Prelabel]:
        copied = (each for each in self._prelabels if each.image.exists())  # Ctrl-C may have stopped the last
        return sorted(copied, key=lambda each: each.certainty)

    def checkpoint(self) -> None:
        """Writes the labels so far, so that they outlast a kill. A large set passes over some calls."""
        start = time.monotonic()
        if start >= self._checkpoint_due:
            self._write_labels()
            self._checkpoint_due = start + (time.monotonic() - start) / _CHECKPOINT_SHARE

    def close(self) -> None:
        """Writes the labels and their record."""
        if annotations := self._write_labels():
            images = self.folder / self._layout.image_folder
            write_record(self.folder, images, self._model, annotations, self._classes, self._originals)

    def _write_labels(self) -> list[Annotation]:
        """Writes and returns them. The lists are written too, if there is any image."""
        prelabels = self.least_certain_first()
        if not prelabels:
            return []
        annotations = [self._annotation(each) for each in prelabels]
        self._layout.write(self.folder, annotations, self._classes, self._shape_kind)
        write_lines(self.folder / "classes.txt", self._classes)
        rows = [
            (each.image.name, round(each.certainty, 3), len(each.detections), each.source)
            for each in prelabels
        ]
        write_table(self.review_list, [REVIEW_COLUMNS, *rows])
        return annotations

    def _enter(self, copy: Path, source: str, result: FrameResult) -> None:
        found = result.detections
        figures = found.shapes.as_figures(found.image_size) if found.shapes else [NO_FIGURE] * len(found)
        xyxy = found.xyxy.copy()
        for row, figure in enumerate(figures):
            if figure.outline:  # whose bounds a reader takes for the box
                xyxy[row] = corners_around(figure.points.tolist())
        clipped = replace(found, xyxy=xyxy, shapes=None).clipped()
        top_left, bottom_right = np.hsplit(clipped.xyxy, 2)
        has_area = (bottom_right - top_left >= 1).all(axis=1)
        figures = list(itertools.compress(figures, has_area))
        self._prelabels.append(Prelabel(copy, source, clipped[has_area], result.certainty, figures))

    def _annotation(self, prelabel: Prelabel) -> Annotation:
        annotation = Annotation("", "", prelabel.image.name, prelabel.detections.image_size)
        objects = zip(prelabel.detections.rows(), prelabel.figures, strict=True)
        for (class_id, (left, top, right, bottom), _), figure in objects:
            annotation.add(self._classes[class_id], (left, top, right, bottom), figure=figure)
        return annotation

    def _new_path(self, own_stem: str, suffix: str) -> Path:
        """Stems must differ, and not only names, since `a.jpg` and `a.png` would share a label file."""
        stem = _UNSAFE_IN_A_STEM.sub("_", normalize("NFC", own_stem))
        is_misleading = is_class_list(f"{stem}.txt") or Path(stem).suffix.lower() in IMAGE_SUFFIXES
        self._stems.append(f"{stem}-image" if is_misleading else stem)
        return next(self._label_files).with_suffix(suffix)


def _as_png(content: bytes, image: Path) -> bytes | None:
    """The upright image without loss, or None if a PNG cannot hold its values, as with floats."""
    values = decode_values(content, image, 3)
    if values.dtype not in (np.uint8, np.uint16):
        return None
    if values.shape[2] > 1:
        values = cv2.cvtColor(values, cv2.COLOR_RGB2BGR if values.shape[2] == 3 else cv2.COLOR_RGBA2BGRA)
    _, encoded = cv2.imencode(".png", values)
    return encoded.tobytes()
