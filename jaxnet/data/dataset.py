"""A set of labelled images, wherever it is stored, and a set that is a pair of arrays."""

import copy
import itertools
import os
import zlib
from abc import ABC, abstractmethod
from array import array
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from jaxnet.errors import JaxnetError, StrPath, combined
from jaxnet.formats import limits
from jaxnet.formats.figures import figures_of
from jaxnet.formats.files import read_bytes
from jaxnet.formats.instances import NO_INSTANCES, Instances
from jaxnet.formats.shape_kind import ShapeKind
from jaxnet.image.decoding import decode_image, decode_values, image_size
from jaxnet.image.deep_pixels import PixelRange

SPLITS = TRAIN, VALID, TEST = "train", "valid", "test"

_IMAGES_PER_CHUNK = 4096


class Images(ABC):
    """Encoded images by index. Threads may call any method."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def name(self, index: int) -> str:
        """The image's name for messages, which ends in its file type."""

    @abstractmethod
    def read(self, index: int) -> bytes: ...

    @abstractmethod
    def stamp(self, index: int) -> str:
        """A cache key that differs from any other image's, and changes when the image does."""

    @property
    def shard_sizes(self) -> Sequence[int]:
        """The number of images in each shard, in stored order."""
        return [len(self)]

    def decode(self, index: int, channels: int, pixel_range: PixelRange | None = None) -> np.ndarray:
        return decode_image(self.read(index), self.name(index), channels, pixel_range)

    def values(self, index: int) -> np.ndarray:
        """The image as uint8 RGB or, if it is deep, with the values that it stores."""
        return decode_values(self.read(index), self.name(index), 3)

    def size(self, index: int) -> tuple[int, int]:
        """The image's `(width, height)`."""
        return image_size(self.read(index), self.name(index))


def file_stamp(path: StrPath) -> str:
    """Returns a cache key for a file, which changes when the file does."""
    try:
        status = os.stat(path)
    except OSError as error:
        message = f"cannot read it: {error.strerror}; put it back, or take it off the list"
        raise JaxnetError(message, path, kind="missing file") from None
    return f"{os.path.abspath(path)} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


@dataclass(frozen=True)
class LooseImages(Images):
    """Images that each have a file of their own."""

    paths: Sequence[str]

    def __len__(self) -> int:
        return len(self.paths)

    def name(self, index: int) -> str:
        return self.paths[index]

    def read(self, index: int) -> bytes:
        return read_bytes(self.paths[index], "image", limits.BULK_BYTES)

    def stamp(self, index: int) -> str:
        return file_stamp(self.paths[index])


@dataclass(frozen=True)
class _GatheredImages(Images):
    """Images that lie in other `Images`, each with its index there."""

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


def _gather(sources: Sequence[tuple[Images, int]]) -> Images:
    """Loose files stay `LooseImages`, so that they can be linked."""
    if all(isinstance(images, LooseImages) for images, _ in sources):
        return LooseImages([images.name(index) for images, index in sources])
    return _GatheredImages(sources)


class Labels:
    """Each image's `Instances`, kept in a few arrays, since there may be millions.

    Attributes:
        all: Those of all images in order, the ignored ones too.
        counts: `[images]`, how many of them each image has.
        drafts: For each image whose labels are a model's draft, by index, that model.
    """

    def __init__(self, each: Iterable[Instances]) -> None:
        self.drafts: dict[int, str] = {}
        counts = array("q")
        chunks = []
        images = iter(each)
        while chunk := list(itertools.islice(images, _IMAGES_PER_CHUNK)):
            for instances in chunk:
                if instances.drafted_by is not None:
                    self.drafts[len(counts)] = instances.drafted_by
                counts.append(len(instances))
            chunks.append(Instances.concatenate(chunk))
        self.all = replace(Instances.concatenate(chunks), drafted_by=None)
        self.counts = np.array(counts, np.int64)
        self._ends = np.cumsum(self.counts)

    def __len__(self) -> int:
        return len(self.counts)

    def __getitem__(self, index: int) -> Instances:
        end = self._ends[index]
        instances = self.all[end - self.counts[index] : end]
        return replace(instances, drafted_by=self.drafts[index]) if index in self.drafts else instances

    def __iter__(self) -> Iterator[Instances]:
        return (self[index] for index in range(len(self)))

    @property
    def image_indices(self) -> np.ndarray:
        """The index of the image that each of `all` belongs to."""
        return np.repeat(np.arange(len(self)), self.counts)

    @property
    def counted(self) -> "Labels":
        """The same images without their ignored instances."""
        result = copy.copy(self)
        if self.all.ignore.any():
            result.all = self.all.counted
            result.counts = np.bincount(self.image_indices[~self.all.is_ignored], minlength=len(self))
            result._ends = np.cumsum(result.counts)
        return result

    def with_classes(self, new_ids: ArrayLike) -> "Labels":
        """Renumbers the classes: `new_ids` has the new id for each old one."""
        return self.with_all(self.all.with_classes(new_ids))

    def with_all(self, changed: Instances) -> "Labels":
        """Replaces `all` by as many others."""
        result = copy.copy(self)
        result.all = changed
        return result

    def checksum(self) -> int:
        """A CRC-32 of the instances that count. Checkpoints store it, so it must not change."""
        counted = self.counted
        rows = counted.all.rows
        if not self.all.has_boxes:
            rows = np.hstack([rows, np.tile(np.array([0.5, 0.5, 1, 1], np.float32), (len(rows), 1))])
        checksum = zlib.crc32(rows.tobytes(), zlib.crc32(counted.counts.data))
        for figure in figures_of(counted.all) if self.all.has_shapes else ():
            for points in figure.outline if figure.keypoints is None else [figure.keypoints]:
                checksum = zlib.crc32(points.astype(np.float32).tobytes(), checksum)
        return checksum


