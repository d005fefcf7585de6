"""Reading a labelled folder, from its files to checked data sets."""

import os
import re
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jaxnet.data.dataset import SPLITS, TEST, TRAIN, VALID, Dataset, LabelRequirements
from jaxnet.data.digests import exact_copies, scan_images
from jaxnet.data.drafts import mark_drafts, records_around, repeated_photos
from jaxnet.data.reading.archives import unpacked
from jaxnet.data.reading.boxes import read_boxes
from jaxnet.data.reading.class_folders import read_classes
from jaxnet.data.reading.contents import Contents, gather_contents
from jaxnet.data.reading.descriptions import ClassLists, Description, choose_descriptions, describe_file
from jaxnet.data.reading.given_splits import Members, assign_splits, members_by_folders
from jaxnet.data.reading.inventory import Inventory, kind_of, stem_of
from jaxnet.data.reading.label_formats import read_label_files
from jaxnet.data.reading.left_out import ReadingLog, Reason
from jaxnet.data.reading.options import Choices
from jaxnet.data.reading.pairing import find_images, leave_out_labels_without_images
from jaxnet.data.reading.shapes import name_the_task, with_shapes_of
from jaxnet.data.scan import Scan, ScanCache
from jaxnet.data.sources.entries import (
    expand,
    is_shard,
    is_tfds,
    list_files,
    read_packed_split,
    requirements_without_a_net,
)
from jaxnet.data.sources.image_files import files_under, visible_entries
from jaxnet.errors import JaxnetError, warn
from jaxnet.formats import limits
from jaxnet.formats.class_names import list_names
from jaxnet.formats.datafile import DataFile, Entry, project_data_file
from jaxnet.formats.files import read_lines
from jaxnet.image.video_files import is_video

_SIGNS_OF_BOXES = (Reason.UNKNOWN_LABELS, Reason.NO_IMAGE, Reason.FAULTY)
_WHOLE_LABEL_FILE = re.compile(r"_?(annotations|instances)[\w.-]*\.(xml|json)", re.IGNORECASE)
_MODEL_SUFFIXES = (".cfg", ".weights", ".onnx", ".pt", ".pth")


class LabelledSet(NamedTuple):
    """What a folder holds.

    Attributes:
        splits: The sound images of `train`, and of `valid` and `test` if the set has its own.
        stated_classes: How many classes a description counts, or 0.
        left_out: A line for each file that is not used, with the reason.
    """

    splits: dict[str, Dataset]
    stated_classes: int
    left_out: list[str]


def read_folder(source: Path, choices: Choices, is_for_adding: bool = False) -> LabelledSet:
    """Reads a folder, a zip, or a file that describes a set, and logs what it has understood.

    Args:
        is_for_adding: Whether the set joins a project. It may then have a single class, or only backgrounds.
    """
    _require_readable_kind(source)
    source = Path(os.path.abspath(project_data_file(source) or source))
    if source.suffix.lower() != ".zip" or source.is_dir():
        with closing(ScanCache()) as cache:
            return _read_set(source, choices, is_for_adding, cache)
    with unpacked(source) as (folder, in_archive):
        found = _read_set(_project_in(folder) or folder, choices, is_for_adding, cache=None)
        return found._replace(splits={split: in_archive(own) for split, own in found.splits.items()})


def _project_in(folder: Path) -> Path | None:
    """The `.data` file of a project that was zipped, with or without its own folder."""
    entries = visible_entries(folder)
    return project_data_file(Path(entries[0]) if len(entries) == 1 else folder)


def read_entry(
    data: DataFile, split: str, files: list[str], wanted: LabelRequirements, scan: Scan
) -> Dataset:
    """Reads one split of a `.data` file as `read_folder` would, but decodes no image. Faults go to the scan.

    Args:
        files: What the split's entry stands for. The images keep this order.
    """
    choices = Choices(classifier=wanted.boxes is False).with_keys_of(data).for_shapes(wanted.shapes)
    inventory = Inventory()
    paths = expand(data, split)
    sources = paths if all(path.is_dir() for path in paths) else list(map(Path, files))
    description = Description(
        inventory.add(data.file), data, wanted.names, {TRAIN: sources}, has_fixed_names=True
    )
    log = ReadingLog(description.folder)
    contents = gather_contents(Path(description.file), inventory, [description], choices, log)
    datasets = _read_loose(contents, choices, log, scan.cache, needs_boxes=bool(wanted.boxes))
    if TRAIN not in datasets:
        log.raise_faults()
        _refuse_empty_label_file(contents, log)
        raise JaxnetError(f"no image of {split} has labels; put a label file beside each", data.file)
    scan.faults.add(*log.faults.errors)
    log.warn_of_left_out(contents.described.splits[TRAIN])
    return _in_order_of(datasets[TRAIN], [inventory.add(file) for file in files])


