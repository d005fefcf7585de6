"""Splits whose score can be believed: no copy, neighbouring frame or draft of a model is scored."""

import itertools
import logging
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from jaxnet.data.dataset import Dataset, Images, Labels, LooseImages, Subset
from jaxnet.data.grouped_split import Choice, choose_valid, connected
from jaxnet.data.near_copies import Likeness, Tie, compare_images
from jaxnet.errors import JaxnetError
from jaxnet.formats.instances import Instances
from jaxnet.formats.labels import are_same_boxes

TRAIN, VALID = "train", "valid"
COPY_OF_SCORED = "a copy of an image that is scored"

_log = logging.getLogger("jaxnet")

_QUARTER_TURNS_AND_MIRRORS = [
    np.array(rows)[::order]
    for rows in itertools.product([(1, 0, 0), (-1, 0, 1)], [(0, 1, 0), (0, -1, 1)])
    for order in (1, -1)
]


class Settled(NamedTuple):
    """The splits, and for each image that none of them has, the reason."""

    splits: dict[str, Subset]
    left_out: dict[str, str]


def settle_splits(splits: Mapping[str, Subset], valid_share: float = 0.2, seed: int = 0) -> Settled:
    """Keeps the splits that a set gives, or else makes `valid` from `train`. It logs what it did.

    Drafts move to `train`, and edited copies of a scored image leave it.
    """
    settled = _with_drafts_in_train(splits)
    left_out = {}
    if scored := [subset for split, subset in settled.items() if split != TRAIN]:
        dataset, indices = settled[TRAIN]
        copies = _copies_of_scored(settled[TRAIN], scored)
        settled[TRAIN] = Subset(dataset, [index for index in indices if index not in copies])
        left_out = {dataset.images.name(index): COPY_OF_SCORED for index in sorted(copies)}
    if VALID not in settled:
        settled = {**settled, **_hold_out(joined([settled[TRAIN]]), valid_share, seed)}
    train = settled[TRAIN]
    if drafts := sum(index in train.dataset.labels.drafts for index in train.indices):
        _log.info("Drafts: %d images have a model's labels uncorrected, and are only trained on", drafts)
    return Settled({split: settled[split] for split in (TRAIN, VALID, "test") if split in settled}, left_out)


@dataclass(frozen=True)
class _JoinedImages(Images):
    sources: Sequence[tuple[Images, int]]

    def __len__(self) -> int:
        return len(self.sources)

    def name(self, index: int) -> str:
        images, own_index = self.sources[index]
        return images.name(own_index)

    def read(self, index: int) -> bytes:
        images, own_index = self.sources[index]
        return images.read(own_index)

    def stamp(self, index: int) -> str:
        images, own_index = self.sources[index]
        return images.stamp(own_index)


def joined(subsets: Sequence[Subset]) -> Dataset:
    """The images of these subsets in order. Loose files stay `LooseImages`."""
    images: Images = _JoinedImages([(each.images, index) for each, indices in subsets for index in indices])
    if all(isinstance(each.images, LooseImages) for each, _ in subsets):
        images = LooseImages([images.name(index) for index in range(len(images))])
    labels = Labels(each.labels[index] for each, indices in subsets for index in indices)
    return replace(subsets[0].dataset, images=images, labels=labels)


def whole(dataset: Dataset) -> Subset:
    return Subset(dataset, range(len(dataset)))


def _with_drafts_in_train(splits: Mapping[str, Subset]) -> dict[str, Subset]:
    """A split that has no label left is trained on as a whole."""
    kept = {}
    moved = []
    for split, (dataset, indices) in splits.items():
        by_people = [index for index in indices if index not in dataset.labels.drafts]
        if split == TRAIN or len(by_people) == len(indices):
            kept[split] = splits[split]
        elif len(Subset(dataset, by_people).labels()):
            kept[split] = Subset(dataset, by_people)
            moved.append(Subset(dataset, sorted(set(indices) - set(by_people))))
        else:
            moved.append(splits[split])
    return {**kept, TRAIN: whole(joined([kept[TRAIN], *moved]))} if moved else kept


