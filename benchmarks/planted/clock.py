"""A clock that skips to the next moment at which something happens, so that waits take no time.

The threads are real. The clock moves on only once none of them has used the processor for a while.
"""

import heapq
import itertools
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

_QUIET_S, _QUIET_CPU_S = 0.002, 0.00005
_QUIET_SPELLS = 2  # in a row, since a thread that is ready may not have been given a core yet


class SkippingClock:
    def __init__(self) -> None:
        self._now, self._lock, self._numbers = 0.0, threading.Lock(), itertools.count()
        self._sleepers: list[tuple[float, int, threading.Event]] = []

    def read(self) -> float:
        return self._now + 1e-9 * time.monotonic()  # coevo expects all work to take some time.

    def sleep(self, seconds: float) -> None:
        woken = threading.Event()
        with self._lock:
            heapq.heappush(self._sleepers, (self._now + seconds, next(self._numbers), woken))
        woken.wait()

    @contextmanager
    def running(self) -> Iterator[None]:
        done = threading.Event()
        threading.Thread(target=self._run, args=[done], daemon=True).start()
        try:
            yield
        finally:
            done.set()

    def _run(self, done: threading.Event) -> None:
        quiet, used = 0, 0.0
        while not done.wait(_QUIET_S):
            before, used = used, time.process_time() - time.thread_time()
            quiet = quiet + 1 if used - before < _QUIET_CPU_S else 0
            with self._lock:
                if quiet >= _QUIET_SPELLS and self._sleepers:
                    quiet, self._now = 0, self._sleepers[0][0]
                    while self._sleepers and self._sleepers[0][0] <= self._now:
                        heapq.heappop(self._sleepers)[2].set()
