import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from jaxnet.metrics.coco import coco_scores
from tests.metrics.support import detected, labelled, random_scenes


def plain_pycocotools(found, ground_truth):
    """Its first six scores, with nothing left out, pooled or changed."""

    def record(image_id, class_id, xyxy):
        left, top, right, bottom = xyxy
        return {
            "image_id": image_id,
            "category_id": class_id,
            "bbox": [left, top, right - left, bottom - top],
        }

    truths = []
    results = []
    for image_id, (detections, labels) in enumerate(zip(found, ground_truth, strict=True)):
        boxes = labels.xyxy_px(detections.image_size).tolist()
        for class_id, xyxy in zip(labels.class_ids.tolist(), boxes, strict=True):
            truth = record(image_id, class_id, xyxy)
            truths.append({**truth, "id": len(truths) + 1, "area": np.prod(truth["bbox"][2:]), "iscrowd": 0})
        results += [
            {**record(image_id, i, xyxy), "score": score} for i, xyxy, score in detections.clipped().rows()
        ]
    coco = COCO()
    coco.dataset = {
        "info": {},
        "images": [{"id": image_id} for image_id in range(len(found))],
        "categories": [{"id": class_id} for class_id in range(4)],
        "annotations": truths,
    }
    coco.createIndex()
    scorer = COCOeval(coco, coco.loadRes(results), "bbox")
    scorer.evaluate()
    scorer.accumulate()
    scorer.summarize()
    return scorer.stats[:6].tolist()


@pytest.mark.parametrize(("seed", "images", "strays"), [(0, 20, 12), (1, 20, 12), (2, 1, 12), (3, 4, 700)])
def test_all_six_scores_are_those_of_pycocotools(seed, images, strays):
    found, ground_truth = random_scenes(seed, images, strays)
    scores = coco_scores(found, ground_truth, 4)
    assert list(scores)[3:] == ["coco_ap_small", "coco_ap_medium", "coco_ap_large"]
    assert list(scores.values()) == pytest.approx(plain_pycocotools(found, ground_truth), abs=1e-12)


@pytest.mark.parametrize(("better_strays", "ap"), [(99, 0.01), (100, 0)])
def test_only_the_best_hundred_of_a_class_count_and_an_absent_size_has_no_score(better_strays, ap):
    found = [detected(*[(0, 0, 0, 9, 9, 0.9)] * better_strays, (0, 50, 50, 70, 70, 0.5))]
    scores = coco_scores(found, [labelled((0, 50, 50, 70, 70))], 1)
    assert scores["coco_ap_small"] == pytest.approx(ap)
    assert scores["coco_ap_medium"] == scores["coco_ap_large"] == -1
