"""The tracks of a clip as MOTChallenge, CVAT and VisDrone write them: one text file for a folder of frames.

A line is `frame,track,left,top,width,height,counts,class,...`, in pixels. Frames and classes count from 1.
"""

import configparser
import os
import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from jaxnet.errors import Faults, JaxnetError
from jaxnet.formats import limits
from jaxnet.formats.annotations import Annotation, Convention, Corners, object_lines
from jaxnet.formats.files import read_lines
from jaxnet.formats.instances import Ignore

MOT = "MOT"
VISDRONE = "VisDrone"
_VISDRONE_CLASSES = (
    *("pedestrian", "people", "bicycle", "car", "van"),
    *("truck", "tricycle", "awning-tricycle", "bus", "motor"),
)
_VISDRONE_OTHERS = 11
_MOT_SCENERY = (3, 4, 5, 6, 9, 10, 11)  # vehicles and occluders, on which MOTChallenge counts a find as false
_FRAME_FOLDERS = ("img1", "img", "images", "imgs", "frames", "")
_SEPARATOR = re.compile(r"[\s,;]+")


class _Row(NamedTuple):
    line: int
    frame: int
    corners: Corners
    counts: float  # in a detector's or a tracker's output, this is a score
    class_id: int
    rest: list[float]


def is_ground_truth(file: str) -> bool:
    return os.path.basename(file).lower() == "gt.txt"


def parse_tracks(
    file: str, images_by_folder: Mapping[str, Sequence[str]], class_list: Callable[[], Sequence[str] | None]
) -> list[Annotation]:
    """Gives each frame, with boxes or without. Returns nothing if the file holds no such labels.

    Args:
        images_by_folder: The images of the set.
        class_list: Gives the names that the set has for this file's class ids, if any.
    """
    rows = _read_rows(file)
    has_scores = any(row.counts not in (0, 1, -1) for row in rows)
    if not rows or (has_scores and not is_ground_truth(file)):
        return []
    info = _sequence_info(file)
    images = _frames(file, info.get("imdir"), images_by_folder)
    if not images:
        return []
    is_visdrone = not is_ground_truth(file) and all(_has_visdrone_flags(row) for row in rows)
    classes = visdrone_classes(class_list()) if is_visdrone else tuple(class_list() or ())

    rows_by_frame = defaultdict(list)
    for row in rows:
        rows_by_frame[row.frame].append(row)
    image_of = _number_frames(images, set(rows_by_frame), file)
    width, height = (
        float(info[key]) if info.get(key, "").isdecimal() else 0 for key in ("imwidth", "imheight")
    )

    annotations = []
    faults = Faults()
    for frame in sorted({*rows_by_frame, *image_of}):
        annotation = Annotation(VISDRONE if is_visdrone else MOT, file, image_of.get(frame, f"frame {frame}"))
        annotation.size, annotation.classes = (width, height), classes
        annotation.is_sidecar, annotation.is_numbered = False, not classes
        for row in rows_by_frame.get(frame, ()):
            try:
                if _has_left_the_frame(row.corners, width, height):
                    annotation.omitted.append("outside their frame")
                elif is_visdrone:
                    add_visdrone_box(annotation, row.corners, row.counts, row.class_id)
                else:
                    _add_mot_box(annotation, row)
            except ValueError as error:
                faults.add(JaxnetError(str(error), file, row.line, kind="label class"))
        annotations.append(annotation)
    faults.raise_any()
    return annotations


def visdrone_classes(listed: Sequence[str] | None) -> tuple[str, ...]:
    """The names of the categories from 1 on. A list may start with category 0, which is no class."""
    if not listed:
        return _VISDRONE_CLASSES
    return tuple(listed[1:] if listed[0].lower().startswith("ignor") else listed)


def add_visdrone_box(annotation: Annotation, corners: Corners, counts: float, category: int) -> None:
    """Takes the name from the annotation's `classes`."""
    is_unnamed_other = category == _VISDRONE_OTHERS and len(annotation.classes) < _VISDRONE_OTHERS
    if category == 0 or is_unnamed_other:
        annotation.add("", corners, Ignore.REGION)
    else:
        annotation.add(_class_name(annotation, category), corners, Ignore.NO if counts else Ignore.OBJECT)


def _add_mot_box(annotation: Annotation, row: _Row) -> None:
    if row.counts:
        annotation.add(_class_name(annotation, row.class_id), row.corners)
    elif row.class_id <= max(len(annotation.classes), 1):
        annotation.add(_class_name(annotation, row.class_id), row.corners, Ignore.OBJECT)
    elif row.class_id in _MOT_SCENERY:
        annotation.omitted.append("vehicles or occluders that MOT does not score")
    else:  # a distractor, such as a reflection or a person who sits
        annotation.add("", row.corners, Ignore.REGION)


def _class_name(annotation: Annotation, class_id: int) -> str:
    most = len(annotation.classes) or limits.UNNAMED_CLASSES.most
    if not 1 <= class_id <= most:
        raise ValueError(f"class {class_id} is not one of 1 to {most}; correct it, or the list of names")
    return annotation.classes[class_id - 1] if annotation.classes else str(class_id - 1)


