"""Ids and counts, from boxes whose true paths are known."""

import itertools
import sys

import numpy as np
import pytest

import jaxnet
from jaxnet.detection.counting import Line, LineCounter
from jaxnet.detection.detect import Pipeline
from tests.detection.blobs import HEIGHT, SIDE, WIDTH, BlobDetector, detections, path

UPRIGHT = (0.5, 0.25, 0.5, 0.75)  # x = 120, from y = 40 to 120; "in" leads to the right
RED, GREEN, BLUE = range(3)


def boxes(centres, class_id=RED, score=0.9, side=SIDE):
    """One list of boxes for each frame."""
    return [[(x - side / 2, y - side / 2, x + side / 2, y + side / 2, score, class_id)] for x, y in centres]


def follow(*objects, line=UPRIGHT, rate=25):
    """The result in each frame."""
    step = Pipeline(BlobDetector(), line=line).start_clip(rate)
    frames = itertools.zip_longest(*objects, fillvalue=[])
    return [step(detections(itertools.chain(*frame))) for frame in frames]


def counts(results):
    return {name: (count["in"], count["out"]) for name, count in results[-1].counts.items()}


def ids(results):
    return {track_id for each in results for track_id in each.detections.track_ids.tolist()}


@pytest.mark.parametrize(
    ("corners", "expected"),
    [
        ([(20, 80), (220, 80)], {"red": (1, 0)}),
        ([(220, 80), (20, 80)], {"red": (0, 1)}),
        ([(20, 80), (150, 80), (20, 80)], {"red": (1, 1)}),
        ([(20, 80), (150, 80), (90, 80), (220, 80)], {"red": (2, 1)}),
        ([(20, 80), (118, 80), (20, 80)], {}),
        ([(20, 30), (220, 30)], {}),
        ([(20, 130), (220, 130)], {}),
        ([(60, 80), (160, 80), (160, 20), (60, 20), (60, 80), (160, 80)], {"red": (2, 0)}),
        ([(60, 80), (118, 80), (118, 140), (200, 140)], {}),
        ([(60, 80), (123, 80), (123, 140), (200, 140)], {"red": (1, 0)}),
        ([(-9, 80), (249, 80)], {"red": (1, 0)}),
    ],
    ids=[
        *("in", "out", "back", "to and fro", "back before the line", "beyond one end", "beyond the other"),
        *("around an end", "along the line and past it", "over the line and along it", "from edge to edge"),
    ],
)
@pytest.mark.parametrize("speed", [1, 4, 12])
def test_one_object_keeps_its_id_and_is_counted_at_each_crossing(corners, expected, speed):
    results = follow(boxes(path(*corners, speed=speed)))
    assert (counts(results), ids(results)) == (expected, {1})


@pytest.mark.parametrize(
    ("line", "start", "end"),
    [
        ((0.5, 0, 0.5, 1), (20, 80), (220, 80)),
        ((0.5, 1, 0.5, 0), (220, 80), (20, 80)),
        ((0, 0.5, 1, 0.5), (120, 150), (120, 10)),
        ((1, 0.5, 0, 0.5), (120, 10), (120, 150)),
        ((0, 0, 1, 1), (20, 140), (220, 20)),
    ],
)
def test_in_leads_to_the_left_of_the_line(line, start, end):
    assert counts(follow(boxes(path(start, end)), line=line)) == {"red": (1, 0)}


@pytest.mark.parametrize(("leaves_to", "expected"), [(220, {"red": (1, 0)}), (20, {})])
def test_jitter_on_the_line_counts_nothing(leaves_to, expected):
    jitter = np.random.default_rng(0).uniform((116, 76), (124, 84), (60, 2))
    centres = np.vstack([path((20, 80), (120, 80)), jitter, path((120, 80), (leaves_to, 80))])
    assert counts(follow(boxes(centres))) == expected
    assert counts(follow(boxes(jitter))) == {}


