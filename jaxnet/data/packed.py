"""Sets in tar shards. They are read in place, and nothing is extracted."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from jaxnet.data.dataset import Dataset, Images, Labels, Wanted, file_stamp, whole_image
from jaxnet.data.loose import classes_of_paths, warn_of_unlabelled
from jaxnet.errors import JaxnetError
from jaxnet.formats.files import lines_of
from jaxnet.formats.labels import label_places, parse_labels
from jaxnet.formats.shards import Member, list_members, read_member
from jaxnet.vision.image import IMAGE_SUFFIXES


@dataclass(frozen=True)
class PackedImages(Images):
    members: Sequence[tuple[Path, Member]]
    sizes: Sequence[int]

    def __len__(self) -> int:
        return len(self.members)

    def name(self, index: int) -> str:
        shard, member = self.members[index]
        return f"{shard}/{member.name}"

    def read(self, index: int) -> bytes:
        return read_member(*self.members[index])

    def stamp(self, index: int) -> str:
        shard, member = self.members[index]
        return f"{file_stamp(shard)} {member.offset}"

    @property
    def shard_sizes(self) -> Sequence[int]:
        return self.sizes


def read_packed(shards: Sequence[Path], wanted: Wanted) -> Dataset:
    """An image's boxes are in the `.txt` member of its name, and its class in the `.cls` member."""
    members, sizes = [], []
    labels: dict[str, list[Member | None]] = {".txt": [], ".cls": []}
    for shard in shards:
        listed = [
            member for member in list_members(shard) if not os.path.basename(member.name).startswith(".")
        ]
        named = {member.name.lower(): member for member in listed}
        found = [member for member in listed if member.name.lower().endswith(tuple(IMAGE_SUFFIXES))]
        if not found:
            raise JaxnetError("the shard holds no images; remove it from the set", shard)
        members += [(shard, member) for member in found]
        sizes.append(len(found))
        for suffix, column in labels.items():
            column += [
                next((named[n] for n in _label_names(m.name, suffix) if n in named), None) for m in found
            ]
    images = PackedImages(members, sizes)
    names = [images.name(index) for index in range(len(images))]

    def contents(suffix: str) -> Iterator[tuple[list[tuple[int, str]], str]]:
        for (shard, _), member, image in zip(members, labels[suffix], names, strict=True):
            place = f"{shard}/{member.name}" if member else image
            yield lines_of(read_member(shard, member) if member else b"", place, "label"), place

    if any(labels[".cls"]) and not (wanted.boxes and any(labels[".txt"])):
        return Dataset(
            images,
            Labels(_class_row(*each, wanted.classes) for each in contents(".cls")),
            False,
            wanted.names,
        )
    if wanted.boxes or (wanted.boxes is None and any(labels[".txt"])):
        warn_of_unlabelled(names, labels[".txt"], shards[0].parent, ".txt")
        rows = (parse_labels(*each, wanted.classes) for each in contents(".txt"))
        return Dataset(images, Labels(rows), True, wanted.names)
    return Dataset(images, *classes_of_paths(names, shards[0], wanted))


def _label_names(image: str, suffix: str) -> Iterator[str]:
    """As for loose files, and then by WebDataset's rule that a name ends at its first dot."""
    folder, slash, name = image.lower().rpartition("/")
    yield from label_places(image.lower(), suffix)
    yield f"{folder}{slash}{name.partition('.')[0]}{suffix}"


def _class_row(lines: list[tuple[int, str]], place: str, classes: int | None) -> np.ndarray:
    if len(lines) != 1 or not lines[0][1].isdecimal() or int(lines[0][1]) >= (classes or np.inf):
        raise JaxnetError(f"needs a .cls member that holds one class number below classes={classes}", place)
    return whole_image(int(lines[0][1]))
