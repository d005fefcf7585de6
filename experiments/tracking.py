"""Measures the tracker and the counters on generated detections, whose truth is known.

    python -m experiments.tracking counts|crowds|speed|memory [--seeds N]

`crowds` compares with supervision's ByteTrack, which its newer releases lack. Put 0.25.1 on the PYTHONPATH.
"""

import argparse
import itertools
import resource
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

import jaxnet
from jaxnet.detection.selection import suppress_across_classes
from jaxnet.detection.tracking.clips import ClipTracker
from jaxnet.detection.tracking.tally import Tally
from jaxnet.image.boxes import areas, cxcywh_to_xyxy, pairwise_intersection, pairwise_iou

SIZE = (768, 576)
LINE = (0.5, 0, 0.5, 1)
ZONE = (0.3, 0, 0.4, 0, 0.4, 1, 0.3, 1)
_SIDE = 24  # of an object in `traffic`


def detections(xyxy: np.ndarray, scores: np.ndarray, size: tuple[int, int] = SIZE) -> jaxnet.Detections:
    order = np.argsort(-scores)
    xyxy, scores = xyxy[order].astype(np.float32), scores[order].astype(np.float32)
    return jaxnet.Detections(xyxy, scores, np.zeros(len(order), int), ("thing",) * len(order), size)


def follow(
    frames: Iterable[tuple[int, jaxnet.Detections]], rate: float = 25, live: bool = False
) -> Iterator[tuple[jaxnet.Detections, Tally]]:
    """As `detect` does, given each frame's index and detections."""
    timed = ((None, found, index, index / rate) for index, found in frames)
    return ((tracked, tally) for _, tracked, tally in ClipTracker(0.25, LINE, ZONE).track(timed, rate, live))


class Traffic(NamedTuple):
    frames: list[tuple[int, jaxnet.Detections]]
    rightwards: int
    leftwards: int


def traffic(seed: int, steps: Sequence[int] = (1,), objects: int = 12) -> Traffic:
    """Squares that cross the frame both ways, on paths that meet, at 0.2 to 2 of their widths a frame.

    A tenth of the boxes are missed and a tenth are faint. Every third frame begins a ghost of a frame or two.

    Args:
        steps: The next frame that is kept lies one of these ahead.
    """
    rng = np.random.default_rng(seed)
    width, height = SIZE
    first_frames = rng.uniform(0, 8 * objects, objects)
    durations = width / (_SIDE * rng.uniform(0.2, 2, objects))
    goes_right = rng.random(objects) < 0.5
    starts = np.column_stack([width * ~goes_right, rng.uniform(_SIDE, height - _SIDE, objects)])
    ends = np.column_stack([width * goes_right, rng.uniform(_SIDE, height - _SIDE, objects)])
    frames = []
    index = 0
    staying_ghosts = np.empty((0, 2))
    while index < (first_frames + durations).max():
        progress = (index - first_frames) / durations
        is_found = (progress >= 0) & (progress <= 1) & (rng.random(objects) > 0.1)
        centres = (starts + progress[:, None] * (ends - starts))[is_found]
        scores = np.where(rng.random(len(centres)) < 0.1, 0.2, rng.uniform(0.6, 0.95, len(centres)))
        ghosts = rng.uniform(0, SIZE, (int(rng.random() < 1 / 3), 2))
        centres = np.vstack([centres, ghosts, staying_ghosts])
        scores = np.append(scores, rng.uniform(0.3, 0.9, len(centres) - len(scores)))
        staying_ghosts = ghosts[rng.random(len(ghosts)) < 0.5]
        xyxy = np.hstack([centres - _SIDE / 2, centres + _SIDE / 2]) + rng.normal(0, 1, (len(centres), 4))
        frames.append((index, suppress_across_classes(detections(xyxy, scores), 0.45)))
        index += int(rng.choice(steps))
    return Traffic(frames, int(goes_right.sum()), int((~goes_right).sum()))


def traffic_errors(clip: Traffic) -> tuple[int, int, int]:
    """By how much the line's counts, the zone's and the number of ids are wrong."""
    results = list(follow(clip.frames))
    _, tally = results[-1]
    count = tally.counts.get("thing", {"in": 0, "out": 0})
    objects = clip.rightwards + clip.leftwards
    entered = sum(each.entered for each in tally.zones["zone 1"].values())
    line_error = abs(count["in"] - clip.rightwards) + abs(count["out"] - clip.leftwards)
    return line_error, abs(entered - objects), abs(count_ids(found for found, _ in results) - objects)