@pytest.mark.parametrize(("missed", "rate"), [(1, 25), (8, 25), (28, 10), (55, 60)])
def test_an_object_that_is_missed_at_the_line_is_counted(missed, rate):
    frames = boxes(path((20, 80), (220, 80), speed=2))
    frames[50 - missed // 2 : 50 - missed // 2 + missed] = [[]] * missed
    results = follow(frames, rate=rate)
    assert (counts(results), ids(results)) == ({"red": (1, 0)}, {1})


def test_a_class_that_wavers_at_the_line_changes_no_count():
    centres = path((20, 80), (220, 80))
    frames = boxes(centres)
    frames[23:30] = boxes(centres[23:30], GREEN)
    second_class = boxes(centres + 0.5, BLUE, score=0.5)
    results = follow(frames, second_class)
    assert (counts(results), ids(results)) == ({"red": (1, 0)}, {1})


def test_an_object_that_enters_where_another_left_counts_for_its_own_class():
    leaving = boxes(path((60, 80), (249, 80)))
    entering = [[]] * 10 + boxes(path((249, 80), (60, 80)), BLUE)
    assert counts(follow(leaving + entering)) == {"red": (1, 0), "blue": (0, 1)}


def test_a_false_detection_in_an_objects_way_changes_no_count():
    ghost = boxes([(130, 84)], score=0.3)
    results = follow([[]] * 10 + ghost, boxes(path((20, 80), (220, 80))))
    assert counts(results) == {"red": (1, 0)}
    assert ids(results[11:]) == {1}


@pytest.mark.parametrize("seed", range(10))
def test_objects_that_pass_each_other_on_the_line_keep_their_ids(seed):
    rng = np.random.default_rng(seed)
    speed = rng.uniform(2, 10)
    rightwards = path((20, 80), (220, 80), speed=speed)
    leftwards = path((220, 80 + rng.uniform(0, 15)), (20, 80), speed=speed)
    noisy = [centres + rng.normal(0, 0.5, centres.shape) for centres in (rightwards, leftwards)]
    results = follow(boxes(noisy[0]), boxes(noisy[1], score=0.8))
    assert counts(results) == {"red": (1, 1)}
    assert results[0].detections.track_ids.tolist() == results[-1].detections.track_ids.tolist() == [1, 2]


@pytest.mark.parametrize("seed", range(10))
def test_in_less_out_is_the_change_of_side_on_any_walk(seed):
    steps = np.random.default_rng(seed).normal(0, 6, (200, 2))
    walk = np.clip(np.add(steps.cumsum(axis=0), (120, 80)), 15, (WIDTH - 15, HEIGHT - 15))
    counter = LineCounter(Line(0.5, 0, 0.5, 1))
    for frame in boxes([(20, 80), *walk, (220, 80)]):
        found = detections(frame)
        result = counter.update(jaxnet.Detections(**vars(found) | {"track_ids": np.array([7])}))
    assert result["red"]["in"] - result["red"]["out"] == 1


def test_every_reported_box_has_an_id_of_its_own_even_in_noise():
    rng = np.random.default_rng(0)
    corners = rng.uniform(-40, 260, (40, 30, 2))
    sizes = rng.choice([0, 1, 30, 500], (40, 30, 2))
    rows = np.dstack(
        [corners, corners + sizes, rng.uniform(0.3, 1, (40, 30)), rng.integers(3, size=(40, 30))]
    )
    for results in follow(rows.tolist()):
        track_ids = results.detections.track_ids.tolist()
        assert len(set(track_ids)) == len(results.detections) > 0
        assert min(track_ids) > 0


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ((0, 1, 1), "four numbers"),
        ("0,0,1,1", "four numbers"),
        ((320, 0, 320, 360), "divide pixels"),
        ((0, 0, float("nan"), 1), "fractions"),
        ((0.5, 0.5, 0.5, 0.5), "one point"),
    ],
)
def test_a_wrong_line_is_explained(line, message):
    with pytest.raises(jaxnet.JaxnetError, match=message):
        follow(line=line)


def test_the_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "trackforge", None)
    with pytest.raises(jaxnet.JaxnetError, match=r"tracking needs an extra.*\[track\]"):
        follow()