def _copies_of_scored(train: Subset, scored: Sequence[Subset]) -> set[int]:
    """The training images that surely are an edited copy of a scored one.

    The next frame of a clip is as close as a copy is. Whoever made the split may have meant that, so such
    images stay, and are counted.
    """
    both = joined([train, *scored])
    count = len(train.indices)
    repeats = Counter(both.labels[index].rows.tobytes() for index in range(count, len(both)))
    copies = set()
    resembling = {}
    for link in compare_images(both.images, across=count).links:
        if link.first < count <= link.second and link.tie >= Tie.CLOSE:
            resembling[link.second] = link.first
            trained, held_out = both.labels[link.first], both.labels[link.second]
            is_edited = link.tie >= Tie.EDITED and set(trained.class_ids) <= set(held_out.class_ids)
            if is_edited or (repeats[held_out.rows.tobytes()] == 1 and _are_copied(trained, held_out)):
                copies.add(link.first)
    if len(copies) == count:  # then they are rather look-alikes
        copies.clear()
    if copies:
        _log.info("Left out %d training images, each %s", len(copies), COPY_OF_SCORED)
    if flattered := [index for index, partner in resembling.items() if partner not in copies]:
        _log.info(
            "Near copies: %d of the %d images to score closely resemble a training image, which flatters the "
            "score; `new --resplit` makes a split that keeps them together",
            len(flattered),
            len(both) - count,
        )
    return {train.indices[index] for index in copies}


def _are_copied(first: Instances, second: Instances) -> bool:
    """Whether both have the very same boxes, which nobody draws twice, even if mirrored or on their side."""
    if not (first.has_boxes and 0 < len(first) == len(second)):
        return False
    return any(are_same_boxes(first.transformed(affine), second) for affine in _QUARTER_TURNS_AND_MIRRORS)


def _hold_out(dataset: Dataset, share: float, seed: int) -> dict[str, Subset]:
    drafts = dataset.labels.drafts
    by_people = [index for index in range(len(dataset)) if index not in drafts]
    if drafts and (len(by_people) < 2 or not len(Subset(dataset, by_people).labels())):
        cause = f"the labels of {len(drafts)} of the {len(dataset)} images are a model's uncorrected drafts"
        cure = "correct some, `jaxnet add` them to a project, or give --reviewed if a person found them right"
        first = dataset.images.name(min(drafts))
        raise JaxnetError(f"{cause}, which leaves none to score on; {cure}", first)

    likeness = related_images(dataset)
    groups = connected(range(len(dataset)), likeness.links)
    apart_from_drafts = [index for group in groups if drafts.keys().isdisjoint(group) for index in group]
    is_enough = (
        len(Subset(dataset, apart_from_drafts).labels()) > len(Subset(dataset, by_people).labels()) / 2
    )
    candidates = apart_from_drafts if is_enough and len(apart_from_drafts) > 1 else by_people
    choice = choose_valid(classes_of(dataset, candidates), likeness, share, seed)
    if not choice.valid:
        raise JaxnetError(
            "one image cannot be split into train and valid; label more", dataset.images.name(0)
        )
    _log.info("Split: at random, since the set gives none; %s", describe(choice))
    train = sorted(set(range(len(dataset))) - set(choice.valid))
    return {TRAIN: Subset(dataset, train), VALID: Subset(dataset, choice.valid)}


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


def describe(choice: Choice) -> str:
    """What kept images together, for the line that tells of a split."""
    if not choice.grouped:
        return "no image has a copy or a neighbouring frame"
    blocks = ", and a long clip is cut into blocks of time" if choice.has_blocks else ""
    return f"{choice.grouped:,} images stay with their copies or neighbouring frames{blocks}"
