"""Runs calls side by side on threads that never keep the process alive."""

import queue
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


def as_finished(work: Callable[[T], R], items: Sequence[T], width: int) -> Iterator[R]:
    """After an error nothing more is started; what is under way is yielded, then it is raised.

    A ThreadPoolExecutor would wait at exit for a provider that hangs.
    """
    results: queue.SimpleQueue[R | BaseException] = queue.SimpleQueue()

    def run(item: T) -> None:
        try:
            results.put(work(item))
        except BaseException as error:
            results.put(error)

    waiting, running = list(reversed(items)), 0
    failure: BaseException | None = None
    while running or (waiting and not failure):
        while waiting and not failure and running < width:
            threading.Thread(target=run, args=[waiting.pop()], daemon=True).start()
            running += 1
        result = results.get()
        running -= 1
        if isinstance(result, BaseException):
            failure = failure or result
        else:
            yield result
    if failure:
        raise failure
