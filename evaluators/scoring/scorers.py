"""Lists the table suite's built-in scorers, and defines those that compare plain text."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

from archive.episodes import Task
from evaluators.scoring.choice import choice
from evaluators.scoring.numeric import numeric
from evaluators.scoring.structured import json_fields, same_set
from evaluators.scoring.text import composed, folded, phrases_in, tokens, without_particles
from evaluators.suite import Grade

Scorer = Callable[[Task, str], Grade]
ACCEPTED = "accepted"  # a key of `Task.private`: every right answer, if there are several
_PLAIN_NUMBER = re.compile(r"[-+]?[\d.,]+")


def _verdict(right: bool, task: Task, malformed: bool) -> Grade:
    return Grade(float(right), "" if right else f"Expected: {task.answer}", malformed)


def exact(task: Task, answer: str) -> Grade:
    return _verdict(composed(answer.strip()) == task.answer, task, not answer.strip())


def _own_words(task: Task, answer: str) -> str:
    """Leave out any copy of the request, which often holds the reference but answers nothing."""
    text, request, target = folded(answer), folded(task.prompt).strip(), folded(task.answer)
    return text.replace(request, " ") if target in request and target != request else text


def contains(task: Task, answer: str) -> Grade:
    found = phrases_in(_own_words(task, answer), [folded(task.answer)])
    return _verdict(bool(found), task, not answer.strip())


def names_one_label(task: Task, answer: str, labels: Sequence[str]) -> Grade:
    """Score as `contains` does, but give nothing to an answer that names other labels too.

    Numbers, and labels that the request itself mentions, turn up in honest answers, so they are
    not held against one. Nor are the task's other accepted answers.
    """
    target = folded(task.answer)
    spellings = {folded(label): label for label in (*labels, task.answer)}
    named = phrases_in(_own_words(task, answer), spellings)
    excused = phrases_in(folded(task.prompt), spellings) | set(map(folded, accepted_answers(task)))
    rivals = {label for label in named - excused if not _PLAIN_NUMBER.fullmatch(label)}
    if target in named and rivals:
        feedback = f"It names {len(named)} labels, and has to choose one. Expected: {task.answer}"
        return Grade(0.0, feedback, malformed=True, read_as=", ".join(sorted(named)))
    grade = _verdict(target in named, task, not answer.strip())
    return replace(grade, read_as=spellings[named.pop()]) if len(named) == 1 else grade


def token_f1(task: Task, answer: str) -> Grade:
    wanted = Counter(tokens(task.answer))
    if not wanted:
        return exact(task, answer)
    given = Counter(without_particles(word, wanted) for word in tokens(answer))
    f1 = 2 * (given & wanted).total() / (given.total() + wanted.total())
    return Grade(f1, "" if f1 == 1 else f"Expected: {task.answer}", not given)


def accepted_answers(task: Task) -> list[str]:
    """Return every right answer. A task that a model has rewritten may carry another's list."""
    accepted = task.private.get(ACCEPTED)
    return accepted if isinstance(accepted, list) and task.answer in accepted else [task.answer]


def best_grade(scorer: Scorer, task: Task, answer: str) -> Grade:
    """Score the answer against each accepted answer in turn, and return the best grade."""
    grades = []
    for reference in accepted_answers(task):
        grades.append(scorer(task.changed(answer=reference), answer))
        if grades[-1].score == 1:
            break
    return max(grades, key=lambda grade: grade.score)


SCORERS: dict[str, Scorer] = {
    "exact": exact,
    "contains": contains,
    "numeric": numeric,
    "token_f1": token_f1,
    "json": json_fields,
    "set": same_set,
    "choice": choice,
}
SCORING = {
    "exact": "An answer scores 1 if it is the reference exactly, case included.",
    "contains": (
        "An answer scores 1 if it holds the reference as whole words, in any case. If the "
        "references are labels, it must not name another label too."
    ),
    "numeric": (
        "An answer scores 1 if its final number equals the reference's, with no tolerance for "
        "rounding. That is the number in \\boxed{}, after #### or after 'The answer is', or else "
        "the last one. Working, units, currency signs and the number's format do not matter."
    ),
    "token_f1": "An answer's score is the F1 of its words against the reference's.",
    "json": (
        "An answer's score is the F1 of its JSON fields against the reference's. Key order, "
        "spacing and code fences do not matter, but types and the order of lists do."
    ),
    "set": (
        "An answer lists items, with commas or as a JSON list. Its score is their F1 against the "
        "reference's items, in any order and case."
    ),
    "choice": "An answer scores 1 if it picks the right choice and no other, by letter or by text.",
}


def split_reference(reference: str) -> tuple[str, str]:
    """Split `file.py:function` into its parts. The function is `score` if none is named."""
    file, _, function = reference.rpartition(".py:")
    return (f"{file}.py", function) if file else (reference, "score")
