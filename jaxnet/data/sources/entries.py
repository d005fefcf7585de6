"""From an entry of a `.data` file to a `Dataset`. All labels are read and checked at once."""

import glob
import math
import os
import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from braceexpand import braceexpand

from jaxnet.data.array_dataset import ArrayDataset
from jaxnet.data.dataset import Dataset, LabelRequirements, LooseImages
from jaxnet.data.scan import Scan
from jaxnet.data.sources.coco import read_coco_set
from jaxnet.data.sources.image_files import files_under, read_loose
from jaxnet.data.sources.shards import read_packed
from jaxnet.data.sources.tfds import read_tfds
from jaxnet.errors import JaxnetError, warn
from jaxnet.formats.datafile import DataFile, read_list
from jaxnet.formats.files import clean_path
from jaxnet.image.decoding import IMAGE_SUFFIXES

Split = TypeVar("Split", Dataset, ArrayDataset)

_ARCHIVE_SUFFIXES = (".tar", ".gz", ".tgz")
_MOST_EXPANDED_PATHS = 10**6
_BRACE_RANGE = re.compile(r"\{(-?\d+)\.\.(-?\d+)")
_UNNESTED_BRACES = re.compile(r"[^{}]*(\{[^{}]*\}[^{}]*)+")


def requirements_without_a_net(data: DataFile) -> LabelRequirements:
    """Returns requirements that take the `.data` file's own classes, and labels of either kind."""
    names = data.class_names(None, "labels")
    return LabelRequirements(len(names) if names else data.classes, names, boxes=None)


def read_splits(data: DataFile, wanted: LabelRequirements, scan: Scan | None = None) -> dict[str, Dataset]:
    """Reads `train` and `valid` as sets of images. See `data_splits`."""

    def read(split: str, names: tuple[str, ...] | None, scan: Scan) -> Dataset:
        return read_dataset(data, split, replace(wanted, names=names or wanted.names), scan)

    return data_splits(data, read, scan)


def data_splits(
    data: DataFile, read: Callable[[str, tuple[str, ...] | None, Scan], Split], scan: Scan | None
) -> dict[str, Split]:
    """Reads `train` and `valid`. They are one object unless `valid` names something else.

    Args:
        read: Reads a split, given its name and the class names that `train` turned out to have.
        scan: Takes the faults, and a split that cannot be read is left out. Without it they are raised.
    """
    raises_faults = scan is None
    scan = scan or Scan()
    splits: dict[str, Split] = {}
    with scan.faults.collecting():
        splits["train"] = read("train", None, scan)
    has_own_valid = "valid" in data and ("train" not in data or data.values("valid") != data.values("train"))
    if has_own_valid:
        train_names = splits["train"].names if "train" in splits else None
        with scan.faults.collecting():
            splits["valid"] = read("valid", train_names, scan)
    elif "train" in splits:
        splits["valid"] = splits["train"]
    if raises_faults:
        scan.faults.raise_any()
    return splits


def read_dataset(data: DataFile, split: str, wanted: LabelRequirements, scan: Scan | None = None) -> Dataset:
    """Reads one split, in whichever format it is stored.

    Args:
        scan: Takes the faults of single files, and the rest of the set is returned. Without it they are
            raised.
    """
    raises_faults = scan is None
    scan = scan or Scan()
    earlier_faults = len(scan.faults)
    dataset = _read_any_format(data, split, wanted, scan)
    if raises_faults:
        scan.faults.raise_any()

    source = data.value(split) if len(data.values(split)) == 1 else split
    if wanted.boxes not in (None, dataset.boxes):
        kinds = {True: "boxes", False: "a class for each image"}
        message = f"{source} has {kinds[dataset.boxes]}, but the net needs {kinds[not dataset.boxes]}"
        raise JaxnetError(message, data.file)
    counted = dataset.labels.counted
    is_flat = (counted.all.sides == 0).any(axis=1)
    all_files_were_read = len(scan.faults) == earlier_faults
    if is_flat.all() and all_files_were_read:
        cause = f"none of the {len(dataset)} images of {source} has a labelled box"
        raise JaxnetError(f"{cause}; put a label file beside each image, or under labels/", data.file)
    if is_flat.any():
        images = counted.image_indices[is_flat]
        cause = f"{len(images)} of the boxes of {source} have zero size, starting with this image's"
        warn(f"{cause}; they are not trained on, and count as missed", dataset.images.name(images[0]))
    return dataset


