"""The survey of a folder, from its files to checked data sets and an account of the rest."""

import os
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jaxnet.checking.contents import digests
from jaxnet.data.dataset import Dataset
from jaxnet.data.scan import Scan
from jaxnet.errors import JaxnetError, warn
from jaxnet.formats.class_names import list_names
from jaxnet.projects.data_files import Subset
from jaxnet.projects.survey.account import Account, Reason
from jaxnet.projects.survey.boxes import read_boxes
from jaxnet.projects.survey.choices import Choices
from jaxnet.projects.survey.class_folders import read_classes
from jaxnet.projects.survey.contents import Contents, gather_contents
from jaxnet.projects.survey.descriptions import Description, choose_descriptions, describe_file
from jaxnet.projects.survey.inventory import Inventory
from jaxnet.projects.survey.label_files import read_label_files
from jaxnet.projects.survey.packed import read_packed_set
from jaxnet.projects.survey.pairing import account_for_missing_images, find_images
from jaxnet.projects.survey.path_words import TRAIN, stem_of

_SIGNS_OF_BOXES = (Reason.UNKNOWN_LABELS, Reason.NO_IMAGE, Reason.FAULTY)


class Survey(NamedTuple):
    """What a folder holds.

    Attributes:
        splits: The sound images of `train`, and of `valid` if the set has its own.
        hashes: Of the file of each image of `train`.
        stated_classes: How many classes a description counts, or 0.
        left_out: A line for each file that is not used, with the reason.
    """

    splits: dict[str, Subset]
    hashes: np.ndarray
    stated_classes: int
    left_out: list[str]


def survey(source: Path, choices: Choices, is_for_adding: bool = False) -> Survey:
    """Reads a folder, or a file that describes a set, and logs what it has understood.

    Args:
        is_for_adding: Whether the set joins a project. It may then have a single class, or only backgrounds.
    """
    if not source.exists():
        raise JaxnetError("no such folder; check the path", source)
    source = Path(os.path.abspath(source))
    account = Account(str(source if source.is_dir() else source.parent))
    inventory, descriptions = _take_inventory(source, choices, account)
    datasets = read_packed_set(inventory, descriptions, choices, account)
    if datasets is None:
        contents = gather_contents(source, inventory, descriptions, choices, account)
        datasets = _read_loose(contents, choices, account)
        account.use(contents.class_lists.used)
        if TRAIN in datasets and not is_for_adding:
            _require_classes(datasets[TRAIN], source)

    splits, hashes = _decode(datasets, account)
    _account_for_the_rest(inventory, account)
    if not choices.skip_bad or TRAIN not in splits:
        account.raise_faults()
    account.raise_doubts()
    if TRAIN in splits and splits[TRAIN].dataset.names:
        account.note("Classes", list_names(splits[TRAIN].dataset.names or ()))
    account.report()
    _require_labels(splits, source, is_for_adding)
    stated_classes = max((description.data.classes or 0 for description in descriptions), default=0)
    return Survey(splits, hashes, stated_classes, account.lines())


def _take_inventory(source: Path, choices: Choices, account: Account) -> tuple[Inventory, list[Description]]:
    """Lists a folder. Of a single file, only what it leads to will be listed."""
    inventory = Inventory()
    if not source.is_dir():
        return inventory, [describe_file(inventory.add(source), choices)]
    inventory.add_tree(source, account)
    return inventory, choose_descriptions(inventory.of_kind("descriptions"), choices, account)


