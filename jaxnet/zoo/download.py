"""The zoo's cache, and fetching a model's file into it from its makers or from what `JAXNET_MODELS` names."""

import hashlib
import logging
import os
import re
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager, suppress
from functools import cache
from pathlib import Path

import filelock

from jaxnet.errors import JaxnetError, warn
from jaxnet.formats.files import DRAFTS, atomic_write, cache_folder, writing
from jaxnet.zoo.catalog import RemoteFile, ZooModel

_log = logging.getLogger("jaxnet")

_MIRROR_VARIABLE = "JAXNET_MODELS"
_TIMEOUT_SECONDS = 30  # for the connection, and for each silence after it
_CHUNK_BYTES = 2**16  # a server that sends less than one in that time is given up
_SILENT_WAIT_SECONDS = 1  # for another process


class _FetchError(Exception):
    """Nothing arrived, or not the makers' file. The message says what went wrong."""


def fetch(model: ZooModel) -> Path:
    """Returns the model's file in the cache. It is fetched unless a copy with the right checksum is there."""
    remote = model.file
    with locked_folder(model.name) as folder:
        path = folder / remote.name
        if sha256_of(path) == remote.sha256:
            return path
        if os.path.lexists(path):
            warn("is damaged or another file, since its SHA-256 is wrong; it is fetched again", path)
        source = _source(remote)
        shown = _without_password(source)
        verb = "Downloading" if _is_address(source) else "Copying"
        _log.info("%s %s (%.1f MB, %s) from %s", verb, model.name, remote.size / 1e6, model.licence, shown)
        cure = f"try again, or get {remote.url} in another way and put it at {path}"
        try:
            _copy_checked(source, remote, path)
        except _FetchError as error:
            raise JaxnetError(f"cannot fetch {model.name}: {error}; {cure}", shown) from None
        return path


def _source(remote: RemoteFile) -> str:
    """The address or the path to read."""
    mirror = os.environ.get(_MIRROR_VARIABLE)
    if not mirror:
        return remote.url
    if _is_address(mirror):
        return f"{mirror.rstrip('/')}/{remote.mirror_path}"
    return os.path.join(os.path.expanduser(mirror.removeprefix("file://")), remote.mirror_path)


def _is_address(source: str) -> bool:
    return source.lower().startswith(("http://", "https://"))


def _without_password(source: str) -> str:
    return re.sub(r"(?<=://)[^/]*@", "", source)


def _copy_checked(source: str, remote: RemoteFile, path: Path) -> None:
    """Copies the file to `path`, where it appears only if its size and checksum are right."""
    chunks = _chunks_of_address(source) if _is_address(source) else _chunks_of_file(source)
    digest = hashlib.sha256()
    received = 0
    with (
        _progress_bar(remote) as report,
        atomic_write(path, durable=True) as file,
        closing(chunks),
    ):
        for chunk in chunks:
            received += len(chunk)
            if received > remote.size:
                cause = f"it is longer than the makers' {remote.size:,} bytes"
                raise _FetchError(f"{cause}, so it cannot have the SHA-256 checksum {remote.sha256}")
            digest.update(chunk)
            file.write(chunk)
            report(received)
        if received < remote.size:
            cause = f"it ends after {received:,} of {remote.size:,} bytes"
            raise _FetchError(f"{cause}, so it is cut short or another file, and fails the SHA-256 checksum")
        if digest.hexdigest() != remote.sha256:
            cause = f"its SHA-256 checksum is {digest.hexdigest()} and not {remote.sha256}"
            raise _FetchError(f"{cause}, so it is damaged or was changed")


def _chunks_of_file(path: str) -> Generator[bytes, None, None]:
    try:
        with open(path, "rb") as file:
            while chunk := file.read(_CHUNK_BYTES):
                yield chunk
    except OSError as error:
        raise _FetchError(f"{error.strerror}, in the folder that {_MIRROR_VARIABLE} names") from None


