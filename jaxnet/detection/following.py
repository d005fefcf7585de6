"""Tracking and counting in whole clips, for `detect_frames` and `DetectionJob`."""

import itertools
from collections import deque
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar, cast

import numpy as np

from jaxnet.detection.counting import IN, OUT, Counts, Event, LineCounter, Occupancy, ZoneCounter
from jaxnet.detection.detections import Detections
from jaxnet.detection.places import Line, Place, Shapes, Zone, read_places
from jaxnet.detection.tracking import MIN_FRAMES, TrackedDetections, Tracker
from jaxnet.errors import JaxnetError
from jaxnet.image.drawing import draw_places

Note = TypeVar("Note")

_MOST_HELD = 5  # frames. A weak object gets its id in the next


@dataclass(frozen=True)
class Tally:
    """What has been counted in a clip up to one of its frames.

    Attributes:
        lines: The counts of each line, by its name.
        zones: For each zone's name, the figures of each class.
        events: Those that this frame has made sure.
    """

    places: Sequence[Place] = ()
    lines: Mapping[str, Counts] = field(default_factory=dict)
    zones: Mapping[str, Mapping[str, Occupancy]] = field(default_factory=dict)
    events: Sequence[Event] = ()

    @property
    def counts(self) -> Counts:
        """The sum over all lines."""
        return _total_counts(self.lines.values())

    def plus(self, later: "Tally") -> "Tally":
        """The sum with the tally of a later clip, which alone says what is inside now."""
        lines = {name: _total_counts([self.lines.get(name, {}), each]) for name, each in later.lines.items()}
        zones = {name: _total_stays(self.zones.get(name, {}), each) for name, each in later.zones.items()}
        return replace(later, lines=lines, zones=zones)

    def describe(self) -> str:
        """Such as `car 2 in, 1 out; bus 1 in, 0 out`."""
        return "; ".join(f"{name} {numbers}" for name, numbers in self._rows()) or "nothing"

    def draw(self, pixels: np.ndarray) -> np.ndarray:
        """A copy of RGB pixels with the lines, zones and counts. Without any, the pixels themselves."""
        if not self.places:
            return pixels
        size = (pixels.shape[1], pixels.shape[0])
        shapes = [
            (
                place.name if len(self.places) > 1 else "",
                place.in_pixels(size),
                place.inwards(size) if isinstance(place, Line) else None,
            )
            for place in self.places
        ]
        return np.asarray(draw_places(pixels, shapes, list(self._rows(for_none="all"))))

    def _rows(self, for_none: str = "") -> Iterator[tuple[str, str]]:
        """A name and its numbers, for each place and class. `for_none` names a row for a place with none."""

        def row_name(place: str, class_name: str) -> str:
            return f"{place}, {class_name}" if len(self.places) > 1 else class_name

        for line, counts in self.lines.items():
            for name, count in (counts or {for_none: {IN: 0, OUT: 0}}).items():
                if name:
                    yield row_name(line, name), f"{count[IN]} in, {count[OUT]} out"
        for zone, occupancy in self.zones.items():
            for name, (inside, entered, _) in (occupancy or {for_none: Occupancy()}).items():
                if name:
                    yield row_name(zone, name), f"{inside} inside, {entered} entered"


def _total_counts(several: Iterable[Counts]) -> Counts:
    total: Counts = {}
    for counts in several:
        for name, directions in counts.items():
            sums = total.setdefault(name, {IN: 0, OUT: 0})
            for direction, count in directions.items():
                sums[direction] += count
    return dict(sorted(total.items()))


def _total_stays(earlier: Mapping[str, Occupancy], later: Mapping[str, Occupancy]) -> dict[str, Occupancy]:
    total = {}
    for name in sorted({*earlier, *later}):
        first, second = earlier.get(name, Occupancy()), later.get(name, Occupancy())
        total[name] = Occupancy(second.inside, first.entered + second.entered, first.seconds + second.seconds)
    return total


class Following:
    """What a run tracks and counts. Its clips have no track id in common.

    Args:
        threshold: As for `Tracker`.
        line, zone: One, a list, or a dict by name.

    Attributes:
        faint_score: The threshold to detect with.
    """

    def __init__(self, threshold: float, line: Shapes | None = None, zone: Shapes | None = None) -> None:
        self.places = read_places(line, zone)
        self.faint_score = Tracker(threshold).faint_score
        self._threshold = threshold
        self._ids = itertools.count(1)

    def clip(
        self, frames: Iterable[tuple[Note, Detections, int, float]], rate: float, live: bool = False
    ) -> Generator[tuple[Note, Detections, Tally], None, None]:
        """Yields each frame's note with its tracked objects and the tally.

        A frame with new boxes is held back until they are known to be objects or ghosts. So an object has its
        id from its first frame on. After an error or Ctrl-C in `frames`, those that are held still come.

        Args:
            frames: For each, any note, its detections down to `faint_score`, its index and its time.
            rate: The source's frames a second.
            live: Holds no frame back. An object then shows once it has its id.
        """
        failures: list[BaseException] = []

        def until_failure() -> Iterator[tuple[Note, Detections, int, float]]:
            try:
                yield from frames
            except (JaxnetError, KeyboardInterrupt) as failure:
                failures.append(failure)

        coming = until_failure()
        first = deque(itertools.islice(coming, 0 if live else _MOST_HELD + 1))
        tracker = self._tracker(rate, len(first))
        lines = [LineCounter(each.points, each.name) for each in self.places if isinstance(each, Line)]
        zones = [ZoneCounter(each.points, each.name) for each in self.places if isinstance(each, Zone)]
        held = deque[tuple[Note, TrackedDetections, Tally]]()
        size = None
        try:
            for note, found, index, time in itertools.chain(_emptied(first), coming):
                if live and size not in (None, found.image_size):  # a camera may come back with another
                    tracker = self._tracker(rate)
                size = found.image_size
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

    def _tracker(self, rate: float, first_frames: int = 0) -> Tracker:
        """A clip that is over within its first frames has no time for the usual evidence."""
        if not 0 < first_frames <= _MOST_HELD:
            return Tracker(self._threshold, rate=rate, ids=self._ids)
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
        (row, sighting)
        for row, track_id in enumerate(later.track_ids.tolist())
        for sighting in later.earlier.get(track_id, ())
        if sighting.frame == held.frame
    ]
    if not added:
        return held
    objects = later[[row for row, _ in added]]
    assert objects.track_ids is not None
    joined = replace(
        held,
        xyxy=np.vstack([held.xyxy, np.array([sighting.xyxy for _, sighting in added], np.float32)]),
        scores=np.append(held.scores, np.array([sighting.score for _, sighting in added], np.float32)),
        class_ids=np.append(held.class_ids, objects.class_ids),
        names=held.names + objects.names,
        track_ids=np.append(held.track_ids, objects.track_ids),
    )
    return cast(TrackedDetections, joined[np.argsort(-joined.scores, kind="stable")])
