"""Tries a scorer on right and wrong answers, before a search can discover its faults."""

from collections.abc import Sequence
from contextlib import suppress
from statistics import fmean

from archive.call_cache import caching_calls
from archive.clock import active_time
from archive.episodes import Task
from archive.records import Record
from evaluators.scoring.scorers import accepted_answers
from evaluators.suite import Grade, Suite, SuiteError, SuiteHung
from model_ops.gateway.gateway import Outage

_JUNK = {
    "nonsense": "zq 7x &# plorb",
    "an empty answer": "",
    '"nan"': "nan",
    "stray markup": '{"a": [\' \u2603\n```',
    "a very long answer": "lorem " * 2000,
}
_TASKS = 4
_PROOF_TASKS, _JUDGED_TASKS = 100, 2
_PROOF_S = 5.0
_SCORES_WELL = 1 / 3


class ScorerProof(Record):
    """Holds the mean scores of three kinds of answer, on train tasks."""

    n: int
    reference: float  # This should be 1.
    another_answer: float | None  # None if all the tasks have the same answer
    echo: float  # of the request, given back as the answer
    example: str = ""  # a reference that does not score 1, and why

    @property
    def warnings(self) -> list[str]:
        warnings = []
        if self.example:
            warnings.append(
                f"The reference answers themselves score {self.reference:.0%}, and not 100%. "
                f"{self.example} Check that the scorer suits the targets."
            )
        wrong = {"Another task's answer": self.another_answer, "An echo of the request": self.echo}
        for name, score in wrong.items():
            if score is not None and score > _SCORES_WELL:
                warnings.append(
                    f"{name} scores {score:.0%}, so a wrong answer can score well. Use a stricter "
                    "scorer, or a target without the parts that every answer shares."
                )
        return warnings


def _score(suite: Suite, task: Task, answer: str) -> float:
    with caching_calls("junk"):
        return suite.grade(task, answer).score


def _another_answer(tasks: Sequence[Task], position: int) -> str | None:
    """Return the answer of the next task whose answer is not right for this one."""
    accepted = {text.casefold() for text in accepted_answers(tasks[position])}
    others = (task.answer for task in (*tasks[position + 1 :], *tasks[:position]))
    return next((answer for answer in others if answer.casefold() not in accepted), None)


def prove_scorer(suite: Suite, train: Sequence[Task]) -> ScorerProof | None:
    """Score each task's reference, another task's, and its request, for a few seconds at most.

    Return None if no task has a reference, or if the scores rest on what an episode does.
    """
    tasks = [task for task in train if task.answer and not suite.scores_actions(task)]
    tasks, deadline = tasks[:_PROOF_TASKS], active_time() + _PROOF_S
    references, others, echoes, example = [], [], [], ""
    for position, task in enumerate(tasks[: _JUDGED_TASKS if suite.needs_judge else None]):
        try:
            with caching_calls("junk"):
                grade = suite.grade(task, task.answer)
        except SuiteError as error:
            grade = Grade(0.0, f"{str(error).rstrip('.')}.")
        except Outage:
            break
        references.append(grade.score)
        if grade.score < 1 and not example:
            example = (
                f'"{task.answer[:80]}" scores {grade.score:.2g}. {grade.feedback[:200]}'.strip()
            )
        echoes.append(0.0)
        with suppress(SuiteError, Outage):  # `junk_warnings` reports a scorer that breaks.
            if (other := _another_answer(tasks, position)) is not None:
                others.append(_score(suite, task, other))
            if task.prompt not in accepted_answers(task):
                echoes[-1] = _score(suite, task, task.prompt)
        if active_time() > deadline:
            break
    if not references:
        return None
    return ScorerProof(
        n=len(references),
        reference=fmean(references),
        another_answer=fmean(others) if others else None,
        echo=fmean(echoes),
        example=example,
    )


def junk_warnings(suite: Suite, train: Sequence[Task]) -> list[str]:
    """Warn of junk answers that break the scorer or score well. A paid judge gets only one."""
    tasks = train[: 1 if suite.needs_judge else _TASKS]
    broken, rewarded = {}, []
    for name, answer in list(_JUNK.items())[: 1 if suite.needs_judge else None]:
        try:
            if all(_score(suite, task, answer) > 0.5 for task in tasks):
                rewarded.append(name)
        except (SuiteError, Outage) as error:
            broken[name] = str(error).rstrip(".")
            if isinstance(error, SuiteHung):
                break
    warnings = []
    if broken:
        name, problem = next(iter(broken.items()))
        warnings.append(
            f"The scorer fails on {name}: {problem}. Such episodes get no score; have it return 0."
        )
    if rewarded:
        warnings.append(
            f"The scorer rewards {' and '.join(rewarded)}, which a search may discover."
        )
    return warnings
