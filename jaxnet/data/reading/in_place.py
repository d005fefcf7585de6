"""What `--data` stands for, read where it lies.

Shards, tensorflow-datasets, and Darknet's lists with nothing in doubt are read directly. All else goes to
`folder.py`, so that it is judged as `jaxnet new` judges it.
"""

import logging
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Unpack

from jaxnet.data.dataset import TRAIN, VALID, Dataset, LabelRequirements, LooseImages
from jaxnet.data.digests import image_count, image_fingerprint, scan_images
from jaxnet.data.drafts import mark_drafts, records_around
from jaxnet.data.reading.folder import read_entry, read_folder
from jaxnet.data.reading.inventory import kind_of, label_folders
from jaxnet.data.reading.options import Choices, FolderOptions
from jaxnet.data.reading.shapes import with_shapes_of
from jaxnet.data.scan import Scan, ScanCache
from jaxnet.data.sources.entries import data_splits, is_shard, list_files, read_packed_split
from jaxnet.data.sources.image_files import (
    are_many,
    classes_of_paths,
    read_darknet_labels,
    warn_of_unlabelled,
)
from jaxnet.data.splitting.splits import hold_out, settle_splits
from jaxnet.errors import Faults, JaxnetError, StrPath, combined, warn
from jaxnet.formats.class_names import list_names, read_class_list
from jaxnet.formats.datafile import READING_KEYS, DataFile, Entry, is_data_file, read_data
from jaxnet.formats.labels import find_label, is_class_list
from jaxnet.formats.shape_kind import ShapeKind

_log = logging.getLogger("jaxnet")

_KINDS_OF_OTHER_FORMATS = {"label is a polygon", "label syntax"}
_FLAG = re.compile(r"(?<=[\s`])--([a-z][a-z-]+)")


def read_dataset(source: StrPath, **options: Unpack[FolderOptions]) -> dict[str, Dataset]:
    """Reads labelled images as `jaxnet new` does, and copies nothing.

    Args:
        source: A labelled folder, a project, a `.zip`, or a file such as a `.data`, `data.yaml` or COCO file.
        options: `FolderOptions`.

    Returns:
        `train`, and `valid` and `test` if the set has its own. Each has `images`, `labels` and `names`.
    """
    return read_folder(Path(source), Choices(**options)).splits


@dataclass(frozen=True)
class FolderData(DataFile):
    """A set that has no `.data` file, in the terms of one. Its splits have been read already."""

    datasets: Mapping[str, Dataset] = field(default_factory=dict)

    def class_names(self, classes: int | None, key: str = "names") -> tuple[str, ...] | None:
        names = self.own_names
        if names and classes not in (None, len(names)):
            cause = f"has {len(names)} classes ({list_names(names)}), but the net has {classes}"
            command = f"jaxnet new {self.file} --out PROJECT"
            raise JaxnetError(f"{cause}; `{command}` makes a net for these", self.file)
        return names


def open_data(
    source: StrPath | DataFile,
    for_training: bool = False,
    run: Mapping[str, str] | None = None,
    shapes: ShapeKind | None = None,
) -> DataFile:
    """Opens anything that `--data` takes.

    Args:
        for_training: Whether a folder that has no split of its own gets the one that `jaxnet new` would
            make. Otherwise all its images are both `train` and `valid`.
        run: The fingerprint of a model's training. A folder that was split for it is split so again.
        shapes: Those of the net, for which a folder is read.
    """
    if isinstance(source, DataFile):
        return source
    if is_data_file(source):
        return read_data(source)
    with _explaining_flags(source):
        datasets = read_folder(Path(source), Choices().for_shapes(shapes)).splits
    if for_training or VALID in datasets:
        datasets = settle_splits(datasets).splits
    elif run and (held_out := _split_of_run(datasets[TRAIN], run)):
        _log.info(
            "Split: as in the model's training, which held out %d of these images", len(held_out[VALID])
        )
        datasets = held_out
    entries = {split: Entry([f"the {split} split"]) for split in datasets}
    if VALID not in datasets:
        _log.info("Split: none is given, so all images are used, even those that a model was trained on")
        datasets[VALID] = datasets[TRAIN]
        entries[TRAIN] = entries[VALID] = Entry(["the set"])
    if names := datasets[TRAIN].names:
        entries["classes"] = Entry([str(len(names))])
    return FolderData(Path(source), entries, names or None, datasets=datasets)


