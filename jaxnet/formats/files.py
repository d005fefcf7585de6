"""Reading, finding and replacing files, with failures turned into `JaxnetError`."""

import itertools
import os
import tempfile
import threading
from collections.abc import Container, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from jaxnet.errors import JaxnetError, StrPath


def read_bytes(path: StrPath, what: str) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read()
    except OSError as error:
        raise JaxnetError(f"cannot read the {what}: {error.strerror}; check the path", path) from None


def read_lines(path: StrPath, what: str) -> list[tuple[int, str]]:
    """The file's non-blank lines, stripped, each with its line number."""
    return lines_of(read_bytes(path, what), path, what)


def lines_of(content: bytes, path: StrPath, what: str) -> list[tuple[int, str]]:
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise JaxnetError(f"the {what} is not UTF-8 text; save it as UTF-8", path, line) from None
    if "\0" in text:
        raise JaxnetError(f"the {what} holds zero bytes, so it is not UTF-8 text; save it as UTF-8", path)
    return [(number, line.strip()) for number, line in enumerate(text.splitlines(), 1) if line.strip()]


def unquoted(written: str) -> str:
    """A path as a file spells it, perhaps in quotes, with `~` or with backslashes."""
    return os.path.expanduser(written.strip("\"'").replace("\\", "/"))


def locate(written: str, *folders: Path) -> Path:
    """Finds a path written in a file: from the current folder, as Darknet does, and then from `folders`.

    A path that exists nowhere is returned as written.
    """
    path = Path(unquoted(written))
    return next((folder / path for folder in (Path(), *folders) if os.path.exists(folder / path)), path)


def unused_path(folder: Path, stem: str, suffix: str, promised: Container[str] = ()) -> Path:
    """A name that replaces nothing: neither a source, nor an earlier result, nor a namesake's.

    Args:
        promised: The names, in lower case, of files that are yet to be written.
    """
    stems = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
    paths = (folder / f"{stem}{suffix}" for stem in stems)
    return next(path for path in paths if path.name.lower() not in promised and not path.exists())


def require_writable(folder: Path) -> None:
    """Creates the folder, and fails now if a later write would."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise JaxnetError(f"cannot write: {error.strerror}; choose another place", folder) from None


def write_lines(path: StrPath, lines: Iterable[str]) -> None:
    with replacing(path) as file:
        file.write("".join(f"{line}\n" for line in lines).encode())


@contextmanager
def replacing(path: StrPath) -> Iterator[BinaryIO]:
    """Opens a file that takes the place of `path` only once it is written whole."""
    path = Path(path)
    draft = path.parent / f".{path.name}.{os.getpid()}.{threading.get_native_id()}.part"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with draft.open("wb") as file:
                yield file
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise JaxnetError(f"cannot write: {error.strerror}; choose another place", path) from None
