"""The files of a set, and what its descriptions and lists say of them."""

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from jaxnet.data.dataset import TRAIN
from jaxnet.data.reading.descriptions import ClassLists, Description, warn_of_missing
from jaxnet.data.reading.given_splits import Members, members_by_folders
from jaxnet.data.reading.image_index import ImageIndex, find_split_lists, read_image_list
from jaxnet.data.reading.inventory import Inventory, kind_of
from jaxnet.data.reading.left_out import ReadingLog
from jaxnet.data.reading.options import Choices
from jaxnet.data.sources.entries import LABEL_SUFFIXES


@dataclass(frozen=True)
class Contents:
    """A set of loose files, before its labels are read.

    Attributes:
        source: The folder or file that the user named.
        label_files: The label-like files that are no lists of images.
        described: What the descriptions put in each split.
        listed: What other lists put in each split.
    """

    source: Path
    inventory: Inventory
    index: ImageIndex
    descriptions: list[Description]
    class_lists: ClassLists
    label_files: list[str]
    described: Members
    listed: Members

    def is_described(self, image: str) -> bool:
        """Whether a description would have named the image, were it to be used."""
        return not self._described_folders.isdisjoint(["", *map(str, Path(image).parents)])

    @cached_property
    def _described_folders(self) -> set[str]:
        """A description that was itself given speaks for all folders, which "" stands for."""
        return {each.folder if self.source.is_dir() else "" for each in self.descriptions if each.sources}


def gather_contents(
    source: Path, inventory: Inventory, descriptions: list[Description], choices: Choices, log: ReadingLog
) -> Contents:
    """Follows the descriptions and the lists, which may lead outside the folder."""
    described, own_lists = _follow(descriptions, inventory, log)
    index = ImageIndex(inventory, log.top)
    for description, split, file in own_lists:
        described.add(split, read_image_list(file, index), description)
    lists = {file for _, _, file in own_lists}

    listed = Members()
    if source.is_dir():
        unread = [file for file in inventory.of_kind("labels") if file not in lists]
        for file, split in find_split_lists(unread, index).items():
            listed.add(split, read_image_list(file, index), file)
            lists.add(file)
    index.announce_move()

    if not inventory.of_kind("images"):
        inventory.add_images_near([file for file in inventory.of_kind("labels") if file not in lists])
    if kind_of(source.name) != "labels" or source.is_dir() or own_lists:
        inventory.add_labels_near_images()
    label_files = [file for file in inventory.of_kind("labels") if file not in lists]
    class_lists = ClassLists(inventory.of_kind("class lists"), descriptions, choices)
    log.use(lists)
    log.use(description.file for description in descriptions)
    index = ImageIndex(inventory, log.top)
    return Contents(source, inventory, index, descriptions, class_lists, label_files, described, listed)


def _follow(
    descriptions: list[Description], inventory: Inventory, log: ReadingLog
) -> tuple[Members, list[tuple[str, str, str]]]:
    """Returns the files that the descriptions name, and `(description, split, list)` for each list."""
    described = Members()
    lists = []
    files = [*(each.file for each in descriptions), *inventory.of_kind("images")] if descriptions else []
    by_folders = members_by_folders({file: os.path.dirname(file) for file in files})
    for description in descriptions:
        warn_of_missing(description)
        if "images" in description.data:
            inventory.add_tree(description.data.path("images").absolute(), log)
        for split, paths in _sources(description, by_folders).items():
            for path in paths:
                if path.is_dir():
                    described.add(split, inventory.add_tree(path, log), description.file)
                elif path.suffix.lower() in LABEL_SUFFIXES or kind_of(path.name) == "images":
                    described.add(split, [inventory.add(path)], description.file)
                else:
                    lists.append((description.file, split, inventory.add(path)))
                    inventory.add_images_of_voc_list(path)
    return described, lists


def _sources(description: Description, by_folders: Members) -> dict[str, list[Path]]:
    """CVAT calls all of a task `train`, even one that was unpacked as `val` beside another as `train`."""
    own_splits = by_folders.splits_of([description.file])
    if own_splits and TRAIN in by_folders.splits and description.sources.keys() == {TRAIN}:
        return {own_splits.pop(): description.sources[TRAIN]}
    return description.sources
