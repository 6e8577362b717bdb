"""Tracks how many calls a provider takes at once, and whether it is up."""

import math
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from archive.concurrency import POLL_S, Check
from model_ops.gateway.faults import Fault

_BACKING_OFF = 0.7
_BETWEEN_CUTS_S = 1.0  # Calls that fail together lower the limit only once.
_KNOWN_AFTER = 20  # replies needed before their usual duration is known
_SLACK, _LEAST_TIMEOUT_S = 10, 30.0


class RateLimiter:
    """Limits concurrent calls. The limit rises slowly on replies and falls sharply on failures."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock, self._changed = clock, threading.Condition()
        self.width, self._in_flight = math.inf, 0
        self.replies, self._slowest_s = 0, 0.0
        self._down_since: float | None = None
        self._cut_at = self._paused_until = -math.inf

    @property
    def down_s(self) -> float:
        """Return how long calls have been failing since the last reply."""
        return 0.0 if self._down_since is None else self._clock() - self._down_since

    @property
    def paused_s(self) -> float:
        """Return what is left of the provider's Retry-After, which applies to every call."""
        return max(self._paused_until - self._clock(), 0.0)

    @property
    def usual_timeout_s(self) -> float:
        """Return a timeout far above any reply's duration so far, after which a call has hung."""
        known = self.replies >= _KNOWN_AFTER
        return max(_SLACK * self._slowest_s, _LEAST_TIMEOUT_S) if known else math.inf

    @contextmanager
    def slot(self, check: Check) -> Iterator[None]:
        """Wait until the concurrency limit allows another call, and count it while it runs."""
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
