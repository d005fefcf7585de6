"""Splits whose score can be believed: no copy, neighbouring frame or draft of a model is scored."""

import itertools
import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from jaxnet.data.dataset import SPLITS, TRAIN, VALID, Dataset
from jaxnet.data.splitting.groups import Choice, choose_valid, connected
from jaxnet.data.splitting.near_copies import Likeness, Tie, compare_images
from jaxnet.errors import JaxnetError
from jaxnet.formats.instances import Instances
from jaxnet.formats.labels import are_same_boxes

VALID_SHARE = 0.2
COPY_OF_SCORED = "a copy of an image that is scored"

_log = logging.getLogger("jaxnet")

_QUARTER_TURNS_AND_MIRRORS = [
    np.array(rows)[::order]
    for rows in itertools.product([(1, 0, 0), (-1, 0, 1)], [(0, 1, 0), (0, -1, 1)])
    for order in (1, -1)
]


class Settled(NamedTuple):
    """The splits, and the images that none of them has, each of which is `COPY_OF_SCORED`."""

    splits: dict[str, Dataset]
    copies: list[str]


def settle_splits(splits: Mapping[str, Dataset], valid_share: float = VALID_SHARE, seed: int = 0) -> Settled:
    """Keeps the splits that a set gives, or else makes `valid` from `train`. It logs what it did.

    Drafts move to `train`, and edited copies of a scored image leave it.
    """
    settled = _with_drafts_in_train(splits)
    train = settled[TRAIN]
    scored = [dataset for split, dataset in settled.items() if split != TRAIN]
    copies = _copies_of_scored(train, scored) if scored else set()
    settled[TRAIN] = train.without(copies)
    if VALID not in settled:
        held_out, how = hold_out(settled[TRAIN], valid_share, seed)
        settled |= held_out
        _log.info("Split: at random; %s", how)
    log_drafts(len(settled[TRAIN].labels.drafts))
    in_order = {split: settled[split] for split in SPLITS if split in settled}
    return Settled(in_order, [train.images.name(index) for index in sorted(copies)])


def log_drafts(count: int) -> None:
    if count:
        _log.info("Drafts: %d images have a model's labels uncorrected, and are only trained on", count)


def _with_drafts_in_train(splits: Mapping[str, Dataset]) -> dict[str, Dataset]:
    """A split that has no label left is trained on as a whole."""
    kept = {}
    moved = []
    for split, dataset in splits.items():
        drafts = sorted(dataset.labels.drafts)
        if split == TRAIN or not drafts:
            kept[split] = dataset
        elif len((by_people := dataset.without(drafts)).labels.all.counted):
            kept[split] = by_people
            moved.append(dataset.pick(drafts))
        else:
            moved.append(dataset)
    return {**kept, TRAIN: Dataset.concatenate([kept[TRAIN], *moved])} if moved else kept


class Match(NamedTuple):
    """A training image and a scored one that hardly differ, and whether one surely is a copy of the other."""

    trained: int
    scored: int
    is_copy: bool


def match_copies(train: Dataset, scored: Sequence[Dataset]) -> Iterator[Match]:
    """The images of `scored` are numbered through."""
    both = Dataset.concatenate([train, *scored])
    count = len(train)
    repeats = Counter(both.labels[index].rows.tobytes() for index in range(count, len(both)))
    for link in compare_images(both.images, across=count).links:
        if link.first < count <= link.second and link.tie >= Tie.CLOSE:
            trained, held_out = both.labels[link.first], both.labels[link.second]
            is_edited = link.tie >= Tie.EDITED and set(trained.class_ids) <= set(held_out.class_ids)
            is_copy = is_edited or (repeats[held_out.rows.tobytes()] == 1 and _are_copied(trained, held_out))
            yield Match(link.first, link.second - count, is_copy)


def _copies_of_scored(train: Dataset, scored: Sequence[Dataset]) -> set[int]:
    """The training images that surely are an edited copy of a scored one.

    The next frame of a clip is as close as a copy is. Whoever made the split may have meant that, so such
    images stay, and are counted.
    """
    matches = list(match_copies(train, scored))
    copies = {match.trained for match in matches if match.is_copy}
    resembling = {match.scored: match.trained for match in matches}
    if len(copies) == len(train):  # then they are rather look-alikes
        copies.clear()
    if copies:
        _log.info("Left out %d training images, each %s", len(copies), COPY_OF_SCORED)
    if flattered := [index for index, partner in resembling.items() if partner not in copies]:
        _log.info(
            "Near copies: %d of the %d images to score closely resemble a training image, which flatters the "
            "score; `new --resplit` makes a split that keeps them together",
            len(flattered),
            sum(map(len, scored)),
        )
    return copies


def _are_copied(first: Instances, second: Instances) -> bool:
    """Whether both have the very same boxes, which nobody draws twice, even if mirrored or on their side."""
    if not (first.has_boxes and 0 < len(first) == len(second)):
        return False
    boxes = first.without_shapes  # a mirror would swap keypoints
    return any(are_same_boxes(boxes.transformed(affine), second) for affine in _QUARTER_TURNS_AND_MIRRORS)


def hold_out(dataset: Dataset, share: float = VALID_SHARE, seed: int = 0) -> tuple[dict[str, Dataset], str]:
    """Returns `train` and `valid`, and a remark on what kept images together."""
    drafts = dataset.labels.drafts
    box_counts = dataset.labels.counted.counts
    by_people = [index for index in range(len(dataset)) if index not in drafts]
    if drafts and (len(by_people) < 2 or not box_counts[by_people].any()):
        cause = f"the labels of {len(drafts)} of the {len(dataset)} images are a model's uncorrected drafts"
        cure = "correct some, `jaxnet add` them to a project, or give --reviewed if a person found them right"
        first = dataset.images.name(min(drafts))
        raise JaxnetError(f"{cause}, which leaves none to score on; {cure}", first)

    likeness = related_images(dataset)
    groups = connected(range(len(dataset)), likeness.links)
    apart_from_drafts = [index for group in groups if drafts.keys().isdisjoint(group) for index in group]
    is_enough = box_counts[apart_from_drafts].sum() > box_counts[by_people].sum() / 2
    candidates = apart_from_drafts if is_enough and len(apart_from_drafts) > 1 else by_people
    choice = choose_valid(classes_of(dataset, candidates), likeness, share, seed)
    if not choice.valid:
        cause = "one image cannot be split into train and valid, however many copies it has"
        raise JaxnetError(f"{cause}; label more", dataset.images.name(0))
    return {TRAIN: dataset.without(choice.valid), VALID: dataset.pick(choice.valid)}, _describe(choice)


def related_images(dataset: Dataset, has_several_sources: bool = False) -> Likeness:
    """Of a classifier's images, those of two classes are related only if one is a copy of the other."""
    likeness = compare_images(dataset.images, has_several_sources=has_several_sources)
    if dataset.boxes:
        return likeness
    classes = classes_of(dataset, range(len(dataset)))
    links = [
        each
        for each in likeness.links
        if each.tie >= Tie.EDITED or classes[each.first] == classes[each.second]
    ]
    return likeness._replace(links=links)


def classes_of(dataset: Dataset, indices: Iterable[int]) -> dict[int, set[int]]:
    labels = dataset.labels.counted
    return {index: set(labels[index].class_ids.tolist()) for index in sorted(indices)}


def _describe(choice: Choice) -> str:
    if not choice.grouped:
        return "no image has a copy or a neighbouring frame"
    blocks = ", and a long clip is cut into blocks of time" if choice.has_blocks else ""
    return f"{choice.grouped:,} images stay with their copies or neighbouring frames{blocks}"