def differ_only_in_case(names: Sequence[str]) -> bool:
    """Whether any two names do, as `A` and `a`. Letter case then counts in matching all of them."""
    return len({name.casefold() for name in names}) < len(set(names))


@dataclass(frozen=True)
class LabelRequirements:
    """What a net asks of a source's labels. None leaves the matter to the source.

    Attributes:
        boxes: True for bounding boxes, False for one class for each image.
        shapes: What the objects must have beside their boxes. With None, any shapes are dropped.
    """

    classes: int | None
    names: tuple[str, ...] | None
    boxes: bool | None
    shapes: ShapeKind | None = None

    def match_classes(self, own: Sequence[str], source: StrPath) -> tuple[np.ndarray, tuple[str, ...]]:
        """Returns the net's class id for each of a source's `own` class names, and the net's names."""
        spelling = str if differ_only_in_case(self.names or ()) else str.casefold
        net_ids = {spelling(name): class_id for class_id, name in enumerate(self.names or ())}
        matches = [net_ids.get(spelling(name)) for name in own]
        if self.names and None not in matches:
            return np.array(matches), self.names

        # Lists such as COCO's are spelt in several ways. Their order decides, if most names confirm it and
        # none contradicts it.
        in_place = [match == position for position, match in enumerate(matches) if match is not None]
        has_same_order = not self.names or (all(in_place) and len(in_place) > len(own) / 2)
        if has_same_order and self.classes in (None, len(own)):
            return np.arange(len(own)), self.names or tuple(own)

        if not self.names:
            cause = f"has {len(own)} classes ({', '.join(own[:8])}), but the net has {self.classes}"
            raise JaxnetError(f"{cause}; make them equal, or list the net's classes in a names file", source)
        cause = "is not in the names file; add it, or correct its spelling"
        unknown = [name for name in own if spelling(name) not in net_ids]
        errors = [
            JaxnetError(f"its class {name!r} {cause}", source, kind="unknown class") for name in unknown
        ]
        raise combined(errors)


@dataclass(frozen=True)
class Dataset:
    """Images with their labels.

    Attributes:
        boxes: Whether the labels are bounding boxes, or else classes of whole images.
        masks: For semantic segmentation, each image's mask file.
        shapes: What the labels have beside their boxes.
    """

    images: Images
    labels: Labels
    boxes: bool
    names: tuple[str, ...] | None
    masks: Sequence[str] = ()
    shapes: ShapeKind | None = None

    @classmethod
    def unlabelled(cls, images: Images) -> "Dataset":
        return cls(images, Labels([NO_INSTANCES] * len(images)), boxes=False, names=None)

    @classmethod
    def concatenate(cls, parts: Sequence["Dataset"]) -> "Dataset":
        """Joins sets that have the same classes and shapes, and no mask files."""
        images = _gather([(part.images, index) for part in parts for index in range(len(part))])
        labels = Labels(each for part in parts for each in part.labels)
        return replace(parts[0], images=images, labels=labels)

    def __len__(self) -> int:
        return len(self.images)

    @property
    def image_names(self) -> list[str]:
        return [self.images.name(index) for index in range(len(self))]

    def ground_truth(self, index: int) -> Any:
        """The image's mask file if the set has masks, and otherwise its `Instances`."""
        return self.masks[index] if self.masks else self.labels[index]

    def first(self, count: int) -> "Dataset":
        return self.pick(range(min(count, len(self))))

    def pick(self, indices: Sequence[int]) -> "Dataset":
        images = _gather([(self.images, index) for index in indices])
        labels = Labels(self.labels[index] for index in indices)
        masks = [self.masks[index] for index in indices] if self.masks else ()
        return replace(self, images=images, labels=labels, masks=masks)

    def without(self, indices: Iterable[int]) -> "Dataset":
        dropped = set(indices)
        return self.pick([index for index in range(len(self)) if index not in dropped]) if dropped else self

    def sample(self, count: int) -> "Dataset":
        """At most `count` of its images, spread evenly."""
        return self.pick(np.linspace(0, len(self) - 1, min(count, len(self))).round().astype(int).tolist())


@dataclass(frozen=True)
class ArrayDataset:
    """A row of `inputs` and of `targets` for each sample. `names` are given if the targets are classes."""

    inputs: np.ndarray
    targets: np.ndarray
    names: tuple[str, ...] | None = None

    def __len__(self) -> int:
        return len(self.targets)

    def first(self, count: int) -> "ArrayDataset":
        return replace(self, inputs=self.inputs[:count], targets=self.targets[:count])

    def checksum(self) -> int:
        inputs_checksum = zlib.crc32(np.ascontiguousarray(self.inputs).data)
        return zlib.crc32(self.targets.tobytes(), inputs_checksum)