def _read_any_format(data: DataFile, split: str, wanted: LabelRequirements, scan: Scan) -> Dataset:
    if data.value(split).lower().startswith("tfds:"):
        tfds_dir = data.path("tfds_dir") if "tfds_dir" in data else None
        return read_tfds(data.value(split), tfds_dir, wanted)
    paths = expand(data, split)
    image_folders = [data.path("images")] if "images" in data else []
    if len(paths) == 1 and paths[0].suffix.lower() == ".json":
        return read_coco_set(paths[0], image_folders, wanted, scan)
    files = [file for path in paths for file in _list_files(path, data, scan, *image_folders)]
    if not files:
        raise JaxnetError(f"{split} matches only index files; name the shards", data.file)
    shards = [Path(file) for file in files if file.lower().endswith((".tar", ".tar.gz", ".tgz"))]
    if len(shards) == len(files):
        return read_packed(shards, wanted, scan)
    if shards:
        raise JaxnetError(f"{split} has both shards and loose files; keep them apart", data.file)
    return read_loose(files, paths[0], image_folders, wanted, scan)


def read_images(data: DataFile, split: str, scan: Scan) -> LooseImages:
    """Reads a split's images alone, for a task that finds the ground truth by each image's path."""
    files = [file for path in expand(data, split) for file in _list_files(path, data, scan)]
    if not files or any(file.lower().endswith((*_ARCHIVE_SUFFIXES, ".xml")) for file in files):
        raise JaxnetError(f"this task reads loose images; make {split} a list or a folder of them", data.file)
    return LooseImages(files)


def expand(data: DataFile, key: str) -> list[Path]:
    """Returns the existing paths that an entry names. `a-{000..012}.tar` and `a-*.tar` each name several."""
    paths = []
    for written in data.values(key):
        for name in _expand_braces(data, key, written):
            paths += _expand_stars(data, key, name)
    return paths


def _expand_braces(data: DataFile, key: str, written: str) -> Iterable[str]:
    """Expands `{000..012}` and `{a,b}` as a shell does, unless a file has that very name."""
    # braceexpand holds each pair of braces in memory, so ranges are measured first and nesting is left out.
    if not _UNNESTED_BRACES.fullmatch(written) or os.path.exists(data.locate(written)):
        return [written]
    count = math.prod(abs(float(last) - float(first)) + 1 for first, last in _BRACE_RANGE.findall(written))
    if not count <= _MOST_EXPANDED_PATHS:
        cause = f"{key} = {written[:200]} stands for more than {_MOST_EXPANDED_PATHS:,} files"
        raise JaxnetError(f"{cause}; look for a digit too many", data.file, data.entry(key).line)
    return braceexpand(written, escape=False)  # a backslash is Windows's separator


def _expand_stars(data: DataFile, key: str, written: str) -> list[Path]:
    if "*" in written:
        for folder in data.roots:
            if matches := sorted(glob.glob(clean_path(written), root_dir=folder)):
                return [folder / match for match in matches if not match.endswith(".index")]
    return [data.path(key, written)]


def _list_files(path: Path, data: DataFile, scan: Scan, *folders: Path) -> list[str]:
    """Returns the files of a folder, those that a list names, or the one file that `path` is."""
    if path.is_dir():
        return files_under(path)
    if path.suffix.lower() in (*_ARCHIVE_SUFFIXES, ".xml", *IMAGE_SUFFIXES):
        return [str(path)]
    return read_list(path, data, *folders, faults=scan.faults)
