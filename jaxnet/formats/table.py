"""Tables of numbers, as programs and spreadsheets save them."""

import csv
import io
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import dropwhile, islice
from typing import NamedTuple

import numpy as np

from jaxnet.errors import Faults, JaxnetError, StrPath, did_you_mean, warn
from jaxnet.formats import limits
from jaxnet.formats.files import lines_of, read_bytes

_SEPARATORS = "\t;|, "  # in order of preference
_SNIFFED_ROWS = 50  # the separator and the header are guessed from this many
_MOST_FAULTS = 10_000
_LARGEST_FLOAT32 = 3.4e38
_MAYBE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}(?P<mark>[.,])\d{3}")
_DECIMAL_COMMA = re.compile(r"[-+]?\d*,\d+([eE][-+]?\d+)?")


class Row(NamedTuple):
    line: int
    cells: list[str]


@dataclass(frozen=True)
class Sheet:
    """A table as text, with rows of one width.

    Attributes:
        decimal_mark: A comma if some cell can be read in no other way, and otherwise a point.
    """

    file: StrPath
    header: list[str] | None
    rows: list[Row]
    decimal_mark: str

    @property
    def width(self) -> int:
        return len(self.rows[0].cells)

    def column(self, target: str) -> int:
        """Returns the index of a column, given its name in any letter case or its number from 0."""
        if re.fullmatch(r"-?\d{1,9}", target) and -self.width <= int(target) < self.width:
            return int(target) % self.width
        names = [name.casefold() for name in self.header or ()]
        if names.count(target.casefold()) == 1:
            return names.index(target.casefold())
        cause = f"target = {target} is not one of its columns{did_you_mean(target, names)}"
        cure = f"give one name from its header, or a number from 0 to {self.width - 1}"
        raise JaxnetError(f"{cause}; {cure}", self.file)

    def error(self, line: int, column: int, message: str, kind: str) -> JaxnetError:
        """Returns an error about one cell."""
        name = f" ({self.header[column][:40]})" if self.header else ""
        return JaxnetError(f"column {column + 1}{name} {message}", self.file, line, kind=kind)

    def numbers(self, columns: list[int], faults: Faults) -> np.ndarray:
        """Returns float64 `[rows, len(columns)]`. Each cell that is no number is added to `faults`."""
        values = np.array(
            [[parse_number(row.cells[column], self.decimal_mark) for column in columns] for row in self.rows]
        )
        is_valid = np.abs(values) < _LARGEST_FLOAT32
        for row_index, position in np.argwhere(~is_valid)[:_MOST_FAULTS]:
            row = self.rows[row_index]
            column = columns[position]
            cell = row.cells[column]
            cause = f"holds {cell[:40]!r}, which is not one plain number" if cell else "is empty"
            message = f"{cause}; write a number, or delete the row"
            faults.add(self.error(row.line, column, message, kind="cell is no number"))
        return values


def read_sheet(path: StrPath, target: str | None) -> Sheet:
    """Reads a table, passing over blank rows, title lines and empty columns at the right.

    Args:
        target: The column to learn. A first row that holds this name is a header.
    """
    rows = _trim_to_table(split_table(_read_text(path), path), path)
    header = None
    if rows and _starts_with_header(rows, target, path):
        header = rows.pop(0).cells
    if not rows:
        raise JaxnetError("has no rows of numbers; check that it is the right file", path)
    return Sheet(path, header, rows, guess_decimal_mark(rows))


def split_table(text: str, path: StrPath) -> list[Row]:
    """Returns the rows that are not blank, whichever the separator."""
    try:
        return list(_split_rows(text, _guess_separator(text)))
    except csv.Error as error:
        raise JaxnetError(f"is not CSV ({error}); look for a quote that is not closed", path) from None


def _read_text(path: StrPath) -> str:
    """Returns the file's text, with typographic digits and minus signs made plain."""
    content = read_bytes(path, "table", limits.BULK_BYTES)
    for _ in lines_of(content, path, "table"):
        pass  # raises with the number of any line that is not text
    return unicodedata.normalize("NFKC", content.decode("utf-8-sig")).replace("\N{MINUS SIGN}", "-")


def _split_rows(text: str, separator: str) -> Iterator[Row]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    for raw_cells in reader:
        cells = [cell.strip() for cell in raw_cells]
        if any(cells):
            yield Row(reader.line_num, cells)


def _guess_separator(text: str) -> str:
    """Returns the first separator that gives most rows one width, of more than one cell."""
    fitting = []
    for separator in _SEPARATORS:
        rows = list(islice(_split_rows(text, separator), _SNIFFED_ROWS))
        rows_of_width = Counter(len(row.cells) for row in rows if len(row.cells) > 1)
        if 2 * max(rows_of_width.values(), default=0) > len(rows):
            fitting.append(separator)
    return fitting[0] if fitting else _SEPARATORS[0]


def _trim_to_table(rows: list[Row], path: StrPath) -> list[Row]:
    """Drops title lines and empty columns at the right, and raises if the rows differ in width."""
    if not rows:
        return []
    [(width, _)] = Counter(_filled_width(row) for row in rows).most_common(1)

    def is_title(row: Row) -> bool:
        return _filled_width(row) < width and not any(map(_is_number, row.cells))

    rows = list(dropwhile(is_title, rows))
    faults = Faults()
    for row in rows:
        if len(row.cells) < width or _filled_width(row) > width:
            cause = f"has {_filled_width(row)} cells where most rows have {width}"
            message = f"{cause}; correct the row, or delete it"
            faults.add(JaxnetError(message, path, row.line, kind="row width"))
    faults.raise_any()
    return [Row(row.line, row.cells[:width]) for row in rows]


def _filled_width(row: Row) -> int:
    """The number of cells up to the last that is not empty."""
    width = len(row.cells)
    while width and not row.cells[width - 1]:
        width -= 1
    return width


def _starts_with_header(rows: list[Row], target: str | None, path: StrPath) -> bool:
    """Whether the first row has words where the others have numbers, names the target, or counts from 0."""
    first, *later = rows[:_SNIFFED_ROWS]
    above_numbers = [
        cell
        for column, cell in enumerate(first.cells)
        if not later or any(_is_number(row.cells[column]) for row in later)
    ]
    words = [cell for cell in above_numbers if cell and not _is_number(cell)]
    if 2 * len(words) > len(above_numbers):
        return True
    if target and not _is_number(target) and target.casefold() in map(str.casefold, first.cells):
        return True
    numbers = [cell for cell in first.cells if _is_number(cell)]
    if len(numbers) > 3 and numbers == [str(number) for number in range(len(numbers))]:
        warn("counts from 0, and so is taken for a header", path, first.line)
        return True
    return False


def guess_decimal_mark(rows: list[Row]) -> str:
    for row in rows:
        for cell in row.cells:
            if "," in cell and _DECIMAL_COMMA.fullmatch(cell) and not _MAYBE_THOUSANDS.fullmatch(cell):
                return ","
    return "."


def _is_number(cell: str) -> bool:
    return not math.isnan(parse_number(cell, None))


def parse_number(cell: str, decimal_mark: str | None) -> float:
    """Returns NaN for what is no number, and for one such as 1,234 whose mark is not the decimal one."""
    ambiguous = _MAYBE_THOUSANDS.fullmatch(cell) if decimal_mark else None
    if ambiguous and ambiguous["mark"] != decimal_mark:
        return math.nan
    try:
        return float(cell.replace(",", "."))
    except ValueError:
        return math.nan
