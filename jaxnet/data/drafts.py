"""Telling the labels that a model drafted and nobody corrected from a person's, after any labelling tool."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from jaxnet.data.dataset import Dataset, Labels
from jaxnet.data.scan import Scan
from jaxnet.formats import limits
from jaxnet.formats.class_names import match_names
from jaxnet.formats.figures import Figure, figures_of
from jaxnet.formats.files import read_bytes
from jaxnet.formats.instances import Instances
from jaxnet.formats.prelabels import (
    RECORD,
    REVIEW_LIST,
    Draft,
    FileIdentity,
    cached_drafts,
    file_digest,
    images_of,
    is_untouched,
    read_drafts,
)

_ROUNDING_PX = 1.01  # a tool may cut a corner to whole pixels
_ROUNDING = 1e-3  # or write three decimals
_COARSE_ROUNDING = 8e-3  # or two
_ADDED_BY_TOOLS = re.compile(r"^[0-9a-f]{8}-|(_[a-z]+)?\.rf\.[0-9a-z]+$")  # by Label Studio, by Roboflow
_TABLE_SUFFIXES = (".json", ".xml", ".csv")


def mark_drafts(
    splits: Mapping[str, Dataset], files: Iterable[str], reviewed: bool = False, use_cache: bool = False
) -> dict[str, Dataset]:
    """Sets `drafted_by` of each image whose labels are still a model's.

    Args:
        files: All files of the set, among which are the records of any pre-labels.
        reviewed: Whether a person has checked all labels, so that none is a draft.
        use_cache: Whether to look at the user's recent pre-labels too. A person's labels that a very good
            model has matched pass for its drafts then, so this is only for images that may go to `train`.
    """
    if reviewed:
        return {split: _with_drafts(dataset, {}) for split, dataset in splits.items()}
    beside = {folder: read_drafts(folder) for folder in _prelabel_folders(files)}
    elsewhere = list(cached_drafts()) if use_cache else []
    if not (beside or elsewhere) or not all(dataset.boxes for dataset in splits.values()):
        return dict(splits)
    return {
        split: _with_drafts(dataset, dataset.labels.drafts | _recognised(dataset, beside, elsewhere))
        for split, dataset in splits.items()
    }


def _with_drafts(dataset: Dataset, models: Mapping[int, str]) -> Dataset:
    marked = (replace(each, drafted_by=models.get(index)) for index, each in enumerate(dataset.labels))
    return replace(dataset, labels=Labels(marked))


def records_around(source: Path) -> list[str]:
    """Where the record of a set of pre-labels lies, if only a part of that set is given."""
    places = (folder / name for folder in source.absolute().parents[:2] for name in (RECORD, REVIEW_LIST))
    return [str(place) for place in places if os.path.isfile(place)]


def repeated_photos(datasets: Iterable[Dataset], files: Iterable[str]) -> set[str]:
    """The spare copies of the photos that are among pre-labels.

    Of each photo a corrected draft is kept, else its own labels, else a draft.
    """
    folders = _prelabel_folders(files)
    inside = tuple(os.path.join(folder, "") for folder in folders)
    originals = _originals(folders)
    copies = defaultdict(list)
    for dataset in datasets if inside else ():
        for index, (image, digest) in enumerate(zip(dataset.image_names, _digests(dataset), strict=True)):
            rank = (index in dataset.labels.drafts, not image.startswith(inside))
            copies[originals[digest].digest if digest in originals else digest].append((rank, image))
    with_prelabels = (own for own in copies.values() if any(image.startswith(inside) for _, image in own))
    return {image for own in with_prelabels for _, image in sorted(own)[1:]}


def is_unchanged(
    xyxy: np.ndarray, class_ids: Sequence[int | None], figures: Sequence[Figure], dataset: Dataset, index: int
) -> bool:
    """Whether an image has these objects, in any order and but for a tool's rounding."""
    labels = dataset.labels[index]
    if len(labels) != len(xyxy) or labels.is_ignored.any():
        return False
    if not len(labels):
        return True
    rounding = _COARSE_ROUNDING if _has_two_decimals(labels) else _ROUNDING
    tolerance = np.maximum(_ROUNDING_PX / np.tile(dataset.images.size(index), 2), rounding)
    is_near = (np.abs(xyxy[:, None] - labels.xyxy) <= tolerance).all(axis=2)
    is_same = is_near & (np.array(class_ids)[:, None] == labels.class_ids)
    if figures and labels.has_shapes:
        own_figures = figures_of(labels)
        for row, own_row in np.argwhere(is_same):
            is_same[row, own_row] = figures[row].is_near(own_figures[own_row], tolerance.max())
    return bool(is_same.any(axis=0).all() and is_same.any(axis=1).all())


def photo_name(image: str) -> str:
    """The stem of an image's file, as it survives labelling tools."""
    return re.sub(r"\W", "_", _ADDED_BY_TOOLS.sub("", Path(image).stem.casefold()))


