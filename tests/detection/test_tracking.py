"""Ids and counts, from boxes whose true paths are known."""

import itertools
import pickle
from typing import NamedTuple

import numpy as np
import pytest

import jaxnet
from experiments import tracking as scenes
from jaxnet.detection.tracking.clips import ClipTracker
from jaxnet.detection.tracking.tally import Tally
from tests.detection.blobs import HEIGHT, SIDE, WIDTH, detections, path

UPRIGHT = (0.5, 0.25, 0.5, 0.75)  # x = 120, from y = 40 to 120; "in" leads to the right
BAND = (0.25, 0, 0.75, 0, 0.75, 1, 0.25, 1)  # from x = 60 to 180
BYTETRACK_IDF1 = 0.804  # of supervision 0.25.1 on crowd 0, from a score of 0.5 and with three frames
RED, GREEN, BLUE = range(3)


def boxes(centres, class_id=RED, score=0.9, side=SIDE):
    """One list of boxes for each frame."""
    return [[(x - side / 2, y - side / 2, x + side / 2, y + side / 2, score, class_id)] for x, y in centres]


class Result(NamedTuple):
    detections: jaxnet.Detections
    tally: Tally


def follow(*objects, line=UPRIGHT, zone=None, rate=25, threshold=0.25, kept=None, live=False):
    """The result in each frame, or in those whose indices are `kept`."""
    frames = [detections(itertools.chain(*each)) for each in itertools.zip_longest(*objects, fillvalue=[])]
    timed = ((None, frames[index], index, index / rate) for index in kept or range(len(frames)))
    return [Result(*each[1:]) for each in ClipTracker(threshold, line, zone).track(timed, rate, live)]


def events(results):
    return [event for each in results for event in each.tally.events]


def counts(results):
    return {name: (count["in"], count["out"]) for name, count in results[-1].tally.counts.items()}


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
@pytest.mark.parametrize("speed", [3, 12])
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


@pytest.mark.parametrize("seed", range(4))
def test_objects_that_pass_each_other_on_the_line_keep_their_ids(seed):
    rng = np.random.default_rng(seed)
    speed = rng.uniform(2, 10)
    rightwards = path((20, 80), (220, 80), speed=speed)
    leftwards = path((220, 80 + rng.uniform(0, 15)), (20, 80), speed=speed)
    noisy = [centres + rng.normal(0, 0.5, centres.shape) for centres in (rightwards, leftwards)]
    results = follow(boxes(noisy[0]), boxes(noisy[1], score=0.8))
    assert counts(results) == {"red": (1, 1)}
    assert results[0].detections.track_ids.tolist() == results[-1].detections.track_ids.tolist() == [1, 2]


@pytest.mark.parametrize("seed", range(4))
def test_in_less_out_is_the_change_of_side_on_any_walk(seed):
    steps = np.random.default_rng(seed).normal(0, 6, (200, 2))
    walk = np.clip(np.add(steps.cumsum(axis=0), (120, 80)), 15, (WIDTH - 15, HEIGHT - 15))
    counter = jaxnet.LineCounter((0.5, 0, 0.5, 1))
    for frame in boxes([(20, 80), *walk, (220, 80)]):
        own = {"track_ids": np.array([7]), "known_ids": {7}}
        counter.update(jaxnet.TrackedDetections(**vars(detections(frame)) | own))
    assert counter.counts["red"]["in"] - counter.counts["red"]["out"] == 1


def test_ids_are_consecutive_and_unique_in_a_frame_even_in_noise():
    rng = np.random.default_rng(0)
    corners = rng.uniform(-40, 260, (40, 30, 2))
    sizes = rng.choice([0, 1, 30, 500, np.nan], (40, 30, 2))
    rows = np.dstack([corners, corners + sizes, rng.uniform(0, 1, (40, 30)), rng.integers(3, size=(40, 30))])
    results = follow(rows.tolist(), zone=BAND)
    for found, _ in results:
        assert len(set(found.track_ids.tolist())) == len(found)
        assert (np.diff(found.scores) <= 0).all()
    assert ids(results) == set(range(1, max(ids(results)) + 1))


@pytest.mark.parametrize("steps", [(1,), (2,), (1, 1, 2)], ids=["every frame", "stride", "uneven"])
@pytest.mark.parametrize("seed", range(3))
def test_counts_and_ids_are_exact_with_missed_and_false_boxes_at_up_to_two_widths_a_frame(seed, steps):
    assert scenes.traffic_errors(scenes.traffic(seed, steps)) == (0, 0, 0)


