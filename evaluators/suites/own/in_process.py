"""Calls a scorer that was given as a Python callable, in the process that it came from."""

import asyncio
import inspect
import threading
import traceback
from collections.abc import Callable
from typing import Any

from archive.concurrency import in_background, wait_for
from archive.episodes import Task
from evaluators.scoring.user_scores import Unusable, read_reported
from evaluators.suite import Grade, SuiteError, SuiteHung
from evaluators.suites.own.loading import Fields, plain


def _described(error: BaseException) -> str:
    if isinstance(error, Unusable):
        return str(error)
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if frame.filename != __file__]
    place = f" in {own[-1].name}, line {own[-1].lineno}" if own else ""
    return plain(f"raised {type(error).__name__}{place}: {error}"[:2000])


class InProcessScorer:
    """Makes one call at a time, so the function need not be safe to share between threads."""

    def __init__(self, function: Callable[..., Any], timeout_s: float) -> None:
        self._function, self._timeout_s = function, timeout_s
        self._one_at_a_time = threading.Lock()
        self._loop: asyncio.AbstractEventLoop | None = None  # An async client is tied to its loop.

    def __call__(self, task: Task, answer: str) -> Grade:
        fields = Fields(**task.model_dump(mode="json"))
        with self._one_at_a_time:
            # The caller's own thread may be running an event loop, as a notebook's is.
            result = in_background(lambda: self._grade(fields, answer))
            try:
                return wait_for(result, lambda: None, self._timeout_s)
            except TimeoutError:
                self._loop = None  # A thread cannot be ended, so it is left to itself.
                raise SuiteHung(f"The scorer did not return within {self._timeout_s:g} s") from None

    def _grade(self, task: Fields, answer: str) -> Grade:
        try:
            result = self._function(task, answer)
            if inspect.isawaitable(result):
                self._loop = self._loop or asyncio.new_event_loop()
                result = self._loop.run_until_complete(result)
            score, feedback, metrics = read_reported(result)
        except BaseException as error:  # Not even its sys.exit may end the run.
            raise SuiteError(f"The scorer {_described(error)}") from None
        return Grade(
            score,
            plain(feedback),
            malformed=not answer.strip() and not score,
            metrics={name: (value, 1) for name, value in metrics.items()},
        )

    def close(self) -> None:
        if self._loop and not self._loop.is_running():
            self._loop.close()
            self._loop = None
