"""Following objects from frame to frame: ByteTrack, with additions for objects that are fast or faint.

Tracks take the boxes that overlap their predicted places, the strong boxes first. A fast one may then take
a box by distance. Unmatched boxes are kept for a few frames, and three of them in line start a tentative
track. After enough hits it is confirmed, and gets an id.
"""

import itertools
import math
import statistics
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from jaxnet.detection.detections import Detections
from jaxnet.detection.selection import SCORE_THRESHOLD, suppress_across_classes
from jaxnet.detection.tracking.motion import (
    FAST,
    SWERVE,
    TOLERANCE,
    KalmanFilter,
    distance,
    expected_boxes,
    find_tracklets,
)
from jaxnet.errors import JaxnetError
from jaxnet.image.boxes import cxcywh_to_xyxy, pairwise_intersection, pairwise_iou, xyxy_to_cxcywh
from jaxnet.shapes import Shapes

SAME_OBJECT = 0.8  # boxes of two classes with a higher IoU are one object. A rider and a bicycle have less
MIN_FRAMES = 3

_STRONG_SCORE = 0.5  # or twice the threshold, if that is less
_FAINT_SCORE = 0.1  # or in proportion to a threshold below the default

_STRONG_OVERLAP = 0.2  # the least IoU times score, as in ByteTrack
_WEAK_OVERLAP = 0.5  # the least IoU, likewise
_OTHER_CLASS = 0.8  # scales the fit of such a box. It only breaks ties, since a net may waver between classes

# A track is confirmed by a few strong hits, or by a longer run of hits that are just above the
# threshold. What passes weakly for an object is mostly a part of one, or something in the background.
_STRONG_MISS_PENALTY = 0.25  # hits, for each frame without a strong one
_MISS_PENALTY = 2
_HITS_IF_MOVING = 6  # by its own side or more
_HITS_IF_STILL = 30
_COVERED = 0.3  # a weak box with this share inside a strong one does not count

# A lost track is kept for the longest of these three.
_MEMORY_SECONDS = 1
_MEMORY_FRAMES = 30  # of the source
_MEMORY_STEPS = 5.5  # between the frames that are searched

_BRIEF_MISS = 3  # frames
_UNMATCHED_FRAMES = 12
_LONGEST_HISTORY = 100  # frames that a track without an id remembers

_VOTE_DECAY = 0.98  # for each frame
_VOTE_LEAD = 1.5  # the ratio by which another class must lead, to replace a track's


class Observation(NamedTuple):
    """An object's box in one frame, with any `Shapes` of that one row."""

    frame: int
    time: float
    xyxy: Sequence[float]
    score: float
    shape: Shapes | None = None


@dataclass(frozen=True, eq=False)
class TrackedDetections(Detections):
    """The `Detections` that a `Tracker` returns, with what the counters need. Indexing keeps all of it.

    Attributes:
        frame, time: The frame's index, and its time in seconds.
        earlier: For each id that is given or found again in this frame, the boxes that it had meanwhile.
        known_ids: The objects that the tracker remembers, be they seen in this frame or not.
    """

    frame: int = 0
    time: float = 0.0
    earlier: Mapping[int, Sequence[Observation]] = field(default_factory=dict, repr=False)
    known_ids: frozenset[int] = field(default=frozenset(), repr=False)

    def observations(self) -> Iterator[tuple[int, str, Observation]]:
        """Yields `(track_id, name, observation)` for each box, after the `earlier` ones of its object."""
        assert self.track_ids is not None
        latest = [Observation(self.frame, self.time, xyxy, score) for _, xyxy, score in self.rows()]
        for track_id, name, last in zip(self.track_ids.tolist(), self.names, latest, strict=True):
            for observation in (*self.earlier.get(track_id, ()), last):
                yield track_id, name, observation


def one_box_each(found: Detections) -> Detections:
    """Of an object that passes for two classes, keeps only the better."""
    return suppress_across_classes(found, SAME_OBJECT)


