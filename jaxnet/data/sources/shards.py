"""Sets in tar shards. They are read in place, and nothing is extracted."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

from jaxnet.data.dataset import Dataset, Images, LabelRequirements, Labels, file_stamp
from jaxnet.data.scan import Scan
from jaxnet.data.sources.image_files import classes_of_paths, refuse_many_unlabelled, warn_of_unlabelled
from jaxnet.errors import Faults, JaxnetError, warn
from jaxnet.formats import limits
from jaxnet.formats.datafile import DataFile
from jaxnet.formats.files import lines_of
from jaxnet.formats.instances import NO_INSTANCES, Instances
from jaxnet.formats.labels import SIDECAR_SUFFIX, label_places, parse_labels, parse_sidecar
from jaxnet.formats.shards import Member, list_members, read_member
from jaxnet.image.decoding import IMAGE_SUFFIXES

_NO_PHOTO = {"seg", "mask", "depth", "label", "labels"}


class _Sample(NamedTuple):
    """An image in a shard, and the members that label it."""

    shard: Path
    image: Member
    boxes: Member | None
    sidecar: Member | None
    class_id: Member | None

    def path(self, member: Member) -> str:
        return f"{self.shard}/{member.name}"

    def read(self, member: Member) -> bytes:
        limits.TEXT_BYTES.enforce(member.size, "the label", self.path(member))
        return read_member(self.shard, member)

    def lines(self, member: Member) -> Iterator[tuple[int, str]]:
        return lines_of(self.read(member), self.path(member), "label")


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


def read_packed(
    shards: Sequence[Path], data: DataFile, wanted: LabelRequirements, unlabelled: str | None, scan: Scan
) -> Dataset:
    """Reads a set of shards. An image's boxes are in the `.txt` member of its name, its class in `.cls`.

    Args:
        data: Says which shapes the labels have.
        unlabelled: Whether images without a `.txt` are `background` or to `skip`, if the user has said so.
    """
    samples, shard_sizes = _list_samples(shards, scan.faults)
    images = PackedImages([(sample.shard, sample.image) for sample in samples], shard_sizes)
    box_members = [sample.boxes for sample in samples]
    image_names = [images.name(index) for index in range(len(images))]
    has_boxes = any(box_members)
    if any(sample.class_id for sample in samples) and not (wanted.boxes and has_boxes):
        labels = Labels(scan.each("labels", partial(_read_class, wanted.classes), samples, NO_INSTANCES))
        return Dataset(images, labels, boxes=False, names=wanted.names)
    if wanted.boxes or (wanted.boxes is None and has_boxes):
        if not unlabelled:
            without = [name for name, member in zip(image_names, box_members, strict=True) if not member]
            refuse_many_unlabelled(without, len(samples))
            warn_of_unlabelled(image_names, box_members, shards[0].parent, ".txt")
        read = partial(_read_boxes, data, wanted.classes, scan)
        labels = Labels(scan.each("labels", read, samples, NO_INSTANCES))
        dataset = Dataset(images, labels, boxes=True, names=wanted.names, shapes=data.shapes)
        if unlabelled == "skip":
            return dataset.pick([index for index, member in enumerate(box_members) if member])
        return dataset
    labels, names = classes_of_paths(image_names, shards[0], wanted, scan.faults)
    return Dataset(images, labels, boxes=False, names=names)


def _list_samples(shards: Sequence[Path], faults: Faults) -> tuple[list[_Sample], list[int]]:
    """Returns the samples of all shards that can be read, and how many each of those has."""
    samples = []
    shard_sizes = []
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
            boxes = _find_label_member(image, ".txt", by_name)
            sidecar = by_name.get(boxes.name.lower().removesuffix(".txt") + SIDECAR_SUFFIX) if boxes else None
            samples.append(_Sample(shard, image, boxes, sidecar, _find_label_member(image, ".cls", by_name)))
    if not samples:
        faults.raise_any()
    return samples, shard_sizes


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


def _read_boxes(data: DataFile, classes: int | None, scan: Scan, sample: _Sample) -> Instances:
    member = sample.boxes
    if member is None:
        return NO_INSTANCES

    def parse() -> Instances:
        return parse_labels(
            sample.lines(member), sample.path(member), classes, data.shapes, data.point_values
        )

    if data.shapes:  # the cache keeps only boxes
        boxes = parse()
    else:
        boxes = scan.recall_labels(lambda: f"{file_stamp(sample.shard)} {member} {classes}", parse)
    if sample.sidecar is None:
        return boxes
    return parse_sidecar(
        sample.read(sample.sidecar), boxes, sample.path(sample.sidecar), classes, data.shapes
    )


def _read_class(classes: int | None, sample: _Sample) -> Instances:
    member = sample.class_id
    text = " ".join(line for _, line in sample.lines(member)) if member else ""
    classes = classes or limits.UNNAMED_CLASSES.most
    if not re.fullmatch(r"\d{1,9}", text) or int(text) >= classes:
        message = f"needs a .cls member that holds one class number below classes={classes}"
        raise JaxnetError(message, sample.path(member or sample.image), kind="class member")
    return Instances.of_image(int(text))
