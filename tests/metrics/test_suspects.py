import numpy as np
import pytest

from jaxnet.formats.instances import Instances
from jaxnet.metrics.suspects import find_suspects, side_of_large_boxes
from tests.metrics.support import detected, labelled, random_scenes

LEFT = (0, 0, 80, 80)
RIGHT = (110, 110, 190, 190)
SHIFTED = (30, 0, 110, 80)
SURE = detected((0, *LEFT, 0.9), (0, 2, 2, 82, 82, 0.5), (1, *RIGHT, 0.8))


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ([(0, *LEFT), (1, *RIGHT)], []),
        ([(1, *RIGHT)], [("unlabelled", None, LEFT)]),
        ([], [("unlabelled", None, LEFT), ("unlabelled", None, RIGHT)]),
        ([(0, *LEFT), (2, *RIGHT)], [("wrong class", 1, RIGHT)]),
        ([(0, *SHIFTED), (1, *RIGHT)], [("badly placed", 0, SHIFTED)]),
        ([(0, *LEFT), (1, *RIGHT), (0, *LEFT)], [("duplicate", 2, LEFT)]),
        ([(0, *LEFT), (1, *RIGHT), (2, 0, 110, 80, 190)], [("nothing there", 2, (0, 110, 80, 190))]),
    ],
)
def test_each_error_gives_one_suspect_of_its_kind(labels, expected):
    suspects = find_suspects(SURE, labelled(*labels), large_side=0.4)
    assert [(each.kind, each.label, tuple(each.xyxy.round())) for each in suspects] == expected


def test_a_class_that_the_model_also_considers_is_less_suspect():
    labels = labelled((2, *RIGHT))
    (unheard_of,) = find_suspects(detected((1, *RIGHT, 0.8)), labels, 0.4)
    (considered,) = find_suspects(detected((1, *RIGHT, 0.8), (2, *RIGHT, 0.1)), labels, 0.4)
    assert unheard_of.doubt > 2 * considered.doubt


def test_a_set_of_tiny_objects_has_suspects_too():
    labels = labelled((0, 0, 0, 4, 4))
    found = detected((0, 0, 0, 4, 4, 0.9), (0, 50, 50, 54, 54, 0.9))
    (suspect,) = find_suspects(found, labels, side_of_large_boxes(labels))
    assert suspect.doubt == pytest.approx(0.9)


@pytest.mark.parametrize("seed", range(3))
def test_suspects_are_in_order_and_true_labels_give_none(seed):
    for found, labels in zip(*random_scenes(seed), strict=True):
        doubts = [suspect.doubt for suspect in find_suspects(found, labels, 0.3)]
        assert doubts == sorted(doubts, reverse=True)
        assert all(0 < doubt <= 1 for doubt in doubts)
        inside = found.clipped()
        as_labels = Instances.from_rows(np.column_stack([inside.class_ids, inside.relative_cxcywh]))
        assert {suspect.kind for suspect in find_suspects(found, as_labels, 0.3)} <= {"duplicate"}