def crowd(seed: int, rate: float, people: int = 12) -> list[tuple[jaxnet.Detections, jaxnet.Detections]]:
    """The truth and the detections in each of 300 frames of people who walk, turn and hide each other.

    A box's score falls with the share that is hidden. Some boxes are of a part, or of no one.
    """
    rng = np.random.default_rng(seed)
    feet = rng.uniform((-100, 250), (SIZE[0] + 100, SIZE[1]), (people, 2))
    headings = rng.choice([0, np.pi], people) + rng.normal(0, 0.4, people)
    paces = rng.uniform(0.2, 0.9, people)  # heights a second
    turns = np.zeros(people)
    best_scores = rng.uniform(0.55, 0.9, people)
    doubts = np.zeros(people)
    clutter = cxcywh_to_xyxy(rng.uniform((0, 200, 20, 60), (*SIZE, 40, 100), (3, 4)))
    clutter_scores = np.full(len(clutter), 0.18)
    frames = []
    for _ in range(300):
        heights = 40 + 0.2 * feet[:, 1]
        turns = (1 - 1 / rate) * turns + rng.normal(0, 0.6 / rate**0.5, people)
        headings += turns / rate
        is_too_far = ((feet[:, 1] < 220) | (feet[:, 1] > SIZE[1])) & (
            np.sin(headings) * (feet[:, 1] - 400) > 0
        )
        headings[is_too_far] *= -1
        feet += (
            np.column_stack([np.cos(headings), 0.4 * np.sin(headings)]) * (paces * heights / rate)[:, None]
        )
        cxcywh = np.column_stack([feet[:, 0], feet[:, 1] - heights / 2, 0.38 * heights, heights])
        xyxy = cxcywh_to_xyxy(cxcywh)
        in_view = (feet[:, 0] > 0) & (feet[:, 0] < SIZE[0])
        is_nearer = feet[None, :, 1] > feet[:, None, 1]
        hidden = np.minimum((pairwise_intersection(xyxy, xyxy) * is_nearer).sum(axis=1) / areas(xyxy), 1)
        doubts = 0.8 * doubts + rng.normal(0, 0.07, people)
        scores = np.minimum(best_scores * (1 - 1.2 * hidden) + doubts, 0.95) * (rng.random(people) > 0.05)
        noise = rng.normal(0, 1, (people, 4)) * np.tile(cxcywh[:, 2:] * np.array([[0.08, 0.03]]), 2)
        boxes = xyxy + noise * (1 + 2 * hidden[:, None])
        parts = (boxes + 6 * noise)[in_view & (rng.random(people) < 0.05 + 0.3 * hidden)]
        parts = parts[(parts[:, 2:] > parts[:, :2]).all(axis=1)]
        clutter_scores += 0.1 * (0.18 - clutter_scores) + rng.normal(0, 0.035, len(clutter))
        all_boxes = np.vstack([boxes[in_view], parts, clutter + rng.normal(0, 2, clutter.shape)])
        all_scores = np.concatenate([scores[in_view], rng.beta(2, 4, len(parts)), clutter_scores])
        found = suppress_across_classes(detections(all_boxes, all_scores), 0.45)
        truth = detections(xyxy[in_view], -np.arange(in_view.sum()))
        frames.append((replace(truth, track_ids=np.flatnonzero(in_view)), found[found.scores > 0.1]))
    return frames


def idf1(truths: Sequence[jaxnet.Detections], results: Sequence[jaxnet.Detections]) -> float:
    """The F1 of boxes at an IoU of 0.5, when each true object is given the one id that suits it best."""
    shared = Counter[tuple[int, int]]()
    for truth, found in zip(truths, results, strict=True):
        assert truth.track_ids is not None and found.track_ids is not None
        rows, columns = np.nonzero(pairwise_iou(truth.xyxy, found.xyxy) >= 0.5)
        shared.update(zip(truth.track_ids[rows].tolist(), found.track_ids[columns].tolist(), strict=True))
    table = np.zeros(np.max(list(shared), axis=0) + 1)
    for pair, frames in shared.items():
        table[pair] = frames
    matched = table[linear_sum_assignment(table, maximize=True)].sum()
    return 2 * matched / sum(map(len, [*truths, *results]))


