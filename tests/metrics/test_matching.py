import numpy as np
import pytest

from jaxnet.formats.instances import Ignore
from jaxnet.image.boxes import pairwise_iou
from jaxnet.metrics import matching
from jaxnet.metrics.matching import find_pairs
from jaxnet.metrics.measures import Measure
from tests.metrics.support import detected, labelled, random_scenes, with_ignored

WHOLE = (0, 0, 100, 100)
PART = (10, 10, 30, 30)
SHIFTED = (20, 0, 120, 100)


def is_excused(found, labels):
    return Measure(found, labels).matching.is_excused


@pytest.mark.parametrize("seed", range(3))
def test_halving_the_image_loses_no_pair(seed, monkeypatch):
    monkeypatch.setattr(matching, "_PAIRS_AT_ONCE", 4)
    for found, labels in zip(*random_scenes(seed, images=4, strays=60), strict=True):
        ious = pairwise_iou(found.xyxy, labels.xyxy_px(found.image_size))
        pairs = find_pairs(found, labels, above=0)
        assert len(pairs.labels) == np.count_nonzero(ious)
        assert pairs.similarities == pytest.approx(ious[pairs.detections, pairs.labels], abs=1e-6)


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        (Ignore.NO, [False, False, False, False, False]),
        (Ignore.OBJECT, [True, True, False, False, False]),
        (Ignore.CROWD, [True, True, True, False, False]),
        (Ignore.REGION, [True, True, True, True, False]),
    ],
)
def test_what_each_kind_excuses(kind, expected):
    rows = [(0, *WHOLE), (0, *SHIFTED), (0, *PART), (1, *WHOLE), (0, 90, 0, 130, 40)]
    found = detected(*((*row, 0.9) for row in rows))
    assert is_excused(found, labelled((0, *WHOLE), ignore=kind)).tolist() == expected


def test_an_object_in_a_crowd_is_still_found():
    labels = labelled((0, *WHOLE), (0, *PART), ignore=[Ignore.CROWD, Ignore.NO])
    assert is_excused(detected((0, *PART, 0.9), (0, *PART, 0.8)), labels).tolist() == [False, True]


def test_finding_a_difficult_object_does_not_take_the_label_of_its_neighbour():
    labels = labelled((0, *WHOLE), (0, *SHIFTED), ignore=[Ignore.OBJECT, Ignore.NO])
    matched, excused = Measure(detected((0, *WHOLE, 0.9), (0, *SHIFTED, 0.8)), labels).matching
    assert (matched.tolist(), excused.tolist()) == ([matching.NO_LABEL, 0], [True, False])


@pytest.mark.parametrize("seed", range(3))
def test_a_threshold_changes_no_excuse(seed):
    all_found, ground_truth = random_scenes(seed)
    for found, labels in zip(all_found, with_ignored(ground_truth, list(Ignore), seed), strict=True):
        passes = found.scores > 0.5
        assert is_excused(found[passes], labels).tolist() == is_excused(found, labels)[passes].tolist()
