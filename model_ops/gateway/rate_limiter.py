"""What one provider's calls know together: how many it takes at once, and whether it is up."""

import math
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from archive.concurrency import POLL_S, Check
from model_ops.gateway.faults import Fault

_BACKING_OFF = 0.7
_BETWEEN_CUTS_S = 1.0  # calls that fail together are one sign, not many
_KNOWN_AFTER = 20  # replies, after which their usual time is known
_SLACK, _LEAST_TIMEOUT_S = 10, 30.0


class RateLimiter:
    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock, self._changed = clock, threading.Condition()
        self.width, self._in_flight = math.inf, 0
        self.replies, self._slowest_s = 0, 0.0
        self._down_since: float | None = None
        self._cut_at = self._paused_until = -math.inf

    @property
    def down_s(self) -> float:
        return 0.0 if self._down_since is None else self._clock() - self._down_since

    @property
    def paused_s(self) -> float:
        """A Retry-After holds for every call."""
        return max(self._paused_until - self._clock(), 0.0)

    @property
    def usual_timeout_s(self) -> float:
        """A call that takes far longer than any before it has probably hung."""
        known = self.replies >= _KNOWN_AFTER
        return max(_SLACK * self._slowest_s, _LEAST_TIMEOUT_S) if known else math.inf

    @contextmanager
    def turn(self, check: Check) -> Iterator[None]:
        with self._changed:
            while self._in_flight + 1 > self.width:
                self._changed.wait(POLL_S)
                check()
            self._in_flight += 1
        try:
            yield
        finally:
            with self._changed:
                self._in_flight -= 1
                self._changed.notify_all()

    def answered(self, seconds: float) -> None:
        with self._changed:
            self.replies, self._slowest_s = self.replies + 1, max(self._slowest_s, seconds)
            self._down_since = None
            self.width += 1 / self.width

    def failed(self, fault: Fault) -> None:
        with self._changed:
            now = self._clock()
            self._down_since = now if self._down_since is None else self._down_since
            self._paused_until = max(self._paused_until, now + fault.retry_after_s)
            if now > self._cut_at + _BETWEEN_CUTS_S:
                self.width = max(_BACKING_OFF * min(self.width, self._in_flight + 1), 1.0)
                self._cut_at = now
