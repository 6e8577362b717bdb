"""Passes each finished attempt to the caller's `on_attempt` function."""

import logging
import queue
from collections.abc import Callable

from archive.errors import Stopped
from archive.records import Attempt
from archive.store import Store

logger = logging.getLogger(__name__)

OnAttempt = Callable[[Attempt], object]


class Listener:
    """Collects attempts from the threads that ran them, and delivers them on the caller's.

    A tracker such as MLflow keeps its active run for each thread, so any other would not find it.
    """

    def __init__(self, on_attempt: OnAttempt, store: Store, say: Callable[[str], None]) -> None:
        self._on_attempt, self._store, self._say = on_attempt, store, say
        # One that was too costly is looked at again on resume, and so ends a second time.
        self._known = {attempt.id for attempt in store.attempts.all() if attempt.recorded}
        self._finished: queue.SimpleQueue[Attempt] = queue.SimpleQueue()
        self._has_failed = False

    def add(self, attempt: Attempt) -> None:
        if attempt.id not in self._known:
            self._known.add(attempt.id)
            self._finished.put(attempt)

    def deliver(self) -> None:
        """Call the function for each waiting attempt. Only `Stopped` from it ends the run."""
        while not self._finished.empty():
            attempt = self._finished.get()
            try:
                self._on_attempt(attempt)
            except Stopped:
                raise
            except Exception as error:
                logger.exception("on_attempt failed for attempt %s.", attempt.id)
                self._warn_once(attempt, error)

    def _warn_once(self, attempt: Attempt, error: Exception) -> None:
        if not self._has_failed:
            self._has_failed = True
            warning = (
                f"on_attempt raised {type(error).__name__} for attempt {attempt.id}, and the "
                "search went on. Each failure's traceback is in coevo.log."
            )
            self._store.warn(warning)
            self._say(f"{warning} The error was: {error}")
