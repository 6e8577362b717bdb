"""The table suite's scorers, and the user's own."""

import hashlib
import importlib.util
import math
import numbers
import re
import sys
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from archive.episodes import Task
from archive.errors import InputError
from evaluators.suite import Grade

Scorer = Callable[[Task, str], Grade]
_NUMBER = re.compile(
    r"(?<![\w.])[-+]?(?:(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?|\.\d+)(?:[eE][-+]?\d+)?"
)


def words(text: str) -> list[str]:
    return re.findall(r"\w+", text.casefold())


def numbers_in(text: str) -> list[float]:
    return [float(n.replace(",", "")) for n in _NUMBER.findall(text.replace("\u2212", "-"))]


def _verdict(right: bool, task: Task, malformed: bool) -> Grade:
    return Grade(float(right), "" if right else f"Expected: {task.answer}", malformed)


def exact(task: Task, answer: str) -> Grade:
    return _verdict(answer.strip() == task.answer, task, not answer.strip())


def contains(task: Task, answer: str) -> Grade:
    """As whole words, or "105" would contain "10"."""
    pattern = rf"(?<!\w){re.escape(task.answer.casefold())}(?!\w)"
    return _verdict(bool(re.search(pattern, answer.casefold())), task, not answer.strip())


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


def load_scorer(reference: str) -> tuple[Scorer, str]:
    """The user's function, and a digest of its file. It is loaded by path, not from sys.path."""
    file, name = split_reference(reference)
    digest = hashlib.sha256(Path(file).read_bytes()).hexdigest()[:16]
    spec = importlib.util.spec_from_file_location(f"coevo_scorer_{digest}", file)
    assert spec is not None and spec.loader is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except (Exception, SystemExit) as error:
        raise InputError(
            f"{file} failed on loading: {error!r}. Run it alone to see why."
        ) from error
    function = getattr(module, name, None)
    if not callable(function):
        raise InputError(f"{file} has no function {name}. Add `def {name}(task, answer):`.")

    def scorer(task: Task, answer: str) -> Grade:
        result = function(task, answer)
        score, feedback = result if isinstance(result, tuple) else (result, "")
        if not isinstance(score, numbers.Real) and not hasattr(score, "__float__"):
            raise TypeError(f"{name} returned {score!r}, not a number or (number, feedback)")
        return Grade(float(score), str(feedback), not answer.strip())

    return scorer, f"{name}:{digest}"
