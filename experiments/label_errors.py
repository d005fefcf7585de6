"""Plants ten label errors in a validation set, and counts their images among the first 20 suspects.

    python -m experiments.label_errors MODEL DATA [TRIALS]

In each trial, five random boxes are deleted and five get a random other class, each in an image of its own.
The set's own label errors stay, and compete for the 20 places.
"""

import sys
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

import jaxnet
from jaxnet.data.dataset import Dataset, Labels
from jaxnet.detection.detections import Detections
from jaxnet.detection.net_detector import NetDetector
from jaxnet.formats.datafile import read_data
from jaxnet.formats.instances import Instances
from jaxnet.metrics.average_precision import CONFIDENT
from jaxnet.metrics.measures import Measure
from jaxnet.report.review import search_split
from jaxnet.tasks.scoring import read_for_detector, score, with_classes_of

PLANTED = 10
FIRST = 20
GOAL = 8

Found = Sequence[Sequence[Detections]]


def pools_of_large_boxes(labels: Labels, found: Found) -> dict[str, np.ndarray]:
    """For each meaning of "large", the rows of the boxes that may be chosen."""
    images = labels.image_indices
    shares = labels.all.sides.prod(axis=1)
    image_areas = np.array([np.prod(detections.image_size) for detections, _ in found])
    largest_shares = np.array([shares[images == image].max(initial=0) for image in range(len(found))])
    masks = {
        "the largest of its image, over a tenth of it": (shares == largest_shares[images]) & (shares > 0.1),
        "over a tenth of its image": shares > 0.1,
        "over 96 x 96 pixels": shares * image_areas[images] > 96**2,
    }
    return {name: np.flatnonzero(mask) for name, mask in masks.items()}


def count_found(valid: Dataset, found: Found, classes: int, pool: np.ndarray, seed: int) -> int:
    """One trial."""
    rng = np.random.default_rng(seed)
    images = valid.labels.image_indices
    shuffled = rng.permutation(pool)
    _, first_of_each_image = np.unique(images[shuffled], return_index=True)
    chosen = shuffled[np.sort(first_of_each_image)[:PLANTED]]
    deleted = chosen[::2]
    relabelled = chosen[1::2]

    rows = valid.labels.all.rows.copy()
    rows[relabelled, 0] = (rows[relabelled, 0] + rng.integers(1, classes, len(relabelled))) % classes
    is_kept = ~np.isin(np.arange(len(rows)), deleted)
    labels = Labels(Instances.from_rows(rows[is_kept & (images == image)]) for image in range(len(valid)))
    measures = ([Measure(each, own) for each in both] for both, own in zip(found, labels, strict=True))
    suspects = search_split("valid", replace(valid, labels=labels), measures, CONFIDENT).suspects
    return len({each.image for each in suspects[:FIRST]} & set(images[chosen]))


def main(model: str, data: str, trials: str = "50") -> None:
    net = NetDetector(jaxnet.load(model))
    valid = read_for_detector(net, read_data(data), "valid")
    detector = with_classes_of(valid, net, data)
    scored = score(detector, valid, None)
    found = [list(both) for both in zip(scored.for_darknet, scored.for_coco, strict=True)]
    print(f"| A large box is | Boxes | Mean | Range | Trials with {GOAL} or more |\n|---|---|---|---|---|")
    for name, pool in pools_of_large_boxes(valid.labels, found).items():
        counts = np.array(
            [count_found(valid, found, detector.classes, pool, seed) for seed in range(int(trials))]
        )
        spread = f"{counts.min()} to {counts.max()}"
        print(f"| {name} | {len(pool)} | {counts.mean():.1f} | {spread} | {np.mean(counts >= GOAL):.0%} |")


if __name__ == "__main__":
    main(*sys.argv[1:])
