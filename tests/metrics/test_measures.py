from dataclasses import replace

import cv2
import numpy as np
import pytest
from pycocotools import mask as rle

from jaxnet.formats.instances import Ignore, Instances
from jaxnet.formats.shape_kind import ShapeKind
from jaxnet.metrics import coco, matching
from jaxnet.metrics.error_causes import Cause, judge
from jaxnet.metrics.measures import KeypointMeasure, MaskMeasure, Measure, OrientedMeasure, choose_measure
from jaxnet.shapes import Keypoints, Masks, OrientedBoxes
from tests.metrics.support import SIDE, detected, labelled, pycocotools_scores, random_scenes, with_ignored

POSE = ShapeKind("pose", 4, stated_sigmas=(0.03, 0.05, 0.08, 0.1))
DIAMOND = np.array([(0.5, 0), (1, 0.5), (0.5, 1), (0, 0.5)])


def scenes(seed, strays):
    found, ground_truth = random_scenes(seed, 10, strays)
    return zip(found, with_ignored(ground_truth, [Ignore.CROWD], seed), strict=True)


def within(xyxy, shares):
    """`[n, points, 2]`, at these shares of each box."""
    return xyxy[:, None, :2] + shares * (xyxy[:, None, 2:] - xyxy[:, None, :2])


def both_scores(measures, truth_fields, result_fields, kind, most):
    """Ours and pycocotools', given the fields of each image's records."""
    truths, results = [], []
    for image_id, measure in enumerate(measures):
        labels = measure.given_labels
        for class_id, ignore, fields in zip(
            labels.class_ids, labels.ignore, truth_fields[image_id], strict=True
        ):
            ids = {"id": len(truths) + 1, "image_id": image_id, "category_id": int(class_id)}
            truths.append({**ids, "iscrowd": int(ignore == Ignore.CROWD), **fields})
        for (class_id, _, score), fields in zip(measure.found.rows(), result_fields[image_id], strict=True):
            results.append({"image_id": image_id, "category_id": class_id, "score": score, **fields})
    dataset = {
        "images": [{"id": image_id, "width": SIDE, "height": SIDE} for image_id in range(len(measures))],
        "categories": [{"id": class_id} for class_id in range(3)],
        "annotations": truths,
    }
    ours = list(coco.coco_scores(list(map(coco.match_by, measures)), 3).values())
    assert 0 < ours[0] < 0.9
    return ours, pytest.approx(pycocotools_scores(dataset, results, most, kind, POSE.sigmas), abs=1e-12)


@pytest.mark.parametrize(("seed", "strays", "at_once"), [(0, 12, 2**15), (1, 120, 20), (2, 120, 2**15)])
def test_keypoints_score_as_in_pycocotools(seed, strays, at_once, monkeypatch):
    monkeypatch.setattr(matching, "_PAIRS_AT_ONCE", at_once)
    rng = np.random.default_rng(seed)
    measures, truths, results = [], [], []
    for found, labels in scenes(seed, strays):
        xyxy = labels.xyxy_px(found.image_size)
        flags = rng.integers(3, size=(len(labels), 4, 1)) * (rng.random((len(labels), 1, 1)) > 0.25)
        keypoints = np.dstack([within(labels.xyxy, DIAMOND), flags]).astype(np.float32)
        places = within(found.xyxy, DIAMOND + rng.normal(0, 0.02, (len(found), 4, 2)))
        points = np.dstack([places, rng.random((len(found), 4))]).astype(np.float32)
        found = replace(found, xyxy=found.xyxy[::-1])  # the boxes play no part
        measures.append(KeypointMeasure(found, replace(labels, keypoints=keypoints), Keypoints(POSE, points)))
        truths.append(
            [
                {
                    "keypoints": (own * (SIDE, SIDE, 1)).ravel().tolist(),
                    "num_keypoints": np.count_nonzero(own[:, 2]),
                    "bbox": [*box[:2], *(box[2:] - box[:2])],
                    "area": (box[2:] - box[:2]).prod(),
                }
                for own, box in zip(keypoints, xyxy, strict=True)
            ]
        )
        results.append([{"keypoints": own.ravel().tolist()} for own in points])
    ours, theirs = both_scores(measures, truths, results, "keypoints", 20)
    del ours[3]  # pycocotools has no small size for keypoints
    assert ours == theirs


