"""Reading many files on threads, past any that are wrong."""

import logging
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np

from jaxnet.data.loader import prefetch
from jaxnet.data.scan_cache import ScanCache
from jaxnet.errors import Faults, JaxnetError
from jaxnet.formats.instances import Instances

Item = TypeVar("Item")
Result = TypeVar("Result")

_log = logging.getLogger("jaxnet")
_PROGRESS_SECONDS = 3
_LARGEST_CHUNK = 64  # items that a thread takes at once
_CHUNKS_AHEAD = 32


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
