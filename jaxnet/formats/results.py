"""Writing results as JSON and CSV, under names that no other process takes meanwhile."""

import csv
import io
import json
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from jaxnet.errors import StrPath, printable
from jaxnet.formats.files import atomic_write, require_writable, unused_paths, writing

_FORMULA_STARTS = ("=", "+", "-", "@")
_END_OF_LIST = b"\n]\n"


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

    No item is held in memory. The first one replaces any earlier file, and from then on the file is a valid
    list of the items so far, even after a kill. An `all_or_nothing` list appears only if the block succeeds.
    """
    if not path:
        yield lambda item: None
        return
    require_writable(Path(path).parent)
    with ExitStack() as stack:
        file = None

        def add(item: object) -> None:
            nonlocal file
            text = json.dumps(item).encode()
            if file:
                with writing(path):
                    _append_item(file, text)
                return
            with ExitStack() as first_item:
                draft = (stack if all_or_nothing else first_item).enter_context(atomic_write(path))
                draft.write(b"[\n" + text + _END_OF_LIST)
                draft.flush()
            with writing(path):
                file = stack.enter_context(open(draft.name if all_or_nothing else path, "r+b", buffering=0))

        yield add
    if not file:
        with atomic_write(path) as empty:
            empty.write(b"[" + _END_OF_LIST)


def _append_item(file: io.FileIO, text: bytes) -> None:
    """Writes over the closing bracket, with a new one in the same call. A full disk leaves the old list."""
    end = file.seek(-len(_END_OF_LIST), os.SEEK_END)
    rest = b",\n" + text + _END_OF_LIST
    try:
        while rest:
            rest = rest[file.write(rest) :]
    except OSError:
        file.truncate(end + len(_END_OF_LIST))
        file.seek(end)
        file.write(_END_OF_LIST)
        raise


def write_json(path: StrPath, content: object) -> None:
    with atomic_write(path) as file:
        file.write(json.dumps(content, indent=1).encode() + b"\n")


def write_table(path: StrPath, rows: Iterable[Sequence[object]]) -> None:
    """Writes rows as CSV."""
    text = table_text(rows)
    with atomic_write(path) as file:
        file.write(text.encode())


def table_text(rows: Iterable[Sequence[object]]) -> str:
    """Rows as CSV, whose text stays text in a spreadsheet."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    for row in rows:
        writer.writerow([_safe_cell(value) for value in row])
    return text.getvalue()


def _safe_cell(value: object) -> object:
    """Escapes control codes, and puts an apostrophe before text that a spreadsheet would run as a formula."""
    if not isinstance(value, str):
        return value
    if value.lstrip().startswith(_FORMULA_STARTS):
        return f"'{printable(value)}"
    return printable(value)