def _chunks_of_address(url: str) -> Generator[bytes, None, None]:
    import requests  # not above, since it is slow to import and most calls find the file in the cache
    import urllib3

    try:
        with requests.get(url, stream=True, timeout=_TIMEOUT_SECONDS) as response:
            if not response.ok:
                raise _FetchError(f"the server answers {response.status_code} {response.reason}")
            # `read1` returns what has arrived, where `iter_content` would wait for a whole chunk.
            yield from _unless_too_slow(iter(lambda: response.raw.read1(_CHUNK_BYTES, True), b""))
    except urllib3.exceptions.ProtocolError:
        raise _FetchError("the connection broke off, so it is cut short") from None
    except (OSError, ValueError, urllib3.exceptions.HTTPError) as error:  # or a malformed address
        raise _FetchError(_first_cause(error)) from None


def _unless_too_slow(chunks: Iterator[bytes]) -> Iterator[bytes]:
    start, received = time.monotonic(), 0
    for chunk in chunks:
        received += len(chunk)
        seconds = time.monotonic() - start
        if received >= _CHUNK_BYTES:
            start, received = time.monotonic(), 0
        elif seconds > _TIMEOUT_SECONDS:
            raise _FetchError(f"the server is too slow, with {received:,} bytes in {seconds:.0f} seconds")
        yield chunk


@contextmanager
def _progress_bar(remote: RemoteFile) -> Iterator[Callable[[int], None]]:
    """Yields the function that takes the bytes received so far. Only a terminal shows the bar."""
    from rich import console, progress  # not above, since it is slow to import

    with progress.Progress(
        progress.TextColumn("{task.description}"),
        progress.BarColumn(bar_width=20),
        progress.DownloadColumn(),
        progress.TransferSpeedColumn(),
        progress.TimeRemainingColumn(),
        console=console.Console(),
        transient=True,
        redirect_stdout=False,  # the streams are the program's
        redirect_stderr=False,
        disable=not (sys.stdout and sys.stdout.isatty()),
    ) as bar:
        bar_id = bar.add_task(remote.name, total=remote.size)
        yield lambda received: bar.update(bar_id, completed=received)


def _first_cause(error: BaseException) -> str:
    """What went wrong in the first place, without the wrappers that the libraries put around it."""
    while earlier := error.__cause__ or error.__context__:
        error = earlier
    if isinstance(error, TimeoutError):
        return f"timed out, since the server was silent for {_TIMEOUT_SECONDS} seconds"
    return _without_password(getattr(error, "strerror", None) or str(error))


@contextmanager
def locked_folder(*parts: str) -> Iterator[Path]:
    """Yields a folder of the cache once no other process works in it, cleared of a killed one's drafts."""
    folder = cache_folder("models", *parts) or _temporary_folder(*parts)
    lock = filelock.FileLock(folder / ".lock")
    with suppress(OSError, NotImplementedError):  # without locks, work may be done twice
        try:
            lock.acquire(timeout=_SILENT_WAIT_SECONDS)
        except filelock.Timeout:
            _log.warning("Waiting for another process, which downloads or converts a model in %s", folder)
            lock.acquire()
        _remove_drafts(folder)
    try:
        yield folder
    finally:
        lock.release()


def sha256_of(path: Path) -> str | None:
    """The file's checksum, or None if it cannot be read."""
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return None


def _remove_drafts(folder: Path) -> None:
    for draft in folder.glob(DRAFTS):
        if os.path.isdir(draft):
            shutil.rmtree(draft)
        else:
            draft.unlink()


def _temporary_folder(*parts: str) -> Path:
    folder = Path(_temporary_root().name, *parts)
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
    return folder


@cache
def _temporary_root() -> "tempfile.TemporaryDirectory[str]":
    """Stands in for the cache until the process ends."""
    warn("the cache folder cannot be written, so no model is kept; set XDG_CACHE_HOME to one that can")
    return tempfile.TemporaryDirectory(prefix="jaxnet-models-")