@dataclass(eq=False, slots=True)
class _Box:
    """A detection, as the tracker needs it.

    Attributes:
        cxcywh: Cut to the frame.
        update, clock: The tracker's own count of frames, and its time, which never stands still.
        row: Its place in the frame's detections.
        is_strong: Whether it has the tracker's `strong_score`.
        is_hit: Whether it is strong, or else above the threshold and no part of a strong one.
    """

    observation: Observation
    label: tuple[int, str]  # the class's id and name
    cxcywh: np.ndarray
    update: int
    clock: float
    row: int
    is_strong: bool
    is_hit: bool


def _boxes_and_clocks(boxes: Sequence[_Box]) -> tuple[np.ndarray, np.ndarray]:
    return np.array([box.cxcywh for box in boxes]), np.array([box.clock for box in boxes])


class _Track:
    """One object. Until it has an `id`, it keeps its boxes in `history`, and counts its hits."""

    def __init__(self, chain: Sequence[_Box]) -> None:
        self.id = 0
        self.strong_hits = 0.0
        self.hits = 0
        self.history = deque(chain, _LONGEST_HISTORY)
        self.last = chain[-1]
        self.kalman = KalmanFilter(*_boxes_and_clocks(chain))
        self.votes: dict[tuple[int, str], float] = {}
        for box in chain:
            self._vote(box)
        self.label = max(self.votes, key=self.votes.__getitem__)

    def update(self, box: _Box, step: float) -> None:
        self.kalman.correct(box.cxcywh, box.clock, step)
        self.last = box
        self._vote(box)
        if self.votes[box.label] > (_VOTE_LEAD if self.id else 1) * self.votes[self.label]:
            self.label = box.label
        if not self.id:
            self.history.append(box)

    def count_hit(self, box: _Box | None) -> None:
        """Takes its box in one frame, or None for a miss."""
        self.strong_hits = max(self.strong_hits + (1 if box and box.is_strong else -_STRONG_MISS_PENALTY), 0)
        self.hits = max(self.hits + (1 if box and box.is_hit else -_MISS_PENALTY), 0)

    def has_enough_hits(self, min_frames: int) -> bool:
        way = (self.last.cxcywh - self.history[0].cxcywh)[:2] / self.last.cxcywh[2:]
        needed = _HITS_IF_MOVING if math.hypot(*way) >= 1 else _HITS_IF_STILL
        return self.strong_hits >= min_frames or self.hits >= max(needed, min_frames)

    def _vote(self, box: _Box) -> None:
        self.votes = {label: _VOTE_DECAY * votes for label, votes in self.votes.items()}
        self.votes[box.label] = self.votes.get(box.label, 0) + box.observation.score


