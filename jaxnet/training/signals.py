"""Ctrl-C and SIGTERM, held back until the run is saved."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType


@contextmanager
def deferred_stop() -> Iterator[list[int]]:
    """Yields a list that receives the first signal, which takes its usual effect on leaving.

    A second Ctrl-C interrupts at once.
    """
    caught: list[int] = []
    if threading.current_thread() is not threading.main_thread():
        yield caught
        return

    def note(number: int, frame: FrameType | None) -> None:
        if caught and number == signal.SIGINT:
            raise KeyboardInterrupt
        caught.append(number)

    usual = {number: signal.signal(number, note) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield caught
    finally:
        for number, handler in usual.items():
            signal.signal(number, handler)
    if caught and signal.getsignal(caught[0]) is signal.SIG_IGN:  # a stopped background job is not complete
        raise KeyboardInterrupt
    if caught:
        signal.raise_signal(caught[0])
