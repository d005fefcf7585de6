"""`jaxnet.check`: all the checks of a training, without the training, and their report."""

import itertools
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from jaxnet.checking.contents import Counts
from jaxnet.checking.inspection import (
    CheckedData,
    build_task,
    check_cfg,
    check_data,
    check_start,
    try_evaluating,
    without_scored_images,
)
from jaxnet.data.image_loader import LoaderOptions
from jaxnet.data.reading.in_place import open_data
from jaxnet.errors import Faults, JaxnetError, JaxnetWarning, StrPath, group_by_kind, printable
from jaxnet.formats.cfg import ALEXEYAB
from jaxnet.formats.datafile import run_folder
from jaxnet.formats.files import require_writable
from jaxnet.network.model import build_model
from jaxnet.network.spec import read_cfg

_MAX_NAME_LENGTH = 60
_COLUMN_WIDTH = 10


@dataclass(frozen=True)
class Report:
    """What `check` found. Print it to read it.

    Attributes:
        errors: What would stop a training, each with `file` and `line`.
        warnings: What is doubtful.
        counts: For each split: `images`, `backgrounds`, and in `classes` the bounding boxes of each
            class or, for a classifier, its images. A label file with an error counts as a background.
        names: The class names, if they are known.
        notes: What is neither an error nor a warning, but good to know.
        unit: What `images` counts, in a task that reads no images.
    """

    errors: tuple[JaxnetError, ...]
    warnings: tuple[str, ...]
    counts: Mapping[str, Counts]
    names: tuple[str, ...] | None
    notes: tuple[str, ...]
    unit: str = "images"

    @property
    def ok(self) -> bool:
        return not self.errors

    def table(self) -> str:
        """The counts, with a column for each split, and then the notes."""
        lines = []
        if self.counts:
            rows = self._rows()
            title_width = max(len(title) for title, _ in rows)
            for title, cells in rows:
                lines.append(title.ljust(title_width) + "".join(f"{cell:>{_COLUMN_WIDTH}}" for cell in cells))
        return "\n".join([*lines, *self.notes])

    def _rows(self) -> list[tuple[str, Sequence[str | int]]]:
        """The title and the cells of each row of the table."""
        splits = self.counts.values()
        rows: list[tuple[str, Sequence[str | int]]] = [
            ("", list(self.counts)),
            (self.unit, [split.images for split in splits]),
        ]
        if self.unit == "images":
            rows.append(("backgrounds", [split.backgrounds for split in splits]))
        names = self.names or ()
        by_class = itertools.zip_longest(*(split.classes for split in splits), fillvalue=0)
        for class_id, counts in enumerate(by_class):
            name = printable(names[class_id]) if class_id < len(names) else ""
            rows.append((f"{class_id} {name[:_MAX_NAME_LENGTH]}", counts))
        return rows

    def verdict(self) -> str:
        if self.errors:
            return f"Errors: {len(self.errors):,}. Mend them and check again."
        return "Ready to train."

    def __str__(self) -> str:
        lines = [f"error: {line}" for line in group_by_kind(self.errors)]
        lines += [f"warning: {line}" for line in self.warnings]
        table = self.table()
        if table:
            lines.append(table)
        return "\n".join([*lines, self.verdict()])


def check(
    cfg: StrPath,
    data: StrPath,
    weights: StrPath | None = None,
    out: StrPath | None = None,
    *,
    dialect: str = ALEXEYAB,
    overrides: Mapping[str, object] | None = None,
    clear: bool = False,
) -> Report:
    """Looks for all that would spoil a training: in the cfg, the weights, every image and every label.

    It raises nothing, and writes only to the user's cache folder. `load` and `fit` explain the arguments.

    Args:
        out: The folder that must be writable. By default it is the one that `jaxnet train` would use.
    """
    faults = Faults()
    # Each stays None if it cannot be read, and the later checks do what they can without it.
    spec = None
    data_file = None
    model = None
    checked = None
    with warnings.catch_warnings(record=True, action="always", category=JaxnetWarning) as caught:
        with faults.collecting():
            spec = read_cfg(cfg, dialect, overrides=overrides)
            faults.add(*check_cfg(spec))
        with faults.collecting():
            data_file = open_data(data, for_training=True, shapes=spec.options.shapes if spec else None)
        folder = run_folder(Path(cfg), data_file) if out is None else Path(out)
        if spec:
            with faults.collecting():
                model = build_model(spec, weights, partial=True)
                faults.add(*check_start(model, folder, clear))
        if not model:
            with faults.collecting():
                require_writable(folder)
        if data_file:
            checked = without_scored_images(check_data(spec, data_file), None if clear else folder)
            faults.add(*checked.faults)
        if model and checked and not faults:
            with faults.collecting():
                task = build_task(model.spec, checked, LoaderOptions(), devices=None)
                try_evaluating(task, model)
    messages = [str(warning.message) for warning in caught or () if warning.category is JaxnetWarning]
    distinct_messages = tuple(dict.fromkeys(messages))
    return _report(faults.errors, distinct_messages, checked)


def _report(errors: tuple[JaxnetError, ...], doubts: tuple[str, ...], checked: CheckedData | None) -> Report:
    if checked is None:
        return Report(errors, doubts, counts={}, names=None, notes=())
    unit = checked.loaded.unit
    train = checked.loaded.splits.get("train")
    valid = checked.loaded.splits.get("valid")
    notes = []
    counts = dict(checked.counts)
    if "valid" not in checked.loaded.file:
        counts.pop("valid", None)
        notes.append("There is no valid list, so a training scores nothing and picks no best weights.")
    elif train and train is valid:
        notes.append(f"The same {unit} are in both train and valid, which flatters the score.")
    names = train.names if train else None
    return Report(errors, doubts, counts, names, tuple(notes), unit)