class Tracker:
    """Gives each object of one clip an id, by its motion alone.

    Args:
        threshold: Only boxes that score above it can begin a track. Pass the model's own. None is 0.25.
        rate: The source's frames a second, also if `update` gets only some of them.
        min_frames: An object gets its id after this many frames in a row with a strong box.
        strong_score: The least score of such a box. By default it is 0.5 or twice the threshold, whichever
            is less. An object whose boxes are weaker takes 6 frames if it moves, and else 30.
        by_index: Predicts motion from the frames' indices alone. That suits a camera, whose frames are taken
            at a steady rate but may arrive in bursts. Their times then serve only the counters.
        ids: The ids to give out, by default 1, 2, 3 and so on.

    Attributes:
        faint_score: The threshold to detect with. Boxes down to it keep a known object's track alive.
    """

    def __init__(
        self,
        threshold: float | None = None,
        *,
        rate: float = 25,
        min_frames: int = MIN_FRAMES,
        strong_score: float | None = None,
        by_index: bool = False,
        ids: Iterator[int] | None = None,
    ) -> None:
        threshold = SCORE_THRESHOLD if threshold is None else threshold
        if not 0 <= threshold <= 1:
            raise JaxnetError(f"the threshold is a fraction from 0 to 1, not {threshold}")
        if not 0 < rate < math.inf:
            raise JaxnetError(f"the rate must be above 0 frames a second, not {rate}")
        if min_frames < 1:
            raise JaxnetError(f"min_frames must be 1 or more, not {min_frames}")
        self.faint_score = _FAINT_SCORE * min(threshold / SCORE_THRESHOLD, 1)
        self._threshold = threshold
        if strong_score is None:
            strong_score = min(2 * threshold, _STRONG_SCORE)
        self._strong_score = max(strong_score, threshold)
        self._rate = rate
        self._min_frames = min_frames
        self._by_index = by_index
        self._ids = itertools.count(1) if ids is None else ids
        self._confirmed: list[_Track] = []
        self._tentative: list[_Track] = []
        self._unmatched: dict[int, list[_Box]] = {}  # by update
        self._size = (0, 0)
        self._frame = -1
        self._time = -math.inf
        self._update = 0
        self._clock = 0.0
        self._steps = deque[float](maxlen=5)
        self._step = 1 / rate  # their median

    @property
    def is_undecided(self) -> bool:
        """Whether boxes of the last frames may still turn out to be an object's."""
        return bool(self._tentative or self._candidates())

    def update(
        self, found: Detections, time: float | None = None, frame: int | None = None
    ) -> TrackedDetections:
        """Takes the next frame's detections, and returns those of known objects, with their `track_ids`.

        Each has the class that its object has mostly had. Call it for frames without detections too.

        Args:
            time: In seconds. Give it, or `frame`, if frames are skipped. By default it is `frame / rate`.
            frame: The frame's index in the source. By default it is one more than the last, from 0.
        """
        self._require_same_size(found)
        self._advance(time, frame)
        self._forget()
        found = one_box_each(found[(found.scores > self.faint_score) & np.isfinite(found.xyxy).all(axis=1)])
        boxes = self._match(self._confirmed, self._boxes_of(found))
        self._unmatched[self._update] = self._match(self._tentative, boxes)
        for track in self._tentative:
            track.count_hit(track.last if track.last.update == self._update else None)
        self._start_tracks()
        return self._result(found, self._confirm())

    def _require_same_size(self, found: Detections) -> None:
        if not self._update:
            self._size = found.image_size
        if found.image_size != self._size:
            first, other = (f"{width} x {height}" for width, height in (self._size, found.image_size))
            cause = f"an image of {other} follows one of {first}, so they are not the frames of one clip"
            cure = "give each clip a folder of its own, or leave out tracking"
            raise JaxnetError(f"{cause}; {cure}", found._file.path if found._file else None)

    def _advance(self, time: float | None, frame: int | None) -> None:
        frame = self._frame + 1 if frame is None else frame
        time = frame / self._rate if time is None else time
        if not math.isfinite(time):
            raise JaxnetError(f"a frame's time is a number of seconds, not {time}")
        if self._update:
            elapsed = (frame - self._frame) / self._rate if self._by_index else time - self._time
            # Some videos repeat a time stamp, and a camera's may start again.
            self._steps.append(elapsed if elapsed > 1e-6 else self._step)
            self._clock += self._steps[-1]
            self._step = statistics.median_low(self._steps)
        self._frame = frame
        self._time = time
        self._update += 1

    def _forget(self) -> None:
        """Goes by time too, so that nothing is carried over a break in a stream."""
        memory = max(_MEMORY_SECONDS, (_MEMORY_FRAMES + 0.5) / self._rate, _MEMORY_STEPS * self._step)

        def is_recent(box: _Box, most_misses: float) -> bool:
            return self._misses_since(box) <= most_misses and self._clock - box.clock <= memory

        self._confirmed = [track for track in self._confirmed if is_recent(track.last, math.inf)]
        self._tentative = [track for track in self._tentative if is_recent(track.last, _BRIEF_MISS)]
        self._unmatched = {
            update: boxes
            for update, boxes in self._unmatched.items()
            if boxes and is_recent(boxes[0], _UNMATCHED_FRAMES)
        }

    def _misses_since(self, box: _Box) -> int:
        """The frames between that box's and this one."""
        return self._update - box.update - 1

    def _boxes_of(self, found: Detections) -> list[_Box]:
        xyxy = found.clipped().xyxy
        cxcywh = xyxy_to_cxcywh(xyxy.astype(float))
        cxcywh[:, 2:] = np.maximum(cxcywh[:, 2:], 1)
        is_strong = found.scores >= self._strong_score
        is_weak = ~is_strong & (found.scores > self._threshold)
        covered = pairwise_intersection(xyxy[is_weak], xyxy[is_strong]).max(axis=1, initial=0)
        is_hit = is_strong.copy()
        is_hit[is_weak] = covered < _COVERED * cxcywh[is_weak, 2:].prod(axis=1)
        boxes = []
        for row, (class_id, corners, score) in enumerate(found.rows()):
            shape = None if found.shapes is None else found.shapes[np.array([row])]
            observation = Observation(self._frame, self._time, corners, score, shape)
            label = (class_id, found.names[row])
            when = (self._update, self._clock)
            boxes.append(_Box(observation, label, cxcywh[row], *when, row, is_strong[row], is_hit[row]))
        return boxes

    def _match(self, tracks: list[_Track], boxes: list[_Box]) -> list[_Box]:
        """Gives the tracks their boxes, and returns those that are left."""
        for fit in (self._fit_strong, self._fit_weak, self._fit_fast):
            if not (tracks and boxes):
                break
            expected = expected_boxes([track.kalman for track in tracks], self._clock)
            cxcywh = np.array([box.cxcywh for box in boxes])
            scores = np.array([[box.observation.score for box in boxes]])
            class_ids = np.array([[box.label[0] for box in boxes]])
            is_same_class = np.array([[track.label[0]] for track in tracks]) == class_ids
            fits = fit(tracks, expected, cxcywh, scores) * np.where(is_same_class, 1, _OTHER_CLASS)
            pairs = _best_pairs(fits)
            for track, box in pairs.items():
                tracks[track].update(boxes[box], self._step)
            taken = set(pairs.values())
            tracks = [track for position, track in enumerate(tracks) if position not in pairs]
            boxes = [box for position, box in enumerate(boxes) if position not in taken]
        return boxes

    # Each of these takes `expected` `[tracks, 4]`, `cxcywh` `[boxes, 4]` and `scores` `[1, boxes]`.
    # It returns `[tracks, boxes]`, which is above 0 where they may be paired.

    def _fit_strong(
        self, tracks: list[_Track], expected: np.ndarray, cxcywh: np.ndarray, scores: np.ndarray
    ) -> np.ndarray:
        # A model with a low threshold has low scores throughout.
        weights = np.minimum(scores * max(_STRONG_SCORE / max(self._strong_score, 1e-6), 1), 1)
        return _iou(expected, cxcywh) * np.where(scores >= self._strong_score, weights, 0) - _STRONG_OVERLAP

    def _fit_weak(
        self, tracks: list[_Track], expected: np.ndarray, cxcywh: np.ndarray, scores: np.ndarray
    ) -> np.ndarray:
        misses = np.array([[self._misses_since(track.last)] for track in tracks])
        may_pair = (misses <= _BRIEF_MISS) | (scores > self._threshold)
        return _iou(expected, cxcywh) * may_pair - _WEAK_OVERLAP

    def _fit_fast(
        self, tracks: list[_Track], expected: np.ndarray, cxcywh: np.ndarray, scores: np.ndarray
    ) -> np.ndarray:
        """A slow track gets nothing here, so that in a crowd none can take its neighbour's box."""
        fits = np.zeros((len(tracks), len(cxcywh)))
        for row, track in enumerate(tracks):
            if track.kalman.speed * self._step > FAST and self._misses_since(track.last) <= _BRIEF_MISS:
                reach = track.kalman.reach(self._clock - track.last.clock)
                fits[row] = np.maximum(1 - distance(expected[row], cxcywh) / reach, 0)
        return fits

    def _candidates(self) -> list[_Box]:
        """The unmatched boxes that may still begin a track."""
        recent = range(self._update - _BRIEF_MISS - 2, self._update + 1)
        boxes = (box for update in recent for box in self._unmatched.get(update, ()))
        return [box for box in boxes if box.observation.score > self._threshold]

    def _start_tracks(self) -> None:
        candidates = self._candidates()
        if not candidates or candidates[-1].update < self._update:
            return
        cxcywh, clocks = _boxes_and_clocks(candidates)
        for rows in find_tracklets(cxcywh, clocks, min(self._min_frames, MIN_FRAMES), self._rate, self._size):
            by_update = {candidates[row].update: candidates[row] for row in rows}
            track = _Track(list(by_update.values()))
            for update in range(min(by_update), self._update + 1):
                track.count_hit(by_update.get(update))
            for box in track.history:
                self._unmatched[box.update].remove(box)
            self._tentative.append(track)

    def _trace_back(self, track: _Track, until: int) -> None:
        """Adds the unmatched boxes that lie on the track's way before its first, and after that update."""
        for update in sorted(self._unmatched, reverse=True):
            first, boxes = track.history[0], self._unmatched[update]
            if boxes and max(until, first.update - _BRIEF_MISS - 2) < update < first.update:
                gap = first.clock - boxes[0].clock
                expected = first.cxcywh - np.append(track.kalman.velocity * gap, (0, 0))
                distances = distance(expected, np.array([box.cxcywh for box in boxes]))
                if distances.min() < track.kalman.reach(gap) and len(track.history) < _LONGEST_HISTORY:
                    track.history.appendleft(boxes.pop(int(distances.argmin())))

    def _confirm(self) -> dict[int, list[Observation]]:
        """Gives ids to the tracks that have earned one. Returns what was seen of them before this frame."""
        confirmed = [track for track in self._tentative if track.has_enough_hits(self._min_frames)]
        if not confirmed:
            return {}
        lost = [track for track in self._confirmed if track.last.update < self._update]
        fits = np.array([[self._fit_turn(old, new) for old in lost] for new in confirmed])
        turns = _best_pairs(fits)
        earlier = {}
        for position, track in enumerate(confirmed):
            if position in turns:
                before = lost[turns[position]]
                self._confirmed.remove(before)
                track.id, track.label, track.votes = before.id, before.label, before.votes
                self._trace_back(track, until=before.last.update)
            else:
                track.id = next(self._ids)
                self._trace_back(track, until=0)
            earlier[track.id] = [box.observation for box in track.history][:-1]
            track.history.clear()
        self._confirmed += confirmed
        self._tentative = [track for track in self._tentative if not track.id]
        return earlier

    def _fit_turn(self, lost: _Track, new: _Track) -> float:
        """Above 0 if the new track begins where and when the lost one ends, as after a bounce or a kick."""
        end, start = lost.last, new.history[0]
        if lost.label != new.label or not 0 < start.update - end.update <= _BRIEF_MISS:
            return 0
        gap = start.clock - end.clock
        straight_on = end.cxcywh[:2] + lost.kalman.velocity * gap
        if ((straight_on < 0) | (straight_on > self._size)).any():  # it has left, and another one has come
            return 0
        way = max(lost.kalman.speed, new.kalman.speed) * gap
        return max(1 - float(distance(end.cxcywh, start.cxcywh)) / (TOLERANCE + (1 + SWERVE) * way), 0)

    def _result(self, found: Detections, earlier: dict[int, list[Observation]]) -> TrackedDetections:
        seen = [track for track in self._confirmed if track.last.update == self._update]
        seen.sort(key=lambda track: track.last.row)
        boxes = found[np.array([track.last.row for track in seen], int)]
        fields: dict[str, Any] = vars(boxes) | {
            "class_ids": np.array([track.label[0] for track in seen], int),
            "names": tuple(track.label[1] for track in seen),
            "track_ids": np.array([track.id for track in seen], int),
            "frame": self._frame,
            "time": self._time,
            "earlier": earlier,
            "known_ids": frozenset(track.id for track in self._confirmed),
        }
        return TrackedDetections(**fields)


def _iou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """`[n, m]`, of `cxcywh` boxes. Single precision takes half the time."""
    return pairwise_iou(cxcywh_to_xyxy(first).astype(np.float32), cxcywh_to_xyxy(second).astype(np.float32))


def _best_pairs(fits: np.ndarray) -> dict[int, int]:
    """The column for each row that gets one, such that the sum of the fits is highest. Each is above 0."""
    from scipy.optimize import linear_sum_assignment  # not above, since it is slow to import

    rows, columns = linear_sum_assignment(np.maximum(fits, 0), maximize=True)
    is_paired = fits[rows, columns] > 0
    return dict(zip(rows[is_paired].tolist(), columns[is_paired].tolist(), strict=True))
