"""Runs calls side by side on threads that never keep the process alive."""

import queue
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from functools import partial
from typing import TypeVar

from archive.waiting import in_background

T = TypeVar("T")
R = TypeVar("R")


def as_finished(work: Callable[[T], R], items: Sequence[T], width: int) -> Iterator[R]:
    """After an error nothing more is started; what is under way is yielded, then it is raised.

    A ThreadPoolExecutor would wait at exit for a provider that hangs.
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
