"""What all lines and zones have counted, as text, on a frame, and in CSV files that grow with the run."""

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from jaxnet.detection.tracking.counters import IN, OUT, Counts, Event, Occupancy
from jaxnet.detection.tracking.places import Line, Place, Zone
from jaxnet.formats.files import writing
from jaxnet.formats.results import NewNames, table_text, write_table
from jaxnet.image.drawing import draw_places

_EVENT_COLUMNS = ("time", "frame", "id", "class", "place", "event", "x", "y", "seconds", "source")
_SECONDS_BETWEEN_TOTALS = 1
_TIME_DECIMALS = 3
_PLACE_DECIMALS = 4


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


class CountFiles:
    """Appends to `events.csv`, and rewrites `counts.csv` and `zones.csv` then and about once a second.

    Args:
        listed_classes: The names that have a row even if nothing was counted.

    Attributes:
        events_file, counts_file, zones_file: None until there is a frame, and if there is no such place.
    """

    def __init__(self, names: NewNames, places: Sequence[Place], listed_classes: Sequence[str] = ()) -> None:
        self.events_file: Path | None = None
        self.counts_file: Path | None = None
        self.zones_file: Path | None = None
        self._names = names
        no_crossings = {name: {IN: 0, OUT: 0} for name in listed_classes}
        no_stays = dict.fromkeys(listed_classes, Occupancy())
        self._of_earlier_clips = Tally(
            places,
            {place.name: no_crossings for place in places if isinstance(place, Line)},
            {place.name: no_stays for place in places if isinstance(place, Zone)},
        )
        self._of_clip: Tally | None = None
        self._totals_due = 0.0

    @property
    def total(self) -> Tally:
        """Over all clips so far."""
        return self._of_earlier_clips.plus(self._of_clip) if self._of_clip else self._of_earlier_clips

    def add(self, source: str, tally: Tally) -> None:
        """Takes the tally of the next frame."""
        if not tally.places:
            return
        self._of_clip = tally
        if not self.events_file:
            self.events_file = self._names.claim("events", ".csv")
            _append(self.events_file, [_EVENT_COLUMNS])
        if tally.events:
            _append(self.events_file, [_event_row(event, source) for event in tally.events])
        if tally.events or time.monotonic() >= self._totals_due:
            self._write_totals()

    def end_clip(self) -> None:
        self._of_earlier_clips = self.total
        self._of_clip = None

    def close(self) -> None:
        if self.events_file:
            self._write_totals()

    def _write_totals(self) -> None:
        total = self.total
        if total.lines:
            self.counts_file = self.counts_file or self._names.claim("counts", ".csv")
            write_table(self.counts_file, _line_rows(total))
        if total.zones:
            self.zones_file = self.zones_file or self._names.claim("zones", ".csv")
            write_table(self.zones_file, _zone_rows(total))
        self._totals_due = time.monotonic() + _SECONDS_BETWEEN_TOTALS


def _append(path: Path, rows: Iterable[Sequence[object]]) -> None:
    with writing(path), path.open("ab") as file:
        file.write(table_text(rows).encode())


def _event_row(event: Event, source: str) -> tuple[object, ...]:
    when = (round(event.time, _TIME_DECIMALS), event.frame)
    where = (round(event.x, _PLACE_DECIMALS), round(event.y, _PLACE_DECIMALS))
    seconds = None if event.seconds is None else round(event.seconds, _TIME_DECIMALS)
    return (*when, event.track_id, event.name, event.place, event.kind, *where, seconds, source)


def _line_rows(total: Tally) -> list[Sequence[object]]:
    """With one line, no column names it."""
    rows: list[Sequence[object]] = [("class", IN, OUT, "line")]
    for line, counts in total.lines.items():
        rows += [(name, count[IN], count[OUT], line) for name, count in counts.items()]
    return rows if len(total.lines) > 1 else [row[:-1] for row in rows]


def _zone_rows(total: Tally) -> Iterator[Sequence[object]]:
    yield "zone", "class", "inside", "entered", "seconds"
    for zone, occupancy in total.zones.items():
        for name, (inside, entered, seconds) in occupancy.items():
            yield zone, name, inside, entered, round(seconds, _TIME_DECIMALS)
