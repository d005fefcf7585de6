"""Loose image files: listing a folder, reading Darknet's label files, and classes from paths."""

import os
import re
from collections import deque
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from jaxnet.data.dataset import LabelRequirements, Labels, differ_only_in_case, file_stamp
from jaxnet.data.scan import Scan
from jaxnet.errors import Faults, JaxnetError, StrPath, warn
from jaxnet.formats.figures import with_figures
from jaxnet.formats.instances import NO_INSTANCES, Instances
from jaxnet.formats.labels import SIDECAR_SUFFIX, read_boxes, read_labels, with_sidecar
from jaxnet.formats.shape_kind import ShapeKind
from jaxnet.image.decoding import IMAGE_SUFFIXES

# Of a Mac's archives, of Synology's thumbnails, and of the top of a drive.
_SYSTEM_FOLDERS = ("__MACOSX", "@eaDir", "lost+found", "System Volume Information", "$RECYCLE.BIN")
_SMALL_SHARE = 0.1


def visible_files(folder: Path) -> list[str]:
    """Returns the files at any depth, without hidden ones and those in hidden folders.

    Links are followed last, so each folder is listed once, and by its own name if it can be.
    """
    files = []
    seen = set(map(str, Path(os.path.realpath(folder)).parents))  # a link to one of these is a loop too
    waiting = deque([str(folder)])
    while waiting:
        parent = waiting.popleft()
        if (real_parent := os.path.realpath(parent)) in seen:
            continue
        seen.add(real_parent)
        entries = visible_entries(parent)
        files += [entry.path for entry in entries if not os.path.isdir(entry)]
        folders = sorted((entry for entry in entries if os.path.isdir(entry)), key=os.fspath)
        waiting.extendleft(entry.path for entry in reversed(folders) if not entry.is_symlink())
        waiting.extend(entry.path for entry in folders if entry.is_symlink())
    return files


def visible_entries(folder: StrPath) -> list[os.DirEntry[str]]:
    """A folder's files and folders, without pipes and devices, whose reading may never end."""
    try:
        with os.scandir(folder) as entries:
            return list(filter(_is_visible, entries))
    except OSError as error:
        message = f"cannot read this folder: {error.strerror}; allow that, or move it out of the set"
        raise JaxnetError(message, folder) from None


def _is_visible(entry: os.DirEntry[str]) -> bool:
    if entry.name.startswith(".") or entry.name in _SYSTEM_FOLDERS:
        return False
    if entry.is_symlink():  # one that leads nowhere stays, to be reported as missing
        return os.path.isfile(entry) or os.path.isdir(entry) or not os.path.exists(entry)
    return entry.is_file() or entry.is_dir()


def files_under(folder: Path) -> list[str]:
    """Returns the images at any depth in name order, or else the shards, or else the VOC files."""
    files = visible_files(folder)
    for suffixes in (tuple(IMAGE_SUFFIXES), (".tar",), (".xml",)):
        if found := sorted(file for file in files if file.lower().endswith(suffixes)):
            return found
    raise JaxnetError("the folder holds no images, shards or VOC files; correct the path", folder)


def read_darknet_labels(
    label_files: Sequence[str | None], classes: int | None, scan: Scan, shapes: ShapeKind | None = None
) -> Labels:
    """Reads each image's label file. None stands for a background."""
    background = with_figures(NO_INSTANCES, [], shapes)

    @cache
    def has_sidecars(folder: str) -> bool:
        """One listing is much quicker than a look for each file."""
        return any(entry.name.endswith(SIDECAR_SUFFIX) for entry in visible_entries(folder or os.curdir))

    def read(file: str | None) -> Instances:
        if file is None:
            return background
        if shapes:  # the cache keeps only boxes
            return read_labels(file, classes, shapes)
        boxes = scan.recall_labels(lambda: f"{file_stamp(file)} {classes}", lambda: read_boxes(file, classes))
        return with_sidecar(boxes, file, classes) if has_sidecars(os.path.dirname(file)) else boxes

    return Labels(scan.each("label files", read, label_files, background))


def are_many(count: int, total: int) -> bool:
    """Whether so many of a set's files are more than a slip: several, and above a tenth."""
    return count > max(1, _SMALL_SHARE * total)


def refuse_many_unlabelled(unlabelled: Sequence[str], total: int) -> None:
    """Raises if these of `total` images have no label file, and may just not have been labelled yet."""
    if are_many(len(unlabelled), total) and len(unlabelled) < total:
        cause = f"no label file for {len(unlabelled)} of the {total} images, starting with this"
        cure = "give `--unlabelled background` if they show no object, or else `--unlabelled skip`"
        raise JaxnetError(f"{cause}; {cure}", unlabelled[0], kind="unlabelled")


def warn_of_unlabelled(images: Sequence[str], labels: Sequence[object], source: StrPath, suffix: str) -> None:
    """Gives one warning for all the images whose entry in `labels` is None."""
    missing = [image for image, label in zip(images, labels, strict=True) if label is None]
    if missing:
        first_stem, _ = os.path.splitext(missing[0])
        cause = f"no label file for {len(missing)} of the {len(images)} images of {source}"
        warn(f"{cause}, starting with this; they are used as background", first_stem + suffix)


def classes_of_paths(
    files: Sequence[str], source: StrPath, wanted: LabelRequirements, faults: Faults
) -> tuple[Labels, tuple[str, ...]]:
    """Returns each image's class as its labels, and the class names.

    An image's class is the nearest folder that is named after one or, as in Darknet, a class name that its
    path contains.
    """
    folders = [os.path.dirname(file) for file in files]
    names = wanted.names or _names_of_folders(list(map(os.path.basename, folders)), source, wanted)
    spelling = str if differ_only_in_case(names) else str.casefold
    class_ids = {spelling(name): class_id for class_id, name in enumerate(names)}
    # Longest first, so that `darkred` is not also read as `red`.
    any_name = re.compile("|".join(map(re.escape, sorted(class_ids, key=len, reverse=True))))

    @cache
    def class_above(folder: str) -> int | None:
        nearest_first = map(spelling, reversed(Path(folder).parts))
        return next((class_ids[name] for name in nearest_first if name in class_ids), None)

    # A folder that holds the whole set may have a class's name too.
    has_class_folders = len(set(map(class_above, folders)) - {None}) > 1

    def labels_of(file: str, path: str) -> Instances:
        folder = spelling(os.path.basename(path))
        class_id = class_above(path) if has_class_folders else class_ids.get(folder)
        if class_id is not None:
            return Instances.of_image(class_id)
        found = set(any_name.findall(spelling(os.path.basename(file))) or any_name.findall(folder))
        if len(found) == 1:
            return Instances.of_image(class_ids[found.pop()])
        held = f"the classes {' and '.join(sorted(found))}" if found else "no class"
        cure = "put it in a folder that is named as its class is in the names file"
        faults.add(JaxnetError(f"its name holds {held}; {cure}", file, kind="class in path"))
        return NO_INSTANCES

    return Labels(map(labels_of, files, folders)), names


def _names_of_folders(folders: list[str], source: StrPath, wanted: LabelRequirements) -> tuple[str, ...]:
    """Returns the class names of a set that has a folder for each class."""
    own_names = sorted(set(folders))
    if len(own_names) < 2:
        raise JaxnetError("its images have no label files, and do not lie in a folder for each class", source)
    _, names = wanted.match_classes(own_names, source)
    return names
