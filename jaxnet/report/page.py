"""Writing a report as one HTML file, which holds its pictures and its script, and needs no network."""

import base64
import hashlib
import itertools
import os
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from functools import lru_cache
from importlib import resources
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from jaxnet.errors import printable
from jaxnet.formats.files import atomic_write, require_writable
from jaxnet.formats.fixes import image_key
from jaxnet.formats.outputs import OutputKind, require_replaceable
from jaxnet.metrics.error_causes import Cause
from jaxnet.metrics.suspects import Sighting
from jaxnet.release import VERSION
from jaxnet.report.advice import next_steps
from jaxnet.report.analysis import CAUSE_TITLES, TINY_SIDE, Analysis, JudgedImage, Mistake
from jaxnet.report.commands import FIXES_FILE
from jaxnet.report.pictures import Picture, close_up, truth_and_prediction
from jaxnet.report.review import FIRM_DOUBT, Proposal, SearchedSplit

REPORT_PAGE = "index.html"
_REPORT = OutputKind.starting_with(
    "a report from `evaluate`", rb'<!DOCTYPE html>\s*<html lang="en" data-jaxnet-report="\d+">'
)

# These bound the page, whatever the size of the set.
_WORST_IMAGES = 10
_SUSPECTS = 200  # of each split
_MISTAKES = 120

_CAUSE_MEANINGS = {
    Cause.MISSED: "An object with no detection near it",
    Cause.WRONG_CLASS: "The right box with another class",
    Cause.BADLY_PLACED: "The right class, at an IoU from 0.1 to 0.5",
    Cause.DUPLICATE: "A second detection of an object",
    Cause.BACKGROUND: "A detection where nothing is labelled",
    Cause.CLASS_AND_PLACE: "Another class, at an IoU from 0.1 to 0.5",
    Cause.POOR_SHAPE: "The right class and box, with a shape that does not match",
}

_Item = TypeVar("_Item")


class _SuspectCard(NamedTuple):
    """`class_ids` are those of its label and of the detection."""

    proposal: Proposal
    class_ids: list[int]
    picture: Picture


class _MistakeCard(NamedTuple):
    mistake: Mistake
    seen: Sighting | None
    picture: Picture


class _Pair(NamedTuple):
    image: JudgedImage
    pictures: list[Picture]


def require_page_writable(folder: Path) -> None:
    """Raises unless the page can be written, and would replace nothing but an earlier report."""
    require_writable(folder)
    require_replaceable(folder / REPORT_PAGE, _REPORT)


