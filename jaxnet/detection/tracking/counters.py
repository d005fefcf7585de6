"""Counting the tracked objects that cross a line or stay in a zone, by the centres of their boxes."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from jaxnet.detection.detections import Detections
from jaxnet.detection.tracking.places import GivenPlace, Line, Zone
from jaxnet.detection.tracking.tracker import TrackedDetections
from jaxnet.errors import JaxnetError

IN, OUT = "in", "out"
ENTER, EXIT = "enter", "exit"
Counts = dict[str, dict[str, int]]  # by class name, and then by `IN` and `OUT`

# A centre has reached a side once it is this share of its box away from the line. So jitter counts nothing.
_MARGIN = 0.25
_MARGIN_RANGE = (0.01, 0.05)  # in fractions of the frame's longer side
_LEAP = 4  # margins. So long a step over the line is no jitter, however close to it either end is


class Event(NamedTuple):
    """An object has crossed a line, or entered or left a zone.

    Attributes:
        time, frame: When it was first seen on the other side. That is some frames before it is sure.
        name: Its class.
        place: The name of the line or zone.
        kind: `in` or `out` at a line, and `enter` or `exit` at a zone.
        x, y: Its centre then, in fractions of the frame.
        seconds: At an exit, how long it was inside.
    """

    time: float
    frame: int
    track_id: int
    name: str
    place: str
    kind: str
    x: float
    y: float
    seconds: float | None = None


class Occupancy(NamedTuple):
    """A zone's figures for one class.

    Attributes:
        inside: The objects that are in it now.
        entered: The stays so far, with those that still last.
        seconds: The sum of their lengths.
    """

    inside: int = 0
    entered: int = 0
    seconds: float = 0.0


class _Position(NamedTuple):
    """An object in one frame, with the centre and size of its box in pixels."""

    time: float
    frame: int
    track_id: int
    name: str
    x: float
    y: float
    width: float
    height: float
    frame_size: tuple[int, int]

    def margin(self, thickness: float) -> float:
        """In pixels, given the box's extent across the line."""
        least, most = (share * max(self.frame_size) for share in _MARGIN_RANGE)
        return min(max(_MARGIN * thickness, least), most)

    def event(self, name: str, place: str, kind: str, seconds: float | None = None) -> Event:
        width, height = self.frame_size
        x, y = self.x / width, self.y / height
        return Event(self.time, self.frame, self.track_id, name, place, kind, x, y, seconds)


def _as_tracked(tracked: Detections) -> TrackedDetections:
    if not isinstance(tracked, TrackedDetections):
        raise JaxnetError("a counter needs tracked objects; pass it what jaxnet.Tracker's update returns")
    return tracked


def _positions(tracked: TrackedDetections) -> Iterator[_Position]:
    """Those of this frame, and those from before an object had its id. Boxes are cut to the frame."""
    size = tracked.image_size
    for track_id, name, (frame, time, xyxy, *_) in tracked.observations():
        left, top, right, bottom = (min(max(at, 0), end) for at, end in zip(xyxy, size * 2, strict=True))
        x, y = (left + right) / 2, (top + bottom) / 2
        yield _Position(time, frame, track_id, name, x, y, right - left, bottom - top, size)


@dataclass
class _Approach:
    """What a line remembers of one object.

    Attributes:
        along: 0 at the line's first end, and 1 at its second.
        across: Pixels from the line, positive on the side that `IN` leads to.
        side: The last that it was clearly on. One that appears near the line has the side of its first box,
            for as long as it goes straight across.
        has_cleared_margin: Whether it has been clearly on any side.
        crossed_at: Where it was after it last changed sides, if that was between the line's ends.
    """

    along: float
    across: float
    side: str | None
    has_cleared_margin: bool = False
    crossed_at: _Position | None = None

    def move_to(self, position: _Position, along: float, across: float, margin: float) -> _Position | None:
        """Returns the place of the crossing that this completes, if it does."""
        steps_back = across > self.across if self.side == IN else across < self.across
        if steps_back and not self.has_cleared_margin:
            self.side = None
        has_leapt = False
        if (across > 0) != (self.across > 0):
            has_leapt = abs(across - self.across) > _LEAP * margin
            share = self.across / (self.across - across)
            self.crossed_at = position if 0 <= self.along + share * (along - self.along) <= 1 else None
        self.along, self.across = along, across
        if abs(across) <= margin and not has_leapt:
            return None
        self.has_cleared_margin = True
        side_before, self.side = self.side, _side(across)
        return None if side_before in (None, self.side) else self.crossed_at


def _side(across: float) -> str:
    return IN if across > 0 else OUT


