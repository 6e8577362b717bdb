"""Scores a table's answers with the user's own function."""

from pathlib import Path

from archive.episodes import Task
from archive.errors import InputError
from evaluators.scoring.scorers import split_reference
from evaluators.suite import Grade
from evaluators.suites.own.processes import Processes
from evaluators.suites.own.tools import OwnTools


class OwnScorer:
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
