"""Writing results as JSON and CSV, under names that no other process takes meanwhile."""

import csv
import io
import json
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from jaxnet.errors import JaxnetError, StrPath, printable
from jaxnet.formats.files import atomic_write, unused_paths, writing

_FORMULA_STARTS = ("=", "+", "-", "@")


class NewNames:
    """Gives out unused names in a folder, each to only one of all the processes and threads that write there.

    A name is claimed by creating a hidden file, which only one can do. A claim that a killed process leaves
    behind only makes others take the next name.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._stem = ""
        self._unused_by_suffix: dict[str, Iterator[Path]] = {}
        self._claimed: set[Path] = set()

    def claim(self, stem: str, suffix: str) -> Path:
        """The first of `stem`, `stem-2` and so on that is free. It is held until `release` or `close`."""
        self._stem = stem
        stems = iter(lambda: self._stem, None)
        unused = self._unused_by_suffix.setdefault(suffix, unused_paths(self._folder, stems, suffix))
        with writing(self._folder):
            self._folder.mkdir(parents=True, exist_ok=True)
            while True:
                path = next(unused)
                with suppress(FileExistsError):
                    _claim_file(path).touch(exist_ok=False)
                    self._claimed.add(path)
                    if not os.path.lexists(path):  # another may have claimed, written and released it by now
                        return path
                    self.release(path)

    def release(self, path: Path) -> None:
        """Call it once the file is written."""
        self._claimed.discard(path)
        with suppress(OSError):
            _claim_file(path).unlink()

    def close(self) -> None:
        for path in list(self._claimed):
            self.release(path)


def _claim_file(path: Path) -> Path:
    return path.with_name(f".{path.name}~")


@contextmanager
def json_list(path: StrPath | None, all_or_nothing: bool = False) -> Iterator[Callable[[object], object]]:
    """Writes a JSON list item by item, and yields the function that adds one. Without a path it does nothing.

    No item is held in memory. Ctrl-C or a mistake in a later input leaves a valid list of the items so far,
    if there are any and the list is not `all_or_nothing`.
    """
    if not path:
        yield lambda item: None
        return
    separator = ""
    cut_short_by = None
    with atomic_write(path) as file:

        def add(item: object) -> None:
            nonlocal separator
            text = f"{separator}\n{json.dumps(item)}"
            separator = ","
            file.write(text.encode())

        file.write(b"[")
        try:
            yield add
        except (KeyboardInterrupt, JaxnetError) as error:
            if all_or_nothing or not separator:
                raise
            cut_short_by = error  # raised again below, since `atomic_write` drops its file on any exception
        file.write(b"\n]\n")
    if cut_short_by:
        raise cut_short_by


def write_json(path: StrPath, content: object) -> None:
    with atomic_write(path) as file:
        file.write(json.dumps(content, indent=1).encode() + b"\n")


def write_table(path: StrPath, rows: Iterable[Sequence[object]]) -> None:
    """Writes rows as CSV."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    for row in rows:
        writer.writerow([_safe_cell(value) for value in row])
    with atomic_write(path) as file:
        file.write(text.getvalue().encode())


def _safe_cell(value: object) -> object:
    """Escapes control codes, and puts an apostrophe before text that a spreadsheet would run as a formula."""
    if not isinstance(value, str):
        return value
    if value.lstrip().startswith(_FORMULA_STARTS):
        return f"'{printable(value)}"
    return printable(value)
