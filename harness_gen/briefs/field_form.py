"""Infers whether the train answers are named fields, whose values are in the request."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from archive.episodes import Task
from evaluators.data.labels import closed_set
from harness_gen.templates.edits.fields import read_fields

_SAMPLE = 2000  # train tasks
_MOST_NAMES = 200
_LEAST_SHARE = 0.5  # of the answers that have a field, and of the values that are copied


@dataclass(frozen=True)
class FieldForm:
    """Holds the constants of the edits that use fields. See `templates/edits/copied_fields.py`."""

    names: list[str]
    markers: dict[str, list[str]]
    other_values: dict[str, list[str] | None]
    endings: list[str]
    lower_case: bool

    @property
    def constants(self) -> dict[str, object]:
        """Return the settings of the `copied_fields` edit."""
        return {name.upper(): value for name, value in vars(self).items() if name != "names"}


def _is_copied(value: str, request: str) -> bool:
    whole_words = rf"(?<![A-Za-z]){re.escape(value)}(?![A-Za-z])"
    return bool(value) and any(re.search(whole_words, text) for text in (request, request.lower()))


def _other_values(values: list[tuple[str, bool]]) -> list[str] | None:
    """Return the values of one field that were not copied, or None if there may be any number."""
    others = [value for value, copied in values if not copied]
    if closed_set([value for value, _ in values]):
        return sorted(set(others))
    unforeseen = sum(count == 1 for count in Counter(others).values())
    if unforeseen > 0.05 * len(values):
        return None
    return sorted(value for value, count in Counter(others).items() if count > 1)


def learn_fields(train: Sequence[Task]) -> FieldForm | None:
    train = train[:_SAMPLE]
    counts = Counter(field.name for t in train for field in read_fields(t.answer).fields)
    names = {name for name, count in counts.items() if count > 1}
    answers = [read_fields(task.answer, names) for task in train]
    if not 0 < len(names) <= _MOST_NAMES or fmean(bool(a.fields) for a in answers) < _LEAST_SHARE:
        return None
    if not closed_set([answer.head for answer in answers]):
        return None
    markers: dict[str, set[str]] = defaultdict(set)
    values, recased = defaultdict(list), 0
    for task, answer in zip(train, answers, strict=True):
        markers[answer.head] |= {field.marker for field in answer.fields}
        for field in answer.fields:
            is_copied = _is_copied(field.value, task.prompt)
            values[field.marker].append((field.value, is_copied))
            recased += is_copied and field.value not in task.prompt
    copied = [value for seen in values.values() for value, is_copied in seen if is_copied]
    others = {marker: _other_values(seen) for marker, seen in sorted(values.items())}
    from_a_list = sum(len(values[marker]) for marker, listed in others.items() if listed)
    if not copied or len(copied) + from_a_list < _LEAST_SHARE * sum(map(len, values.values())):
        return None
    return FieldForm(
        names=sorted(names),
        markers={head: sorted(markers[head]) for head in sorted(markers)},
        other_values={marker: listed for marker, listed in others.items() if listed != []},
        endings=sorted({answer.ending for answer in answers}),
        lower_case=recased > 0.005 * len(copied),
    )
