"""Sets of loose image files, labelled by text files, VOC XML, COCO JSON or their own paths."""

import itertools
import os
import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import TypeVar

import numpy as np

from jaxnet.data.dataset import Dataset, Labels, LooseImages, Wanted, whole_image
from jaxnet.data.loader import prefetch
from jaxnet.errors import JaxnetError, StrPath, warn
from jaxnet.formats.coco import read_coco
from jaxnet.formats.files import unquoted
from jaxnet.formats.labels import find_label, read_labels
from jaxnet.formats.voc import read_voc
from jaxnet.vision.image import IMAGE_SUFFIXES

Result = TypeVar("Result")
_CHUNK = 256
_NO_BOXES = np.zeros((0, 5), np.float32)


def files_under(folder: Path) -> list[str]:
    """In name order: the images at any depth, else the shards, else the VOC files."""
    files = []
    for parent, folders, names in os.walk(folder, followlinks=True):
        folders[:] = [name for name in folders if not name.startswith(".")]
        files += [os.path.join(parent, name) for name in names if not name.startswith(".")]
    for suffixes in (tuple(IMAGE_SUFFIXES), (".tar",), (".xml",)):
        if found := sorted(file for file in files if file.lower().endswith(suffixes)):
            return found
    raise JaxnetError("the folder holds no images, shards or VOC files; correct the path", folder)


def read_loose(files: list[str], source: Path, folders: Sequence[Path], wanted: Wanted) -> Dataset:
    if files[0].lower().endswith(".xml"):
        return _read_voc_set(_images_of(files, folders), files, source, wanted)
    if wanted.boxes is not False:
        for suffix in (".txt", ".xml"):
            if any(find_label(file, suffix) for file in files):
                labels = list(_threaded(partial(find_label, suffix=suffix), files))
                warn_of_unlabelled(files, labels, source, suffix)
                if suffix == ".xml":
                    return _read_voc_set(files, labels, source, wanted)
                rows = _threaded(
                    lambda label: read_labels(label, wanted.classes) if label else _NO_BOXES, labels
                )
                return Dataset(LooseImages(files), Labels(rows), True, wanted.names)
        if wanted.boxes:
            return Dataset(LooseImages(files), Labels([_NO_BOXES] * len(files)), True, wanted.names)
    return Dataset(LooseImages(files), *classes_of_paths(files, source, wanted))


def warn_of_unlabelled(images: Sequence[str], labels: Sequence[object], source: StrPath, suffix: str) -> None:
    if missing := [image for image, label in zip(images, labels, strict=True) if label is None]:
        cause = (
            f"no label file for {len(missing)} of the {len(images)} images of {source}, starting with this"
        )
        warn(f"{cause}; they are used as background", os.path.splitext(missing[0])[0] + suffix)


def classes_of_paths(
    files: Sequence[str], source: StrPath, wanted: Wanted
) -> tuple[Labels, bool, tuple[str, ...]]:
    """An image's class is its folder or, as in Darknet, a name that its path contains."""
    parents = [os.path.basename(os.path.dirname(file)) for file in files]
    if not wanted.names:
        own = sorted(set(parents))
        if len(own) < 2:
            raise JaxnetError(
                "its images have no label files, and do not lie in a folder for each class", source
            )
        names = wanted.numbering(own, source)[1]
    else:
        names = wanted.names
    numbers = {name.casefold(): number for number, name in enumerate(names)}
    pattern = re.compile("|".join(map(re.escape, sorted(numbers, key=len, reverse=True))))

    def class_of(file: str, parent: str) -> int:
        if parent.casefold() in numbers:
            return numbers[parent.casefold()]
        found = set(pattern.findall(os.path.basename(file).casefold()) or pattern.findall(parent.casefold()))
        if len(found) != 1:
            cause = (
                f"its name holds the classes {' and '.join(sorted(found))}"
                if found
                else "its name holds no class"
            )
            raise JaxnetError(
                f"{cause}; put it in a folder that is named as its class is in the names file", file
            )
        return numbers[found.pop()]

    return Labels(whole_image(class_of(*pair)) for pair in zip(files, parents, strict=True)), False, names


def read_coco_set(path: Path, folders: Sequence[Path], wanted: Wanted) -> Dataset:
    coco, split = read_coco(path), path.stem.rpartition("_")[2]
    above = path.absolute().parent.parent
    places = folders or [
        base / name
        for base in (path.parent, above)
        for name in ("", "images", split, f"images/{split}", "data")
    ]
    files = []
    for name in map(unquoted, coco.files):
        if not (file := next(filter(os.path.isfile, (os.path.join(place, name) for place in places)), None)):
            raise JaxnetError(
                f"its image {name} was not found; add `images = <folder>` to the .data file", path
            )
        files.append(file)
    numbers, names = wanted.numbering(coco.categories, path)
    labels = Labels(coco.boxes)
    labels.rows[:, 0] = numbers[labels.rows[:, 0].astype(int)]
    return Dataset(LooseImages(files), labels, True, names)


def _read_voc_set(images: list[str], files: Sequence[str | None], source: Path, wanted: Wanted) -> Dataset:
    parsed = list(_threaded(lambda file: read_voc(file) if file else None, files))
    boxes = [name for voc in parsed if voc for name in voc.names]
    own, positions = np.unique(np.array(boxes, str), return_inverse=True)
    labels, names = Labels(voc.boxes if voc else _NO_BOXES for voc in parsed), wanted.names
    if boxes:
        numbers, names = wanted.numbering(own.tolist(), source)
        labels.rows[:, 0] = numbers[positions]
    if difficult := sum(voc.difficult for voc in parsed if voc):
        warn(f"{difficult} objects are marked difficult and, as by Darknet's converter, left out", source)
    return Dataset(LooseImages(images), labels, True, names)


def _images_of(annotations: Sequence[str], folders: Sequence[Path]) -> list[str]:
    """The image of the same name: beside the XML file, or in a folder beside its folder."""
    catalogues: dict[str, dict[str, str]] = {}
    images = []
    for file in annotations:
        home, stem = os.path.dirname(file), os.path.splitext(os.path.basename(file))[0]
        if home not in catalogues:
            above = Path(home).absolute().parent
            others = sorted(
                (p for p in above.iterdir() if p.is_dir()),
                key=lambda p: (p.name.lower() not in ("jpegimages", "images"), p),
            )
            catalogues[home] = {
                image.stem: str(image)
                for place in reversed(folders or [Path(home), *others])
                if not place.name.startswith("Segmentation") and os.access(place, os.R_OK)
                for image in place.iterdir()
                if image.suffix.lower() in IMAGE_SUFFIXES
            }
        if stem not in catalogues[home]:
            raise JaxnetError(
                "no image of this name was found; add `images = <folder>` to the .data file", file
            )
        images.append(catalogues[home][stem])
    return images


def _threaded(function: Callable[..., Result], items: Sequence[object]) -> Iterator[Result]:
    """On a network mount, each small file is mostly waiting."""
    chunks = (items[start : start + _CHUNK] for start in range(0, len(items), _CHUNK))
    return itertools.chain.from_iterable(prefetch(lambda chunk: list(map(function, chunk)), chunks, ahead=16))