def superseded_drafts(files: Sequence[str]) -> list[str]:
    """Of a tree that holds photos and also pre-labels made from them, the files that need not be read.

    These are the results of `detect`, a photo without labels, and a whole set of untouched drafts whose
    photos all have labels.
    """
    folders = _prelabel_folders(files)
    if not folders:
        return []
    inside = tuple(os.path.join(folder, "") for folder in folders)
    outside = [file for file in files if not file.startswith(inside) and os.path.isfile(file)]
    files_with = _finder_by_content(outside)
    outputs = {folder.parent for folder in folders}
    beside = (file for file in outside if Path(file).parent in outputs and file.endswith(".json"))
    results = [file for file in beside if b'"frame_id"' in _read(file)[:100]]
    labelled_stems = _stems_with_labels([file for file in outside if file not in results])

    originals = _originals(folders)
    superseded = results
    for folder, prefix in zip(folders, inside, strict=True):
        is_needed = not is_untouched(folder)
        for copy in images_of(folder):
            identity = FileIdentity.of(_read(copy))
            photos = files_with(originals.get(identity.digest, identity))
            labelled = [file for file in photos if Path(file).stem in labelled_stems]
            superseded += [file for file in photos if not labelled]
            is_needed |= not labelled
        if not is_needed:
            superseded += [file for file in files if file.startswith(prefix)]
    return superseded


def _originals(folders: Iterable[Path]) -> dict[str, FileIdentity]:
    """By the digest of each image that was converted for these pre-labels, the file that it came from."""
    drafts = (draft for folder in folders for draft in read_drafts(folder))
    return {draft.digest: draft.original for draft in drafts if draft.original}


def _finder_by_content(files: Iterable[str]) -> Callable[[FileIdentity], list[str]]:
    """Finds the files that have given bytes. None is read twice, though uncompressed frames share a size."""
    unread_by_size = defaultdict(list)
    for file in files:
        unread_by_size[os.path.getsize(file)].append(file)
    by_digest = defaultdict(list)

    def files_with(identity: FileIdentity) -> list[str]:
        for file in unread_by_size.pop(identity.size, ()):
            by_digest[file_digest(_read(file))].append(file)
        return by_digest[identity.digest]

    return files_with


def _prelabel_folders(files: Iterable[str]) -> list[Path]:
    return sorted({Path(file).parent for file in files if os.path.basename(file) in (RECORD, REVIEW_LIST)})


def _read(file: str | Path) -> bytes:
    return read_bytes(file, "file", limits.BULK_BYTES)


def _stems_with_labels(files: Sequence[str]) -> set[str]:
    """Those of label files, and of all file names within them."""
    stems = set()
    for file in map(Path, files):
        if file.suffix.lower() in (".txt", *_TABLE_SUFFIXES):
            stems |= {file.stem, Path(file.stem).stem}
        if file.suffix.lower() in _TABLE_SUFFIXES:
            words = re.split(r'["<>,;/\\\r\n]+', _read(file).decode(errors="replace"))
            stems |= {word.rpartition(".")[0] for word in words}
    return stems


def _digests(dataset: Dataset) -> Iterator[str]:
    read = dataset.images.read
    return Scan().each("images for drafts", lambda index: file_digest(read(index)), range(len(dataset)), "")


def _recognised(
    dataset: Dataset, beside: Mapping[Path, list[Draft]], elsewhere: list[list[Draft]]
) -> dict[int, str]:
    """The model of each image that has a draft's labels.

    That the model found nothing in a background is no sign, unless other labels here come from the same set.
    """
    images = defaultdict(list)
    for index, digest in enumerate(_digests(dataset)):
        images[digest].append(index)
        images[photo_name(dataset.images.name(index))].append(index)

    def matches(drafts: list[Draft]) -> Iterator[tuple[int, Draft]]:
        for draft in drafts:
            for index in {*images.get(draft.digest, ()), *images.get(photo_name(draft.image), ())}:
                if _has_labels_of(draft, dataset, index):
                    yield index, draft

    models = {}
    for folder, drafts in beside.items():
        for index, draft in matches(drafts):
            # A person's own labels of the same photo may well have as many boxes.
            if draft.xyxy is not None or Path(dataset.images.name(index)).is_relative_to(folder):
                models[index] = draft.model
    for drafts in elsewhere:
        found = dict(matches(drafts))
        if any(draft.class_ids for draft in found.values()):
            models = {index: draft.model for index, draft in found.items()} | models
    return models


def _has_labels_of(draft: Draft, dataset: Dataset, index: int) -> bool:
    if draft.xyxy is None:
        return len(draft.class_ids) == len(dataset.labels[index])
    class_ids: Sequence[int | None] = draft.class_ids
    if dataset.names:
        own_names = sorted(set(draft.names))
        matches = dict(zip(own_names, match_names(own_names, dataset.names), strict=True))
        class_ids = [matches[name] for name in draft.names]
    return is_unchanged(draft.xyxy, class_ids, draft.figures, dataset, index)


def _has_two_decimals(labels: Instances) -> bool:
    return bool(np.allclose(labels.cxcywh, labels.cxcywh.round(2), rtol=0, atol=1e-6))