def _split_of_run(dataset: Dataset, run: Mapping[str, str]) -> dict[str, Dataset] | None:
    """The default split of these images, if its `valid` has the very files that the run scored."""
    if image_count(run) != len(dataset):
        return None
    with suppress(JaxnetError), closing(ScanCache()) as cache:  # what cannot be split was not trained on
        splits, _ = hold_out(dataset)
        hashes = scan_images(splits[VALID], 3, Scan(cache=cache))["hash"]
        if image_fingerprint(VALID, hashes).items() <= run.items():
            return splits
    return None


def read_splits(data: DataFile, wanted: LabelRequirements, scan: Scan | None = None) -> dict[str, Dataset]:
    """Reads `train` and `valid` as sets of images. See `data_splits`."""

    def read(split: str, names: tuple[str, ...] | None, scan: Scan) -> Dataset:
        return read_split(data, split, replace(wanted, names=names or wanted.names), scan)

    return data_splits(data, read, scan)


def read_split(data: DataFile, split: str, wanted: LabelRequirements, scan: Scan | None = None) -> Dataset:
    """Reads one split, in whichever format it is stored.

    Args:
        scan: Takes the faults of single files, and the rest of the set is returned. Without it they are
            raised.
    """
    own_scan = Scan(cache=scan.cache if scan else None)
    try:
        with _explaining_flags(data.file, own_scan.faults):
            dataset = _read_any_format(data, split, wanted, own_scan)
            dataset = with_shapes_of(wanted.shapes, dataset, data.file)
    except JaxnetError as error:
        raise combined(list(dict.fromkeys([*own_scan.faults.errors, *error.faults]))) from None
    if scan:
        scan.faults.add(*own_scan.faults.errors)
    else:
        own_scan.faults.raise_any()

    source = data.value(split) if len(data.values(split)) == 1 else split
    if wanted.boxes not in (None, dataset.boxes):
        kinds = {True: "boxes", False: "a class for each image"}
        message = f"{source} has {kinds[dataset.boxes]}, but the net needs {kinds[not dataset.boxes]}"
        raise JaxnetError(message, data.file)
    counted = dataset.labels.counted
    is_flat = (counted.all.sides == 0).any(axis=1)
    if is_flat.all() and not own_scan.faults:
        cause = f"none of the {len(dataset)} images of {source} has a labelled box"
        raise JaxnetError(f"{cause}; put a label file beside each image, or under labels/", data.file)
    if is_flat.any():
        images = counted.image_indices[is_flat]
        cause = f"{len(images)} of the boxes of {source} have zero size, starting with this image's"
        warn(f"{cause}; they are not trained on, and count as missed", dataset.images.name(images[0]))
    return dataset


def _read_any_format(data: DataFile, split: str, wanted: LabelRequirements, scan: Scan) -> Dataset:
    if isinstance(data, FolderData):
        data.entry(split)  # raises if there is no such split
        return _with_classes_of_net(data.datasets[split], wanted, data.file)
    files = list_files(data, split)
    if not files or any(map(is_shard, files)):
        return read_packed_split(data, split, files, wanted, Choices().with_keys_of(data).unlabelled, scan)
    if wanted.boxes is False and wanted.names and kind_of(files[0]) != "labels":
        labels, names = classes_of_paths(files, data.file, wanted, scan.faults)
        return Dataset(LooseImages(files), labels, boxes=False, names=names)
    dataset = None if wanted.boxes is False else _read_darknet_list(data, split, files, wanted, scan)
    if dataset is None:
        dataset = _with_classes_of_net(read_entry(data, split, files, wanted, scan), wanted, data.file)
    # Drafts matter where they would be scored. A project has marked its own already.
    may_hide_drafts = split != TRAIN and not (data.is_made_by_new or data.as_in_darknet or scan.faults)
    return mark_drafts({split: dataset}, records_around(data.file))[split] if may_hide_drafts else dataset


