"""Detections and labels for the tests of scores, in pixels of an image of 200 x 200."""

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from jaxnet.detection.detections import Detections
from jaxnet.formats.instances import Ignore, Instances

SIDE = 200


def labelled(*rows, ignore=Ignore.NO):
    """Labels from `(class, left, top, right, bottom)`."""
    table = np.reshape(rows, (-1, 5)).astype(np.float32)
    return Instances.from_xyxy(table[:, 0], table[:, 1:] / SIDE, ignore)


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


def with_ignored(ground_truth, kinds, seed):
    """Makes about a third of the labels one of these kinds of `Ignore`."""
    rng = np.random.default_rng(seed)
    choices = [*kinds, *[Ignore.NO] * max(2 * len(kinds), 1)]
    return [
        Instances.of(each.class_ids, each.cxcywh, rng.choice(choices, len(each))) for each in ground_truth
    ]


def grid_scene(side, jitter=0):
    """The detections and labels of `side` x `side` objects of one class. The scores fall row by row."""
    cell = SIDE / side
    corners = cell * np.argwhere(np.ones((side, side)))
    truths = np.column_stack([np.zeros(side**2), corners, corners + 0.8 * cell])
    boxes = truths[:, 1:] + np.random.default_rng(0).normal(0, jitter * cell, (side**2, 4))
    scores = np.linspace(0.99, 0.5, side**2)
    return detected(*np.column_stack([truths[:, 0], boxes, scores])), labelled(*truths)


def pycocotools_scores(dataset, results, most=100, kind="bbox", sigmas=()):
    """AP, AP50, AP75 and the AP of each size, from the contents of COCO's two files."""
    coco = COCO()
    coco.dataset = {"info": {}, **dataset}
    coco.createIndex()
    scorer = COCOeval(coco, coco.loadRes(results), kind)
    scorer.params.kpt_oks_sigmas = np.array(sigmas)
    scorer.params.maxDets = [most]  # `summarize` takes no other than 100
    scorer.evaluate()
    scorer.accumulate()
    any_size, *each_size = np.moveaxis(scorer.eval["precision"][..., 0], -1, 0)  # [IoUs, recalls, classes]
    parts = [any_size, any_size[0], any_size[5], *each_size]
    return [part[part > -1].mean() if (part > -1).any() else -1 for part in parts]
