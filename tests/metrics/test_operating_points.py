import numpy as np
import pytest

from jaxnet.metrics.average_precision import score_classes
from jaxnet.metrics.matching import is_hit
from jaxnet.metrics.operating_points import best_point, operating_points
from tests.metrics.support import detected, labelled, random_scenes

LABELS = [labelled((0, 0, 0, 50, 50), (1, 100, 100, 150, 150), (1, 0, 100, 50, 150))]


def by_boxes(found, ground_truth):
    return operating_points(found, ground_truth, np.concatenate(list(map(is_hit, found, ground_truth))))


def test_the_best_threshold_lies_midway_between_the_last_hit_and_the_false_alarms():
    found = detected((0, 0, 0, 50, 50, 0.9), (1, 100, 100, 150, 150, 0.605), (2, 0, 0, 9, 9, 0.395))
    assert best_point(by_boxes([found], LABELS)) == pytest.approx((0.5, 1, 2 / 3, 0.8))


def test_with_nothing_found_it_is_the_usual_one():
    assert best_point(by_boxes([detected()], LABELS)) == (0.25, 0, 0, 0)


@pytest.mark.parametrize("seed", range(3))
def test_each_point_is_what_detecting_at_its_threshold_gives(seed):
    found, ground_truth = random_scenes(seed)
    for point in by_boxes(found, ground_truth)[:90:11]:
        kept = [each[each.scores > point.threshold] for each in found]
        scores, _ = score_classes(kept, ground_truth, 3, confident=0)
        hits = sum(score.true_positives for score in scores)
        assert point.precision == hits / sum(map(len, kept))
        assert point.recall == hits / sum(map(len, ground_truth))
