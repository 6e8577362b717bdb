"""Lets the search generate tasks, check them and store them, outside any episode."""

from collections.abc import Callable, Sequence
from random import Random
from typing import Any

from archive.episode_log import EpisodeLog
from archive.episodes import Task, ToolCall
from archive.errors import CoevoError
from archive.training_data import Flaw, MadeTask
from evaluators.data.overlap import HeldOut
from evaluators.suite import Suite, SuiteError
from model_ops.gateway.gateway import Outage


def play_solution(suite: Suite, task: Task) -> tuple[float, list[list[ToolCall]]]:
    """Play the task's own solution. Return its score, and each turn's calls with their results."""
    turns: list[list[ToolCall]] = []
    with suite.environment(task) as tools:
        for turn in range(len(task.requests)):
            if turn:
                tools.next_turn()
            turns.append([tools.call(a.name, a.arguments) for a in task.solution if a.turn == turn])
        return suite.grade(task, task.answer, tools).score, turns


def check_flaw(suite: Suite, task: Task) -> Flaw | None:
    """Return the task's flaw, or None if its solution passes its check and doing nothing fails."""
    try:
        if suite.grade(task, "").score == 1:
            return "already_true"
        return None if play_solution(suite, task)[0] == 1 else "not_passable"
    except (CoevoError, Outage):
        raise
    except Exception:  # a model may have written anything into its private fields
        return "not_passable"


class Workshop:
    """Gives the search the parts of a suite that it needs to generate and check train tasks."""

    def __init__(self, suite: Suite, log: EpisodeLog, held_out: HeldOut) -> None:
        self._suite, self._log = suite, log
        self.scores_actions = suite.scores_actions
        self.generates, self.overlaps_held_out = suite.generates, held_out.overlaps

    def generate(self, like: Task, random: Random) -> Task:
        return self._suite.generate(like, random)

    def world(self, task: Task) -> Any:
        return self._suite.world(task)

    def play_solution(self, task: Task) -> tuple[float, list[list[ToolCall]]]:
        return play_solution(self._suite, task)

    def check_flaw(self, task: Task) -> Flaw | None:
        return check_flaw(self._suite, task)

    def score(self, task: Task, answer: str) -> float:
        try:
            return self._suite.grade(task, answer).score
        except SuiteError:
            return 0.0

    def passes(self, task: Task, answer: str) -> bool:
        return self.score(task, answer) == 1

    def made(self) -> list[MadeTask]:
        """Return the generated tasks, read afresh because `coevo review` may have changed them."""
        return self._log.made.all()

    def keep(self, made: Sequence[MadeTask], together: Callable[[], None]) -> None:
        self._log.add_made(made, together)
