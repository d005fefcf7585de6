"""Dividing the images of a labelled folder into train and valid."""

import logging

import numpy as np

from jaxnet.data.dataset import Subset
from jaxnet.data.reading.folder import LabelledSet
from jaxnet.errors import JaxnetError

_log = logging.getLogger("jaxnet")


def split_and_name(
    found: LabelledSet, valid_share: float, seed: int
) -> tuple[dict[str, Subset], tuple[str, ...]]:
    """Returns the images of `train` and `valid`, and the class names or, without any, their numbers."""
    splits = found.splits if "valid" in found.splits else _split_at_random(found, valid_share, seed)
    highest = max(int(subset.labels().class_ids.max()) for subset in found.splits.values())
    names = splits["train"].dataset.names or tuple(map(str, range(max(highest + 1, found.stated_classes))))
    _log.info(
        "Data: %d images to train on, %d to score, %d classes",
        len(splits["train"].indices),
        len(splits["valid"].indices),
        len(names),
    )
    return splits, names


def _split_at_random(found: LabelledSet, valid_share: float, seed: int) -> dict[str, Subset]:
    """Copies of one image stay on one side."""
    dataset, indices = found.splits["train"]
    distinct = np.random.default_rng(seed).permutation(np.unique(found.hashes))
    if len(distinct) < 2:
        message = "one image cannot be split into train and valid; label more"
        raise JaxnetError(message, dataset.images.name(indices[0]))
    valid_count = np.clip(round(valid_share * len(distinct)), 1, len(distinct) - 1)
    is_valid = np.isin(found.hashes, distinct[:valid_count])
    _log.info("Split: at random, since the set gives none")
    return {
        "train": Subset(dataset, np.array(indices)[~is_valid].tolist()),
        "valid": Subset(dataset, np.array(indices)[is_valid].tolist()),
    }
