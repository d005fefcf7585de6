"""A classifier's set: images whose folders, or names, tell their class."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from jaxnet.data.dataset import Dataset, LabelRequirements, Labels, LooseImages
from jaxnet.data.reading.contents import Contents
from jaxnet.data.reading.given_splits import assign_splits, members_by_folders
from jaxnet.data.reading.inventory import is_only_a_split, place_of, split_in_name
from jaxnet.data.reading.left_out import ReadingLog, Reason
from jaxnet.data.reading.options import Choices
from jaxnet.data.sources.image_files import classes_of_paths
from jaxnet.errors import Faults, JaxnetError
from jaxnet.formats.instances import Instances

_BATCH = re.compile(
    r"(batch|part|set|lot|day|week|session|shoot|take|run|cam|camera|clip|video|seq|sequence|folder)[ _-]?\d+"
    r"|\d{4}[-_]?\d\d[-_]?\d\d",
    re.IGNORECASE,
)
_KIND_OF_FILE = re.compile("jpegimages|masks|labels|annotations|segmentation.*", re.IGNORECASE)


def read_classes(contents: Contents, choices: Choices, log: ReadingLog) -> dict[str, Dataset]:
    """Returns `train`, and any other split that the set has."""
    images = contents.inventory.of_kind("images")
    # The class list of a set that has boxes too is that of the boxes.
    names = contents.class_lists.for_ids_in(log.top) if choices.names or not choices.classifier else None
    folders = {os.path.dirname(image) for image in images}
    if names:
        folded = {name.casefold() for name in names}
        class_folders = {
            folder: folder for folder in folders if os.path.basename(folder).casefold() in folded
        }
    else:
        class_folders = _class_folders(sorted(folders))
        log.leave_out(
            Reason.UNSORTED, (each for each in images if os.path.dirname(each) not in class_folders)
        )
        images = [image for image in images if image not in log.reasons]

    # A class may be called `train`, so its folder has no say in the split.
    split_folders = {folder: _without(folder, class_folders.get(folder)) for folder in folders}
    by_folders = members_by_folders({image: split_folders[os.path.dirname(image)] for image in images})
    evidence = [contents.described, contents.listed, by_folders]
    files = {image: [image] for image in images}
    splits = assign_splits(files, evidence, contents.is_described, choices, log)

    images = list(splits)
    if names:
        labels = _labels_by_names(images, names, log)
    else:
        own = [os.path.basename(class_folders[os.path.dirname(image)]) for image in images]
        names = tuple(sorted(set(own)))
        kinds = list(filter(_KIND_OF_FILE.fullmatch, names))
        has_a_class = any(place_of(name) for name in names if name not in kinds)
        if kinds and not has_a_class and not choices.classifier:
            cause = f"has no label files, and its folder {kinds[0]} does not look like a class"
            raise JaxnetError(f"{cause}; add --classifier if it is one", contents.source)
        class_ids = {name: class_id for class_id, name in enumerate(names)}
        labels = Labels(Instances.of_image(class_ids[name]) for name in own)
    log.note("Format", "a class for each image, by its path")
    datasets = {}
    for split in sorted(set(splits.values())):
        kept = [n for n, image in enumerate(images) if splits[image] == split and image not in log.reasons]
        own_images = LooseImages([images[n] for n in kept])
        datasets[split] = Dataset(own_images, Labels(labels[n] for n in kept), boxes=False, names=names)
    return datasets


def _class_folders(folders: Sequence[str]) -> dict[str, str]:
    """For each folder of images that has a class, the folder that is named after it."""
    named = {folder: folder.removesuffix(f"{os.sep}images") for folder in folders}
    if all(is_only_a_split(os.path.basename(folder)) for folder in named.values()):  # as in cat/train
        return {folder: os.path.dirname(own) for folder, own in named.items()}
    shared = os.path.commonpath(list(named.values()))
    paths = {folder: own.removeprefix(shared).split(os.sep)[1:] for folder, own in named.items()}
    has_split_level = any(is_only_a_split(name) for path in paths.values() for name in path[:-1])

    def has_class(path: list[str]) -> bool:
        is_split = len(path) == 1 and has_split_level and is_only_a_split(path[0])
        return bool(path) and not is_split

    with_class = {folder: own for folder, own in named.items() if has_class(paths[folder])}
    return _above_subfolders(with_class, shared) if with_class else named


def _above_subfolders(innermost: dict[str, str], shared: str) -> dict[str, str]:
    """A class's folder may have subfolders. Raises where either of two levels could be the classes."""
    plain = {own for own in innermost.values() if _may_be_class(os.path.basename(own))}
    outermost = {}
    for folder, own in innermost.items():
        above = map(str, reversed(Path(own).parents))
        outermost[folder] = next((each for each in above if each in plain), own)
    above_batches = {folder: _above_batches(own, shared) for folder, own in outermost.items()}
    names = {os.path.basename(own) for own in above_batches.values()}
    has_classes = (
        len(names) > 1 and shared not in above_batches.values() and not any(map(is_only_a_split, names))
    )
    chosen = above_batches if has_classes else outermost

    examples = {_groups_above(own, shared): own.removeprefix(shared + os.sep) for own in chosen.values()}
    examples.pop((), None)
    if len(examples) > 1:
        one, another, *_ = examples.values()
        cause = f"its classes could be the inner or the outer folders of {one} and {another}"
        raise JaxnetError(f"{cause}; list the classes in a file, and give it with --names", shared)
    return chosen


def _may_be_class(name: str) -> bool:
    """False of `images` and of `train_set`."""
    return bool(place_of(name)) and not split_in_name(name)


def _above_batches(folder: str, shared: str) -> str:
    while folder != shared and _BATCH.fullmatch(os.path.basename(folder)):
        folder = os.path.dirname(folder)
    return folder


def _groups_above(folder: str, shared: str) -> tuple[str, ...]:
    """The folders between the two that might be classes."""
    between = os.path.dirname(folder).removeprefix(shared).split(os.sep)
    return tuple(name for name in between if _may_be_class(name) and not _BATCH.fullmatch(name))


def _without(folder: str, class_folder: str | None) -> str:
    if class_folder is None:
        return folder
    return os.path.dirname(class_folder) + folder.removeprefix(class_folder)


def _labels_by_names(images: list[str], names: tuple[str, ...], log: ReadingLog) -> Labels:
    faults = Faults()
    labels, _ = classes_of_paths(images, log.top, LabelRequirements(len(names), names, False), faults)
    for fault in faults.errors:
        log.reject(str(fault.file), fault)
    return labels
