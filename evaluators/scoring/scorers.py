"""Defines the table suite's built-in scorers."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

from archive.episodes import Task
from evaluators.suite import Grade

Scorer = Callable[[Task, str], Grade]
_NUMBER = re.compile(
    r"(?<![\w.])[-+]?(?:(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?|\.\d+)(?:[eE][-+]?\d+)?"
)


def composed(text: str) -> str:
    """Normalise to NFC, so that combined and separate accents compare equal."""
    return unicodedata.normalize("NFC", text)


def after_thinking(reply: str) -> str:
    return reply.rpartition("</think>")[2].strip()


def words(text: str) -> list[str]:
    return re.findall(r"\w+", composed(text).casefold())


def numbers_in(text: str) -> list[float]:
    return [float(n.replace(",", "")) for n in _NUMBER.findall(text.replace("\u2212", "-"))]


def _verdict(right: bool, task: Task, malformed: bool) -> Grade:
    return Grade(float(right), "" if right else f"Expected: {task.answer}", malformed)


def exact(task: Task, answer: str) -> Grade:
    return _verdict(composed(answer.strip()) == task.answer, task, not answer.strip())


def _whole_words(phrases: Sequence[str]) -> re.Pattern[str]:
    """Match the longest phrase that fits, as whole words, so that "105" does not contain "10"."""
    longest_first = sorted(phrases, key=len, reverse=True)
    return re.compile(rf"(?<!\w)(?:{'|'.join(map(re.escape, longest_first))})(?!\w)")


def _own_words(task: Task, answer: str) -> str:
    """Leave out any copy of the request, which often holds the reference but answers nothing."""
    text, request = composed(answer).casefold(), composed(task.prompt).casefold().strip()
    target = task.answer.casefold()
    return text.replace(request, " ") if target in request and target != request else text


def contains(task: Task, answer: str) -> Grade:
    match = _whole_words([task.answer.casefold()]).search(_own_words(task, answer))
    return _verdict(bool(match), task, not answer.strip())


def names_one_label(task: Task, answer: str, labels: Sequence[str]) -> Grade:
    """Score as `contains` does, but give nothing to an answer that names other labels too.

    Numbers, and labels that the request itself mentions, turn up in honest answers, so they are
    not held against one.
    """
    target = task.answer.casefold()
    spellings = {label.casefold(): label for label in (*labels, task.answer)}
    pattern = _whole_words(list(spellings))
    named = set(pattern.findall(_own_words(task, answer)))
    mentioned = set(pattern.findall(composed(task.prompt).casefold()))
    rivals = {label for label in named - mentioned - {target} if not _NUMBER.fullmatch(label)}
    if target in named and rivals:
        feedback = f"It names {len(named)} labels, and has to choose one. Expected: {task.answer}"
        return Grade(0.0, feedback, malformed=True, read_as=", ".join(sorted(named)))
    grade = _verdict(target in named, task, not answer.strip())
    return replace(grade, read_as=spellings[named.pop()]) if len(named) == 1 else grade


def numeric(task: Task, answer: str) -> Grade:
    numbers = numbers_in(answer)
    right = bool(numbers) and math.isclose(numbers[-1], numbers_in(task.answer)[0], rel_tol=1e-9)
    return replace(
        _verdict(right, task, not numbers), read_as=f"{numbers[-1]:.15g}" if numbers else None
    )


def token_f1(task: Task, answer: str) -> Grade:
    given, wanted = Counter(words(answer)), Counter(words(task.answer))
    if not wanted:
        return exact(task, answer)
    f1 = 2 * (given & wanted).total() / (given.total() + wanted.total())
    return Grade(f1, "" if f1 == 1 else f"Expected: {task.answer}", not given)


SCORERS: dict[str, Scorer] = {
    "exact": exact,
    "contains": contains,
    "numeric": numeric,
    "token_f1": token_f1,
}
SCORING = {
    "exact": "An answer scores 1 if it is the reference exactly, case included.",
    "contains": (
        "An answer scores 1 if it holds the reference as whole words, in any case. If the "
        "references are labels, it must not name another label too."
    ),
    "numeric": "An answer scores 1 if the last number in it is the reference.",
    "token_f1": "An answer's score is the F1 of its words against the reference's.",
}


def split_reference(reference: str) -> tuple[str, str]:
    """Split `file.py:function` into its parts. The function is `score` if none is named."""
    file, _, function = reference.rpartition(".py:")
    return (f"{file}.py", function) if file else (reference, "score")
