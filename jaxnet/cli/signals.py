"""`docker stop`, `kill` and a closed terminal end a detection as Ctrl-C does."""

import math
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

_SECONDS_TO_FINISH = 10


@contextmanager
def stopping_as_by_ctrl_c() -> Iterator[None]:
    """In the block, SIGTERM and SIGHUP raise `KeyboardInterrupt`, unless they are ignored, as by `nohup`."""
    last_stop = -math.inf

    def stop(number: int, frame: FrameType | None) -> None:
        nonlocal last_stop
        # These signals often come in pairs, and the second must not cut the completion of the files short.
        if time.monotonic() - last_stop > _SECONDS_TO_FINISH:
            last_stop = time.monotonic()
            raise KeyboardInterrupt

    numbers = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
    gets_signals = threading.current_thread() is threading.main_thread()
    taken = [number for number in numbers if gets_signals and signal.getsignal(number) is signal.SIG_DFL]
    for number in taken:
        signal.signal(number, stop)
    try:
        yield
    finally:
        for number in taken:
            signal.signal(number, signal.SIG_DFL)
