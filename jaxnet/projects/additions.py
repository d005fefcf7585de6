"""What a folder brings to a project: images and the split that each joins, corrected labels, and classes."""

import logging
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from jaxnet.data.dataset import TEST, TRAIN, VALID, Dataset, Labels
from jaxnet.data.digests import scan_images
from jaxnet.data.drafts import is_unchanged, photo_name
from jaxnet.data.former_classes import FormerClasses
from jaxnet.data.reading.folder import read_folder
from jaxnet.data.reading.options import Choices
from jaxnet.data.reading.shapes import with_shapes_of
from jaxnet.data.scan import Scan, ScanCache
from jaxnet.data.splitting.groups import choose_valid, connected
from jaxnet.data.splitting.near_copies import Link, Tie
from jaxnet.data.splitting.splits import COPY_OF_SCORED, classes_of, log_drafts, related_images
from jaxnet.errors import JaxnetError, warn
from jaxnet.formats.class_names import join_names, list_names
from jaxnet.formats.figures import figures_of
from jaxnet.formats.fixes import KeptDecisions, image_key
from jaxnet.formats.instances import Instances
from jaxnet.formats.labels import are_same_boxes
from jaxnet.image.boxes import pairwise_iou
from jaxnet.projects.fix import with_fixes

_log = logging.getLogger("jaxnet")

_SAME_OBJECT_IOU = 0.5
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
_JPEG_BLOCK = 8
_RESAVING_LEVELS = 6  # how far saving it again may move the mean of a block


class Additions(NamedTuple):
    """What a project gains.

    Attributes:
        splits: The new and the corrected images of each split that has any, with the project's class ids.
        replaced: The project's own file of each image whose labels are corrected, and its name in `splits`.
        names: All classes of the project, the new ones last.
        left_out: A line for each file of the folder that is not used.
    """

    splits: dict[str, Dataset]
    replaced: dict[str, str]
    names: tuple[str, ...]
    left_out: list[str]


def find_additions(
    folder: Path,
    choices: Choices,
    data_file: Path,
    old: Mapping[str, Dataset],
    old_names: tuple[str, ...],
    seed: int,
) -> Additions:
    """Reads a folder, and holds it against the `old` splits of the project that has this `.data` file."""
    kind = old[TRAIN].shapes
    if choices.task not in (None, choices.for_shapes(kind).task):
        cure = f"leave out the task, or make another project with `jaxnet new --task {choices.task}`"
        raise JaxnetError(f"the project learns {kind or 'boxes alone'}; {cure}", data_file)
    found = read_folder(folder, choices.for_shapes(kind), is_for_adding=True)
    own_splits = {split: with_shapes_of(kind, dataset, folder) for split, dataset in found.splits.items()}
    own_splits = FormerClasses.read(data_file.parent).bring_up_to_date(own_splits, old_names)
    new = Dataset.concatenate(list(own_splits.values()))
    if new.boxes != old[TRAIN].boxes:
        if new.boxes:
            raise JaxnetError(
                "has boxes, but the project is a classifier; sort the photos into folders", folder
            )
        cure = "label the photos, or give `--unlabelled background` if they show no object"
        raise JaxnetError(f"has no boxes, but the project is a detector; {cure}", folder)
    class_ids, names = _project_class_ids(new, old_names)
    new = replace(new, labels=new.labels.with_classes(class_ids))

    # From here on, the project's images come first and the folder's follow.
    both = Dataset.concatenate([*old.values(), new])
    old_sides = [split for split, dataset in old.items() for _ in range(len(dataset))]
    sides = dict(enumerate(old_sides))
    own_sides = [split for split, dataset in own_splits.items() for _ in range(len(dataset))]
    given = dict(enumerate(own_sides, len(old_sides)))

    originals = _originals(both, len(old_sides))
    kept = KeptDecisions(data_file)

    def fixed(labels: Instances, original: int) -> Instances:
        decisions = kept.of_image(image_key(both.images.name(original), data_file))
        return with_fixes(labels, decisions, both.labels[original], names, both.shapes)

    corrections = _corrections(both, originals, len(old_sides), choices, class_ids, fixed)
    fresh = {index: side for index, side in given.items() if index not in originals}
    is_split = len(found.splits) > 1
    placed = _place(both, sides, fresh, choices, is_split, seed) if fresh else {}
    _log_counts(list(placed.values()), len(corrections), names[len(old_names) :])
    left_out = [f"{both.images.name(index)}: {COPY_OF_SCORED}" for index in fresh if index not in placed]
    if left_out:
        _log.info("Left out %d images that must not be scored, each %s", len(left_out), COPY_OF_SCORED)

    placed |= {index: sides[originals[index]] for index in corrections}
    labels = Labels(corrections.get(index, each) for index, each in enumerate(both.labels))
    dataset = replace(both, labels=labels)
    splits = {
        split: dataset.pick(sorted(index for index, side in placed.items() if side == split))
        for split in sorted(set(placed.values()))
    }
    replaced = {both.images.name(originals[index]): both.images.name(index) for index in corrections}
    return Additions(splits, replaced, names, [*found.left_out, *left_out])


