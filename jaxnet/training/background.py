"""The threads on which a training compiles, and the notice that it waits for them. It imports no JAX.

Nothing can stop XLA's compiler, and it may crash if Python exits under it. So Python waits for these
threads, and a command that does not want to wait ends its process by force.
"""

import logging
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

Result = TypeVar("Result")

_log = logging.getLogger("jaxnet")

_THREAD_NAME = "jaxnet-compiler"
_POLL_SECONDS = 0.1  # on Windows, no signal ends a wait
_NOTICEABLE_SECONDS = 2.0

_show_notice: ContextVar[Callable[[str], object]] = ContextVar("shows a notice", default=_log.info)


def compiler_queue() -> ThreadPoolExecutor:
    """Does what is submitted in order, on one thread."""
    return ThreadPoolExecutor(1, thread_name_prefix=_THREAD_NAME)


def start_on_thread(function: Callable[[], Result]) -> Future[Result]:
    """The call goes on to its end, even if nobody waits for it any more."""
    queue = compiler_queue()
    future = queue.submit(function)
    queue.shutdown(wait=False)
    return future


def wait_for(future: Future[Any]) -> None:
    """Waits in such a way that Python handles signals, which it would not in the compiler's own call."""
    while not future.done():
        wait([future], _POLL_SECONDS)


@contextmanager
def holding(lock: threading.Lock) -> Iterator[None]:
    """Takes the lock, and handles signals while it waits."""
    while not lock.acquire(timeout=_POLL_SECONDS):
        pass
    try:
        yield
    finally:
        lock.release()


def is_compiling() -> bool:
    """Whether a training has left a compilation running, which Python would wait for at its exit."""
    return any(thread.name.startswith(_THREAD_NAME) for thread in threading.enumerate())


@contextmanager
def showing_notices(show: Callable[[str], object]) -> Iterator[None]:
    """In the block, a `notice_if_slow` goes to this function and not to the log."""
    token = _show_notice.set(show)
    try:
        yield
    finally:
        _show_notice.reset(token)


@contextmanager
def notice_if_slow(text: str, shown: set[str]) -> Iterator[None]:
    """Shows the text once the block has taken a noticeable time, unless it is among those already `shown`."""
    show = _show_notice.get()

    def show_once() -> None:
        if text not in shown:
            shown.add(text)
            show(text)

    timer = threading.Timer(_NOTICEABLE_SECONDS, show_once)
    timer.daemon = True
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
        timer.join()
