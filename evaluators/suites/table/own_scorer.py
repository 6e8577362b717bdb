"""Scores a table's answers with the user's own function."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

from archive.episodes import Task
from archive.errors import InputError
from evaluators.scoring.scorers import split_reference
from evaluators.suite import Grade
from evaluators.suites.own.in_process import InProcessScorer
from evaluators.suites.own.processes import Processes
from evaluators.suites.own.tools import OwnTools

FUNCTION_PREFIX = "<function "


class FunctionReference(str):
    """Stands for a callable in a campaign's settings. It is stored as its text alone."""

    function: Callable[..., Any]
    digest: str  # changes when the function does

    @classmethod
    def to(cls, function: Callable[..., Any], name: str, digest: str) -> Self:
        reference = cls(f"{FUNCTION_PREFIX}{name}>")
        reference.function, reference.digest = function, digest
        return reference


class _FileScorer:
    """Runs the function that `FILE.py:FUNCTION` names, in processes of its own."""

    def __init__(self, reference: str, timeout_s: float) -> None:
        file, function = split_reference(reference)
        self._processes = Processes(Path(file), function, timeout_s)
        if not self._processes.contents.scores:
            self.close()
            raise InputError(
                f"{file} has no function {function}. Add `def {function}(task, answer):`."
            )
        self.version = f"{function}:{self._processes.contents.digest}"

    def __call__(self, task: Task, answer: str) -> Grade:
        with OwnTools(self._processes, task) as own:
            return own.score(answer)

    def opened_files(self) -> list[Path]:
        return list(self._processes.opened.copy())

    def close(self) -> None:
        self._processes.close()


class OwnScorer:
    """Scores with the user's function, which is either in a file or in memory."""

    def __init__(self, reference: str, timeout_s: float) -> None:
        self._scorer: _FileScorer | InProcessScorer
        if isinstance(reference, FunctionReference):
            self._scorer = InProcessScorer(reference.function, timeout_s)
            self.version = f"function:{reference.digest}"
        else:
            self._scorer = _FileScorer(reference, timeout_s)
            self.version = self._scorer.version

    def __call__(self, task: Task, answer: str) -> Grade:
        return self._scorer(task, answer)

    def opened_files(self) -> list[Path]:
        return self._scorer.opened_files() if isinstance(self._scorer, _FileScorer) else []

    def close(self) -> None:
        self._scorer.close()
