"""The zoo's part of the user's cache folder."""

import hashlib
import logging
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import filelock

from jaxnet.errors import warn
from jaxnet.formats.files import DRAFTS, cache_folder, writing

_log = logging.getLogger("jaxnet")

_SILENT_WAIT_SECONDS = 1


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
