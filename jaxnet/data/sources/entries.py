"""The files that an entry of a `.data` file stands for, and the sets that need no pairing of files."""

import glob
import math
import os
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TypeVar

from braceexpand import braceexpand

from jaxnet.data.dataset import ArrayDataset, Dataset, LabelRequirements, LooseImages
from jaxnet.data.scan import Scan
from jaxnet.data.sources.image_files import files_under
from jaxnet.data.sources.shards import read_packed
from jaxnet.data.sources.tfds import read_tfds
from jaxnet.errors import JaxnetError
from jaxnet.formats.datafile import DataFile, read_list
from jaxnet.formats.files import clean_path
from jaxnet.image.decoding import IMAGE_SUFFIXES

Split = TypeVar("Split", Dataset, ArrayDataset)

LABEL_SUFFIXES = (".json", ".xml", ".csv", ".tsv")  # of the label files that an entry may name

_ARCHIVE_SUFFIXES = (".tar", ".gz", ".tgz")
_MOST_EXPANDED_PATHS = 10**6
_BRACE_RANGE = re.compile(r"\{(-?\d+)\.\.(-?\d+)")
_UNNESTED_BRACES = re.compile(r"[^{}]*(\{[^{}]*\}[^{}]*)+")


def requirements_without_a_net(data: DataFile) -> LabelRequirements:
    """Returns requirements that take the `.data` file's own classes and shapes, and labels of either kind."""
    names = data.class_names(None, "labels")
    return LabelRequirements(len(names) if names else data.classes, names, boxes=None, shapes=data.shapes)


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


def is_tfds(data: DataFile, split: str) -> bool:
    return data.value(split).lower().startswith("tfds:")


def is_shard(file: str) -> bool:
    return file.lower().endswith((".tar", ".tar.gz", ".tgz"))


def list_files(data: DataFile, split: str) -> list[str]:
    """Returns the files of a split's folders, those that its lists name, and those that it names itself."""
    if is_tfds(data, split):
        return []
    image_folders = [data.path("images")] if "images" in data else []
    files = []
    for path in expand(data, split):
        if path.is_dir():
            files += files_under(path)
        elif path.suffix.lower() in (*_ARCHIVE_SUFFIXES, *LABEL_SUFFIXES, *IMAGE_SUFFIXES):
            files.append(str(path))
        else:
            files += read_list(path, data, *image_folders)
    if not files:
        raise JaxnetError(f"{split} matches only index files; name the shards", data.file)
    return files


def read_packed_split(
    data: DataFile,
    split: str,
    files: list[str],
    wanted: LabelRequirements,
    unlabelled: str | None,
    scan: Scan,
) -> Dataset:
    """Reads a split of tensorflow-datasets, or the one whose shards are `files`."""
    if is_tfds(data, split):
        return read_tfds(data.value(split), data.path("tfds_dir") if "tfds_dir" in data else None, wanted)
    if not all(map(is_shard, files)):
        raise JaxnetError(f"{split} has both shards and loose files; keep them apart", data.file)
    return read_packed(list(map(Path, files)), data, wanted, unlabelled, scan)


def read_images(data: DataFile, split: str) -> LooseImages:
    """Reads a split's images alone, for a task that finds the ground truth by each image's path."""
    files = list_files(data, split)
    if not files or any(file.lower().endswith((*_ARCHIVE_SUFFIXES, *LABEL_SUFFIXES)) for file in files):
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
