"""The one error and the one warning that a user's mistake raises."""

import difflib
import warnings
from collections.abc import Iterable
from os import PathLike

StrPath = str | PathLike[str]


def _located(message: str, file: StrPath | None, line: int | None) -> str:
    if file is None:
        return message
    return f"{file}:{line}: {message}" if line else f"{file}: {message}"


class JaxnetError(Exception):
    """A mistake in the user's files or arguments. Reads as `file:line: cause; cure`."""

    def __init__(self, message: str, file: StrPath | None = None, line: int | None = None) -> None:
        super().__init__(_located(message, file, line))
        self.file = file
        self.line = line


class JaxnetWarning(UserWarning):
    """Something doubtful in the user's files that does not stop the work."""


def warn(message: str, file: StrPath | None = None, line: int | None = None) -> None:
    warnings.warn(_located(message, file, line), JaxnetWarning, stacklevel=2)


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A suffix for a message that names the nearest known spelling, if any is near."""
    nearest = difflib.get_close_matches(word, list(known), n=1)
    return f" (did you mean {nearest[0]}?)" if nearest else ""