def test_people_who_hide_each_other_keep_their_ids_as_well_as_with_bytetrack():
    truths, frames = zip(*scenes.crowd(0, rate=25), strict=True)
    tracker = jaxnet.Tracker()
    assert scenes.idf1(truths, [tracker.update(found) for found in frames]) >= BYTETRACK_IDF1


@pytest.mark.parametrize("widths", [0.5, 1.3, 2])
@pytest.mark.parametrize("live", [False, True])
def test_a_fast_object_is_counted_though_it_crosses_before_it_has_its_id(widths, live):
    centres = [(112 + widths * SIDE * step, 80) for step in range(4)]
    results = follow([[]] * 6 + boxes(centres), live=live)
    assert [len(found) for found, _ in results[6:]] == ([0, 0, 1, 1] if live else [1] * 4)
    (event,) = events(results)
    assert event[:6] == (7 / 25, 7, 1, "red", "line 1", "in")
    assert (event.x, event.y) == pytest.approx((centres[1][0] / WIDTH, 0.5))


@pytest.mark.parametrize(("first", "speed"), [(119, 30), (31, 30), (118, 3)])
def test_an_object_that_goes_straight_across_counts_even_if_first_or_last_seen_at_the_line(first, speed):
    assert counts(follow(boxes([(first + speed * step, 80) for step in range(4)]))) == {"red": (1, 0)}


