"""From an entry of a `.data` file to a `Dataset`. All labels are read and checked at once."""

import glob
import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

import numpy as np

from jaxnet.data.dataset import Dataset, LooseImages, Wanted
from jaxnet.data.loose import files_under, read_coco_set, read_loose
from jaxnet.data.packed import read_packed
from jaxnet.data.prepared import read_tfds
from jaxnet.data.reading import Reading
from jaxnet.data.rows import Rows
from jaxnet.errors import JaxnetError, warn
from jaxnet.formats.datafile import DataFile, read_list
from jaxnet.formats.files import unquoted
from jaxnet.vision.image import IMAGE_SUFFIXES

Split = TypeVar("Split", Dataset, Rows)


def wanted_without_a_net(data: DataFile) -> Wanted:
    """The classes are the `.data` file's own, and the labels may be of either kind."""
    names = data.class_names(None, "labels")
    return Wanted(len(names) if names else data.classes, names, None)


def read_splits(data: DataFile, wanted: Wanted, reading: Reading | None = None) -> dict[str, Dataset]:
    def read(split: str, names: tuple[str, ...] | None, own: Reading) -> Dataset:
        return read_dataset(data, split, replace(wanted, names=names or wanted.names), own)

    return data_splits(data, read, reading)


def data_splits(
    data: DataFile, read: Callable[[str, tuple[str, ...] | None, Reading], Split], reading: Reading | None
) -> dict[str, Split]:
    """`train` and `valid`, which may be one object. With a `reading`, one that cannot be read is left out."""
    splits, own = dict[str, Split](), reading or Reading()
    with own.faults.noting():
        splits["train"] = read("train", None, own)
    if "valid" in data and ("train" not in data or data.values("valid") != data.values("train")):
        with own.faults.noting():
            splits["valid"] = read("valid", splits["train"].names if splits else None, own)
    elif splits:
        splits["valid"] = splits["train"]
    if not reading:
        own.faults.raise_any()
    return splits


def read_dataset(data: DataFile, split: str, wanted: Wanted, reading: Reading | None = None) -> Dataset:
    """With a `reading`, faults of single files go there, and the rest of the set is returned."""
    own, earlier = reading or Reading(), len(reading.faults) if reading else 0
    dataset, (source, *more) = _read(data, split, wanted, own), data.values(split)
    source = split if more else source
    if not reading:
        own.faults.raise_any()
    if wanted.boxes not in (None, dataset.boxes):
        has, needs = (
            ("boxes", "a class for each image") if dataset.boxes else ("a class for each image", "boxes")
        )
        raise JaxnetError(f"{source} has {has}, but the net needs {needs}", data.file)
    if not dataset.labels.rows[:, 3:].all(axis=1).any() and len(own.faults) == earlier:
        cure = "put a label file beside each image, or under labels/"
        raise JaxnetError(
            f"none of the {len(dataset)} images of {source} has a labelled box; {cure}", data.file
        )
    if len(flat := np.flatnonzero((dataset.labels.rows[:, 3:] == 0).any(axis=1))):
        cause = f"{len(flat)} of the boxes of {source} have zero size, starting with this image's"
        warn(
            f"{cause}; they are not trained on, and count as missed",
            dataset.images.name(dataset.labels.owners[flat[0]]),
        )
    return dataset


def _read(data: DataFile, split: str, wanted: Wanted, reading: Reading) -> Dataset:
    values = data.values(split)
    if values[0].lower().startswith("tfds:"):
        return read_tfds(values[0], data.path("tfds_dir") if "tfds_dir" in data else None, wanted)
    paths = expand(data, split)
    folders = [data.path("images")] if "images" in data else []
    if len(paths) == 1 and paths[0].suffix.lower() == ".json":
        return read_coco_set(paths[0], folders, wanted, reading)
    files = [file for path in paths for file in _files(path, reading, *folders, data.file.parent)]
    shards = [Path(file) for file in files if file.lower().endswith((".tar", ".tar.gz", ".tgz"))]
    if not files:
        raise JaxnetError(f"{split} matches only index files; name the shards", data.file)
    if len(shards) == len(files):
        return read_packed(shards, wanted, reading)
    if shards:
        raise JaxnetError(f"{split} has both shards and loose files; keep them apart", data.file)
    return read_loose(files, paths[0], folders, wanted, reading)


def read_images(data: DataFile, split: str, reading: Reading) -> LooseImages:
    """For a job that finds its truth by each image's path."""
    files = [file for path in expand(data, split) for file in _files(path, reading, data.file.parent)]
    if not files or any(file.lower().endswith((".tar", ".gz", ".tgz", ".xml")) for file in files):
        raise JaxnetError(f"this job reads loose images; make {split} a list or a folder of them", data.file)
    return LooseImages(files)


def expand(data: DataFile, key: str) -> list[Path]:
    return [path for value in data.values(key) for path in _expand(data, key, value)]


def _expand(data: DataFile, key: str, written: str) -> list[Path]:
    """`train-{000..012}.tar` and `train-*.tar` each stand for several files."""
    if numbers := re.search(r"\{(\d{1,6})\.\.(\d{1,6})\}", written):
        low, high = sorted(map(int, numbers.groups()))
        names = (written.replace(numbers[0], str(n).zfill(len(numbers[1]))) for n in range(low, high + 1))
        return [data.path(key, name) for name in names]
    for folder in (Path(), data.file.parent) if "*" in written else ():
        if matches := sorted(glob.glob(unquoted(written), root_dir=folder)):
            return [folder / match for match in matches if not match.endswith(".index")]
    return [data.path(key, written)]


def _files(path: Path, reading: Reading, *folders: Path) -> list[str]:
    if path.is_dir():
        return files_under(path)
    return (
        [str(path)]
        if path.suffix.lower() in (".tar", ".gz", ".tgz", ".xml", *IMAGE_SUFFIXES)
        else read_list(path, *folders, faults=reading.faults)
    )
