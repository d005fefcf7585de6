"""Reading a labelled folder, from its files to checked data sets."""

import os
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jaxnet.data.dataset import Dataset, Subset
from jaxnet.data.digests import scan_images
from jaxnet.data.reading.boxes import read_boxes
from jaxnet.data.reading.class_folders import read_classes
from jaxnet.data.reading.contents import Contents, gather_contents
from jaxnet.data.reading.descriptions import ClassLists, Description, choose_descriptions, describe_file
from jaxnet.data.reading.given_splits import Members, assign_splits, members_by_folders
from jaxnet.data.reading.inventory import TRAIN, VALID, Inventory, stem_of
from jaxnet.data.reading.label_formats import read_label_files
from jaxnet.data.reading.left_out import ReadingLog, Reason
from jaxnet.data.reading.options import Choices
from jaxnet.data.reading.pairing import find_images, leave_out_labels_without_images
from jaxnet.data.scan import Scan
from jaxnet.data.sources.entries import read_splits, requirements_without_a_net
from jaxnet.data.sources.image_files import files_under
from jaxnet.errors import JaxnetError, warn
from jaxnet.formats import limits
from jaxnet.formats.class_names import list_names
from jaxnet.formats.datafile import DataFile, Entry
from jaxnet.formats.files import read_lines

_SIGNS_OF_BOXES = (Reason.UNKNOWN_LABELS, Reason.NO_IMAGE, Reason.FAULTY)

_SHARD_SUFFIXES = (".tar", ".tar.gz", ".tgz")


class LabelledSet(NamedTuple):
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


def read_folder(source: Path, choices: Choices, is_for_adding: bool = False) -> LabelledSet:
    """Reads a folder, or a file that describes a set, and logs what it has understood.

    Args:
        is_for_adding: Whether the set joins a project. It may then have a single class, or only backgrounds.
    """
    if not source.exists():
        raise JaxnetError("no such folder; check the path", source)
    source = Path(os.path.abspath(source))
    log = ReadingLog(str(source if source.is_dir() else source.parent))
    inventory, descriptions = _take_inventory(source, choices, log)
    datasets = read_packed_set(inventory, descriptions, choices, log)
    if datasets is None:
        contents = gather_contents(source, inventory, descriptions, choices, log)
        datasets = _read_loose(contents, choices, log)
        log.use(contents.class_lists.used)
        if TRAIN in datasets and not is_for_adding:
            _require_classes(datasets[TRAIN], source)

    splits, hashes = _decode(datasets, log)
    _leave_out_the_rest(inventory, log)
    if not choices.skip_bad or TRAIN not in splits:
        log.raise_faults()
    log.raise_doubts()
    if TRAIN in splits and splits[TRAIN].dataset.names:
        log.note("Classes", list_names(splits[TRAIN].dataset.names or ()))
    log.report()
    _require_labels(splits, source, is_for_adding)
    stated_classes = max((description.data.classes or 0 for description in descriptions), default=0)
    return LabelledSet(splits, hashes, stated_classes, log.lines())


def _take_inventory(source: Path, choices: Choices, log: ReadingLog) -> tuple[Inventory, list[Description]]:
    """Lists a folder. Of a single file, only what it leads to will be listed."""
    inventory = Inventory()
    if not source.is_dir():
        return inventory, [describe_file(inventory.add(source), choices)]
    inventory.add_tree(source, log)
    return inventory, choose_descriptions(inventory.of_kind("descriptions"), choices, log)


def _read_loose(contents: Contents, choices: Choices, log: ReadingLog) -> dict[str, Dataset]:
    if choices.classifier:
        log.leave_out(Reason.IGNORED, contents.label_files)
    else:
        found = read_label_files(contents, log)
        matches = find_images(found.annotations, contents.index)
        contents.index.announce_move()
        labelled = {image for images in matches.values() for image in images}
        # A file that cannot be read, and is named after no image, may be the one that labels the others.
        may_matter = not labelled.issuperset(contents.inventory.of_kind("images"))
        for annotation, images in matches.items():
            if annotation.file in found.faults and not images:
                if may_matter or contents.described.splits_of([annotation.file]):
                    log.reject(annotation.file, found.faults[annotation.file])
                log.leave_out(Reason.UNREADABLE, [annotation.file])
        leave_out_labels_without_images(matches, log)
        if labelled:
            return read_boxes(contents, matches, found.faults, choices, log)

    _require_images(contents, log)
    _refuse_unused_labels(log)
    return read_classes(contents, choices, log)


def _require_images(contents: Contents, log: ReadingLog) -> None:
    if not contents.inventory.of_kind("images"):
        log.raise_faults()
        has_archives = contents.inventory.of_kind("archives")
        cure = "unpack its archives" if has_archives else "correct the path, or put them beside their labels"
        raise JaxnetError(f"no images were found, of a type that jaxnet reads; {cure}", contents.source)


