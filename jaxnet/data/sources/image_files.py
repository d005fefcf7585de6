"""Sets of loose image files, labelled by text files, VOC XML or their own paths."""

import os
import re
from collections import deque
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from jaxnet.data.dataset import (
    Dataset,
    LabelRequirements,
    Labels,
    LooseImages,
    differ_only_in_case,
    file_stamp,
)
from jaxnet.data.scan import Scan
from jaxnet.data.sources.voc import pair_with_images, read_voc_set
from jaxnet.errors import Faults, JaxnetError, StrPath, warn
from jaxnet.formats.instances import NO_INSTANCES, Instances
from jaxnet.formats.labels import find_label, read_boxes, with_sidecar
from jaxnet.image.decoding import IMAGE_SUFFIXES

_SYSTEM_FOLDERS = ("__MACOSX", "@eaDir")  # of a Mac's archives, and of Synology's thumbnails


def visible_files(folder: Path) -> list[str]:
    """Returns the files at any depth, without hidden ones and those in hidden folders.

    Links are followed last, so each folder is listed once, and by its own name if it can be.
    """
    files = []
    real_top = Path(os.path.realpath(folder))
    seen = set(map(str, real_top.parents))  # a link to one of these is a loop too
    starts = deque([str(folder)])
    while starts:
        for parent, folders, names in os.walk(starts.popleft(), onerror=_warn_of_unreadable):
            real_parent = os.path.realpath(parent)
            if real_parent in seen:
                folders.clear()
                continue
            seen.add(real_parent)
            folders[:] = sorted(name for name in folders if _is_visible(name))
            starts += filter(os.path.islink, (os.path.join(parent, name) for name in folders))
            files += [os.path.join(parent, name) for name in names if _is_visible(name)]
    return files


def _is_visible(name: str) -> bool:
    return not name.startswith(".") and name not in _SYSTEM_FOLDERS


def _warn_of_unreadable(error: OSError) -> None:
    warn(f"cannot read this folder: {error.strerror}; its files are left out", error.filename)


def files_under(folder: Path) -> list[str]:
    """Returns the images at any depth in name order, or else the shards, or else the VOC files."""
    files = visible_files(folder)
    for suffixes in (tuple(IMAGE_SUFFIXES), (".tar",), (".xml",)):
        if found := sorted(file for file in files if file.lower().endswith(suffixes)):
            return found
    raise JaxnetError("the folder holds no images, shards or VOC files; correct the path", folder)


def read_loose(
    files: list[str], source: Path, image_folders: Sequence[Path], wanted: LabelRequirements, scan: Scan
) -> Dataset:
    """Reads a set from its images, or from its VOC files, with whichever kind of label it has.

    Args:
        source: The list or folder that `files` came from, for messages.
    """
    if files[0].lower().endswith(".xml"):
        image_files, xml_files = pair_with_images(files, image_folders, scan.faults)
        return read_voc_set(image_files, xml_files, source, wanted, scan)
    images = LooseImages(files)
    if wanted.boxes is not False:
        label_files = list(scan.each("paths", _find_label_file, files, None))
        if any(label_files):
            return _read_boxes(files, label_files, source, wanted, scan)
    if wanted.boxes:
        return Dataset(images, Labels([NO_INSTANCES] * len(files)), boxes=True, names=wanted.names)
    labels, names = classes_of_paths(files, source, wanted, scan.faults)
    return Dataset(images, labels, boxes=False, names=names)


def _find_label_file(image: str) -> str | None:
    return find_label(image, ".txt") or find_label(image, ".xml")


def _read_boxes(
    images: list[str], label_files: list[str | None], source: Path, wanted: LabelRequirements, scan: Scan
) -> Dataset:
    """Reads each image's text or VOC file. labelImg leaves both kinds in one folder."""
    voc_files = [file if file and file.lower().endswith(".xml") else None for file in label_files]
    text_files = [None if voc else file for file, voc in zip(label_files, voc_files, strict=True)]
    warn_of_unlabelled(images, label_files, source, ".txt" if any(text_files) else ".xml")
    _warn_of_shared_labels(images, label_files)
    if not any(text_files):
        return read_voc_set(images, voc_files, source, wanted, scan)

    read = partial(_read_label_file, wanted.classes, scan)
    labels = Labels(scan.each("label files", read, text_files, NO_INSTANCES))
    if any(voc_files):
        if not wanted.names:
            raise JaxnetError("has both text and VOC labels; give a names file, which links the two", source)
        voc_labels = read_voc_set(images, voc_files, source, wanted, scan).labels
        labels = Labels(map(Instances.concatenate, zip(labels, voc_labels, strict=True)))
    return Dataset(LooseImages(images), labels, boxes=True, names=wanted.names)


def _warn_of_shared_labels(images: list[str], label_files: list[str | None]) -> None:
    owners: dict[str, str] = {}
    for image, file in zip(images, label_files, strict=True):
        if file and owners.setdefault(file, image) != image:
            warn(f"labels both {owners[file]} and {image}, which have one stem; rename one of them", file)
            return


def _read_label_file(classes: int | None, scan: Scan, file: str | None) -> Instances:
    if file is None:
        return NO_INSTANCES
    boxes = scan.recall_labels(lambda: f"{file_stamp(file)} {classes}", lambda: read_boxes(file, classes))
    return with_sidecar(boxes, file, classes)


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

    An image's class is its folder or, as in Darknet, a class name that its path contains.
    """
    folders = [os.path.basename(os.path.dirname(file)) for file in files]
    names = wanted.names or _names_of_folders(folders, source, wanted)
    spelling = str if differ_only_in_case(names) else str.casefold
    class_ids = {spelling(name): class_id for class_id, name in enumerate(names)}
    # Longest first, so that `darkred` is not also read as `red`.
    any_name = re.compile("|".join(map(re.escape, sorted(class_ids, key=len, reverse=True))))

    def labels_of(file: str, folder: str) -> Instances:
        folder = spelling(folder)
        if folder in class_ids:
            return Instances.of_image(class_ids[folder])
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
