"""Infers the format of answers from the train answers alone: labels, lists and patterns."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from archive.episodes import Task
from evaluators.data.labels import closed_set
from harness_gen.briefs.field_form import FieldForm, learn_fields
from harness_gen.templates.edits.copied_fields import escape
from harness_gen.templates.edits.lists import ListForm
from harness_gen.templates.edits.split_request import parts

_SEPARATORS = (",", ";", "\n", "|")
_WORD = re.compile(r"\w+")
_MOST_SKELETONS = 12
# Patterns that split an English request into parts, from the most cautious to the most eager.
_SPLITTERS = (
    r"\s*(?:;|\n|\.\s)\s*",
    r"\s*(?:;|\n|\.\s|,? then\b|,? and\b)(?:\s*(?:and|then|also)\b)*\s*",
    r"\s*(?:;|\n|\.\s|,\s|\bthen\b|\band\b)(?:\s*(?:and|then|also)\b)*\s*",
)


@dataclass(frozen=True)
class AnswerForm:
    """Describes the format that the train answers share."""

    lists: ListForm
    labels: list[str] | None  # set if the answers come from a closed set
    item_pattern: str | None  # set if the items of an answer have a regular shape
    abstention: str | None  # an item far more frequent than any other, taken to mean "no answer"
    splitter: str | None  # a regex that splits a request into as many parts as its answer has items
    compound_share: float  # the share of train answers that have several items
    fields: FieldForm | None = None  # set if answers are named fields, copied from the request

    @property
    def any_item(self) -> str | None:
        """Return a regex for one item of an answer, including the abstention."""
        if self.item_pattern and self.abstention:
            return f"{self.item_pattern}|{escape(self.abstention)}"
        return self.item_pattern

    @property
    def splitting_constants(self) -> dict[str, Any]:
        """Return the constants of the `split_request` edit."""
        return {"BOUNDARY": self.splitter, "LIST_FORM": tuple(self.lists)}

    def pattern(self, *, single: bool = False, abstain: bool = True) -> str | None:
        """Return a regex for a whole answer, in syntax that Python and grammar libraries share."""
        if self.item_pattern is None:
            return None
        item = f"(?:{self.any_item if abstain else self.item_pattern})"
        more = ""
        if self.lists.separator and not single:
            more = f"(?:{escape(self.lists.separator)}{item})*"
        return escape(self.lists.opening) + item + more + escape(self.lists.closing)

    def fits(self, answer: str) -> bool:
        """Return whether the answer has the format of the train answers."""
        if self.labels:
            return answer.strip() in self.labels
        pattern = self.pattern()
        return pattern is None or re.fullmatch(pattern, answer.strip()) is not None


def _list_form(answers: Sequence[str]) -> ListForm:
    start = os.path.commonprefix(answers)  # noqa: RUF071
    end = os.path.commonprefix([answer[::-1] for answer in answers])[::-1]  # noqa: RUF071
    opening, closing = start[:1], end[-1:]
    if opening + closing not in ("{}", "[]", "()", "<>"):
        opening = closing = ""
    for separator in _SEPARATORS:
        joined = [answer for answer in answers if separator in answer]
        if len(joined) < 0.03 * len(answers):
            continue
        spaced = all(answer.count(f"{separator} ") == answer.count(separator) for answer in joined)
        form = ListForm(opening, f"{separator} " if spaced else separator, closing)
        # It is a list only if each part looks like a whole answer. The parts of prose do not.
        parts = [_skeleton(item) for answer in joined for item in form.items(answer)]
        alone = {_skeleton(form.items(a)[0]) for a in answers if len(form.items(a)) == 1}
        if len(parts) > len(joined) and fmean(part in alone for part in parts) > 0.9:
            return form
    return ListForm(opening, "", closing)


def _skeleton(item: str) -> tuple[str, ...]:
    """Return the punctuation and spaces around the item's words."""
    return tuple(_WORD.split(item))


def _slot(values: list[str]) -> str:
    """Return a regex for the words that were seen at one position of an item."""
    numeric = [value.isdigit() for value in values]
    words = [value for value in values if not value.isdigit()]
    options = ["[0-9]+"] if any(numeric) else []
    if words:
        known = closed_set(words)
        options += known if known and len(known) <= 100 else [r"\w+"]
    return f"(?:{'|'.join(options)})"


def _item_pattern(items: Sequence[str]) -> str | None:
    by_skeleton = defaultdict(list)
    for item in items:
        by_skeleton[_skeleton(item)].append(_WORD.findall(item))
    common = sorted(by_skeleton, key=lambda s: -len(by_skeleton[s]))[:_MOST_SKELETONS]
    covered = sum(len(by_skeleton[skeleton]) for skeleton in common)
    # Words separated only by spaces are prose, which has no shape worth enforcing.
    if not items or covered < 0.97 * len(items) or sum(" " in s for s in common) > 2:
        return None
    patterns = []
    for skeleton in sorted(common, key=len, reverse=True):
        slots = [_slot(list(values)) for values in zip(*by_skeleton[skeleton], strict=True)]
        patterns.append("".join(escape(p) + s for p, s in zip(skeleton, [*slots, ""], strict=True)))
    return "|".join(patterns)


def _abstention(items: Sequence[str]) -> str | None:
    counts = Counter(items).most_common(2)
    if len(counts) < 2 or len(set(items)) < 10:
        return None
    (item, count), (_, runner_up) = counts
    return item if count >= 0.08 * len(items) and count >= 3 * runner_up else None


def _splitter(train: Sequence[Task], lists: ListForm) -> str | None:
    sizes = [len(lists.items(task.answer)) for task in train]

    def agreement(pattern: str) -> float:
        return fmean(len(parts(t.prompt, pattern)) == n for t, n in zip(train, sizes, strict=True))

    best = max(_SPLITTERS, key=agreement)
    return best if agreement(best) > fmean(size == 1 for size in sizes) + 0.02 else None


def learn_form(train: Sequence[Task]) -> AnswerForm:
    """Infer the answer format from the train tasks that have a reference answer."""
    train = [task for task in train if task.answer]
    if not train:
        return AnswerForm(ListForm("", "", ""), None, None, None, None, 0.0)
    answers = [task.answer for task in train]
    lists = _list_form(answers)
    items = [item for answer in answers for item in lists.items(answer)]
    labels, abstention = closed_set(answers), _abstention(items)
    return AnswerForm(
        lists=lists,
        labels=labels,
        item_pattern=None if labels else _item_pattern([i for i in items if i != abstention]),
        abstention=abstention,
        splitter=_splitter(train, lists) if lists.separator else None,
        compound_share=fmean(len(lists.items(answer)) > 1 for answer in answers),
        fields=None if labels else learn_fields(train),
    )
