"""Scores two ways of answering that need no model, as a floor for judging a gain."""

import itertools
from collections import Counter
from collections.abc import Sequence
from statistics import fmean

from archive.call_cache import caching_calls
from archive.concurrency import as_finished
from archive.episodes import Task, TaskResult
from archive.errors import BudgetSpent
from archive.results import Controls
from evaluators.data.examples import ExamplePool
from evaluators.stats import score_interval
from evaluators.suite import Suite, SuiteError, SuiteHung
from model_ops.gateway.gateway import Outage

_CANDIDATES = 10
_TRIAL_TASKS = 500
_AT_ONCE = 8
_MOST_HANGS = 4


def _score_answers(suite: Suite, tasks: Sequence[Task], answers: Sequence[str]) -> list[TaskResult]:
    hangs = itertools.count(1)

    def score(index: int) -> tuple[int, TaskResult]:
        try:
            with caching_calls("controls"):
                grade = suite.grade(tasks[index], answers[index])
        except SuiteError as error:
            if suite.needs_judge or (isinstance(error, SuiteHung) and next(hangs) > _MOST_HANGS):
                raise
            # A control is compared on all of the tasks, so it cannot skip one.
            return index, TaskResult(score=0.0)
        return index, TaskResult(score=grade.score, metrics=grade.metrics)

    results = dict(as_finished(score, range(len(tasks)), _AT_ONCE))
    return [results[index] for index in range(len(tasks))]


def best_constant(suite: Suite, train: Sequence[Task]) -> str:
    """Return the best-scoring of train's most frequent answers.

    Only a programmatic scorer is cheap enough to try several. With any other, this is the most
    frequent answer.
    """
    common = [answer for answer, _ in Counter(t.answer for t in train).most_common(_CANDIDATES)]
    tasks = [task for task in train if suite.verifier(task) == "program"][:_TRIAL_TASKS]
    if len(common) < 2 or not tasks:
        return next(iter(common), "")

    def mean_score(answer: str) -> float:
        return fmean(result.score for result in _score_answers(suite, tasks, [answer] * len(tasks)))

    return max(common, key=mean_score)


def score_controls(
    suite: Suite, train: ExamplePool, tasks: Sequence[Task], constant: str | None = None
) -> Controls | None:
    """Score a constant answer, and the answer of the nearest train task.

    Return None if the scorer keeps hanging, or if a judge fails or cannot be paid for.
    """
    groups = [task.group for task in tasks]
    try:
        constant = best_constant(suite, train.tasks) if constant is None else constant
        results = _score_answers(suite, tasks, [constant] * len(tasks))
        nearest = [
            neighbour.answer
            for task in tasks
            for neighbour in train.nearest(task.prompt, 1, outside_group=task.group)
        ]
        copied = _score_answers(suite, tasks, nearest) if nearest else []
    except (SuiteError, Outage, BudgetSpent):
        return None
    return Controls(
        constant_answer=constant,
        constant=score_interval([result.score for result in results], groups),
        nearest=score_interval([result.score for result in copied], groups) if copied else None,
        constant_marks={task.id: result for task, result in zip(tasks, results, strict=True)},
    )
