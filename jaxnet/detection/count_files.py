"""`events.csv`, `counts.csv` and `zones.csv`, which are written as a run goes on."""

import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from jaxnet.detection.counting import IN, OUT, Event, Occupancy
from jaxnet.detection.following import Tally
from jaxnet.detection.places import Line, Place, Zone
from jaxnet.formats.files import writing
from jaxnet.formats.results import NewNames, table_text, write_table

_EVENT_COLUMNS = ("time", "frame", "id", "class", "place", "event", "x", "y", "seconds", "source")
_SECONDS_BETWEEN_TOTALS = 1
_TIME_DECIMALS = 3
_PLACE_DECIMALS = 4


class CountFiles:
    """Appends each event at once, and writes the totals anew then, and about once a second.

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
