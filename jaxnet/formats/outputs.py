"""The rule for an output whose name the user gives, or Darknet fixes.

It replaces only an empty file or an earlier output of its own kind, and never a file that the command reads.
A file's kind is told by its content, so neither its name nor a link to it matters. An empty `.txt` is kept,
since that is how a background image is labelled.
"""

import os
import re
from collections.abc import Callable, Iterable
from typing import NamedTuple

from jaxnet.errors import JaxnetError, StrPath
from jaxnet.formats.files import writing

_OPENING_BYTES = 2**13  # enough for a first entry with the longest path


class OutputKind(NamedTuple):
    """A kind of file that jaxnet writes.

    Attributes:
        name: Completes "this is not ...".
        recognizes: Whether an existing file is of this kind.
    """

    name: str
    recognizes: Callable[[StrPath], bool]

    @classmethod
    def starting_with(cls, name: str, pattern: bytes) -> "OutputKind":
        """The kind whose files start with a match of the regular expression."""
        return cls(name, lambda path: re.match(pattern, opening_of(path)) is not None)

    @classmethod
    def json_list_of(cls, name: str, entry_pattern: bytes) -> "OutputKind":
        """The kind of JSON list that is empty, or whose first object starts with a match."""
        return cls.starting_with(name, rb"\s*\[\s*(\]?\s*\Z|\{\s*%b)" % entry_pattern)


def opening_of(path: StrPath) -> bytes:
    """The first bytes of a file that is about to be replaced."""
    with writing(path), open(path, "rb") as file:
        return file.read(_OPENING_BYTES)


def require_replaceable(path: StrPath | None, kind: OutputKind, inputs: Iterable[StrPath] = ()) -> None:
    """Raises unless an output of this kind may be written to `path`, if there is one.

    Args:
        inputs: Files that the command reads. Only those that may be empty or of this kind need be listed.
    """
    if not path or not os.path.lexists(path):
        return
    if not os.path.isfile(path):
        raise JaxnetError("cannot write: this is a folder, a device or a dead link; name a file", path)
    if any(os.path.exists(source) and os.path.samefile(source, path) for source in inputs):
        cause = "the output would replace this file, which is also an input"
        raise JaxnetError(f"{cause}; give one of them another name", path)
    if kind.recognizes(path):
        return
    if os.path.getsize(path):
        cause = f"the output would replace this file, which is not {kind.name}"
    elif any(name.lower().endswith(".txt") for name in (os.fspath(path), os.path.realpath(path))):
        cause = "the output would replace this empty file, which may label an image as background"
    else:
        return
    raise JaxnetError(f"{cause}; choose another name, or move the file away", path)
