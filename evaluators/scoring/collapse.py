"""Detects a pairing that has collapsed: it gives nearly one answer, whatever the task.

Always giving the majority label, always refusing, or listing every label can score well. The search
gives such a pairing no credit for that answer, so it leads only by what else it gets right.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from archive.episodes import Episode, Task
from evaluators.scoring.calls import calls_in, offers_functions
from evaluators.suite import Suite

_MISUSED = 0.75  # the share of the tasks that call for another answer


def normalised(answer: str) -> str:
    return " ".join(answer.casefold().split())


@dataclass(frozen=True)
class Answered:
    """Holds one episode's answer and score, with the task's reference answer."""

    answer: str | None  # None if the score does not rest on the answer
    reference: str
    score: float

    @classmethod
    def of(cls, suite: Suite, task: Task, episode: Episode) -> "Answered":
        used_memory = any(step.kind == "memory" for step in episode.steps)
        answer = normalised(episode.read_as or episode.answer)
        scores_more = suite.scores_state or episode.verifier == "server" or used_memory
        # References that make no call are all the same answer, however each is worded.
        reference = "[]" if offers_functions(task) and not calls_in(task.answer) else task.answer
        return cls(None if scores_more else answer, reference, episode.score or 0.0)


def one_answer_share(results: Sequence[Answered], least_evidence: int = 1) -> float:
    """Return the share of a collapsed pairing's score that its one answer earns, or else 0.

    A pairing has collapsed if it also gives its most frequent answer on most of the tasks that call
    for another. At least `least_evidence` such tasks are needed to say so. Giving the majority
    label often is not a collapse if the other labels are given where they belong.
    """
    counts = Counter(result.answer for result in results if result.answer is not None)
    total = sum(result.score for result in results)
    if not counts or not total:
        return 0.0
    usual, times_given = counts.most_common(1)[0]
    given = [result for result in results if result.answer == usual]
    # A list of every label scores on any reference, but it can be the right answer to only one.
    passed = Counter(result.reference for result in given if result.score == 1)
    called_for = max(passed.values(), default=0)
    others, misused = len(results) - called_for, times_given - called_for
    if others < least_evidence or misused < max(_MISUSED * others, 1) or times_given < 2:
        return 0.0
    return sum(result.score for result in given) / total
