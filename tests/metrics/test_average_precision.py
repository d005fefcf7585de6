import numpy as np
import pytest

import jaxnet
from jaxnet.formats.instances import Instances
from jaxnet.metrics.average_precision import score_classes
from jaxnet.metrics.coco import coco_scores, match_image

LABELS = [
    Instances.from_rows(
        np.array([[0, 0.25, 0.5, 0.3, 0.4], [0, 0.75, 0.5, 0.3, 0.4], [0, 0.5, 0.9, 0.1, 0.1]])
    )
]
LEFT = (10, 30, 40, 70)
RIGHT = (60, 30, 90, 70)


def found(*boxes):
    """One image's detections of class 0, with scores that fall from 0.9 to 0.2."""
    count = len(boxes)
    xyxy = np.reshape(boxes, (-1, 4)).astype(float)
    scores = np.linspace(0.9, 0.2, count)
    return [jaxnet.Detections(xyxy, scores, np.zeros(count, int), ("a",) * count, (100, 100))]


def test_a_second_box_on_one_label_is_false_and_an_empty_class_scores_zero():
    (first, second), _ = score_classes(found(LEFT, LEFT, RIGHT), LABELS, 2)
    assert first.ap == pytest.approx((1 + 2 / 3) / 3)
    assert (first.truths, first.true_positives, first.false_positives) == (3, 1, 1)
    assert second.ap == 0


def test_finding_nothing_scores_zero():
    (score,), _ = score_classes(found(), LABELS, 1)
    assert score.ap == 0
    assert coco_scores([match_image(*found(), *LABELS)], 1)["coco_ap"] == 0