def _has_visdrone_flags(row: _Row) -> bool:
    """Whether a truncation and an occlusion end the row, where MOT has a visibility."""
    return len(row.rest) == 2 and set(row.rest) <= {0, 1, 2}


def _has_left_the_frame(corners: Corners, width: float, height: float) -> bool:
    left, top, right, bottom = corners
    return right <= 0 or bottom <= 0 or 0 < width <= left or 0 < height <= top


def _read_rows(file: str) -> list[_Row]:
    """Returns nothing if the file starts with lines of another kind."""
    rows: list[_Row] = []
    faults = Faults()
    for position, (number, line) in enumerate(
        object_lines(read_lines(file, "label file", limits.BULK_BYTES))
    ):
        try:
            rows.append(_parse_row(number, line))
        except (ValueError, OverflowError):
            if position and not rows:
                return []
            message = f"{line[:60]!r} is no box; write frame,track,left,top,width,height,counts,class"
            faults.add(JaxnetError(message, file, number, kind="label syntax"))
    if not any(max(row.corners) > 2 for row in rows):  # YOLO's fractions
        return []
    faults.raise_any()
    return rows


def _parse_row(number: int, line: str) -> _Row:
    frame, track, left, top, width, height, *more = map(float, _SEPARATOR.split(line))
    if not (frame.is_integer() and track.is_integer()):
        raise ValueError("no frame and track")
    counts = more[0] if more else 1
    # The first MOTChallenge has no classes. It ends in a place in the world, or in -1,-1,-1.
    has_class = (
        len(more) > 1 and more[1] != -1 and (len(more) < 4 or all(value % 1 == 0 for value in more[1:]))
    )
    corners = Convention.SIZE.corners(left, top, width, height)
    return _Row(number, int(frame), corners, counts, int(more[1]) if has_class else 1, more[2:])


def _sequence_folder(file: str) -> Path:
    folder = Path(file).parent
    return folder.parent if folder.name.lower() == "gt" else folder


def _sequence_info(file: str) -> dict[str, str]:
    """The entries of the `seqinfo.ini` that goes with a `gt.txt`, with their keys in lower case."""
    path = _sequence_folder(file) / "seqinfo.ini"
    if not (is_ground_truth(file) and path.is_file()):
        return {}
    parser = configparser.ConfigParser(interpolation=None, strict=False)
    try:
        parser.read_file(line for _, line in read_lines(path, "description"))
    except configparser.Error:
        raise JaxnetError("needs a line [Sequence] and then lines key=value; correct it", path) from None
    return {key: value for section in parser.values() for key, value in section.items()}


def _frames(file: str, stated_folder: str | None, images: Mapping[str, Sequence[str]]) -> Sequence[str]:
    """The images in the sequence of a `gt.txt`, or in the nearest folder that has the file's name."""
    if is_ground_truth(file):
        names = (stated_folder, *_FRAME_FOLDERS) if stated_folder else _FRAME_FOLDERS
        folders = (str(_sequence_folder(file) / name) for name in names)
        return next((images[folder] for folder in folders if folder in images), ())
    clip = Path(file).stem
    endings = tuple(os.sep + str(Path(clip, name)) for name in _FRAME_FOLDERS)
    nearness = {
        folder: len(os.path.commonpath([folder, file])) for folder in images if folder.endswith(endings)
    }
    nearest = [folder for folder in nearness if nearness[folder] == max(nearness.values())]
    if len(nearest) > 1:  # as for `labels/train/a.txt`, beside `clips/train/a` and `clips/val/a`
        nearest = [folder for folder in nearest if Path(file).parent.name in Path(folder).parts[-3:]]
    frames = images[nearest[0]] if len(nearest) == 1 else ()
    is_of_one_image = [Path(frame).stem for frame in frames] == [clip]  # some sets have a folder for each
    return () if is_of_one_image else frames


def _number_frames(images: Sequence[str], frames: set[int], file: str) -> dict[int, str]:
    """Goes by the numbers that end the images' names if they are those of the frames, and else by order."""
    digits = [re.findall(r"[0-9]+", Path(image).stem.partition(".rf.")[0]) for image in images]
    by_number = {int(own[-1]): image for own, image in zip(digits, images, strict=True) if own}
    if len(by_number) == len(images):
        if min(by_number) == 0 and 0 not in frames:  # CVAT's frame 1 is `frame_000000`
            return {number + 1: image for number, image in by_number.items()}
        is_excerpt = max(frames) > len(images) and not frames.isdisjoint(by_number)
        if min(by_number) <= 1 or frames <= by_number.keys() or is_excerpt:
            return by_number
        images = [by_number[number] for number in sorted(by_number)]
    if min(frames) < 1 or max(frames) > len(images):
        cause = f"has the frames {min(frames)} to {max(frames)}, but there are {len(images)} images"
        raise JaxnetError(f"{cause}; name each image after its frame, as in 000001.jpg", file)
    return dict(enumerate(images, 1))