def write_page(analysis: Analysis, folder: Path) -> None:
    cards = _Cards(analysis)
    suspects = cards.suspects(_first_of_each_split(analysis.proposals))
    mistakes = cards.mistakes(_examples(analysis.mistakes))
    model_file = analysis.commands.weights or analysis.commands.model
    script = resources.files("jaxnet.report").joinpath("templates/page.js").read_text("utf-8")
    page = _template().render(
        analysis=analysis,
        steps=next_steps(analysis),
        suspects=suspects,
        mistakes=mistakes,
        pairs=[cards.pair(image) for image in analysis.worst_images[:_WORST_IMAGES]],
        suspects_by_split=Counter(card.proposal.split.name for card in suspects),
        suspects_by_class=Counter(class_id for card in suspects for class_id in card.class_ids),
        errors_by_class=Counter(mistake.class_id for mistake in analysis.mistakes),
        relative=lambda path: image_key(path, analysis.commands.data.file),
        model_name=analysis.commands.path(model_file),
        model_date=datetime.fromtimestamp(model_file.stat().st_mtime) if model_file.exists() else None,
        date=datetime.now(),
        review_id=_review_id(folder, suspects),
        script=script,
        script_digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    require_page_writable(folder)
    with atomic_write(folder / REPORT_PAGE) as file:
        file.write(page.encode())


def _template() -> Any:
    import jinja2  # not above, since all other evaluations would wait for it too

    def without_control_codes(value: object) -> object:
        is_markup = hasattr(value, "__html__")
        return value if is_markup else printable(value)

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("jaxnet.report"),
        autoescape=True,
        finalize=without_control_codes,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["thousands"] = "{:,}".format
    environment.filters["percent"] = "{:.0%}".format
    environment.filters["decimals"] = lambda value, places: f"{value:.{places}f}"
    environment.filters["minute"] = "{:%Y-%m-%d %H:%M}".format
    environment.globals.update(
        cause_titles=CAUSE_TITLES,
        cause_meanings=_CAUSE_MEANINGS,
        firm_doubt=FIRM_DOUBT,
        tiny_side=TINY_SIDE,
        fixes_file=FIXES_FILE,
        version=VERSION,
    )
    return environment.get_template("page.html")


def _review_id(folder: Path, suspects: Iterable[_SuspectCard]) -> str:
    """The browser keeps decisions under it. A page that is written again with the same suspects has them."""
    content = (os.path.abspath(folder), [card.proposal.fix for card in suspects])
    return hashlib.sha256(ascii(content).encode()).hexdigest()[:16]


def _turns(items: Iterable[_Item], group_of: Callable[[_Item], object]) -> list[int]:
    """For each item, how many of its group come before it."""
    counts = Counter[object]()
    turns = []
    for group in map(group_of, items):
        turns.append(counts[group])
        counts[group] += 1
    return turns


def _first_of_each_split(proposals: Sequence[Proposal]) -> list[Proposal]:
    turns = _turns(proposals, lambda proposal: proposal.split.name)
    return list(itertools.compress(proposals, (turn < _SUSPECTS for turn in turns)))


def _examples(mistakes: Sequence[Mistake]) -> list[Mistake]:
    """One of each cause. Then the classes take turns, and within each its causes, the plainest first."""
    plainest_first = sorted(mistakes, key=_plainness, reverse=True)
    turns = _turns(plainest_first, lambda mistake: (mistake.class_id, mistake.cause))
    mixed = [plainest_first[row] for row in np.argsort(turns, kind="stable")]
    class_turns = np.array(_turns(mixed, lambda mistake: mistake.class_id))
    is_cause_shown = np.array(_turns(mixed, lambda mistake: mistake.cause)) > 0
    return [mixed[row] for row in np.lexsort((class_turns, is_cause_shown))[:_MISTAKES]]


def _plainness(mistake: Mistake) -> float:
    """The score of a false detection, or the share of the image that a missed object takes."""
    if mistake.detection is None:
        return float(mistake.image.labels.sides[mistake.label].prod())
    return float(mistake.image.found.scores[mistake.detection])


class _Cards:
    """Makes the pictures. It goes through each list image by image, so that each is decoded once."""

    def __init__(self, analysis: Analysis) -> None:
        self._analysis = analysis
        self._splits = {split.name: split for split in analysis.splits}
        self._decoded = lru_cache(maxsize=1)(self._decode)

    def suspects(self, proposals: Sequence[Proposal]) -> list[_SuspectCard]:
        rows = sorted(
            range(len(proposals)), key=lambda row: (proposals[row].split.name, proposals[row].image)
        )
        cards = {row: self._suspect(proposals[row]) for row in rows}
        return [cards[row] for row in sorted(cards)]

    def mistakes(self, mistakes: Sequence[Mistake]) -> list[_MistakeCard]:
        rows = sorted(range(len(mistakes)), key=lambda row: mistakes[row].image.image)
        cards = {row: self._mistake(mistakes[row]) for row in rows}
        return [cards[row] for row in sorted(cards)]

    def pair(self, image: JudgedImage) -> _Pair:
        pixels = self._pixels(self._analysis.scored, image.image)
        return _Pair(image, truth_and_prediction(pixels, image, self._analysis.names, self._analysis.links))

    def _suspect(self, proposal: Proposal) -> _SuspectCard:
        labels = proposal.split.dataset.labels[proposal.image]
        label, seen = proposal.suspect.label, proposal.suspect.seen
        class_ids = set()
        if label is not None:
            class_ids.add(int(labels.class_ids[label]))
        if seen:
            class_ids.add(seen.class_id)
        pixels = self._pixels(proposal.split, proposal.image)
        picture = close_up(pixels, labels, label, seen, self._analysis.names, self._analysis.links)
        return _SuspectCard(proposal, sorted(class_ids), picture)

    def _mistake(self, mistake: Mistake) -> _MistakeCard:
        image = mistake.image
        seen = None if mistake.detection is None else image.sighting(mistake.detection)
        pixels = self._pixels(self._analysis.scored, image.image)
        picture = close_up(
            pixels, image.labels, mistake.label, seen, self._analysis.names, self._analysis.links
        )
        return _MistakeCard(mistake, seen, picture)

    def _pixels(self, split: SearchedSplit, image: int) -> np.ndarray:
        return self._decoded(split.name, image)

    def _decode(self, split: str, image: int) -> np.ndarray:
        return self._splits[split].dataset.images.decode(image, 3, self._analysis.detector.pixel_range)