@pytest.mark.parametrize(("seed", "strays", "at_once"), [(0, 12, 2**15), (1, 12, 4), (2, 400, 2**15)])
def test_masks_score_as_in_pycocotools(seed, strays, at_once, monkeypatch):
    monkeypatch.setattr(matching, "_PAIRS_AT_ONCE", at_once)
    rng = np.random.default_rng(seed)
    distances = np.abs(np.linspace(-1, 1, 16))
    measures, truths, results = [], [], []
    for found, labels in scenes(seed, strays):
        xyxy = labels.xyxy_px(found.image_size)
        parts = zip(within(xyxy, DIAMOND).round(1), within(xyxy, DIAMOND / 3).round(1), strict=True)
        outlines = [[part.ravel().tolist() for part in polygon] for polygon in parts]
        polygons = (tuple(np.float32(part).reshape(-1, 2) / SIDE for part in each) for each in outlines)
        labels = replace(labels, polygons=np.fromiter(polygons, object, len(labels)))
        patches = 1.5 - distances[:, None] - distances[None] + np.zeros((len(found), 1, 1))
        patches = np.float32(patches + rng.normal(0, 0.1, patches.shape))
        found.xyxy[-1:, 1::2] = -90, SIDE + 90  # whole columns of the image
        masks = Masks(ShapeKind("segment"), found.xyxy, patches)
        measures.append(MaskMeasure(found, labels, masks))
        areas = [rle.area(rle.merge(rle.frPyObjects(each, SIDE, SIDE))) for each in outlines]
        truths.append(
            [{"segmentation": each, "area": area} for each, area in zip(outlines, areas, strict=True)]
        )
        pixels = replace(found, shapes=masks).masks
        results.append([{"segmentation": rle.encode(np.asfortranarray(each))} for each in pixels])
    ours, theirs = both_scores(measures, truths, results, "segm", 100)
    assert ours == theirs


def test_oriented_boxes_match_by_their_own_overlap_and_a_poor_one_is_a_cause_of_its_own():
    def turned(degrees, sides=(120, 20)):
        return cv2.boxPoints(((100, 100), sides, degrees))

    box = (0, 50, 50, 150, 150)
    labels = replace(labelled(box), corners=turned(45)[None] / SIDE)
    found = detected((*box, 0.9), (*box, 0.8))

    def measure(*corners, labels=labels):
        return OrientedMeasure(found, labels, OrientedBoxes(ShapeKind("obb"), np.stack(corners)))

    def causes(*corners):
        return judge(found, labels, measure(*corners).matching.labels).causes.tolist()

    pairs = measure(turned(135), turned(50)).pairs(np.arange(2))
    shared, _ = cv2.intersectConvexConvex(turned(45), turned(50))
    assert pairs.detections == [1]
    assert pairs.similarities == pytest.approx([shared / (2 * 2400 - shared)], abs=1e-5)
    assert causes(turned(45), turned(135)) == [Cause.CORRECT, Cause.DUPLICATE]
    assert causes(turned(135), turned(90)) == [Cause.POOR_SHAPE, Cause.DUPLICATE]
    crowd = replace(labels, ignore=np.int8([Ignore.CROWD]))
    assert measure(turned(135), turned(0, (9, 9)), labels=crowd).matching.is_excused.tolist() == [
        False,
        True,
    ]


def test_an_object_without_an_outline_is_ignored_and_a_set_without_any_goes_by_boxes():
    kind = ShapeKind("segment")
    boxes = labelled((0, 0, 0, 50, 50), (0, 100, 100, 150, 150))
    labels = replace(boxes, polygons=np.fromiter([(boxes.box_corners[0],), ()], object))
    found = detected((0, 100, 100, 150, 150, 0.9), (0, 0, 0, 50, 50, 0.8))
    measure = choose_measure(kind, labels)(
        found, labels, Masks(kind, found.xyxy, np.ones((2, 4, 4), np.float32))
    )
    assert measure.matching.is_excused.tolist() == [True, False]
    assert coco.coco_scores([coco.match_by(measure)], 1)["coco_ap"] == 1
    assert choose_measure(kind, labels[1]) is Measure
    assert choose_measure(ShapeKind("obb"), replace(boxes, corners=boxes.box_corners)) is Measure
    assert choose_measure(POSE, Instances.concatenate([])) is Measure
