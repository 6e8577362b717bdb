"""Lets many attempts be in flight, on a thread each, while only one at a time runs search code.

An attempt holds the search lock except while it waits: for episodes, for a proposer or for
training. So the search can read and change the population as if it were alone, as code under
asyncio can, and other attempts move on only inside `with waiting():`.
"""

import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import TypeVar

from archive.concurrency import CancelToken, wait_for

R = TypeVar("R")


class _Held(threading.local):
    lock: "SearchLock | None" = None


_held = _Held()


class SearchLock:
    """Guards one search. Once its token is cancelled, nobody gets past a wait."""

    def __init__(self, cancel: CancelToken) -> None:
        self.cancel, self._mutex = cancel, threading.Lock()

    @contextmanager
    def held(self) -> Iterator[None]:
        self.acquire()
        try:
            self.cancel.check()
            yield
        finally:
            if _held.lock is self:
                self.release()

    def acquire(self) -> None:
        self._mutex.acquire()
        _held.lock = self

    def release(self) -> None:
        _held.lock = None
        self._mutex.release()


def current_lock() -> SearchLock:
    """Return the lock that this thread holds. Outside a search, that is one which nobody shares."""
    return _held.lock or SearchLock(CancelToken())


@contextmanager
def waiting() -> Iterator[CancelToken]:
    """Let other attempts run during the block, and yield the token that says when to give up.

    The block must not touch the population. Nor may the caller hold anything that another attempt
    could need, since it may have to wait for that attempt before it can go on.
    """
    lock = _held.lock
    if lock is None:
        yield CancelToken()
        return
    lock.release()
    try:
        yield lock.cancel
    except Exception:  # Not on Ctrl-C, which must not wait for an attempt that may be stuck.
        lock.acquire()
        raise
    lock.acquire()
    lock.cancel.check()


def awaited(future: Future[R]) -> R:
    """Return the future's result, and let other attempts run until there is one."""
    with waiting() as cancel:
        return wait_for(future, cancel.check)
