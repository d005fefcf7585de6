"""Labelled images by index."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from jaxnet.errors import JaxnetError, warn
from jaxnet.formats.datafile import DataFile, read_list
from jaxnet.formats.labels import find_label, read_labels


@dataclass(frozen=True)
class LabelledImages:
    """Image files, and for each its boxes `[boxes, 5]` as rows `(class, cx, cy, w, h)`."""

    images: list[Path]
    boxes: list[np.ndarray]

    def __len__(self) -> int:
        return len(self.images)


def read_labelled_images(data: DataFile, split: str, classes: int) -> LabelledImages:
    """Reads a list of the `.data` file and all of its labels, so that a bad one shows before any work."""
    listing = data.path(split)
    images = read_list(listing, data.file.parent)
    labels = [find_label(image) for image in images]
    boxes = [read_labels(label, classes) if label else np.zeros((0, 5), np.float32) for label in labels]

    unlabelled = [image for image, label in zip(images, labels, strict=True) if label is None]
    if not any(map(len, boxes)):
        cure = f"put each image's labels beside it, as {images[0].with_suffix('.txt')}, or under labels/"
        raise JaxnetError(f"none of its {len(images)} images has a labelled box; {cure}", listing)
    if unlabelled:
        cause = f"no label file for {len(unlabelled)} of the {len(images)} images of {listing}"
        warn(f"{cause}, starting with this; they are used as background", unlabelled[0].with_suffix(".txt"))
    flat = [int((rows[:, 3:] == 0).any(axis=1).sum()) for rows in boxes]
    if any(flat):
        cause = f"{sum(flat)} of the boxes of {listing} have zero size, starting in this file"
        warn(f"{cause}; they are not trained on, and count as missed", labels[np.flatnonzero(flat)[0]])
    return LabelledImages(images, boxes)
