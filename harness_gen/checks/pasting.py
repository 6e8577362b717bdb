"""Detects a harness that has become a lookup table of the train answers."""

import math
import re
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import pairwise

from archive.episodes import Task
from archive.records import Harness
from evaluators.scoring.text import words
from harness_gen.checks.near_copies import NearCopies, Row, Text

_FEW, _MANY = 8, 24  # the examples allowed with the smallest train set, and with the largest
_DISTINCTIVE = 12  # characters: a shorter answer can be in a harness by chance
_LONG = 8  # distinct words: an answer this long is recognised even with some changed
_PLENTY = 1000  # copies; counting more would only take time
_EDGE = re.compile(r"""["\n]|\\n|(?<!\w)'|'(?!\w)""")
_SEPARATOR = re.compile(r"[,;:|\t]")
_UNSPACED = re.compile("[\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff]")  # Thai, kana and Han


def _plain(text: str) -> str:
    unescaped = re.sub(r"\\[nrt]", " ", text)
    unescaped = re.sub(r"\\u([0-9a-fA-F]{4})", lambda code: chr(int(code[1], 16)), unescaped)
    return f" {' '.join(words(unescaped))} "


def quoted_in(text: str) -> Callable[[Task], bool]:
    """Return a test of whether the text contains a task's prompt, ignoring case and punctuation."""
    plain = _plain(text)
    return lambda task: _plain(task.prompt) in plain


def quotes_any(text: str, tasks: Sequence[Task]) -> bool:
    """Return whether the text contains any task's prompt."""
    return any(map(quoted_in(text), tasks))


def answered_in(harness: Harness, tasks: Sequence[Task], train: Sequence[Task]) -> list[Task]:
    """Return the held-out tasks whose request and answer the harness holds word for word.

    A request that is very short, or that train has too, may be there for an honest reason.
    """
    text, known = _plain(" ".join(harness.files.values())), {task.prompt for task in train}
    distinctive = (
        t for t in tasks if len(_plain(t.prompt)) > _DISTINCTIVE + 1 and t.prompt not in known
    )
    return [
        task
        for task in distinctive
        if _plain(task.prompt) in text and (not task.answer or _plain(task.answer) in text)
    ]


def most_examples(train_size: int) -> int:
    """Return how many train answers a harness may hold."""
    return min(max(train_size // 2, _FEW), _MANY)


def _tokens(plain: str) -> list[str]:
    """Split the text into words. In scripts that have no spaces, each character is one."""
    return _UNSPACED.sub(r" \g<0> ", plain).split()


def _count_apart(answers: list[str], text: str) -> int:
    """Count the answers, except those that the text holds only as part of a longer one."""
    if len(answers) > 10 * _MANY:
        return len(answers)  # A few more or less decide nothing, and the search would be slow.
    count = 0
    for answer in sorted(answers, key=lambda answer: (-len(answer), answer)):
        count += answer in text
        text = text.replace(answer, " | ")
    return count


def _spaced(plain: str) -> str:
    return plain.replace("_", " ")


def _text(source: str, labels: set[str]) -> Text:
    """Split a file into words, with a blank for each label, which may read like a request."""
    tokens: list[str] = []
    edges, breaks = [0], {0}
    for string in _EDGE.split(source):
        for item in _SEPARATOR.split(string):
            plain = _plain(item)
            tokens += [""] if _spaced(plain) in labels else _tokens(plain)
            breaks.add(len(tokens))
        edges.append(len(tokens))
    return Text(tuple(tokens), tuple(edges), frozenset(breaks))


class Pasting:
    """Checks how many train answers a harness holds."""

    def __init__(self, train: Sequence[Task]) -> None:
        keys = ((t, t.answer or next((action.name for action in t.solution), "")) for t in train)
        tasks = sorted({(_plain(task.requests[-1]), _plain(key)) for task, key in keys if key})
        # Answers that recur are class labels, and a list of labels is not an answer key.
        counts = Counter(task.answer for task in train)
        self._labelled = sum(count == 1 for count in counts.values()) < len(train) / 2
        self._most = most_examples(len(train))
        asked = [(prompt, answer) for prompt, answer in tasks if prompt not in answer]
        self._answer_of_prompt = [answer for _, answer in asked]
        self._prompts = NearCopies(
            [
                Row(tuple(_tokens(prompt)), frozenset(_tokens(answer) if self._labelled else ()))
                for prompt, answer in asked
            ]
        )
        self._answers = {answer for _, answer in tasks}
        self._long_answers = sorted(a for a in self._answers if len(set(_tokens(a))) >= _LONG)
        self._long_copies = NearCopies([Row(tuple(_tokens(a))) for a in self._long_answers])
        self._labels = {_spaced(answer) for answer in self._answers if self._labelled}

    def _exact_answers(self, text: str) -> set[str]:
        tokens = text.split()
        # Searching a large harness for each of many answers is slow, and this rules most out.
        neighbours, known = set(pairwise(tokens)), set(tokens)
        return {
            answer
            for answer in self._answers
            if known.issuperset(answer.split()) and neighbours.issuperset(pairwise(answer.split()))
            if answer in text
        }

    def _count(self, harness: Harness, enough: float) -> int:
        """Return how many train tasks the harness holds the answers to, stopping at `enough`."""
        text = _plain(" ".join(harness.files.values()))
        files = [_text(source, self._labels) for source in harness.files.values()]
        exact = self._exact_answers(text)
        close, partial = self._long_copies.find(files, [True] * len(self._long_answers), enough)
        held = exact | {self._long_answers[number] for number in close | partial}
        alone = 0
        if not self._labelled:
            distinctive = [answer for answer in exact if len(answer) > _DISTINCTIVE + 1]
            alone = max(_count_apart(distinctive, text), len(close))
        answered = [answer in held for answer in self._answer_of_prompt]
        close, partial = self._prompts.find(files, answered, enough)
        by_chance = self._most // 4  # Honest text on the same subject shares part of a few rows.
        return max(alone, len(close) + max(len(partial) - by_chance, 0))

    def problem(self, parents: Sequence[Harness], child: Harness) -> str | None:
        """Return why the child is refused, if it holds too many answers and more than a parent."""
        count = self._count(child, _PLENTY)
        if count <= self._most:
            return None
        # Answers that came from the user's own seed are allowed.
        inherited = max((self._count(parent, math.inf) for parent in parents), default=0)
        if inherited > self._most and self._count(child, math.inf) <= inherited:
            return None
        return (
            f"It holds the answers to {count} train tasks or more, counting near copies, and at "
            f"most {self._most} are allowed. It is scored on other tasks: use tools.examples in "
            "their place."
        )