def _refuse_unused_labels(log: ReadingLog) -> None:
    """Labels that cannot be used must not turn a detector's set into a classifier's."""
    log.raise_faults()
    files = sorted(file for file, reason in log.reasons.items() if reason in _SIGNS_OF_BOXES)
    if not files:
        return
    if log.reasons[files[0]] is Reason.NO_IMAGE:
        cause = "holds labels, but no image here has a name that fits; put the images beside their labels"
    else:
        cause = "seems to label the images, but is in no format that jaxnet reads; export YOLO, VOC or COCO"
    raise JaxnetError(f"{cause}, or add --classifier to take the classes from the folders", files[0])


def _require_classes(train: Dataset, source: Path) -> None:
    if not train.boxes and len(train.names or ()) < 2:
        raise JaxnetError("its images have no label files, and do not lie in a folder for each class", source)


def _decode(datasets: dict[str, Dataset], log: ReadingLog) -> tuple[dict[str, Subset], np.ndarray]:
    """Decodes each image. Returns the splits that have sound ones, and the hashes of those of `train`."""
    splits = {}
    train_hashes = np.zeros(0, np.uint64)
    for split, dataset in datasets.items():
        scan = Scan()
        hashes = scan_images(dataset, 3, scan)["hash"]
        for fault in scan.faults.errors:
            log.reject(str(fault.file), fault)
        sound = np.flatnonzero(hashes).tolist()
        log.use(dataset.images.name(index) for index in sound)
        if sound:
            splits[split] = Subset(dataset, sound)
        if split == TRAIN:
            train_hashes = hashes[sound]
    return splits, train_hashes


def _leave_out_the_rest(inventory: Inventory, log: ReadingLog) -> None:
    without_image = {stem_of(file) for file, reason in log.reasons.items() if reason is Reason.NO_IMAGE}
    others = inventory.of_kind("others")
    log.leave_out(Reason.UNKNOWN_IMAGE, (file for file in others if stem_of(file) in without_image))
    log.leave_out(Reason.LABELS_OF_LEFT_OUT, inventory.of_kind("labels"))
    log.leave_out(Reason.NOT_NAMED, inventory.of_kind("images"))
    log.leave_out(Reason.SUPERSEDED, inventory.of_kind("class lists"))
    log.leave_out(Reason.NO_LABELS, inventory.of_kind("descriptions"))
    log.leave_out(Reason.ARCHIVE, inventory.of_kind("archives"))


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


def read_packed_set(
    inventory: Inventory, descriptions: list[Description], choices: Choices, log: ReadingLog
) -> dict[str, Dataset] | None:
    """Returns `train`, and `valid` if the set has one; or None if it is a set of loose files."""
    shards = [file for file in inventory.of_kind("archives") if file.lower().endswith(".tar")]
    class_lists = ClassLists(inventory.of_kind("class lists"), descriptions, choices)
    if len(descriptions) == 1 and _is_packed(descriptions[0]):
        data = descriptions[0].data
        data = replace(data, entries={TRAIN: data.entries.get(VALID, Entry([])), **data.entries})
        log.use([descriptions[0].file])
    elif shards and not inventory.of_kind("images"):
        data = _describe(shards, choices, log)
    else:
        return None

    without_names = {key: entry for key, entry in data.entries.items() if key not in ("names", "labels")}
    if choices.names:
        without_names.pop("classes", None)
    data = DataFile(data.file, without_names, class_lists.for_ids_in(log.top))
    datasets = read_splits(data, requirements_without_a_net(data))
    if datasets[VALID] is datasets[TRAIN]:
        del datasets[VALID]
    log.note("Format", "tensorflow-datasets" if data.value(TRAIN).lower().startswith("tfds:") else "shards")
    log.use(class_lists.used)
    for dataset in datasets.values():
        names = (dataset.images.name(index) for index in range(len(dataset)))
        log.use({os.path.abspath(name.rpartition(".tar/")[0] + ".tar") for name in names})
    return datasets


def _is_packed(description: Description) -> bool:
    paths = [path for paths in description.sources.values() for path in paths]
    return description.is_tfds or (bool(paths) and _first_file(paths[0]).lower().endswith(_SHARD_SUFFIXES))


def _first_file(path: Path) -> str:
    """The first file of a folder or of a list, or else the path itself."""
    if path.is_dir():
        return files_under(path)[0] if any(path.glob("**/*.tar")) else ""
    lines = read_lines(path, "list", limits.BULK_BYTES) if path.suffix.lower() == ".txt" else []
    return lines[0][1] if lines else str(path)


def _describe(shards: list[str], choices: Choices, log: ReadingLog) -> DataFile:
    """A shard's own name may tell its split, as a folder's does."""
    evidence = [Members(), members_by_folders({shard: shard.removesuffix(".tar") for shard in shards})]
    splits = assign_splits({shard: [shard] for shard in shards}, evidence, lambda _: False, choices, log)
    paths = {split: [shard for shard in splits if splits[shard] == split] for split in set(splits.values())}
    return DataFile(Path(log.top), {split: Entry(own) for split, own in paths.items()})