def _log_counts(sides: list[str], corrected: int, new_names: Sequence[str]) -> None:
    if sides or corrected:
        parts = [f"{sides.count(TRAIN)} more images to train on", f"{sides.count(VALID)} more to score"]
        parts += [f"{sides.count(TEST)} more to test"] if TEST in sides else []
        parts += [f"corrected labels for {corrected}"] if corrected else []
        classes = f"new classes: {list_names(new_names)}" if new_names else "no new class"
        _log.info("Data: %s; %s", ", ".join(parts), classes)


def _project_class_ids(new: Dataset, old_names: tuple[str, ...]) -> tuple[np.ndarray, tuple[str, ...]]:
    """Returns the project's class id for each one of the folder, and all of the project's names."""
    used = set(new.labels.all.class_ids.tolist())
    if not new.names:
        if used:
            _log.info(
                "The folder names no classes, so its ids are taken for the project's; --names changes that"
            )
        count = max(len(old_names), max(used, default=0) + 1)
        return np.arange(count), (*old_names, *map(str, range(len(old_names), count)))

    names = list(old_names)
    class_ids = np.full(len(new.names), len(old_names))
    unused = []
    respelt = []
    for own_id, (name, match) in enumerate(zip(new.names, join_names(new.names, old_names), strict=True)):
        if match is not None:
            class_ids[own_id] = match
            respelt += [f"{name} as {old_names[match]}"] if name != old_names[match] else []
        elif own_id in used:
            class_ids[own_id] = len(names)
            names.append(name)
        else:
            unused.append(name)
    if respelt:
        _log.info("Took the folder's class %s; another name would keep it apart", list_names(respelt))
    if unused:
        _log.info("Left out the classes that no label uses: %s", list_names(unused))
    return class_ids, tuple(names)


def _originals(both: Dataset, old_count: int) -> dict[int, int]:
    """For each of the folder's images that is in the project or earlier in the folder, that one."""
    with closing(ScanCache()) as cache:
        scan = Scan(cache=cache)
        digests = scan_images(both, 3, scan)["pixels"].tolist()
    scan.faults.raise_any()
    firsts = {each: index for index, each in reversed(list(enumerate(digests)))}
    namesakes = defaultdict(list)
    for index in range(old_count):
        namesakes[photo_name(both.images.name(index))].append(index)

    originals = {}
    for index in range(old_count, len(both)):
        candidates = namesakes[photo_name(both.images.name(index))]
        if firsts[digests[index]] != index:
            originals[index] = firsts[digests[index]]
        elif len(candidates) == 1 and _is_resaved(both.images.values(index), both.images.values(*candidates)):
            originals[index] = candidates[0]
    return originals