@pytest.mark.parametrize("burst", [3, 12])
def test_a_cameras_frames_may_arrive_in_bursts(burst):
    clip = scenes.traffic(0)
    arrivals = ((None, found, at, at // burst * burst / 25 + at % burst / 1000) for at, found in clip.frames)
    *_, (_, _, tally) = ClipTracker(0.25, scenes.LINE).track(arrivals, 25, live=True)
    assert tally.counts == {"thing": {"in": clip.rightwards, "out": clip.leftwards}}


@pytest.mark.parametrize(("gap", "speed"), [(3, 2), (1.5, 0.6), (2.5, 1.3), (4, 2), (2.2, 1.5)])
def test_like_objects_in_a_row_on_a_belt_are_told_apart(gap, speed):
    ways = [np.arange(40) * speed * SIDE - number * gap * SIDE for number in range(6)]
    row = [[boxes([(x, 80)])[0] if 0 < x < WIDTH else [] for x in way] for way in ways]
    results = follow(*row)
    assert (counts(results), ids(results)) == ({"red": (6, 0)}, set(range(1, 7)))


def test_an_object_that_speeds_up_keeps_its_id():
    results = follow(boxes([(10 + 1.5 * step**2, 80) for step in range(13)]))
    assert (counts(results), ids(results)) == ({"red": (1, 0)}, {1})


@pytest.mark.parametrize("frames", [1, 2])
def test_a_ghost_gets_no_id_and_uses_none_up(frames):
    ghosts = boxes([(200, 20)] * frames) + [[]] * 20 + boxes([(30, 140)] * frames)
    results = follow(ghosts, [[]] * 8 + boxes([(60, 80)] * 10))
    assert [found.track_ids.tolist() for found, _ in results[:19]] == [[]] * 8 + [[1]] * 10 + [[]]
    assert ids(results) == {1}


def test_faint_boxes_keep_a_track_but_begin_none():
    centres = path((20, 80), (100, 80), (100, 120), (220, 100), speed=2)
    fading = boxes(centres[:10]) + boxes(centres[10:], score=0.15)
    results = follow(fading, boxes(path((220, 20), (20, 20)), score=0.2))
    assert all(found.track_ids.tolist() == [1] for found, _ in results)
    assert counts(results) == {"red": (1, 0)}


@pytest.mark.parametrize(
    ("threshold", "score", "is_counted"),
    [(0.25, 0.3, True), (0.05, 0.06, True), (0.05, 0.12, True), (0, 0.01, True), (0.8, 0.7, False)],
)
@pytest.mark.parametrize("speed", [4, 30])
def test_whatever_stays_above_the_threshold_is_counted(threshold, score, is_counted, speed):
    results = follow(boxes(path((20, 80), (220, 80), speed=speed), score=score), threshold=threshold)
    assert {len(found) for found, _ in results} == {int(is_counted)}
    assert counts(results) == ({"red": (1, 0)} if is_counted else {})


def test_a_weak_box_needs_long_if_it_stands_and_gets_no_id_as_a_part_of_a_strong_one():
    assert ids(follow(boxes([(60, 80)] * 20, score=0.3))) == set()
    assert ids(follow(boxes([(60, 80)] * 30, score=0.3))) == {1}
    centres = path((20, 80), (220, 80))
    assert ids(follow(boxes(centres, side=40), boxes(centres, score=0.4))) == {1}


@pytest.mark.parametrize("length", range(1, 7))
def test_a_very_short_clip_has_ids(length):
    results = follow(boxes([(105 + 30 * step, 80) for step in range(length)], score=0.3))
    assert [found.track_ids.tolist() for found, _ in results[:5]] == [[1]] * min(length, 5)
    assert counts(results) == ({"red": (1, 0)} if length > 1 else {})


def test_a_missed_object_in_a_slow_crowd_takes_no_neighbours_box():
    hidden = boxes(path((60, 80), (70, 80), speed=1))
    neighbour = [[]] * 10 + boxes(path((90, 80), (100, 80), speed=1))
    results = follow(hidden, neighbour)
    assert [found.track_ids.tolist() for found, _ in results] == [[1]] * 10 + [[2]] * 10


def test_the_class_of_a_track_does_not_flicker_but_can_be_put_right():
    centres = path((20, 80), (220, 80))
    flickering = [boxes([centre], GREEN if step % 3 == 1 else RED)[0] for step, centre in enumerate(centres)]
    assert {found.names for found, _ in follow(flickering)} == {("red",)}
    results = follow(boxes(centres[:4], GREEN) + boxes(centres[4:]))
    assert [names for names, _ in itertools.groupby(each.names for each, _ in results)] == [
        ("green",),
        ("red",),
    ]
    assert counts(results) == {"red": (1, 0)}


def test_nothing_is_carried_over_a_break_in_a_stream():
    before, after = boxes([(110, 80)] * 10), boxes([(121 + step, 80) for step in range(10)])
    results = follow(before + [[]] * 500 + after, kept=[*range(10), *range(510, 520)], live=True)
    assert (counts(results), ids(results)) == ({}, {1, 2})


def test_times_that_stand_still_or_lie_far_apart_lose_no_track():
    for times in ([0] * 8, range(0, 480, 60), [5, 6, 7, 8, 0, 1, 2, 3]):
        tracker = jaxnet.Tracker()
        frames = boxes([(20 + 30 * step, 80) for step in range(8)])
        found = [tracker.update(detections(frame), time) for frame, time in zip(frames, times, strict=True)]
        assert [each.track_ids.tolist() for each in found] == [[]] * 2 + [[1]] * 6


@pytest.mark.parametrize("failure", [KeyboardInterrupt(), jaxnet.JaxnetError("cut short")])
@pytest.mark.parametrize("length", [2, 8])
def test_held_frames_come_before_a_failure(failure, length):
    def frames():
        for index, frame in enumerate(boxes([(60, 80)] * length, score=0.3)):
            yield index, detections(frame), index, index / 25
        raise failure

    seen = []
    with pytest.raises(type(failure)):
        for index, *_ in ClipTracker(0.25).track(frames(), 25):
            seen.append(index)
    assert seen == list(range(length))


def test_what_is_remembered_does_not_grow():
    state = tracker, line, zone = jaxnet.Tracker(), jaxnet.LineCounter(UPRIGHT), jaxnet.ZoneCounter(BAND)
    sizes = []
    for _ in range(12):
        for frame in boxes(path((20, 80), (220, 80), speed=20)) + boxes([(30, 20)]) + [[]] * 10:
            tracked = tracker.update(detections(frame))
            line.update(tracked)
            zone.update(tracked)
        sizes.append(len(pickle.dumps([vars(tracker) | {"_ids": None}, *state[1:]])))
    assert line.counts == {"red": {"in": 12, "out": 0}}
    assert sizes[-1] < 1.05 * sizes[3]


def test_several_lines_count_apart():
    lines = {"gate": UPRIGHT, "back": "0.75,1,0.75,0", "aside": [(0, 0.1), (1, 0.1)]}
    *_, (_, tally) = follow(boxes(path((20, 80), (220, 80))), line=lines)
    assert tally.lines == {
        "gate": {"red": {"in": 1, "out": 0}},
        "back": {"red": {"in": 0, "out": 1}},
        "aside": {},
    }
    assert tally.counts == {"red": {"in": 1, "out": 1}}


def stays(*objects, zone=BAND):
    return [
        (event.kind, event.frame, event.seconds) for event in events(follow(*objects, line=None, zone=zone))
    ]


def test_a_zone_times_a_stay():
    results = follow(boxes(path((21, 80), (220, 80))), line=None, zone=BAND)
    assert [(event.kind, event.frame) for event in events(results)] == [("enter", 10), ("exit", 40)]
    assert results[20].tally.zones == {"zone 1": {"red": pytest.approx((1, 1, 10 / 25))}}
    assert results[-1].tally.zones == {"zone 1": {"red": pytest.approx((0, 1, 30 / 25))}}


def test_a_concave_zone_is_entered_twice():
    cup = np.divide(
        [(40, 40), (80, 40), (80, 120), (160, 120), (160, 40), (200, 40), (200, 150), (40, 150)],
        [[WIDTH, HEIGHT]],
    )
    found = stays(boxes(path((11, 80), (230, 80), speed=10)), zone=cup)
    assert [each[:2] for each in found] == [("enter", 3), ("exit", 7), ("enter", 15), ("exit", 19)]


def test_jitter_on_the_edge_of_a_zone_is_one_stay():
    jitter = np.random.default_rng(0).uniform((57, 77), (63, 83), (60, 2))
    assert [kind for kind, *_ in stays(boxes(jitter))] == ["enter"]


def test_an_object_that_is_lost_in_a_zone_leaves_it_when_it_was_last_seen():
    standing = boxes([(120, 80)] * 10)
    assert stays(standing + [[]] * 20 + standing + [[]] * 40) == [("enter", 0, None), ("exit", 39, 39 / 25)]


def test_a_fast_object_that_jumps_a_narrow_zone_has_passed_through():
    narrow = (0.5, 0.25, 0.52, 0.25, 0.52, 0.75, 0.5, 0.75)
    assert stays(boxes(path((20, 80), (240, 80), speed=40)), zone=narrow) == [
        ("enter", 3, None),
        ("exit", 3, 0),
    ]
    assert stays(boxes(path((20, 30), (240, 30), speed=40)), zone=narrow) == []


def test_counters_take_a_part_of_the_tracked_objects():
    tracker, line, zone = (
        jaxnet.Tracker(rate=10),
        jaxnet.LineCounter(UPRIGHT, "gate"),
        jaxnet.ZoneCounter(BAND),
    )
    red, blue = (
        boxes(path((110, 60), (170, 60), speed=12)),
        boxes(path((110, 100), (170, 100), speed=12), BLUE),
    )
    for first, second in zip(red, blue, strict=True):
        tracked = tracker.update(detections(first + second))
        line.update(tracked[tracked.class_ids == BLUE])
        zone.update(tracked)
    assert line.counts == {"blue": {"in": 1, "out": 0}}
    assert zone.inside == {1: 0.4, 2: 0.4}
    with pytest.raises(jaxnet.JaxnetError, match="Tracker"):
        line.update(detections(red[0]))


@pytest.mark.parametrize(
    ("line", "zone", "message"),
    [
        ((0, 1, 1), None, "four numbers"),
        ("0,0,1,one", None, "four numbers"),
        (0.5, None, "four numbers"),
        ([UPRIGHT, (0, 1)], None, "four numbers"),
        ((320, 0, 320, 360), None, "divide pixels"),
        ((0, 0, float("nan"), 1), None, "fractions"),
        ((0.5, 0.5, 0.5, 0.5), None, "one point"),
        (None, (0, 0, 1, 1), "three or more corners"),
        (None, (0, 0, 0.5, 0.5, 1, 1), "on one line"),
        (None, (0, 0, 1, 0, 0, 1, 1, 1), "in their order"),
        ("door=0,0,1,1", {"door": BAND}, "the name 'door'"),
    ],
)
def test_a_wrong_line_or_zone_is_explained(line, zone, message):
    with pytest.raises(jaxnet.JaxnetError, match=message):
        follow(line=line, zone=zone)
