"""Writing a report as one HTML file, which holds its pictures and needs no script or network."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxnet.errors import printable
from jaxnet.formats.files import atomic_write, require_writable
from jaxnet.formats.outputs import OutputKind, require_replaceable
from jaxnet.metrics.error_causes import Cause
from jaxnet.release import VERSION
from jaxnet.report.advice import CAUSE_TITLES, next_steps
from jaxnet.report.analysis import Analysis, JudgedImage, SearchedSplit, suspect_record
from jaxnet.report.pictures import Picture, suspect_picture, truth_and_prediction

REPORT_PAGE = "index.html"
_REPORT = OutputKind.starting_with(
    "a report from `evaluate`", rb'<!DOCTYPE html>\s*<html lang="en" data-jaxnet-report="\d+">'
)

# These bound the page, whatever the size of the set.
_WORST_IMAGES = 10
_PICTURED_SUSPECTS = 20  # of each split
_LISTED_SUSPECTS = 200
_CONFUSIONS = 5

_CAUSE_MEANINGS = {
    Cause.MISSED: "An object with no detection near it",
    Cause.WRONG_CLASS: "The right box with another class",
    Cause.BADLY_PLACED: "The right class, at an IoU from 0.1 to 0.5",
    Cause.DUPLICATE: "A second detection of an object",
    Cause.BACKGROUND: "A detection where nothing is labelled",
    Cause.CLASS_AND_PLACE: "Another class, at an IoU from 0.1 to 0.5",
}


class _Gallery(NamedTuple):
    """The suspects of a split: the first with their pictures, and the next without."""

    split: SearchedSplit
    pictured: list[tuple[dict[str, Any], Picture]]
    listed: list[dict[str, Any]]


class _Pair(NamedTuple):
    path: str
    image: JudgedImage
    pictures: list[Picture]


def require_page_writable(folder: Path) -> None:
    """Raises unless the page can be written, and would replace nothing but an earlier report."""
    require_writable(folder)
    require_replaceable(folder / REPORT_PAGE, _REPORT)


def write_page(analysis: Analysis, folder: Path) -> None:
    page = _template().render(
        analysis=analysis,
        steps=next_steps(analysis),
        galleries=[_gallery(analysis, split) for split in analysis.splits],
        pairs=[_pair(analysis, image) for image in analysis.worst_images[:_WORST_IMAGES]],
        confusions=analysis.confusions[:_CONFUSIONS],
        cause_titles=CAUSE_TITLES,
        cause_meanings=_CAUSE_MEANINGS,
        version=VERSION,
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
    return environment.get_template("page.html")


def _gallery(analysis: Analysis, split: SearchedSplit) -> _Gallery:
    shown = split.suspects[:_LISTED_SUSPECTS]
    records = [suspect_record(split, located, analysis.names) for located in shown]
    pictures = [
        suspect_picture(_pixels(analysis, split, image), suspect, split.dataset.labels[image], analysis.names)
        for image, suspect in shown[:_PICTURED_SUSPECTS]
    ]
    return _Gallery(split, list(zip(records, pictures, strict=False)), records[len(pictures) :])


def _pair(analysis: Analysis, image: JudgedImage) -> _Pair:
    pixels = _pixels(analysis, analysis.scored, image.image)
    path = analysis.scored.dataset.images.name(image.image)
    return _Pair(path, image, truth_and_prediction(pixels, image, analysis.names))


def _pixels(analysis: Analysis, split: SearchedSplit, image: int) -> np.ndarray:
    return split.dataset.images.decode(image, 3, analysis.detector.pixel_range)