def _read_loose(contents: Contents, choices: Choices, account: Account) -> dict[str, Dataset]:
    if choices.classifier:
        account.leave_out(Reason.IGNORED, contents.label_files)
    else:
        found = read_label_files(contents, account)
        claims = find_images(found.annotations, contents.index)
        contents.index.announce_move()
        labelled = {image for images in claims.values() for image in images}
        # A file that cannot be read, and is named after no image, may be the one that labels the others.
        may_matter = not labelled.issuperset(contents.inventory.of_kind("images"))
        for annotation, images in claims.items():
            if annotation.file in found.faults and not images:
                if may_matter or contents.described.splits_of([annotation.file]):
                    account.reject(annotation.file, found.faults[annotation.file])
                account.leave_out(Reason.UNREADABLE, [annotation.file])
        account_for_missing_images(claims, account)
        if labelled:
            return read_boxes(contents, claims, found.faults, choices, account)

    _require_images(contents, account)
    _refuse_unused_labels(account)
    return read_classes(contents, choices, account)


def _require_images(contents: Contents, account: Account) -> None:
    if not contents.inventory.of_kind("images"):
        account.raise_faults()
        has_archives = contents.inventory.of_kind("archives")
        cure = "unpack its archives" if has_archives else "correct the path, or put them beside their labels"
        raise JaxnetError(f"no images were found, of a type that jaxnet reads; {cure}", contents.source)


def _refuse_unused_labels(account: Account) -> None:
    """Labels that cannot be used must not turn a detector's set into a classifier's."""
    account.raise_faults()
    files = sorted(file for file, reason in account.reasons.items() if reason in _SIGNS_OF_BOXES)
    if not files:
        return
    if account.reasons[files[0]] is Reason.NO_IMAGE:
        cause = "holds labels, but no image here has a name that fits; put the images beside their labels"
    else:
        cause = "seems to label the images, but is in no format that jaxnet reads; export YOLO, VOC or COCO"
    raise JaxnetError(f"{cause}, or add --classifier to take the classes from the folders", files[0])


def _require_classes(train: Dataset, source: Path) -> None:
    if not train.boxes and len(train.names or ()) < 2:
        raise JaxnetError("its images have no label files, and do not lie in a folder for each class", source)


def _decode(datasets: dict[str, Dataset], account: Account) -> tuple[dict[str, Subset], np.ndarray]:
    """Decodes each image. Returns the splits that have sound ones, and the hashes of those of `train`."""
    splits = {}
    train_hashes = np.zeros(0, np.uint64)
    for split, dataset in datasets.items():
        scan = Scan()
        hashes = digests(dataset, 3, scan)
        for fault in scan.faults.errors:
            account.reject(str(fault.file), fault)
        sound = np.flatnonzero(hashes).tolist()
        account.use(dataset.images.name(index) for index in sound)
        if sound:
            splits[split] = Subset(dataset, sound)
        if split == TRAIN:
            train_hashes = hashes[sound]
    return splits, train_hashes


def _account_for_the_rest(inventory: Inventory, account: Account) -> None:
    without_image = {stem_of(file) for file, reason in account.reasons.items() if reason is Reason.NO_IMAGE}
    others = inventory.of_kind("others")
    account.leave_out(Reason.UNKNOWN_IMAGE, (file for file in others if stem_of(file) in without_image))
    account.leave_out(Reason.LABELS_OF_LEFT_OUT, inventory.of_kind("labels"))
    account.leave_out(Reason.NOT_NAMED, inventory.of_kind("images"))
    account.leave_out(Reason.RIVAL, inventory.of_kind("class lists"))
    account.leave_out(Reason.NO_LABELS, inventory.of_kind("descriptions"))
    account.leave_out(Reason.ARCHIVE, inventory.of_kind("archives"))


def _require_labels(splits: dict[str, Subset], source: Path, is_for_adding: bool) -> None:
    if TRAIN not in splits:
        raise JaxnetError("no image is left to train on; see what was left out, and why", source)
    for split, subset in splits.items():
        is_flat = (subset.labels().sides == 0).any(axis=1)
        if is_flat.all() and not is_for_adding:
            cause = f"none of the {len(subset.indices)} images of {split} has a labelled box"
            raise JaxnetError(
                f"{cause}; label some, or add --classifier to use the folders as classes", source
            )
        if is_flat.any():
            warn(f"{is_flat.sum()} of the boxes of {split} have zero size, and are not trained on", source)
