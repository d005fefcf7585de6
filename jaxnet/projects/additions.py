"""The images that a folder adds to a project: their classes, and the split that each one joins."""

import hashlib
import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jaxnet.data.dataset import Dataset, Subset
from jaxnet.data.reading.folder import read_folder
from jaxnet.data.reading.options import Choices
from jaxnet.data.scan import Scan
from jaxnet.errors import JaxnetError, warn
from jaxnet.formats.class_names import list_names, match_names
from jaxnet.formats.instances import Instances

_log = logging.getLogger("jaxnet")

_LABEL_TOLERANCE = 2e-3  # formats round a box differently


class Additions(NamedTuple):
    """What a project gains.

    Attributes:
        splits: The new images of `train` and `valid`, labelled with the project's class ids.
        names: All classes of the project, the new ones last.
        left_out: A line for each file of the folder that is not used.
    """

    splits: dict[str, Subset]
    names: tuple[str, ...]
    left_out: list[str]

    @property
    def image_count(self) -> int:
        return sum(len(subset.indices) for subset in self.splits.values())


def find_additions(
    folder: Path, choices: Choices, old: Mapping[str, Dataset], old_names: tuple[str, ...], seed: int
) -> Additions:
    """Reads a folder, and keeps the images that the project's `old` splits do not have yet."""
    found = read_folder(folder, choices, is_for_adding=True)
    if found.splits["train"].dataset.boxes != old["train"].boxes:
        cause = "has no boxes, but the project is a detector"
        if not old["train"].boxes:
            cause = "has boxes, but the project is a classifier"
        raise JaxnetError(f"{cause}; label the photos as the project's are", folder)
    class_ids, names = _project_class_ids(found.splits, old_names)
    splits = {split: _with_class_ids(subset, class_ids) for split, subset in found.splits.items()}
    splits = _without_duplicates(splits, old)
    if "valid" not in splits:
        valid_share = len(old["valid"]) / (len(old["train"]) + len(old["valid"]))
        splits = _split_by_class(splits["train"], valid_share, len(old_names), seed)
    return Additions(splits, names, found.left_out)


def _project_class_ids(
    splits: Mapping[str, Subset], old_names: tuple[str, ...]
) -> tuple[np.ndarray, tuple[str, ...]]:
    """Returns the project's class id for each one of the folder, and all of the project's names."""
    used = np.unique(np.concatenate([subset.dataset.labels.all.class_ids for subset in splits.values()]))
    own_names = splits["train"].dataset.names
    if not own_names:
        _log.info("The folder names no classes, so its ids are taken for the project's; --names changes that")
        count = max(len(old_names), used.max(initial=0) + 1)
        return np.arange(count), (*old_names, *map(str, range(len(old_names), count)))

    names = list(old_names)
    class_ids = np.zeros(len(own_names), int)
    unused = []
    for own_id, match in enumerate(match_names(own_names, old_names)):
        if match is not None:
            class_ids[own_id] = match
        elif own_id in used:
            class_ids[own_id] = len(names)
            names.append(own_names[own_id])
        else:
            unused.append(own_names[own_id])
    if unused:
        _log.info("Left out the classes that no label uses: %s", list_names(unused))
    return class_ids, tuple(names)


def _with_class_ids(subset: Subset, class_ids: np.ndarray) -> Subset:
    labels = subset.dataset.labels.with_classes(class_ids)
    return Subset(replace(subset.dataset, labels=labels), subset.indices)


def _without_duplicates(new: Mapping[str, Subset], old: Mapping[str, Dataset]) -> dict[str, Subset]:
    """Keeps the images whose pixels are neither in the project nor earlier in the folder."""
    labels_by_digest: dict[bytes, Instances] = {}
    for dataset in old.values():
        digests = _pixel_digests(dataset, range(len(dataset)))
        labels_by_digest.update(zip(digests, dataset.labels, strict=True))
    splits = {}
    duplicates = 0
    relabelled = []
    for split, (dataset, candidates) in new.items():
        indices = []
        for index, digest in zip(candidates, _pixel_digests(dataset, candidates), strict=True):
            if digest not in labels_by_digest:
                labels_by_digest[digest] = dataset.labels[index]
                indices.append(index)
                continue
            duplicates += 1
            if not _are_same_labels(labels_by_digest[digest].rows, dataset.labels[index].rows):
                relabelled.append(dataset.images.name(index))
        splits[split] = Subset(dataset, indices)
    if duplicates:
        _log.info("Skipped duplicates: %d", duplicates)
    if relabelled:
        cause = f"{len(relabelled)} skipped duplicates have other labels than the copy that is kept"
        warn(
            f"{cause}, starting with this; to change an image's labels, edit them in the project",
            relabelled[0],
        )
    return splits


def _pixel_digests(dataset: Dataset, indices: Sequence[int]) -> list[bytes]:
    """A hash of each decoded image, so that a copy is found even with other metadata or in another format."""

    def digest(index: int) -> bytes:
        pixels = np.ascontiguousarray(dataset.images.values(index))
        return hashlib.sha256(pixels.data).digest() + repr(pixels.shape).encode()

    scan = Scan()
    digests = list(scan.each("images", digest, indices, b""))
    scan.faults.raise_any()
    return digests


def _are_same_labels(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether two images have the same rows `[labels, 5]`, in any order."""
    if first.shape != second.shape:
        return False
    return np.allclose(np.sort(first, axis=0), np.sort(second, axis=0), rtol=0, atol=_LABEL_TOLERANCE)


def _split_by_class(images: Subset, valid_share: float, old_classes: int, seed: int) -> dict[str, Subset]:
    """A random split in which each new class is on both sides, if it has two images."""
    by_newest_class: dict[int, list[int]] = defaultdict(list)
    for index in images.indices:
        newest_class = int(images.dataset.labels[index].counted.class_ids.max(initial=-1))
        by_newest_class[newest_class].append(index)
    rng = np.random.default_rng(seed)
    valid: set[int] = set()
    for class_id, indices in by_newest_class.items():
        count = round(valid_share * len(indices))
        if class_id >= old_classes:
            count = max(count, 1)
        valid.update(rng.permutation(indices)[: min(count, len(indices) - 1)].tolist())
    train = [index for index in images.indices if index not in valid]
    return {"train": Subset(images.dataset, train), "valid": Subset(images.dataset, sorted(valid))}
