"""The one error and the one warning that a user's mistake raises, and the gathering of many mistakes."""

import difflib
import os
import re
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

StrPath = str | os.PathLike[str]

SHOWN_OF_A_KIND = 20

# Control codes, line separators, marks of writing direction, and the surrogates of undecodable file names.
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: object) -> str:
    """Returns the text with control codes escaped, so that a name cannot steer a terminal or break a line."""
    return _UNPRINTABLE.sub(lambda match: match[0].encode("unicode_escape").decode(), str(text))


def _with_location(message: str, file: StrPath | None, line: int | None) -> str:
    if file is None:
        return printable(message)
    location = f"{file}:{line}" if line else f"{file}"
    return printable(f"{location}: {message}")


class JaxnetError(Exception):
    """A mistake in the user's files or arguments. Reads as `file:line: cause; cure`.

    Where several were found together it lists them, and `file` and `line` are those of the first.

    Attributes:
        kind: Names a mistake that can be made many times over. A list shows only the first few of a kind.
    """

    def __init__(
        self, message: str, file: StrPath | None = None, line: int | None = None, *, kind: str | None = None
    ) -> None:
        super().__init__(_with_location(message, file, line))
        self.file = file
        self.line = line
        self.kind = kind
        self._several: tuple[JaxnetError, ...] = ()

    @property
    def faults(self) -> tuple["JaxnetError", ...]:
        """Each mistake on its own."""
        return self._several or (self,)

    def is_about(self, file: StrPath) -> bool:
        return self.file is not None and os.path.normpath(self.file) == os.path.normpath(file)

    def detached(self) -> "JaxnetError":
        """Drops the frames that raised this error, which may hold whole files, and returns it."""
        self.__traceback__ = None
        self.__context__ = None
        return self


class NotFiniteError(JaxnetError):
    """A net's output is infinite or not a number, even in float32. Early in a training that can pass."""


class Faults:
    """Gathers mistakes, so that all can be reported at once. A mistake found twice is kept once."""

    def __init__(self) -> None:
        self._by_message: dict[str, JaxnetError] = {}

    def __len__(self) -> int:
        return len(self._by_message)

    @property
    def errors(self) -> tuple[JaxnetError, ...]:
        return tuple(self._by_message.values())

    def add(self, *errors: JaxnetError) -> None:
        for error in errors:
            for fault in error.faults:
                self._by_message[str(fault)] = fault

    @contextmanager
    def collecting(self) -> Iterator[None]:
        """Gathers a mistake that is raised in the block. The work goes on after the block."""
        try:
            yield
        except JaxnetError as error:
            self.add(error.detached())

    def raise_any(self) -> None:
        if self:
            raise combined(self.errors)


def combined(errors: Sequence[JaxnetError]) -> JaxnetError:
    """Returns one error that lists all of `errors`."""
    first = errors[0]
    if len(errors) == 1:
        return first
    error = JaxnetError("", first.file, first.line)
    lines = [f"{len(errors):,} faults:", *group_by_kind(errors)]
    error.args = ("\n  ".join(lines),)  # the constructor would escape the line breaks
    error._several = tuple(errors)
    return error


def group_by_kind(errors: Sequence[JaxnetError], most: int | None = SHOWN_OF_A_KIND) -> list[str]:
    """Returns a line for each error, with those of one kind together. Past `most`, the rest are counted.

    Errors that declare no kind are grouped by their file.
    """
    groups: dict[str, list[JaxnetError]] = defaultdict(list)
    for error in errors:
        groups[error.kind or f"in {error.file}"].append(error)
    lines: list[str] = []
    for group in groups.values():
        shown = group[:most]
        rest = group[len(shown) :]
        lines += map(str, shown)
        if rest:
            files = len({str(error.file) for error in rest})
            lines.append(
                f"... and {len(rest):,} more of this kind in {files:,} files; `jaxnet check --all` lists them"
            )
    return lines


class JaxnetWarning(UserWarning):
    """Something doubtful in the user's files that does not stop the work.

    Attributes:
        kind: Names a doubt that may arise for each of many files. A command shows only the first of a kind.
    """

    kind: str | None = None


def warn(
    message: str, file: StrPath | None = None, line: int | None = None, *, kind: str | None = None
) -> None:
    warning = JaxnetWarning(_with_location(message, file, line))
    warning.kind = kind
    warnings.warn(warning, stacklevel=2)


def is_out_of_memory(error: Exception) -> bool:
    """Whether the host or a device ran out of memory. XLA says so only in its message."""
    signs = ("RESOURCE_EXHAUSTED", "CUDA_ERROR_OUT_OF_MEMORY")
    return isinstance(error, MemoryError) or any(sign in str(error) for sign in signs)


def explain_lack_of_memory(error: Exception) -> str | None:
    """The cause and the cure, if the error means that the host or a card has too little memory."""
    sharing = "end other programs on the card, or give a training less of it with XLA_CLIENT_MEM_FRACTION=0.5"
    if "DNN library initialization failed" in str(error):
        other_cause = "If it is idle, see that JAX and any PyTorch are built for the same version of CUDA"
        return (
            f"cuDNN could not start, most likely since the card's memory is taken; {sharing}. {other_cause}"
        )
    if not is_out_of_memory(error):
        return None
    if isinstance(error, MemoryError) or "Out of memory allocating" in str(error):  # XLA's words on a CPU
        return "the machine is out of memory; lower batch, width and height, or --cache-mb"
    alone = (
        "If it is idle, set XLA_CLIENT_MEM_FRACTION=0.95 in place of JAX's 0.75, or lower width and height"
    )
    return f"the card is out of memory; {sharing}. {alone}"


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """Returns a suffix for a message that names the nearest known spelling, if any is near."""
    nearest = difflib.get_close_matches(word, list(known), n=1)
    return f" (did you mean {nearest[0]}?)" if nearest else ""