class LineCounter:
    """Counts the objects of one clip that cross a line between its ends.

    Args:
        line: `(x1, y1, x2, y2)` in fractions of the frame. Looking from its first end to its second, "in"
            leads to the left.
        name: For its events.
    """

    def __init__(self, line: GivenPlace, name: str | None = None) -> None:
        self.place = Line.of(line, name)
        self._approaches: dict[int, _Approach] = {}
        self._crossings = Counter[tuple[str, str]]()  # by class name and direction

    @property
    def counts(self) -> Counts:
        """The crossings so far, such as `{"person": {"in": 2, "out": 1}}`."""
        names = sorted({name for name, _ in self._crossings})
        return {name: {way: self._crossings[name, way] for way in (IN, OUT)} for name in names}

    def update(self, tracked: Detections) -> list[Event]:
        """Takes the next result of `Tracker.update`, or a part of it. Returns the new crossings."""
        tracked = _as_tracked(tracked)
        (x1, y1), (x2, y2) = self.place.in_pixels(tracked.image_size).tolist()
        length = math.hypot(x2 - x1, y2 - y1)
        in_x, in_y = self.place.inwards(tracked.image_size).tolist()
        events = []
        for position in _positions(tracked):
            right, down = position.x - x1, position.y - y1
            along = (down * in_x - right * in_y) / length
            across = right * in_x + down * in_y
            margin = position.margin(position.width * abs(in_x) + position.height * abs(in_y))
            approach = self._approaches.setdefault(position.track_id, _Approach(along, across, _side(across)))
            if crossed_at := approach.move_to(position, along, across, margin):
                events.append(crossed_at.event(position.name, self.place.name, _side(across)))
        for track_id in self._approaches.keys() - tracked.known_ids:
            del self._approaches[track_id]
        self._crossings.update((event.name, event.kind) for event in events)
        return events


@dataclass
class _Stay:
    """An object in a zone. `end` is where it was last seen inside, or else first seen outside since."""

    start: _Position
    end: _Position
    is_leaving: bool = False

    @property
    def seconds(self) -> float:
        return max(self.end.time - self.start.time, 0)


class ZoneCounter:
    """Counts the objects of one clip that are in a zone, and times their stays.

    An object enters when its centre is inside. It leaves when that is well outside, or when its track ends.

    Args:
        zone: The corners of a polygon, `(x1, y1, x2, y2, x3, y3, ...)` in fractions of the frame.
        name: For its events.
    """

    def __init__(self, zone: GivenPlace, name: str | None = None) -> None:
        self.place = Zone.of(zone, name)
        self._last_seen: dict[int, tuple[_Position, float]] = {}  # with its depth in the zone
        self._stays: dict[int, _Stay] = {}
        self._entered = Counter[str]()
        self._past_seconds = defaultdict[str, float](float)

    @property
    def inside(self) -> dict[int, float]:
        """For the id of each object in the zone, the seconds that it has been there."""
        return {track_id: stay.seconds for track_id, stay in self._stays.items()}

    @property
    def occupancy(self) -> dict[str, Occupancy]:
        """The figures of each class that has been in the zone."""
        inside = Counter(stay.start.name for stay in self._stays.values())
        seconds = self._past_seconds.copy()
        for stay in self._stays.values():
            seconds[stay.start.name] += stay.seconds
        entered = sorted(self._entered.items())
        return {name: Occupancy(inside[name], count, seconds[name]) for name, count in entered}

    def update(self, tracked: Detections) -> list[Event]:
        """Takes the next result of `Tracker.update`, or a part of it. Returns the new entries and exits."""
        tracked = _as_tracked(tracked)
        corners = self.place.in_pixels(tracked.image_size).astype(np.float32)
        events = []
        for track_id in sorted(self._last_seen.keys() - tracked.known_ids):
            del self._last_seen[track_id]
            if track_id in self._stays:
                events.append(self._exit(track_id))
        for position in _positions(tracked):
            events += self._follow(position, corners)
        return events

    def _follow(self, position: _Position, corners: np.ndarray) -> Iterator[Event]:
        track_id = position.track_id
        depth = cv2.pointPolygonTest(corners, (position.x, position.y), measureDist=True)  # below 0 outside
        before = self._last_seen.get(track_id)
        self._last_seen[track_id] = (position, depth)
        if track_id not in self._stays:
            if depth < 0 and not (before and _passes_through(corners, *before, position, depth)):
                return
            self._stays[track_id] = _Stay(position, position)
            self._entered[position.name] += 1
            yield position.event(position.name, self.place.name, ENTER)
        stay = self._stays[track_id]
        if depth >= 0 or not stay.is_leaving:
            stay.end = position
        stay.is_leaving = depth < 0
        if -depth > position.margin(min(position.width, position.height)):
            yield self._exit(track_id)

    def _exit(self, track_id: int) -> Event:
        """A stay keeps the class that it began with, so that each class has as many exits as entries."""
        stay = self._stays.pop(track_id)
        self._past_seconds[stay.start.name] += stay.seconds
        return stay.end.event(stay.start.name, self.place.name, EXIT, stay.seconds)


def _passes_through(
    corners: np.ndarray, start: _Position, start_depth: float, end: _Position, end_depth: float
) -> bool:
    """Whether the zone lies between two places outside it, as a narrow one may for a fast object."""
    way = math.hypot(end.x - start.x, end.y - start.y)
    if way <= -start_depth - end_depth:
        return False
    pixels = np.linspace((start.x, start.y), (end.x, end.y), math.ceil(way) + 1).tolist()
    return any(cv2.pointPolygonTest(corners, pixel, measureDist=False) > 0 for pixel in pixels)
