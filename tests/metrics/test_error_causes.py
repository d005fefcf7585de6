import pytest

from jaxnet.metrics.error_causes import ERRORS, Cause, error_costs, judge
from jaxnet.metrics.matching import match
from tests.metrics.support import detected, labelled, random_scenes

FIRST = (0, 0, 50, 50)
SECOND = (100, 100, 150, 150)
BESIDE_SECOND = (125, 100, 175, 150)
BOTH = [(0, *FIRST, 0.9), (0, *SECOND, 0.5)]


def by_boxes(found, labels):
    matched, _ = match(found, labels)
    return judge(found, labels, matched)


@pytest.mark.parametrize(
    ("cause", "rows", "cost"),
    [
        (Cause.MISSED, BOTH[:1], 1 - 2 / 3),
        (Cause.WRONG_CLASS, [BOTH[0], (1, *SECOND, 0.5)], 1 / 2),
        (Cause.BADLY_PLACED, [BOTH[0], (0, *BESIDE_SECOND, 0.5)], 1 / 2),
        (Cause.DUPLICATE, [*BOTH, (0, *FIRST, 0.7)], 1 - 4 / 5),
        (Cause.BACKGROUND, [*BOTH, (0, 0, 100, 50, 150, 0.7)], 1 - 4 / 5),
        (Cause.CLASS_AND_PLACE, [*BOTH, (1, *BESIDE_SECOND, 0.7)], 1 - 4 / 5),
    ],
)
def test_one_error_is_counted_and_charged_to_its_cause_alone(cause, rows, cost):
    found = detected(*rows)
    labels = labelled((0, *FIRST), (0, *SECOND))
    verdicts = by_boxes(found, labels)
    assert {each: verdicts.count_of(each) for each in ERRORS} == dict.fromkeys(ERRORS, 0) | {cause: 1}
    assert error_costs([verdicts]) == pytest.approx(dict.fromkeys(ERRORS, 0) | {cause: cost})


@pytest.mark.parametrize("threshold", [0, 0.5, 0.9])
def test_a_cause_costs_something_only_where_it_occurs(threshold):
    images = zip(*random_scenes(0, images=6), strict=True)
    verdicts = [by_boxes(found[found.scores > threshold], labels) for found, labels in images]
    for cause, cost in error_costs(verdicts).items():
        assert cost >= 0
        assert not cost or any(image.count_of(cause) for image in verdicts)


def test_two_errors_that_aim_at_one_label_gain_it_once():
    found = detected(BOTH[0], (1, *SECOND, 0.5), (2, *SECOND, 0.4))
    costs = error_costs([by_boxes(found, labelled((0, *FIRST), (0, *SECOND)))])
    assert costs[Cause.WRONG_CLASS] == pytest.approx(1 - 2 / 5)
