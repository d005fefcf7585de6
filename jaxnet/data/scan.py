"""A pass over a set's files on threads, which gathers faults and remembers what it has checked."""

import hashlib
import logging
import os
import sqlite3
import threading
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np

from jaxnet.data.loader import prefetch
from jaxnet.errors import Faults, JaxnetError
from jaxnet.formats.files import cache_folder
from jaxnet.formats.instances import Instances
from jaxnet.release import VERSION

_FILE_NAME = "checked-v1.sqlite"
_MOST_BYTES = 2**30  # a larger file is started afresh
_ROWS_PER_WRITE = 2000

Item = TypeVar("Item")
Result = TypeVar("Result")

_log = logging.getLogger("jaxnet")
_PROGRESS_SECONDS = 3
_LARGEST_CHUNK = 64  # items that a thread takes at once
_CHUNKS_AHEAD = 32


class ScanCache:
    """An SQLite table in the user's cache folder, which threads may share.

    If the table is missing, busy or damaged, files are simply read.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._unwritten: list[tuple[bytes, bytes]] = []
        self._release = VERSION  # part of each key, since another release may judge a file otherwise
        self._connection: sqlite3.Connection | None = None
        if folder := cache_folder():
            self._file = folder / _FILE_NAME
            self._connect()

    def recall(self, stamp: str, read: Callable[[], bytes]) -> bytes:
        """Returns what `read` gave when the file last had this stamp, or else calls it.

        Failures and empty results are not kept.
        """
        key = hashlib.blake2b(os.fsencode(f"{self._release} {stamp}"), digest_size=16).digest()
        with self._lock:
            rows = self._query("SELECT value FROM known WHERE key = ?", key)
        if rows:
            [(value,)] = rows
            return value
        value = read()
        if value:
            with self._lock:
                self._unwritten.append((key, value))
                if len(self._unwritten) == _ROWS_PER_WRITE:
                    self._flush()
        return value

    def close(self) -> None:
        with self._lock:
            self._flush()
            self._disconnect()

    def _connect(self) -> None:
        with suppress(OSError):
            if self._file.stat().st_size > _MOST_BYTES:
                self._file.unlink()
        with suppress(sqlite3.Error):
            self._connection = sqlite3.connect(self._file, timeout=1, check_same_thread=False)
        self._query("CREATE TABLE IF NOT EXISTS known (key BLOB PRIMARY KEY, value BLOB) WITHOUT ROWID")

    def _disconnect(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = None

    def _flush(self) -> None:
        if self._connection and self._unwritten:
            with suppress(sqlite3.Error), self._connection:
                self._connection.executemany("INSERT OR REPLACE INTO known VALUES (?, ?)", self._unwritten)
        self._unwritten = []

    def _query(self, statement: str, *values: bytes) -> list[tuple[bytes]]:
        """Returns the statement's rows. After any failure, the cache stays off."""
        if not self._connection:
            return []
        try:
            return self._connection.execute(statement, values).fetchall()
        except sqlite3.Error as error:
            self._disconnect()
            if not isinstance(error, sqlite3.OperationalError):  # damaged, and not merely busy
                with suppress(OSError):
                    self._file.unlink()
            return []


@dataclass(frozen=True)
class Scan:
    """One pass over a project's files, which gathers their faults. A `cache` spares it unchanged files."""

    faults: Faults = field(default_factory=Faults)
    cache: ScanCache | None = None

    def each(
        self, what: str, read: Callable[[Item], Result], items: Sequence[Item], fallback: Result
    ) -> Iterator[Result]:
        """Yields `read(item)` for each item in order, or notes its fault and yields `fallback`.

        Args:
            what: Names the items in the progress that a long pass logs. It is also the kind of any fault
                that declares none, since a fault of one item may be a fault of thousands.
        """
        with closing(self.attempts(what, read, items)) as results:
            for result in results:
                if isinstance(result, JaxnetError):
                    self.faults.add(result)
                    yield fallback
                else:
                    yield result

    def attempts(
        self, what: str, read: Callable[[Item], Result], items: Sequence[Item]
    ) -> Generator[Result | JaxnetError, None, None]:
        """Like `each`, but yields a fault in place of its result, for the caller to judge."""
        chunk_size = min(_LARGEST_CHUNK, len(items) // _CHUNKS_AHEAD + 1)

        def try_reading(item: Item) -> Result | JaxnetError:
            try:
                return read(item)
            except JaxnetError as error:
                for fault in error.faults:
                    fault.kind = fault.kind or what
                return error.detached()

        def read_chunk(start: int) -> list[Result | JaxnetError]:
            return [try_reading(item) for item in items[start : start + chunk_size]]

        done = 0
        logged_at = time.monotonic()
        with closing(prefetch(read_chunk, range(0, len(items), chunk_size), _CHUNKS_AHEAD)) as chunks:
            for results in chunks:
                yield from results
                done += len(results)
                if time.monotonic() - logged_at > _PROGRESS_SECONDS:
                    _log.info("Checked %d of %d %s", done, len(items), what)
                    logged_at = time.monotonic()

    def recall(self, stamp: Callable[[], str], read: Callable[[], bytes]) -> bytes:
        """Returns `read()`, from the cache if that has it under `stamp()`."""
        return self.cache.recall(stamp(), read) if self.cache else read()

    def recall_labels(self, stamp: Callable[[], str], read: Callable[[], Instances]) -> Instances:
        """Does what `recall` does, for the boxes of a label file. The few sidecars are always read afresh."""
        content = self.recall(stamp, lambda: read().rows.tobytes())
        return Instances.from_rows(np.frombuffer(content, np.float32))
