"""Telling the format of each label-like file by its content, and reading it."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from jaxnet.choices import POSE
from jaxnet.data.reading.contents import Contents
from jaxnet.data.reading.image_index import ImageIndex, is_image_list
from jaxnet.data.reading.inventory import is_only_a_split, kind_of, place_of, stem_of
from jaxnet.data.reading.left_out import ReadingLog, Reason
from jaxnet.data.scan import Scan
from jaxnet.errors import JaxnetError
from jaxnet.formats import limits
from jaxnet.formats.annotations import Annotation, read_json, read_xml
from jaxnet.formats.datasets import box_lines, box_tables, coco, cvat, label_studio, labelme, mot, voc, yolo
from jaxnet.formats.files import read_lines, reading
from jaxnet.formats.labels import sidecar_path
from jaxnet.formats.prelabels import REVIEW_COLUMNS

# For each suffix, how a file is loaded, and each format's test of the content and its parser.
_Format = tuple[Callable[[Any], bool], Callable[[Any, str, str | None], list[Annotation]]]
_STRUCTURED: dict[str, tuple[Callable[[str], Any], list[_Format]]] = {
    ".xml": (
        partial(read_xml, limit=limits.BULK_BYTES),
        [(cvat.is_cvat, cvat.parse_cvat), (voc.is_voc, voc.parse_voc)],
    ),
    ".json": (
        read_json,
        [
            (coco.is_coco, coco.parse_coco),
            (labelme.is_labelme, labelme.parse_labelme),
            (labelme.is_createml, labelme.parse_createml),
            (label_studio.is_label_studio, label_studio.parse_label_studio),
        ],
    ),
}
_TABLES = (".csv", ".tsv")
_COCO_FILES = ("instances_", "person_keypoints_", "captions_", "stuff_", "panoptic_", "image_info_")
_SAMPLED_FILES = 200

_SEARCHED_BYTES = 2**20
_JUDGED_LINES = 10
_TELLING_STEM_LENGTH = 8
_LINE_OF_NUMBERS = re.compile(r"\s*-?[\d.]+([ \t,;]+[-+.\de]+){4,},?\s*$", re.MULTILINE)
_FOUR_NUMBERS = re.compile(r"(?<![\w.])\d[\d.]*([\s,;\"]+\d[\d.]*){3}")
_KEY_OF_SHAPES = re.compile(
    r"(?<![a-z])(bbox|bndbox|box2d|bounding|x_?min|xtl|(polygon|rectangle)labels|segmentation)"
    r"|[\"<](annotations?|licenses|polygons?|objects?|regions|shapes|points|box(es)?)[\">]",
    re.IGNORECASE,
)


@dataclass
class LabelFiles:
    """What the label-like files hold.

    Attributes:
        annotations: A file that cannot be read has an empty one, so that its image is found.
        faults: The fault of each such file.
    """

    annotations: list[Annotation] = field(default_factory=list)
    faults: dict[str, JaxnetError] = field(default_factory=dict)


def read_label_files(contents: Contents, task: str | None, log: ReadingLog) -> LabelFiles:
    """Reads the files in any known format, and enters the others in the log. Boxes alone have no `task`."""
    extras = {
        file for file in _extras(contents.label_files, task) if not contents.described.splits_of([file])
    }
    log.leave_out(Reason.NO_LABELS, extras)
    files = [file for file in contents.label_files if file not in extras]

    found = LabelFiles()
    results = Scan().attempts("label files", _Reader(contents, task).read, files)
    for file, result in zip(files, results, strict=True):
        if isinstance(result, Reason):
            log.leave_out(result, [file])
        elif isinstance(result, JaxnetError) and _is_unrelated(file, contents):
            log.leave_out(Reason.UNREADABLE, [file])
        elif isinstance(result, JaxnetError):
            found.annotations.append(Annotation("", file))
            found.faults[file] = result
        else:
            found.annotations += result
    return found


class _Reader:
    """Reads a file with what its format needs to know of the rest of the set."""

    def __init__(self, contents: Contents, task: str | None) -> None:
        self._task = task
        self._index = contents.index
        self._class_lists = contents.class_lists
        self._layout = _layout_of_text(contents, task)
        self._images_by_folder: dict[str, list[str]] = defaultdict(list)
        for image in contents.inventory.of_kind("images"):
            self._images_by_folder[os.path.dirname(image)].append(image)
        self._folder_names = {name for folder in self._images_by_folder for name in Path(folder).parts[-2:]}

    def read(self, file: str) -> list[Annotation] | Reason:
        class_list = partial(self._class_lists.for_ids_in, os.path.dirname(file))
        suffix = Path(file).suffix.lower()
        if suffix in _STRUCTURED:
            load, formats = _STRUCTURED[suffix]
            content = load(file)
            annotations = next(
                (parse(content, file, self._task) for is_it, parse in formats if is_it(content)), []
            )
        elif suffix in _TABLES:
            annotations = box_tables.parse_box_table(file, class_list)
        elif suffix == ".txt":
            return self._read_text(file, class_list)
        else:
            annotations = []
        return annotations or why_unused(file, self._index)

    def _read_text(
        self, file: str, class_list: Callable[[], Sequence[str] | None]
    ) -> list[Annotation] | Reason:
        may_be_of_a_clip = mot.is_ground_truth(file) or stem_of(file) in self._folder_names
        if may_be_of_a_clip and (frames := mot.parse_tracks(file, self._images_by_folder, class_list)):
            return frames
        if not self._index.has_namesake(file):
            reason = why_unused(file, self._index)
            if reason is Reason.UNKNOWN_LABELS:
                read_lines(file, "file", limits.BULK_BYTES)  # raises if the cause is its encoding
            return reason
        lines = read_lines(file, "label file")
        if box_lines.is_calibration(lines):
            return Reason.NO_LABELS
        if annotation := box_lines.parse_box_lines(lines, file, class_list, self._task):
            return [annotation]
        names = class_list() if lines or sidecar_path(file).exists() else None
        return [yolo.parse_yolo(lines, file, names, self._layout, self._task)]


def _layout_of_text(contents: Contents, task: str | None) -> yolo.LineLayout:
    """As a description says, or else as a sample of the text files shows."""
    for description in contents.descriptions:
        if task == POSE and description.data.keypoints_fault:
            raise description.data.keypoints_fault
        if description.data.shapes:
            return yolo.LineLayout(description.data.shapes, description.data.point_values)
    files = [file for file in contents.label_files if file.lower().endswith(".txt")]
    lines: list[str] = []
    for file in filter(contents.index.has_namesake, files[:: len(files) // _SAMPLED_FILES + 1]):
        with suppress(JaxnetError):
            lines += (line for _, line in read_lines(file, "label file"))
    return yolo.guess_layout(lines, task)


def _is_unrelated(file: str, contents: Contents) -> bool:
    """Whether nothing suggests that an unreadable file was meant as labels."""
    if contents.index.has_namesake(file) or contents.described.splits_of([file]):
        return False
    return why_unused(file, contents.index) in (Reason.NO_LABELS, Reason.NOTES)


def _extras(files: Sequence[str], task: str | None) -> set[str]:
    """COCO's files for other tasks than this one, and MOT's detections and excerpts."""
    wanted = "person_keypoints_" if task == POSE else "instances_"
    others = tuple(start for start in _COCO_FILES if start != wanted)
    coco_folders = {os.path.dirname(file) for file in files if stem_of(file).startswith(wanted)}
    mot_folders = {os.path.dirname(file) for file in files if mot.is_ground_truth(file)}
    return {
        file
        for file in files
        if (os.path.dirname(file) in coco_folders and stem_of(file).startswith(others))
        or (os.path.dirname(file) in mot_folders and stem_of(file).startswith("gt_"))
        or (os.path.basename(os.path.dirname(file)) == "det" and stem_of(file).startswith("det"))
    }


def why_unused(file: str, index: ImageIndex) -> Reason:
    """The reason for a label-like file that is in no known format, or is named after no image."""
    text = _start_of(file)
    if text.startswith(",".join(REVIEW_COLUMNS)):
        return Reason.NO_LABELS
    is_plain_text = file.lower().endswith(".txt")
    is_of_a_folder = index.has_folder(stem_of(file))
    is_of_open_images = Path(file).parent.name == "Label"
    if is_of_open_images or (is_plain_text and not is_of_a_folder and _LINE_OF_NUMBERS.match(text)):
        return Reason.NO_IMAGE
    is_binary = "\0" in text  # then it may hold anything
    if is_binary or (not is_plain_text and _KEY_OF_SHAPES.search(text)):
        return Reason.UNKNOWN_LABELS
    has_namesake = index.has_namesake(file)
    words = set(re.findall(r"[^\s\"',;:/\\<>=]+", text))
    is_about_images = has_namesake or any(_is_image_name(word, index) for word in words)
    if not is_about_images and (is_plain_text or is_of_a_folder) and _has_rows_of_boxes(text):
        return Reason.UNKNOWN_LABELS  # such as the tracks of a clip, which name no image
    if not is_about_images or "ImageSets" in file or is_image_list(file, index):
        return Reason.NO_LABELS
    # A table that gives each image its folder's name says nothing new.
    repeats_folders = any(_may_be_class_folder(word, index) for word in words)
    may_be_labels = _FOUR_NUMBERS.search(text) or not (has_namesake or repeats_folders)
    return Reason.UNKNOWN_LABELS if may_be_labels else Reason.NOTES


def _has_rows_of_boxes(text: str) -> bool:
    lines = list(filter(str.strip, text.splitlines()))[:_JUDGED_LINES]
    return 2 * sum(bool(_FOUR_NUMBERS.search(line)) for line in lines) > len(lines)


def _start_of(file: str) -> str:
    """Enough to guess by. It may end within a character."""
    with suppress(JaxnetError), reading(file, "file") as opened:
        return opened.read(_SEARCHED_BYTES).decode("utf-8-sig", "replace")
    return ""


def _is_image_name(word: str, index: ImageIndex) -> bool:
    """Some tables leave out the suffix. A short stem, such as `12`, proves nothing without one."""
    if kind_of(word) == "images":
        return index.has_stem(stem_of(word))
    return len(word) >= _TELLING_STEM_LENGTH and index.has_stem(word)


def _may_be_class_folder(word: str, index: ImageIndex) -> bool:
    return index.has_folder(word) and bool(place_of(word)) and not is_only_a_split(word)
