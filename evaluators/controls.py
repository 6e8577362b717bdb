"""Scores two ways of answering that need no model, as a floor for judging a gain."""

from collections import Counter
from collections.abc import Sequence

from archive.episodes import Task
from archive.results import Controls
from evaluators.examples import ExamplePool
from evaluators.intervals import score_interval
from evaluators.suite import Suite, SuiteError

_CANDIDATES = 10
_TRIAL_TASKS = 500


def _score(suite: Suite, task: Task, answer: str) -> float:
    try:
        return suite.grade(task, answer).score
    except SuiteError:
        return 0.0  # a control is compared on all of the tasks, so it cannot skip one


def best_constant(suite: Suite, train: Sequence[Task]) -> str:
    """Chosen on train, among its commonest answers."""
    common = Counter(task.answer for task in train).most_common(_CANDIDATES)
    return max(
        (answer for answer, _ in common),
        key=lambda answer: sum(_score(suite, task, answer) for task in train[:_TRIAL_TASKS]),
    )


def score_controls(suite: Suite, train: ExamplePool, tasks: Sequence[Task]) -> Controls:
    constant = best_constant(suite, train.tasks)
    groups = [task.group for task in tasks]
    nearest = [train.nearest(task.prompt, 1, outside_group=task.group)[0] for task in tasks]
    copied = [_score(suite, task, near.answer) for task, near in zip(tasks, nearest, strict=True)]
    return Controls(
        constant_answer=constant,
        constant=score_interval([_score(suite, task, constant) for task in tasks], groups),
        nearest=score_interval(copied, groups),
    )