def _is_resaved(one: np.ndarray, other: np.ndarray) -> bool:
    """Whether two images differ only as by a labelling tool that compresses them again."""
    if one.shape != other.shape or not one.dtype == other.dtype == np.uint8:
        return False
    height, width, _ = one.shape
    difference = (one.astype(np.float32) - other) @ _LUMA
    blocks = (width // _JPEG_BLOCK + 1, height // _JPEG_BLOCK + 1)
    largest = np.abs(cv2.resize(difference, blocks, interpolation=cv2.INTER_AREA)).max()
    return bool(
        largest < _RESAVING_LEVELS and np.abs(difference).mean() < min(one.std() / 8, _RESAVING_LEVELS)
    )


def _corrections(
    both: Dataset,
    originals: Mapping[int, int],
    old_count: int,
    choices: Choices,
    known_classes: np.ndarray,
    fixed: Callable[[Instances, int], Instances],
) -> dict[int, Instances]:
    """The labels of those of the folder's images that are to replace the project's.

    Args:
        fixed: Makes in the folder's labels the fixes that the project's image of that index has had.
    """
    corrections = {}
    seen: dict[int, int] = {}
    conflicts = []
    refused_drafts = 0
    unfixed = 0
    for index, original in originals.items():
        labels, old = both.labels[index], both.labels[original]
        first = seen.setdefault(original, index if original < old_count else original)
        if first != index:
            conflicts += [] if _are_same(both.labels[first], labels) else [both.images.name(index)]
        elif labels.drafted_by is not None and old.drafted_by is None:
            refused_drafts += not _are_same(old, labels)
        elif not len(labels) and choices.unlabelled == "background":
            conflicts += [both.images.name(index)] if len(old) else []  # it may only lack its label file
        else:
            fixed_labels = fixed(labels, original)
            unfixed += not _are_same(labels, fixed_labels)
            labels = _with_unseen_boxes(fixed_labels, old, known_classes)
            if _is_correction(both, index, labels, old, choices.reviewed):
                corrections[index] = labels
    if skipped := len(originals) - len(corrections):
        _log.info("Skipped duplicates: %d", skipped)
    if refused_drafts:
        _log.info("Kept a person's labels of %d images, for which the folder has a model's", refused_drafts)
    if unfixed:
        _log.info("Kept what `jaxnet fix` changed in %d images, which the folder still has unfixed", unfixed)
    if conflicts:
        cause = f"{len(conflicts)} skipped duplicates have other labels than the copy that is kept"
        warn(
            f"{cause}, starting with this; to change them, add each image once, with its label file",
            conflicts[0],
        )
    return corrections


def _are_same(first: Instances, second: Instances) -> bool:
    if not first.has_boxes:
        return np.array_equal(first.class_ids, second.class_ids)
    return are_same_boxes(first.counted, second.counted)


def _with_unseen_boxes(labels: Instances, old: Instances, known_classes: np.ndarray) -> Instances:
    """Keeps what the folder could not hold: ignored objects, and classes of which it has no word."""
    if not (old.has_boxes and len(old)):
        return labels
    is_unseen = np.where(old.is_ignored, not labels.is_ignored.any(), ~np.isin(old.class_ids, known_classes))
    is_redrawn = pairwise_iou(old.xyxy, labels.xyxy).max(axis=1, initial=0) > _SAME_OBJECT_IOU
    kept = old[is_unseen & ~is_redrawn]
    return Instances.concatenate([labels, kept]) if len(kept) else labels


def _is_correction(both: Dataset, index: int, labels: Instances, old: Instances, reviewed: bool) -> bool:
    if old.drafted_by is not None:
        return reviewed or not is_unchanged(old.xyxy, old.class_ids.tolist(), figures_of(old), both, index)
    ignores_others = labels.is_ignored.any() and not are_same_boxes(old.ignored, labels.ignored)
    return bool(ignores_others) or not _are_same(old, labels)


def _place(
    both: Dataset,
    sides: Mapping[int, str],
    fresh: Mapping[int, str],
    choices: Choices,
    is_split: bool,
    seed: int,
) -> dict[int, str]:
    """The side of each new image. One that may only be trained on, but copies a scored image, gets none.

    Args:
        sides, fresh: The sides of the project's images, and those that the folder gives its new ones.
        is_split: Whether the folder has a split of its own.
    """
    likeness = related_images(both, has_several_sources=True)
    has_no_choice = choices.unassigned == TRAIN and not is_split
    only_train = {index for index in fresh if has_no_choice or index in both.labels.drafts}
    placed = _sides_of_relatives(likeness.links, sides, fresh, only_train)
    if following := len(placed.keys() - only_train):
        _log.info("Split: %d images join the side of their copies or neighbouring frames", following)

    free = [index for index in fresh if index not in placed and index not in only_train]
    if is_split:
        placed |= {index: fresh[index] for index in free}
    elif choices.unassigned == VALID:
        placed |= dict.fromkeys(free, VALID)
    elif free:
        by_side = {side: [index for index in sides if sides[index] == side] for side in (TRAIN, VALID)}
        trained, scored = (set().union(*classes_of(both, own).values()) for own in by_side.values())
        count = sum(map(len, by_side.values()))
        share = len(by_side[VALID]) / count
        valid = choose_valid(classes_of(both, free), likeness, share, seed, count, trained & scored).valid
        placed |= dict.fromkeys(free, TRAIN) | dict.fromkeys(valid, VALID)

    close_links = (link for link in likeness.links if link.tie >= Tie.CLOSE)
    copies = {link.second for link in close_links if sides.get(link.first, TRAIN) != TRAIN}
    for index in only_train:
        if placed.pop(index, TRAIN) == TRAIN or index not in copies:
            placed[index] = TRAIN
    log_drafts(len(placed.keys() & both.labels.drafts.keys()))
    return placed


def _sides_of_relatives(
    links: Sequence[Link], sides: Mapping[int, str], fresh: Mapping[int, str], only_train: set[int]
) -> dict[int, str]:
    """The new images that are linked with the project's, or with one that must be trained on.

    A group may reach several sides, as the blocks of one clip do. An image then follows its own closest link
    into the project, and without one it is trained on.
    """
    closest: dict[int, str] = {}
    for link in links:
        if link.first in sides:
            closest.setdefault(link.second, sides[link.first])
    placed: dict[int, str] = {}
    for group in connected(fresh, links):
        reached = {closest[index] for index in group if index in closest}
        if not only_train.isdisjoint(group):
            reached.add(TRAIN)
        if len(reached) == 1:
            placed |= dict.fromkeys(group, *reached)
        elif reached:
            placed |= {index: closest.get(index, TRAIN) for index in group}
    return placed