def _in_order_of(dataset: Dataset, files: list[str]) -> Dataset:
    """A list may name an image twice, or name its VOC file. A resumed run needs the same order."""
    images = dataset.image_names
    if kind_of(files[0]) == "images":
        indices = {image: index for index, image in enumerate(images)}
        return dataset.pick([indices[file] for file in files if file in indices])
    positions = {stem_of(file): position for position, file in enumerate(files)}
    if not all(stem_of(image) in positions for image in images):
        return dataset
    return dataset.pick(sorted(range(len(images)), key=lambda index: positions[stem_of(images[index])]))


def _require_readable_kind(source: Path) -> None:
    """Says what a file is, if it is nothing that could describe a set."""
    if not source.exists():
        raise JaxnetError("no such file or folder; check the path", source)
    name = source.name.lower()
    if source.is_dir() or (source.is_file() and name.endswith((".zip", ".tar"))):
        return
    if not source.is_file():
        raise JaxnetError("is a pipe or a device; give a folder of labelled images", source)
    if kind_of(name) == "archives":
        raise JaxnetError("is an archive, but no zip; unpack it, and give the folder", source)
    if kind_of(name) == "images":
        raise JaxnetError("is a single image; give the folder that holds the images and their labels", source)
    if name.endswith(_MODEL_SUFFIXES):
        raise JaxnetError("is a model's file, and holds no images; give a folder of labelled images", source)
    if kind_of(name) == "others" and is_video(str(source)):
        command = f"jaxnet detect --model yolox-nano {source} --save-labels darknet"
        cure = f"label some of its frames, which `{command}` saves with drafts, and give their folder"
        raise JaxnetError(f"is a video, which has no labels; {cure}", source)


def _read_set(source: Path, choices: Choices, is_for_adding: bool, cache: ScanCache | None) -> LabelledSet:
    log = ReadingLog(str(source if source.is_dir() else source.parent))
    inventory, descriptions = _take_inventory(source, choices, log)
    if len(descriptions) == 1:
        choices = choices.with_keys_of(descriptions[0].data)
    datasets = _read_packed_set(inventory, descriptions, choices, log)
    if datasets is None:
        contents = gather_contents(source, inventory, descriptions, choices, log)
        are_backgrounds = is_for_adding and choices.unlabelled == "background" and not choices.classifier
        datasets = _read_loose(contents, choices, log, cache, needs_boxes=are_backgrounds)
        log.use(contents.class_lists.used)
        _tell_of_outside_images(datasets, source, log)
        if TRAIN in datasets and not is_for_adding:
            _require_classes(datasets[TRAIN], source)

    splits = _decode(datasets, log, cache)
    files = [*inventory.of_kind("others", "labels"), *records_around(source)]
    splits = mark_drafts(splits, files, choices.reviewed, use_cache=is_for_adding)
    repeats = repeated_photos(splits.values(), files)
    log.leave_out(Reason.PRELABELLED, repeats)
    splits = _without_images(splits, repeats)
    log.use(image for dataset in splits.values() for image in dataset.image_names)
    if not choices.names:
        log.use(file for description in descriptions for file in description.names_files)
    _leave_out_the_rest(inventory, log)
    if not choices.skip_bad or TRAIN not in splits:
        log.raise_faults()
    log.raise_doubts()
    if TRAIN in splits and splits[TRAIN].names:
        log.note("Classes", list_names(splits[TRAIN].names or ()))
    log.report()
    _require_labels(splits, source, is_for_adding)
    stated_classes = max((description.data.classes or 0 for description in descriptions), default=0)
    return LabelledSet(splits, stated_classes, log.lines())