def count_ids(results: Iterable[Any]) -> int:
    return len({track_id for found in results for track_id in found.track_ids.tolist()})


def swarm(objects: int) -> Iterator[tuple[int, jaxnet.Detections]]:
    """Endless frames of squares that drift to the right, and start again at the left as new objects."""
    rng = np.random.default_rng(0)
    size = (3840, 2160)
    starts = rng.uniform(0, size, (objects, 2))
    velocities = rng.uniform((2, 0), (30, 0), (objects, 2))
    for index in itertools.count():
        centres = (starts + index * velocities) % np.array([size])
        xyxy = np.hstack([centres - _SIDE / 2, centres + _SIDE / 2]) + rng.normal(0, 1, (objects, 4))
        is_found = rng.random(objects) > 0.05
        yield index, detections(xyxy[is_found], rng.uniform(0.4, 0.9, is_found.sum()), size)


def _measure_counts(seeds: int) -> None:
    for name, steps in {"every frame": (1,), "stride 2": (2,), "uneven": (1, 1, 2)}.items():
        errors = np.array([traffic_errors(traffic(seed, steps)) for seed in range(seeds)])
        line, zone, ids = (errors == 0).sum(axis=0)
        print(f"{name}: of {seeds} clips, exact at the line in {line}, the zone in {zone}, the ids in {ids}")


def _byte_track(frames: Sequence[jaxnet.Detections], **settings: float) -> list[jaxnet.Detections]:
    import supervision

    tracker = supervision.ByteTrack(**settings)  # type: ignore[attr-defined]
    results = [tracker.update_with_detections(found.to_supervision()) for found in frames]
    return [
        replace(detections(each.xyxy, -np.arange(len(each))), track_ids=each.tracker_id) for each in results
    ]


def _measure_crowds(seeds: int) -> None:
    trackers: dict[str, Callable[[Sequence[jaxnet.Detections], float], list[jaxnet.Detections]]] = {
        "jaxnet": lambda frames, rate: [found for found, _ in follow(enumerate(frames), rate)],
        "jaxnet, live": lambda frames, rate: [found for found, _ in follow(enumerate(frames), rate, True)],
        "ByteTrack": lambda frames, _: _byte_track(frames),
        "ByteTrack from 0.5, three frames": lambda frames, _: _byte_track(
            frames, track_activation_threshold=0.5, minimum_consecutive_frames=3
        ),
    }
    for rate in (7, 25):
        clips = [list(zip(*crowd(seed, rate), strict=True)) for seed in range(seeds)]
        print(f"{rate} frames a second, {np.mean([count_ids(truths) for truths, _ in clips]):.1f} people")
        for name, track in trackers.items():
            results = [(truths, track(frames, rate)) for truths, frames in clips]
            score, ids = np.mean(
                [(idf1(truths, found), count_ids(found)) for truths, found in results], axis=0
            )
            print(f"  {name}: IDF1 {score:.3f}, {ids:.1f} ids")


def _measure_speed(_: int) -> None:
    list(follow(itertools.islice(swarm(5), 10)))  # imports SciPy
    for objects in (50, 500):
        frames = list(itertools.islice(swarm(objects), 100))
        tracker = jaxnet.Tracker()
        start = time.process_time()
        for _index, found in frames:
            tracker.update(found)
        print(f"{objects} objects: {1000 * (time.process_time() - start) / len(frames):.1f} ms a frame")


def _measure_memory(_: int) -> None:
    for number, (_found, tally) in enumerate(follow(itertools.islice(swarm(3), 100_000)), 1):
        if number in (10_000, 100_000):
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
            print(f"{number:,} frames: a peak of {peak:.1f} MB; {tally.describe()}")


def main() -> None:
    parts = {
        "counts": _measure_counts,
        "crowds": _measure_crowds,
        "speed": _measure_speed,
        "memory": _measure_memory,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--seeds", type=int, default=20)
    arguments = parser.parse_args()
    parts[arguments.part](arguments.seeds)


if __name__ == "__main__":
    main()
