"""Tests whether a pairing's answers depend on the task, with a permutation test.

Each answer is scored against another task. A pairing that gives one answer, guesses, or lists every
label scores as well that way as it did on the test. One that reads its input does not.
"""

from collections.abc import Sequence
from functools import cache
from random import Random

from archive.call_cache import caching_calls
from archive.concurrency import as_finished
from archive.episodes import Task
from evaluators.stats import difference_interval
from evaluators.suite import Suite, SuiteError, SuiteHung

_SHUFFLES, _MOST_UNBEATEN = 99, 2  # Chance passes this test three times in a hundred.
_AT_ONCE = 8


def answers_depend_on_the_task(
    suite: Suite, tasks: Sequence[Task], answers: Sequence[str], scores: Sequence[float]
) -> bool:
    """Return whether the answers score higher on their own tasks than chance would explain.

    One shuffle nearly always settles it. A judge, which costs money, is given no more than that.
    Raises SuiteHung if the scorer hangs.
    """

    @cache
    def score(position: int, answer: str) -> float:
        if answer == answers[position]:
            return scores[position]
        try:
            with caching_calls("controls"):
                return suite.grade(tasks[position], answer).score
        except SuiteHung:
            raise
        except SuiteError:  # A scorer need not cope with an answer to another task.
            return 0.0

    def leads_over(shuffled: list[str]) -> list[float]:
        def lead(position: int) -> tuple[int, float]:
            return position, scores[position] - score(position, shuffled[position])

        return [value for _, value in sorted(as_finished(lead, range(len(tasks)), _AT_ONCE))]

    random, unbeaten = Random(0), 0
    for number in range(_SHUFFLES):
        leads = leads_over(random.sample(answers, len(answers)))
        if number == 0 and difference_interval(leads, [task.group for task in tasks]).low > 0:
            return True
        unbeaten += sum(leads) < 1e-9
        if unbeaten > _MOST_UNBEATEN or suite.needs_judge:
            return False
    return True