def _take_inventory(source: Path, choices: Choices, log: ReadingLog) -> tuple[Inventory, list[Description]]:
    """Lists a folder. Of a single file, only what it leads to will be listed."""
    inventory = Inventory()
    if not source.is_dir():
        return inventory, [describe_file(inventory.add(source), choices)]
    inventory.add_tree(source, log)
    return inventory, choose_descriptions(inventory.of_kind("descriptions"), choices, log)


def _read_loose(
    contents: Contents, choices: Choices, log: ReadingLog, cache: ScanCache | None, needs_boxes: bool
) -> dict[str, Dataset]:
    """Without `needs_boxes`, images that have no labels are taken for a classifier's."""
    if choices.classifier:
        log.leave_out(Reason.IGNORED, contents.label_files)
    else:
        found = read_label_files(contents, choices.shape_task, log)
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
        if not labelled:
            log.raise_faults()
            _refuse_empty_label_file(contents, log)
            _require_images(contents)
            _refuse_unused_labels(log)
        if labelled or needs_boxes or choices.shape_task:
            return read_boxes(contents, matches, found.faults, choices, log, Scan(cache=cache))

    _require_images(contents)
    return read_classes(contents, choices, log)


def _require_images(contents: Contents) -> None:
    if not contents.inventory.of_kind("images"):
        cure = "correct the path, or put them beside their labels"
        if contents.inventory.of_kind("archives"):
            cure = "unpack its archives, or give a zip itself"
        elif contents.source.suffix.lower() == ".data":
            cure = "correct the path, or add `images = <folder>`"
        raise JaxnetError(f"no images were found, of a type that jaxnet reads; {cure}", contents.source)


def _refuse_unused_labels(log: ReadingLog) -> None:
    """Labels that cannot be used must not turn a detector's set into a classifier's."""
    files = sorted(file for file, reason in log.reasons.items() if reason in _SIGNS_OF_BOXES)
    if not files:
        return
    if log.reasons[files[0]] is Reason.NO_IMAGE:
        cause = "holds labels, but no image here has a name that fits; put the images beside their labels"
    else:
        cause = "seems to label the images, but is in no format that jaxnet reads; export YOLO, VOC or COCO"
    raise JaxnetError(f"{cause}, or add --classifier to take the classes from the folders", files[0])


def _refuse_empty_label_file(contents: Contents, log: ReadingLog) -> None:
    """Raises for a file that was given as a set's labels, or is named as tools name those, but has none."""
    sources = (paths for description in contents.descriptions for paths in description.sources.values())
    given = {os.path.abspath(path) for paths in sources for path in paths}
    for file, reason in log.reasons.items():
        is_meant_as_labels = file in given or _WHOLE_LABEL_FILE.fullmatch(os.path.basename(file))
        if is_meant_as_labels and reason in (Reason.NO_LABELS, Reason.UNREADABLE):
            cure = "export the set again once its labels are saved, or add --classifier to pass it over"
            raise JaxnetError(
                f"is a set's label file, but is empty, cut short or names no image; {cure}", file
            )


def _require_classes(train: Dataset, source: Path) -> None:
    if not train.boxes and len(train.names or ()) < 2:
        raise JaxnetError("its images have no label files, and do not lie in a folder for each class", source)


def _tell_of_outside_images(datasets: dict[str, Dataset], source: Path, log: ReadingLog) -> None:
    """A path in a list or a label file may lead anywhere. That is usual only if a single file was given."""
    images = (image for dataset in datasets.values() for image in dataset.image_names)
    if outside := [image for image in images if log.shown(image) == image]:
        text = f"{len(outside):,} are taken from outside {log.top}, such as {outside[0]}"
        if source.is_dir():
            warn(f"of its images, {text}", source)
        else:
            log.note("Images", text)