def _read_darknet_list(
    data: DataFile, split: str, images: list[str], wanted: LabelRequirements, scan: Scan
) -> Dataset | None:
    """Reads images that each have a label file of Darknet's. Returns None if there is more to decide."""
    # Only a `.data` file says of its label files all that is needed to read their shapes.
    shapes = data.shapes if "shapes" in data else None
    has_wanted_task = not wanted.shapes or (shapes and shapes.task == wanted.shapes.task)
    if kind_of(images[0]) == "labels" or not has_wanted_task:
        return None
    label_files = list(scan.each("paths", find_label, images, None))
    unlabelled = Choices().with_keys_of(data).unlabelled
    missing = label_files.count(None)
    has_open_backgrounds = unlabelled == "skip" or (not unlabelled and are_many(missing, len(images)))
    if missing == len(images) or (missing and has_open_backgrounds):
        return None
    goes_by_text_files = data.is_made_by_new or (data.as_in_darknet and not missing)
    if not goes_by_text_files and _has_other_labels(images, wanted.names):
        return None
    pairs = {(image, file) for image, file in zip(images, label_files, strict=True) if file}
    if len(pairs) > len({file for _, file in pairs}) and not data.as_in_darknet:  # two images share one
        return None

    own_scan = Scan(cache=scan.cache)
    labels = read_darknet_labels(label_files, wanted.classes, own_scan, shapes)
    faults = own_scan.faults.errors
    strange = {fault.file for fault in faults if fault.kind in _KINDS_OF_OTHER_FORMATS}
    strange -= {fault.file for fault in faults if fault.kind not in _KINDS_OF_OTHER_FORMATS}
    # A `data.yaml` may well have polygons. Among Darknet's own label files, a few such are mistakes.
    are_meant = data.own_names or not len(labels.all) or are_many(len(strange), len(images))
    if strange and are_meant and not shapes:
        return None
    scan.faults.add(*faults)
    if "unlabelled" not in data:
        warn_of_unlabelled(images, label_files, data.value(split), ".txt")
    return Dataset(LooseImages(images), labels, boxes=True, names=wanted.names, shapes=shapes)


def _has_other_labels(images: list[str], names: tuple[str, ...] | None) -> bool:
    """Whether XML or JSON lies with the label files, or a class list that has the names in another order."""
    image_folders = {os.path.abspath(folder) for folder in set(map(os.path.dirname, images))}
    for folder in {each for image_folder in image_folders for each in label_folders(image_folder)}:
        with suppress(OSError, JaxnetError):
            for name in os.listdir(folder):
                if name.lower().endswith((".xml", ".json")):
                    return True
                if names and is_class_list(name) and os.path.isfile(file := os.path.join(folder, name)):
                    listed = read_class_list(file).names
                    if set(listed) <= set(names) and listed != names[: len(listed)]:
                        return True
    return False


def _with_classes_of_net(dataset: Dataset, wanted: LabelRequirements, source: Path) -> Dataset:
    if wanted.boxes not in (None, dataset.boxes) or (dataset.names and dataset.names == wanted.names):
        return dataset
    if dataset.names:
        net_ids, names = wanted.match_classes(dataset.names, source)
        return replace(dataset, labels=dataset.labels.with_classes(net_ids), names=names)
    highest = dataset.labels.all.class_ids.max(initial=0)
    if wanted.classes and highest >= wanted.classes:
        cause = f"has class id {highest}, but classes={wanted.classes} allows only 0 to {wanted.classes - 1}"
        raise JaxnetError(f"{cause}; correct the id, or raise classes", source)
    return replace(dataset, names=wanted.names)


@contextmanager
def _explaining_flags(source: StrPath, gathered: Faults | None = None) -> Iterator[None]:
    """The reader's messages name the flags of `jaxnet new`. This adds how to follow them without those."""
    try:
        yield
    except JaxnetError as error:
        for fault in error.faults:
            _explain_flags(fault, source)
        raise combined(error.faults) from None
    finally:
        for fault in gathered.errors if gathered else ():
            _explain_flags(fault, source)


def _explain_flags(fault: JaxnetError, source: StrPath) -> None:
    keys = {flag.replace("-", "_") for flag in _FLAG.findall(str(fault))} & FolderOptions.__optional_keys__
    suffix = Path(source).suffix.lower()
    if keys and keys <= set(READING_KEYS) and suffix in (".data", ".yaml", ".yml"):
        sign = " =" if suffix == ".data" else ":"
        as_keys = _FLAG.sub(lambda flag: flag[1].replace("-", "_") + sign, str(fault))
        fault.args = (f"{as_keys} (as a line of {os.path.basename(source)})",)
    elif keys:
        fault.args = (f"{fault} (with `jaxnet new {source} --out PROJECT`, whose project --data then takes)",)
