"""The split that a set gives each image: by a description, by lists, by label files or by folders."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Container, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache

from jaxnet.data.dataset import TEST, TRAIN, VALID
from jaxnet.data.reading.inventory import is_only_a_split, split_in_name, split_in_path, stem_of
from jaxnet.data.reading.left_out import ReadingLog, Reason
from jaxnet.data.reading.options import Choices
from jaxnet.errors import JaxnetError, warn
from jaxnet.formats.annotations import Annotation
from jaxnet.formats.class_names import list_names


@dataclass
class Members:
    """The images and label files of each split, by one kind of evidence.

    Attributes:
        sources: The files or folders that say so, for messages.
    """

    splits: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    sources: list[str] = field(default_factory=list)

    def add(self, split: str, files: Collection[str], source: str) -> None:
        if files:
            self.splits[split].update(files)
            if source not in self.sources[-1:]:
                self.sources.append(source)

    def splits_of(self, files: Sequence[str]) -> set[str]:
        return {split for split, members in self.splits.items() if not members.isdisjoint(files)}


def members_by_label_files(annotations: Mapping[str, Sequence[Annotation]]) -> Members:
    """By CVAT's subsets, and by names such as `instances_val.json`."""
    members = Members()
    split_in = cache(split_in_name)
    for image, own in annotations.items():
        for annotation in own:
            if annotation.is_sidecar:
                continue
            if split := split_in(annotation.subset) or split_in(stem_of(annotation.file)):
                members.add(split, [image], annotation.file)
    return members


def members_by_folders(folders: Mapping[str, str]) -> Members:
    """By the folder of each image, below the one that all share.

    A folder such as `test_site` is no split, unless there is one for training too.
    """
    distinct = set(folders.values())
    shared = os.path.commonpath(list(distinct)) if distinct else ""
    below = {folder: folder.removeprefix(shared) for folder in distinct}
    splits = {folder: split_in_path(below[folder]) for folder in distinct}
    has_train = TRAIN in splits.values()
    is_plain = {folder: any(map(is_only_a_split, below[folder].split(os.sep))) for folder in distinct}
    members = Members()
    for image, folder in folders.items():
        if (split := splits[folder]) and (has_train or is_plain[folder]):
            members.add(split, [image], "the folders")
    return members


def assign_splits(
    files_by_image: Mapping[str, Sequence[str]],
    evidence: Sequence[Members],
    is_described: Callable[[str], bool],
    choices: Choices,
    log: ReadingLog,
    without_boxes: Container[str] = (),
) -> dict[str, str]:
    """Returns the split of each image that is kept. All are `train` if the set gives no split.

    Args:
        files_by_image: Each image's own path and those of its label files.
        evidence: The strongest first, which is that of the descriptions.
        is_described: Whether a description covers the image, which it then leaves out by not naming it.
        without_boxes: A test split of only such images is left out.
    """
    named, sources = _named_splits(files_by_image, evidence, is_described)
    present = set().union(*named.values())
    unnamed = [image for image in files_by_image if image not in named]
    if TRAIN not in present and not any(map(is_described, unnamed)):
        named |= {image: {TRAIN} for image in unnamed}
        unnamed = []
    has_labelled_test = any(TEST in own and image not in without_boxes for image, own in named.items())
    for_scoring = TEST if has_labelled_test and VALID not in present else VALID
    test_prevails = has_labelled_test and {TRAIN} in named.values()
    splits = {image: _one_split(own, for_scoring, test_prevails) for image, own in named.items()}
    if TRAIN not in splits.values():
        splits = {
            image: TEST if own == {TEST} and VALID in present else TRAIN for image, own in named.items()
        }
    has_own_split = VALID in splits.values()

    if has_own_split:
        shown = [log.shown(source) for source in sources]
        log.note("Split", f"by {list_names(shown)}{'; test serves as valid' if for_scoring == TEST else ''}")
        _warn_of_overlap(named, for_scoring, sources)
    for image in unnamed:
        is_listed_set = is_described(image) or (has_own_split and any(map(_is_list, sources)))
        choice = choices.unassigned or ("skip" if is_listed_set else None if has_own_split else TRAIN)
        if choice is None:
            cause = f"{len(unnamed)} images, such as this, are in neither train nor valid"
            raise JaxnetError(
                f"{cause}; say where they go with `--unassigned train`, `valid` or `skip`", image
            )
        if choice == "skip":
            log.leave_out(Reason.UNASSIGNED, [image])
        else:
            splits[image] = choice
    test = [image for image, split in splits.items() if split == TEST]
    if all(image in without_boxes for image in test):
        log.leave_out(Reason.TEST, test)
        splits = {image: split for image, split in splits.items() if split != TEST}
    return {image: splits[image] for image in files_by_image if image in splits}


def _named_splits(
    files_by_image: Mapping[str, Sequence[str]],
    evidence: Sequence[Members],
    is_described: Callable[[str], bool],
) -> tuple[dict[str, set[str]], list[str]]:
    """Returns the splits that the strongest evidence names for each image, and the sources that served.

    A description has the last word on the splits that it has.
    """
    named: dict[str, set[str]] = {}
    sources: list[str] = []
    described = set(evidence[0].splits)
    for members in evidence:
        earlier_count = len(named)
        for image, files in files_by_image.items():
            if image not in named:
                closed = described if members is not evidence[0] and is_described(image) else set()
                if own := members.splits_of(files) - closed:
                    named[image] = own
        if len(named) > earlier_count:
            sources += members.sources
    return named, list(dict.fromkeys(sources))


def _one_split(named: set[str], for_scoring: str, test_prevails: bool) -> str:
    """An image that is named for training and for scoring is only scored."""
    if for_scoring in named:
        return VALID
    return TEST if named == {TEST} or (TEST in named and test_prevails) else TRAIN


def _warn_of_overlap(named: Mapping[str, set[str]], for_scoring: str, sources: list[str]) -> None:
    in_both = [image for image, own in named.items() if {TRAIN, for_scoring} <= own]
    is_by_design = any(re.search("train.?val", stem_of(source).lower()) for source in sources)
    if in_both and not is_by_design:
        warn(f"{len(in_both)} images, such as this, are in both splits, and are only scored", in_both[0])


def _is_list(source: str) -> bool:
    return source.lower().endswith(".txt")
