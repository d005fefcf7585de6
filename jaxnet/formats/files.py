"""Reading, finding and replacing files, with failures turned into `JaxnetError`."""

import errno
import itertools
import os
import re
import tempfile
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import platformdirs

from jaxnet.errors import JaxnetError, StrPath
from jaxnet.formats import limits
from jaxnet.formats.limits import Limit

DRAFTS = ".jaxnet-*.part"  # the temporary files of `atomic_write`; a killed process leaves one behind
_LONGEST_STEM = 240  # bytes, of the 255 that a name may have
_DRAFT_NUMBERS = itertools.count()
_RENAME_PAUSES = (0.01, 0.05, 0.2, 0.5, 1, 2)  # seconds
_POLYGON = re.compile(r"(?:[-+.\deE]{1,40}+(?:[\s,;]++|$))++")  # its line may be of any length


def read_bytes(path: StrPath, what: str, limit: Limit = limits.TEXT_BYTES) -> bytes:
    """Returns a file's content, if it is within the limit. `what` names the kind of file in messages."""
    with reading(path, what) as file:
        size = os.fstat(file.fileno()).st_size
        if size:
            limit.enforce(size, f"the {what}", path)
            content = file.read()
        else:  # a pipe tells no size, and may never end
            limit = limits.TEXT_BYTES
            content = file.read(limit.most + 1)
    limit.enforce(len(content), f"the {what}", path)
    return content


@contextmanager
def reading(path: StrPath, what: str) -> Iterator[BinaryIO]:
    """Opens a file to read bytes. `what` names the kind of file in messages."""
    if "\0" in os.fspath(path):
        raise JaxnetError(f"the path of the {what} holds a zero byte; correct it", path)
    try:
        with open(path, "rb") as file:
            yield file
    except OSError as error:
        message = f"cannot read the {what}: {error.strerror}; check the path"
        raise JaxnetError(message, path, kind="unreadable file") from None


def read_text(path: StrPath, what: str, limit: Limit = limits.TEXT_BYTES) -> str:
    """Returns a UTF-8 file's text, without any byte order mark."""
    try:
        return read_bytes(path, what, limit).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        message = f"the {what} is not UTF-8 text; save it as UTF-8"
        raise JaxnetError(message, path, line, kind="not UTF-8") from None


def read_lines(path: StrPath, what: str, limit: Limit = limits.TEXT_BYTES) -> list[tuple[int, str]]:
    """Returns the file's non-blank lines, stripped, each with its line number."""
    return list(lines_of(read_bytes(path, what, limit), path, what))


def lines_of(content: bytes, path: StrPath, what: str) -> Iterator[tuple[int, str]]:
    """Yields the non-blank lines of UTF-8 text, stripped, each with its line number.

    Only CR and LF end a line. A byte order mark is dropped from any line, since joined files have several.
    """
    if b"\0" in content:
        message = f"the {what} holds zero bytes, so it is not UTF-8 text; save it as UTF-8"
        raise JaxnetError(message, path, kind="not UTF-8")
    for number, raw in enumerate(content.splitlines(), 1):
        try:
            line = raw.decode("utf-8-sig").strip()
        except UnicodeDecodeError:
            message = f"the {what} is not UTF-8 text; save it as UTF-8"
            raise JaxnetError(message, path, number, kind="not UTF-8") from None
        if len(line) > limits.LINE_LENGTH.most and not _POLYGON.fullmatch(line):
            limits.LINE_LENGTH.enforce(len(line), "this line", path, number)
        if line:
            yield number, line


def clean_path(written: str) -> str:
    """Cleans a path that is written in a file: drops quotes, expands `~`, and turns backslashes round."""
    return os.path.expanduser(written.strip("\"'").replace("\\", "/"))


def locate(written: str, *folders: Path) -> Path:
    """Finds a path written in a file: from the current folder, as Darknet does, and then from `folders`.

    A path that exists nowhere is returned as written.
    """
    path = Path(clean_path(written))
    candidates = (folder / path for folder in (Path(), *folders))
    return next(filter(os.path.exists, candidates), path)


def unused_path(folder: Path, stem: str, suffix: str) -> Path:
    """Returns the first of `stem`, `stem-2`, `stem-3` and so on that would replace no file in `folder`."""
    return next(unused_paths(folder, [stem], suffix))


def unused_paths(folder: Path, stems: Iterable[str], suffix: str) -> Iterator[Path]:
    """Yields an `unused_path` for each stem. They all differ even before they are written."""
    promised: set[str] = set()
    last_numbers: dict[str, int] = {}  # so that a thousand namesakes do not each count up from 2
    for whole_stem in stems:
        stem = whole_stem.encode(errors="replace")[:_LONGEST_STEM].decode(errors="ignore")
        path = folder / f"{stem}{suffix}"
        while path.name.lower() in promised or os.path.lexists(path):
            last_numbers[stem] = last_numbers.get(stem, 1) + 1
            path = folder / f"{stem}-{last_numbers[stem]}{suffix}"
        promised.add(path.name.lower())
        yield path


def require_writable(folder: Path) -> Path:
    """Fails now if a later write would, and leaves nothing behind. Returns the nearest path that exists."""
    existing = next(path for path in (folder, *folder.absolute().parents) if os.path.lexists(path))
    with writing(folder), tempfile.TemporaryFile(dir=existing, buffering=0) as file:
        file.write(b"0")
    return existing


def cache_folder(*parts: str, writable: bool = True) -> Path | None:
    """Makes and returns a folder within the user's cache, or None if there is no home to write to.

    Args:
        writable: If false, a folder that can only be read will do.
    """
    with suppress(OSError, RuntimeError):
        folder = platformdirs.user_cache_path("jaxnet", appauthor=False).joinpath(*parts)
        if folder.is_absolute():  # without a home, the path may begin with a literal `~`
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            if os.access(folder, os.W_OK if writable else os.R_OK):
                return folder
    return None


def write_lines(path: StrPath, lines: Iterable[str]) -> None:
    with atomic_write(path) as file:
        file.write("".join(f"{line}\n" for line in lines).encode())


@contextmanager
def atomic_write(path: StrPath, durable: bool = False, earlier: Path | None = None) -> Iterator[BinaryIO]:
    """Opens a file that takes the place of `path` only once it is written whole.

    Args:
        durable: Waits for the disk, so that even a power cut leaves the old file or the new.
        earlier: Where the old file goes, if it is to be kept.
    """
    path = Path(path)
    unique = f"{os.getpid()}.{threading.get_native_id()}.{next(_DRAFT_NUMBERS)}"
    draft = path.parent / DRAFTS.replace("*", unique)
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with draft.open("wb") as file:
                yield file
                if durable:
                    sync_to_disk(file)
            if earlier and path.exists():
                _rename(path, earlier)
            _rename(draft, path)
        finally:
            draft.unlink(missing_ok=True)


def _rename(source: Path, target: Path) -> None:
    """Tries for a few seconds, since Windows refuses while a virus scanner has either file open."""
    for pause in _RENAME_PAUSES:
        with suppress(PermissionError):
            return os.replace(source, target)
        time.sleep(pause)
    return os.replace(source, target)


def sync_to_disk(file: BinaryIO) -> None:
    """Waits until what has been written is on the disk."""
    file.flush()
    os.fsync(file.fileno())


@contextmanager
def writing(path: StrPath) -> Iterator[None]:
    """Turns an `OSError` in the block into an error that says why `path` cannot be written."""
    try:
        yield
    except OSError as error:
        is_full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        cure = "free some space" if is_full else "choose another place"
        raise JaxnetError(f"cannot write: {error.strerror}; {cure}", path) from None
