"""Anchors that fit a set's boxes: k-means with 1 - IoU for distance."""

import numpy as np

from jaxnet.errors import JaxnetError

_STARTS, _MOST_ROUNDS, _MOST_BOXES = 5, 200, 50_000


def fit_anchors(sides: np.ndarray, count: int, seed: int = 0) -> tuple[np.ndarray, float]:
    """`[count, 2]` by rising area, and the mean IoU of a box with its best anchor. `sides` is `[n, 2]`."""
    sides, rng = sides[sides.all(axis=1)].astype(float), np.random.default_rng(seed)
    if not 1 <= count <= len(sides):
        raise JaxnetError(f"cannot fit {count} anchors to {len(sides)} boxes; label more, or fit fewer")
    some = rng.permutation(sides)[:_MOST_BOXES]
    tries = [_settled(some, _spread(some, count, rng)) for _ in range(_STARTS)]
    fits = [_overlaps(sides, anchors).max(axis=1).mean() for anchors in tries]
    best = tries[np.argmax(fits)]
    return best[np.argsort(best.prod(axis=1))], float(max(fits))


def _overlaps(sides: np.ndarray, anchors: np.ndarray) -> np.ndarray:
    shared = np.minimum(sides[:, None], anchors).prod(axis=2)
    return shared / (sides.prod(axis=1)[:, None] + anchors.prod(axis=1) - shared)


def _spread(sides: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """The start of k-means++."""
    anchors = rng.choice(sides, 1)
    while len(anchors) < count:
        chances = (1 - _overlaps(sides, anchors).max(axis=1)) ** 2 + 1e-12
        anchors = np.vstack([anchors, rng.choice(sides, p=chances / chances.sum())])
    return anchors


def _settled(sides: np.ndarray, anchors: np.ndarray) -> np.ndarray:
    for _ in range(_MOST_ROUNDS):
        nearest, before = _overlaps(sides, anchors).argmax(axis=1), anchors.copy()
        for number in np.unique(nearest):
            anchors[number] = sides[nearest == number].mean(axis=0)
        if (anchors == before).all():
            break
    return anchors