def _decode(datasets: dict[str, Dataset], log: ReadingLog, cache: ScanCache | None) -> dict[str, Dataset]:
    """Decodes each image. Returns the splits that have sound ones.

    An image of `train` that has a copy in another split is left out. Where all have, that split is.
    """
    scan = Scan(cache=cache)
    facts = {split: scan_images(dataset, 3, scan) for split, dataset in datasets.items()}
    for fault in scan.faults.errors:
        log.reject(str(fault.file), fault)
    is_used = {split: own["hash"] != 0 for split, own in facts.items()}
    for scored in (VALID, TEST):
        if {TRAIN, scored} <= facts.keys():
            is_copy = exact_copies(facts[TRAIN], facts[scored])
            has_others = (is_used[TRAIN] & ~is_copy).any()
            loser, winner = (TRAIN, scored) if has_others else (scored, TRAIN)
            is_copy = exact_copies(facts[loser], facts[winner])
            log.leave_out(Reason.COPY, map(datasets[loser].images.name, np.flatnonzero(is_copy).tolist()))
            is_used[loser] &= ~is_copy

    used = {split: np.flatnonzero(is_used[split]).tolist() for split in datasets}
    return {split: dataset.pick(used[split]) for split, dataset in datasets.items() if used[split]}


def _without_images(splits: dict[str, Dataset], images: set[str]) -> dict[str, Dataset]:
    """A split that has no other image goes too."""
    kept = {
        split: dataset.without(index for index, image in enumerate(dataset.image_names) if image in images)
        for split, dataset in splits.items()
    }
    return {split: dataset for split, dataset in kept.items() if len(dataset)}


def _leave_out_the_rest(inventory: Inventory, log: ReadingLog) -> None:
    without_image = {stem_of(file) for file, reason in log.reasons.items() if reason is Reason.NO_IMAGE}
    others = inventory.of_kind("others")
    log.leave_out(Reason.UNKNOWN_IMAGE, (file for file in others if stem_of(file) in without_image))
    log.leave_out(Reason.LABELS_OF_LEFT_OUT, inventory.of_kind("labels"))
    log.leave_out(Reason.NOT_NAMED, inventory.of_kind("images"))
    log.leave_out(Reason.SUPERSEDED, inventory.of_kind("class lists"))
    log.leave_out(Reason.NO_LABELS, inventory.of_kind("descriptions"))
    log.leave_out(Reason.ARCHIVE, inventory.of_kind("archives"))


def _require_labels(splits: dict[str, Dataset], source: Path, is_for_adding: bool) -> None:
    if TRAIN not in splits:
        raise JaxnetError("no image is left to train on; see what was left out, and why", source)
    for split, dataset in splits.items():
        is_flat = (dataset.labels.all.counted.sides == 0).any(axis=1)
        if is_flat.all() and not is_for_adding:
            cause = f"none of the {len(dataset)} images of {split} has a labelled box"
            raise JaxnetError(
                f"{cause}; label some, or add --classifier to use the folders as classes", source
            )
        if is_flat.any():
            warn(f"{is_flat.sum()} of the boxes of {split} have zero size, and are not trained on", source)


def _read_packed_set(
    inventory: Inventory, descriptions: list[Description], choices: Choices, log: ReadingLog
) -> dict[str, Dataset] | None:
    """Returns `train`, and any other split that the set has; or None if it is a set of loose files."""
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
    data = replace(data, entries=without_names, own_names=class_lists.for_ids_in(log.top), describes_set=True)
    if choices.shape_task not in (None, data.shapes and data.shapes.task):
        cause = f"its packed labels have {data.shapes or 'boxes alone'}"
        cure = "give the folder of loose images, or pack a project of this task"
        raise JaxnetError(f"{cause}; {cure}", data.file, kind="no shapes")
    wanted = requirements_without_a_net(data)
    scan = Scan()
    datasets = {}
    for split in SPLITS:
        if split == TRAIN or (split in data and data.values(split) != data.values(TRAIN)):
            files = list_files(data, split)
            dataset = read_packed_split(data, split, files, wanted, choices.unlabelled, scan)
            datasets[split] = dataset if choices.shape_task else with_shapes_of(None, dataset, data.file)
            wanted = replace(wanted, names=datasets[TRAIN].names)
    scan.faults.raise_any()
    log.note("Format", "tensorflow-datasets" if is_tfds(data, TRAIN) else "shards")
    if data.shapes and choices.task is None:
        log.note("Shapes", name_the_task(data.shapes.task))
    log.use(class_lists.used)
    for dataset in datasets.values():
        log.use({os.path.abspath(name.rpartition(".tar/")[0] + ".tar") for name in dataset.image_names})
    return datasets


def _is_packed(description: Description) -> bool:
    paths = [path for paths in description.sources.values() for path in paths]
    return description.is_tfds or (bool(paths) and is_shard(_first_file(paths[0])))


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
