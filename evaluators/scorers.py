"""The table suite's scorers."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Callable

from archive.episodes import Task
from evaluators.suite import Grade

Scorer = Callable[[Task, str], Grade]
_NUMBER = re.compile(
    r"(?<![\w.])[-+]?(?:(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?|\.\d+)(?:[eE][-+]?\d+)?"
)


def composed(text: str) -> str:
    """An accent may be part of its letter or follow it. The two look alike, and count alike."""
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


def contains(task: Task, answer: str) -> Grade:
    """As whole words, or "105" would contain "10"."""
    pattern = rf"(?<!\w){re.escape(task.answer.casefold())}(?!\w)"
    return _verdict(bool(re.search(pattern, composed(answer).casefold())), task, not answer.strip())


def numeric(task: Task, answer: str) -> Grade:
    found = numbers_in(answer)
    right = bool(found) and math.isclose(found[-1], numbers_in(task.answer)[0], rel_tol=1e-9)
    return _verdict(right, task, not found)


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
    "contains": "An answer scores 1 if it holds the reference as whole words, in any case.",
    "numeric": "An answer scores 1 if the last number in it is the reference.",
    "token_f1": "An answer's score is the F1 of its words against the reference's.",
}


def split_reference(reference: str) -> tuple[str, str]:
    """`file.py:function`, or `file.py` for its `score`."""
    file, _, function = reference.rpartition(".py:")
    return (f"{file}.py", function) if file else (reference, "score")
