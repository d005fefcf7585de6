"""Which sample comes at which position of a run."""

import itertools
from collections.abc import Iterator

import numpy as np

_ORDER, _AUGMENTATION = 0, 1


def shuffled(count: int, seed: int, start: int) -> Iterator[int]:
    """Sample indices from position `start` on. Each epoch is a permutation fixed by `(seed, epoch)`."""
    first_epoch, skip = divmod(start, count)
    for epoch in itertools.count(first_epoch):
        yield from np.random.default_rng([seed, _ORDER, epoch]).permutation(count)[skip:].tolist()
        skip = 0


def sample_rng(seed: int, position: int) -> np.random.Generator:
    """A sample's randomness depends on its position alone, so threads and restarts change nothing."""
    return np.random.default_rng([seed, _AUGMENTATION, position])
