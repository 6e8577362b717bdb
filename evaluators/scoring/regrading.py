"""Scores stored answers again, without running a harness or calling a model."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from archive.clock import active_time
from archive.episodes import Episode, Task
from archive.records import content_id
from evaluators.suite import Grade, Suite, SuiteError

_SAMPLE_S, _LEAST_SAMPLE = 10.0, 16
_TOLERANCE = 1e-6


@cache
def scoring_code() -> str:
    """Return a digest of `evaluators`, which changes whenever a built-in scorer could have."""
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    return content_id([path.read_text(encoding="utf-8") for path in sources])


def can_regrade(suite: Suite, episode: Episode) -> bool:
    """Return whether the stored episode can be scored again without asking a model or a server.

    A masked episode cannot, because it no longer holds the text that the scorer saw.
    """
    if episode.masked or episode.outcome != "answered":
        return False
    replayable = episode.environment == "programmatic" or not suite.scores_state
    return episode.verifier == "program" and replayable


@dataclass(frozen=True)
class Regraded:
    """Holds the result of scoring a stored episode again."""

    grade: Grade | None  # None if the scorer or a tool failed
    tool_results: list[Any] = field(default_factory=list)

    def scores(self, score: float | None) -> bool:
        """Return whether the new score equals this one."""
        if self.grade is None or score is None:
            return self.grade is None and score is None
        return math.isclose(self.grade.score, score, abs_tol=_TOLERANCE)

    def agrees_with(self, other: "Regraded") -> bool:
        same_score = self.scores(other.grade.score if other.grade else None)
        return same_score and self.tool_results == other.tool_results


def regrade(suite: Suite, task: Task, episode: Episode) -> Regraded:
    """Score the episode's answer, after replaying its memory and, if they count, its tool calls."""
    results = []
    try:
        with suite.tools(task) as tools:
            for step in episode.steps:
                if step.kind == "tool" and suite.scores_state:
                    results.append(tools.call(step.name, step.arguments).result)
                elif step.kind == "memory":
                    tools.memory.answer(dict(step))
                elif step.kind == "turn":
                    tools.next_turn()
            return Regraded(suite.grade(task, episode.answer, tools), results)
    except SuiteError:
        return Regraded(None, results)


@dataclass(frozen=True)
class Drift:
    """Holds the evidence that a scorer no longer gives the scores that it gave."""

    sampled: int
    changed: Sequence[tuple[Task, Episode, Regraded]]


def find_drift(suite: Suite, stored: Iterable[tuple[Task, Episode]]) -> Drift | None:
    """Score as many stored answers as a few seconds allow, and return those that have changed.

    A scorer that is noisy, or whose tools hand out random ids, also disagrees with itself. So a
    change counts only if it repeats, and if such changes outnumber the scorer's own disagreements.
    """
    deadline, sample = active_time() + _SAMPLE_S, []
    for task, episode in stored:
        sample.append((task, episode, regrade(suite, task, episode)))
        if len(sample) >= _LEAST_SAMPLE and active_time() > deadline:
            break
    if all(again.scores(episode.score) for _, episode, again in sample):
        return None
    changed, unsteady = [], 0
    for task, episode, again in sample:
        if not all(regrade(suite, task, episode).agrees_with(again) for _ in range(2)):
            unsteady += 1
        elif not again.scores(episode.score):
            changed.append((task, episode, again))
    # An edit to a noisy scorer shows if it changes more than the noise does.
    return Drift(len(sample), changed) if len(changed) > unsteady else None
