"""Detections and labels for the tests of scores, in pixels of an image of 200 x 200."""

import numpy as np

from jaxnet.detection.detections import Detections
from jaxnet.formats.instances import Instances

SIDE = 200


def labelled(*rows):
    """Labels from `(class, left, top, right, bottom)`."""
    table = np.reshape(rows, (-1, 5)).astype(np.float32)
    return Instances.from_xyxy(table[:, 0], table[:, 1:] / SIDE)


def detected(*rows, names="abc"):
    """Detections from `(class, left, top, right, bottom, score)`."""
    table = np.reshape(rows, (-1, 6)).astype(np.float32)
    table = table[np.argsort(-table[:, 5], kind="stable")]
    class_ids = table[:, 0].astype(int)
    return Detections(table[:, 1:5], table[:, 5], class_ids, tuple(names[i] for i in class_ids), (SIDE, SIDE))


def random_scenes(seed, images=12, strays=12, score_steps=20):
    """The detections and the labels of each image, with errors of every kind. Few steps give equal scores."""
    rng = np.random.default_rng(seed)

    def random_boxes(count):
        sizes = rng.choice([15, 50, 120], (count, 1)) * rng.uniform(0.7, 1.3, (count, 2))
        corners = rng.uniform(0, SIDE - sizes)
        return np.column_stack([rng.integers(3, size=count), corners, corners + sizes])

    found = []
    ground_truth = []
    for _ in range(images):
        truths = random_boxes(rng.integers(6))
        near = np.repeat(truths, rng.integers(3, size=len(truths)), axis=0)
        near[:, 1:] += rng.normal(0, 0.1, (len(near), 4)) * np.tile(near[:, 3:] - near[:, 1:3], 2)
        near[:, 0] = (near[:, 0] + (rng.random(len(near)) < 0.2)) % 3
        boxes = np.vstack([near, random_boxes(rng.integers(strays))])
        scores = rng.integers(1, score_steps, len(boxes)) / score_steps
        found.append(detected(*np.column_stack([boxes, scores])))
        ground_truth.append(labelled(*truths))
    return found, ground_truth
