"""Telling the format of each label-like file by its content, and reading it."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from jaxnet.data.reading.contents import Contents
from jaxnet.data.reading.descriptions import ClassLists
from jaxnet.data.reading.image_index import ImageIndex, is_image_list
from jaxnet.data.reading.inventory import is_only_a_split, kind_of, place_of, stem_of
from jaxnet.data.reading.left_out import ReadingLog, Reason
from jaxnet.data.scan import Scan
from jaxnet.errors import JaxnetError
from jaxnet.formats import coco, createml, cvat, labelme, limits, open_images, voc, yolo
from jaxnet.formats.annotations import Annotation, read_json, read_xml
from jaxnet.formats.files import read_lines, reading
from jaxnet.formats.label_sets import REVIEW_COLUMNS
from jaxnet.formats.labels import sidecar_path

_COCO_EXTRAS = ("captions_", "person_keypoints_", "stuff_", "panoptic_", "image_info_")

_SNIFFED_BYTES = 2**20
_TELLING_STEM_LENGTH = 8
_LINE_OF_NUMBERS = re.compile(r"\s*\d+(\s+[-+.\de]+){4,}\s*$", re.MULTILINE)
_FOUR_NUMBERS = re.compile(r"(?<![\w.])\d[\d.]*([\s,;]+\d[\d.]*){3}")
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


def read_label_files(contents: Contents, log: ReadingLog) -> LabelFiles:
    """Reads the files in any known format, and enters the others in the log."""
    index = contents.index
    has_keypoints = any(description.has_keypoints for description in contents.descriptions)
    extras = {file for file in _coco_extras(contents.label_files) if not contents.described.splits_of([file])}
    log.leave_out(Reason.NO_LABELS, extras)
    files = [file for file in contents.label_files if file not in extras]

    def read(file: str) -> list[Annotation] | Reason:
        if file.lower().endswith(".txt") and index.has_namesake(file):
            return [_read_text(file, contents.class_lists, has_keypoints)]
        return _read_structured(file) or why_unused(file, index)

    found = LabelFiles()
    for file, result in zip(files, Scan().attempts("label files", read, files), strict=True):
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


def _is_unrelated(file: str, contents: Contents) -> bool:
    """Whether nothing suggests that an unreadable file was meant as labels."""
    is_expected = contents.index.has_namesake(file) or contents.described.splits_of([file])
    return not is_expected and why_unused(file, contents.index) is Reason.NO_LABELS


def _coco_extras(files: Sequence[str]) -> set[str]:
    """The captions, keypoints and the like that COCO and CVAT put beside the instances."""
    folders = {os.path.dirname(file) for file in files if stem_of(file).startswith("instances_")}
    return {
        file for file in files if os.path.dirname(file) in folders and stem_of(file).startswith(_COCO_EXTRAS)
    }


def _read_text(file: str, class_lists: ClassLists, has_keypoints: bool) -> Annotation:
    lines = read_lines(file, "label file")
    if open_images.is_open_images(lines):
        return open_images.parse_open_images(lines, file)
    names = class_lists.for_ids_in(os.path.dirname(file)) if lines or sidecar_path(file).exists() else None
    return yolo.parse_yolo(lines, file, names, has_keypoints)


def _read_structured(file: str) -> list[Annotation]:
    """Returns nothing for a file in no known format."""
    if file.lower().endswith(".xml"):
        root = read_xml(file, limits.BULK_BYTES)
        if cvat.is_cvat(root):
            return cvat.parse_cvat(root, file)
        return [voc.parse_voc(root, file)] if voc.is_voc(root) else []
    if file.lower().endswith(".json"):
        content = read_json(file)
        if coco.is_coco(content):
            return coco.parse_coco(content, file)
        if labelme.is_labelme(content):
            return [labelme.parse_labelme(content, file)]
        if createml.is_createml(content):
            return createml.parse_createml(content, file)
    return []


def why_unused(file: str, index: ImageIndex) -> Reason:
    """The reason for a label-like file that is in no known format, or is named after no image."""
    text = _start_of(file)
    if text.startswith(",".join(REVIEW_COLUMNS)):
        return Reason.NO_LABELS
    is_plain_text = file.lower().endswith(".txt")
    if (is_plain_text and _LINE_OF_NUMBERS.match(text)) or Path(file).parent.name == "Label":
        return Reason.NO_IMAGE
    if not is_plain_text and _KEY_OF_SHAPES.search(text):
        return Reason.UNKNOWN_LABELS
    has_namesake = index.has_namesake(file)
    words = set(re.findall(r"[^\s\"',;:/\\<>=]+", text))
    is_about_images = has_namesake or any(_is_image_name(word, index) for word in words)
    if not is_about_images or "ImageSets" in file or is_image_list(file, index):
        return Reason.NO_LABELS
    # A table that gives each image its folder's name says nothing new.
    repeats_folders = any(_may_be_class_folder(word, index) for word in words)
    may_be_labels = _FOUR_NUMBERS.search(text) or not (has_namesake or repeats_folders)
    return Reason.UNKNOWN_LABELS if may_be_labels else Reason.NOTES


def _start_of(file: str) -> str:
    """Enough to guess by, whatever the encoding."""
    with suppress(JaxnetError), reading(file, "file") as opened:
        return opened.read(_SNIFFED_BYTES).replace(b"\0", b"").decode("utf-8-sig", "replace")
    return ""


def _is_image_name(word: str, index: ImageIndex) -> bool:
    """Some tables leave out the suffix. A short stem, such as `12`, proves nothing without one."""
    if kind_of(word) == "images":
        return index.has_stem(stem_of(word))
    return len(word) >= _TELLING_STEM_LENGTH and index.has_stem(word)


def _may_be_class_folder(word: str, index: ImageIndex) -> bool:
    return index.has_folder(word) and bool(place_of(word)) and not is_only_a_split(word)
