"""Sets in tar shards. They are read in place, and nothing is extracted."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from jaxnet.data.dataset import Dataset, Images, LabelRequirements, Labels, file_stamp
from jaxnet.data.scan import Scan
from jaxnet.data.sources.image_files import classes_of_paths, warn_of_unlabelled
from jaxnet.errors import Faults, JaxnetError, warn
from jaxnet.formats import limits
from jaxnet.formats.files import lines_of
from jaxnet.formats.instances import NO_INSTANCES, Instances
from jaxnet.formats.labels import label_places, parse_labels
from jaxnet.formats.shards import Member, list_members, read_member
from jaxnet.image.decoding import IMAGE_SUFFIXES

_NO_PHOTO = {"seg", "mask", "depth", "label", "labels"}

Lines = list[tuple[int, str]]  # each with its number
# Takes the lines, their file, and the class count.
LabelParser = Callable[[Lines, str, int | None], Instances]


@dataclass(frozen=True)
class PackedImages(Images):
    """Images as `(shard, member)`, with the number of images in each shard."""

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
        return f"{file_stamp(shard)} {member}"

    @property
    def shard_sizes(self) -> Sequence[int]:
        return self.sizes


def read_packed(shards: Sequence[Path], wanted: LabelRequirements, scan: Scan) -> Dataset:
    """Reads a set of shards. An image's boxes are in the `.txt` member of its name, its class in `.cls`."""
    images, box_members, class_members = _list_samples(shards, scan.faults)
    image_names = [images.name(index) for index in range(len(images))]
    has_boxes = any(box_members)
    if any(class_members) and not (wanted.boxes and has_boxes):
        labels = _read_labels(images, class_members, _parse_class, wanted.classes, scan)
        return Dataset(images, labels, boxes=False, names=wanted.names)
    if wanted.boxes or (wanted.boxes is None and has_boxes):
        warn_of_unlabelled(image_names, box_members, shards[0].parent, ".txt")
        labels = _read_labels(images, box_members, parse_labels, wanted.classes, scan)
        return Dataset(images, labels, boxes=True, names=wanted.names)
    labels, names = classes_of_paths(image_names, shards[0], wanted, scan.faults)
    return Dataset(images, labels, boxes=False, names=names)


def _list_samples(
    shards: Sequence[Path], faults: Faults
) -> tuple[PackedImages, list[Member | None], list[Member | None]]:
    """Returns the images of all shards that can be read, and each image's `.txt` and `.cls` member."""
    image_members = []
    shard_sizes = []
    box_members = []
    class_members = []
    for shard in shards:
        try:
            members = list_members(shard)
        except JaxnetError as error:
            faults.add(error)
            continue
        members = [member for member in members if not os.path.basename(member.name).startswith(".")]
        by_name = {member.name.lower(): member for member in members}
        images = _photos(members, by_name, shard)
        if not images:
            message = "the shard holds no images; remove it from the set"
            faults.add(JaxnetError(message, shard, kind="empty shard"))
        shard_sizes.append(len(images))
        for image in images:
            image_members.append((shard, image))
            box_members.append(_find_label_member(image, ".txt", by_name))
            class_members.append(_find_label_member(image, ".cls", by_name))
    if not image_members:
        faults.raise_any()
    return PackedImages(image_members, shard_sizes), box_members, class_members


def _photos(members: list[Member], by_name: dict[str, Member], shard: Path) -> list[Member]:
    """The images, without those that WebDataset adds to a sample as `x.seg.png` or `x.depth.png`."""
    images = [member for member in members if member.name.lower().endswith(tuple(IMAGE_SUFFIXES))]
    samples: dict[Member, list[Member]] = defaultdict(list)
    for image in images:
        label = _find_label_member(image, ".cls", by_name) or _find_label_member(image, ".txt", by_name)
        samples[label or image].append(image)
    photos = [min(sample, key=_rank_as_photo) for sample in samples.values()]
    if len(photos) < len(images):
        sample = next(sample for sample in samples.values() if len(sample) > 1)
        photo, other, *_ = sorted(sample, key=_rank_as_photo)
        cause = f"samples have several images, so {len(images) - len(photos)} are left out"
        warn(f"{cause}: {photo.name} is taken for the photo, and not {other.name}", shard)
    return photos


def _rank_as_photo(image: Member) -> tuple[bool, int, bool]:
    """The lowest is likeliest: it has no word such as `mask`, then the plainest name, then it is no PNG."""
    _, *endings = os.path.basename(image.name).lower().split(".")
    return not _NO_PHOTO.isdisjoint(endings), len(endings), endings[-1] == "png"


def _find_label_member(image: Member, suffix: str, by_name: dict[str, Member]) -> Member | None:
    """Looks as for a loose file, and then by WebDataset's rule that a stem ends at its first dot."""
    path = image.name.lower()
    for candidate in label_places(path, suffix):
        if candidate in by_name:
            return by_name[candidate]
    folder, slash, name = path.rpartition("/")
    stem, _, _ = name.partition(".")
    return by_name.get(f"{folder}{slash}{stem}{suffix}")


def _read_labels(
    images: PackedImages, members: list[Member | None], parse: LabelParser, classes: int | None, scan: Scan
) -> Labels:
    """Parses each image's label member. A missing one is parsed as empty."""

    def read(index: int) -> Instances:
        shard, _ = images.members[index]
        member = members[index]
        if member is None:
            return parse([], images.name(index), classes)
        path = f"{shard}/{member.name}"
        limits.TEXT_BYTES.enforce(member.size, "the label", path)

        def parse_member() -> Instances:
            lines = lines_of(read_member(shard, member), path, "label")
            return parse(list(lines), path, classes)

        if parse is _parse_class:
            return parse_member()
        return scan.recall_labels(lambda: f"{file_stamp(shard)} {member} {classes}", parse_member)

    return Labels(scan.each("labels", read, range(len(images)), NO_INSTANCES))


def _parse_class(lines: Lines, path: str, classes: int | None) -> Instances:
    text = " ".join(line for _, line in lines)
    if not re.fullmatch(r"\d{1,9}", text) or (classes and int(text) >= classes):
        message = f"needs a .cls member that holds one class number below classes={classes}"
        raise JaxnetError(message, path, kind="class member")
    return Instances.of_image(int(text))
