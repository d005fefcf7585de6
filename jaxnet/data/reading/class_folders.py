"""A classifier's set: images whose folders, or names, tell their class."""

import os
import re
from collections.abc import Sequence

from jaxnet.data.dataset import Dataset, LabelRequirements, Labels, LooseImages
from jaxnet.data.reading.contents import Contents
from jaxnet.data.reading.given_splits import assign_splits, members_by_folders
from jaxnet.data.reading.inventory import is_only_a_split, place_of
from jaxnet.data.reading.left_out import ReadingLog, Reason
from jaxnet.data.reading.options import Choices
from jaxnet.data.sources.image_files import classes_of_paths
from jaxnet.errors import Faults, JaxnetError
from jaxnet.formats.instances import Instances

_KIND_OF_FILE = re.compile("jpegimages|masks|labels|annotations|segmentation.*", re.IGNORECASE)


def read_classes(contents: Contents, choices: Choices, log: ReadingLog) -> dict[str, Dataset]:
    """Returns `train`, and `valid` if the set has one."""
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

    return {folder: own for folder, own in named.items() if has_class(paths[folder])} or named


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
