"""Tracking and counting in whole clips, for `detect_frames` and `DetectionJob`."""

import itertools
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from dataclasses import replace
from typing import TypeVar, cast

import numpy as np

from jaxnet.detection.detections import Detections
from jaxnet.detection.tracking.counters import LineCounter, ZoneCounter
from jaxnet.detection.tracking.places import GivenPlaces, Line, Zone, read_places
from jaxnet.detection.tracking.tally import Tally
from jaxnet.detection.tracking.tracker import MIN_FRAMES, TrackedDetections, Tracker
from jaxnet.errors import JaxnetError

Note = TypeVar("Note")

_MOST_HELD = 5  # frames. A weak object gets its id in the next


class ClipTracker:
    """Runs a `Tracker` and the counters over each clip of a run. The clips have no track id in common.

    Args:
        threshold: As for `Tracker`.
        line, zone: One, a list, or a dict by name.

    Attributes:
        faint_score: The threshold to detect with.
    """

    def __init__(
        self, threshold: float, line: GivenPlaces | None = None, zone: GivenPlaces | None = None
    ) -> None:
        self.places = read_places(line, zone)
        self.faint_score = Tracker(threshold).faint_score
        self._threshold = threshold
        self._ids = itertools.count(1)

    def track(
        self, frames: Iterable[tuple[Note, Detections, int, float]], rate: float, live: bool = False
    ) -> Generator[tuple[Note, Detections, Tally], None, None]:
        """Yields each frame's note with its tracked objects and the tally.

        A frame with new boxes is held back until they are known to be objects or ghosts. So an object has its
        id from its first frame on. After an error or Ctrl-C in `frames`, those that are held still come.

        Args:
            frames: For each, any note, its detections down to `faint_score`, its index and its time.
            rate: The source's frames a second.
            live: Holds no frame back, so an object shows once it has its id. Motion goes by the indices.
        """
        failures: list[BaseException] = []

        def until_failure() -> Iterator[tuple[Note, Detections, int, float]]:
            try:
                yield from frames
            except (JaxnetError, KeyboardInterrupt) as failure:
                failures.append(failure)

        coming = until_failure()
        first = deque(itertools.islice(coming, 0 if live else _MOST_HELD + 1))
        tracker = self._tracker(rate, len(first), live)
        lines = [LineCounter(each.points, each.name) for each in self.places if isinstance(each, Line)]
        zones = [ZoneCounter(each.points, each.name) for each in self.places if isinstance(each, Zone)]
        held = deque[tuple[Note, TrackedDetections, Tally]]()
        try:
            for note, found, index, time in itertools.chain(_emptied(first), coming):
                tracked = tracker.update(found, time, index)
                if tracked.earlier:
                    held = deque((other, _with_found(own, tracked), tally) for other, own, tally in held)
                held.append((note, tracked, self._count(tracked, lines, zones)))
                while len(held) > (_MOST_HELD if tracker.is_undecided and not live else 0):
                    yield held.popleft()
        except (JaxnetError, KeyboardInterrupt) as failure:
            failures.append(failure)
        yield from held
        if failures:
            raise failures.pop()

    def _tracker(self, rate: float, first_frames: int, live: bool) -> Tracker:
        """A clip that is over within its first frames has no time for the usual evidence."""
        if not 0 < first_frames <= _MOST_HELD:
            return Tracker(self._threshold, rate=rate, by_index=live, ids=self._ids)
        min_frames = min(first_frames, MIN_FRAMES)
        return Tracker(self._threshold, rate=rate, min_frames=min_frames, strong_score=0, ids=self._ids)

    def _count(self, tracked: Detections, lines: list[LineCounter], zones: list[ZoneCounter]) -> Tally:
        counters: list[LineCounter | ZoneCounter] = [*lines, *zones]
        events = [event for counter in counters for event in counter.update(tracked)]
        return Tally(
            self.places,
            {counter.place.name: counter.counts for counter in lines},
            {counter.place.name: counter.occupancy for counter in zones},
            sorted(events, key=lambda event: event.time),
        )


def _emptied(items: deque[Note]) -> Iterator[Note]:
    """Lets go of each item that it yields, since a frame is large."""
    while items:
        yield items.popleft()


def _with_found(held: TrackedDetections, later: TrackedDetections) -> TrackedDetections:
    """Adds the boxes of the held frame whose objects have got their ids in a later one."""
    assert held.track_ids is not None and later.track_ids is not None
    added = [
        (row, observation)
        for row, track_id in enumerate(later.track_ids.tolist())
        for observation in later.earlier.get(track_id, ())
        if observation.frame == held.frame
    ]
    if not added:
        return held
    objects = later[[row for row, _ in added]]
    assert objects.track_ids is not None
    joined = replace(
        held,
        xyxy=np.vstack([held.xyxy, np.array([observation.xyxy for _, observation in added], np.float32)]),
        scores=np.append(held.scores, np.array([observation.score for _, observation in added], np.float32)),
        class_ids=np.append(held.class_ids, objects.class_ids),
        names=held.names + objects.names,
        track_ids=np.append(held.track_ids, objects.track_ids),
    )
    if held.shapes is not None:
        shapes = [observation.shape for _, observation in added if observation.shape is not None]
        joined = replace(joined, shapes=held.shapes.concatenate([held.shapes, *shapes]))
    return cast(TrackedDetections, joined[np.argsort(-joined.scores, kind="stable")])
