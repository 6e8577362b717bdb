"""Runs work on threads, and waits in ways that a stop or the end of the budget can cut short."""

import contextvars
import math
import queue
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, wait
from functools import partial
from typing import TypeVar

from archive.clock import active_time
from archive.errors import Stopped

T = TypeVar("T")
R = TypeVar("R")
Check = Callable[[], None]  # raises if there is no point in waiting any longer
POLL_S = 0.25
_SIGNAL_DELAY_S = 1.0


class CancelToken:
    """Tells running work to stop. Whatever takes time calls `check` now and then."""

    def __init__(self, parent: Check = lambda: None) -> None:
        """Make a token that also stops the work when `parent`, such as a deadline, raises."""
        self.reason: Stopped | None = None
        self._parent = parent

    def cancel(self, reason: Stopped) -> None:
        """Cancel the work, keeping the first reason given. This is safe in a signal handler.

        It takes no lock.
        """
        self.reason = self.reason or reason

    def check(self) -> None:
        if self.reason:
            raise self.reason
        self._parent()


def in_background(work: Callable[[], R]) -> Future[R]:
    """Run the work on a daemon thread, which unlike an executor's never keeps the process alive."""
    future: Future[R] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=contextvars.copy_context().run, args=[run], daemon=True).start()
    return future


def wait_for(future: Future[R], check: Check, timeout_s: float = math.inf) -> R:
    """Return the future's result, calling `check` while waiting so that a stop can end the wait."""
    deadline = active_time() + timeout_s
    while not wait([future], POLL_S).done:
        check()
        if active_time() > deadline:
            raise TimeoutError(f"There was no whole reply within {timeout_s:.0f} s.")
    return future.result()


def check_after_child_exit(check: Check) -> None:
    """Wait for a signal that has killed a child process to reach the engine too, and then check.

    Otherwise a stop that is sent to every process in turn would be stored as that child's failure.
    """
    time.sleep(_SIGNAL_DELAY_S)
    check()


def as_finished(work: Callable[[T], R], items: Sequence[T], width: int) -> Iterator[R]:
    """Run the work on up to `width` items at once, and yield the results as they finish.

    After an error, nothing more starts. The results under way are yielded, and then the error is
    raised. A ThreadPoolExecutor would wait at exit for a provider that hangs.
    """
    results: queue.SimpleQueue[Future[R]] = queue.SimpleQueue()
    waiting, running = list(reversed(items)), 0
    failure: BaseException | None = None
    while running or (waiting and not failure):
        while waiting and not failure and running < width:
            in_background(partial(work, waiting.pop())).add_done_callback(results.put)
            running += 1
        result = results.get()
        running -= 1
        if error := result.exception():
            failure = failure or error
        else:
            yield result.result()
    if failure:
        raise failure
