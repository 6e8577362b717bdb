"""Recognises a table's layout, for a starter campaign. It asks for a flag where it cannot tell."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from archive.errors import InputError
from evaluators.rows import Row
from evaluators.rows.cells import as_text, structured
from evaluators.rows.row import Unreadable
from evaluators.scoring.choice import choices_in
from evaluators.suites.table import chats
from evaluators.suites.table.choices import choice_columns
from evaluators.suites.table.cleaning import clean_rows
from evaluators.suites.table.column_names import (
    ANSWER_FIELDS,
    ANSWERS,
    CATEGORIES,
    EXPECTED,
    HINTS_AT_ANSWERS,
    LABELS,
    PASSAGES,
    QUESTIONS,
    RESULTS,
    TEXTS,
    field_name,
    is_identifier,
    is_unknown,
    named,
    pair_among,
)
from evaluators.suites.table.scorer_choice import are_labels, are_numbers, scorer_for
from evaluators.suites.table.settings import is_within
from evaluators.suites.table.targets import are_flags

_SAMPLE = 2000  # rows


@dataclass(frozen=True)
class Layout:
    """Holds the [suite] keys that read a table, and the columns that they leave unused."""

    keys: dict[str, Any]
    left_out: list[str]


def _quoted(columns: Sequence[str], joiner: str = ", ") -> str:
    return joiner.join(f'"{column}"' for column in columns)


def _nested(path: str, value: Any, depth: int = 2) -> Iterator[str]:
    if isinstance(value, dict) and depth:
        for key, item in value.items():
            yield f"{path}.{key}"
            yield from _nested(f"{path}.{key}", item, depth - 1)


def _is_within(path: str, columns: Sequence[str]) -> bool:
    return any(is_within(path, column) for column in columns)


class _Sample:
    """Holds rows from all over a table, and answers questions about their columns."""

    def __init__(self, rows: list[Row]) -> None:
        self.rows = rows[:: len(rows) // _SAMPLE + 1]
        self._first = {
            name: value
            for row in self.rows[::-1]
            for name, value in row.values.items()
            if name.strip() and value not in (None, "") and not isinstance(value, Unreadable)
        }
        names = dict.fromkeys(name for row in self.rows for name in row.values if name.strip())
        self.columns = list(names)
        self.fields = [path for name in names for path in _nested(name, self._first.get(name))]

    def values(self, column: str) -> list[Any]:
        with suppress(InputError):  # A column that cannot be read is an error only if it is used.
            return [row.value(column) for row in self.rows if row.is_filled(column)]
        return []

    def texts(self, column: str) -> list[str]:
        return [*map(as_text, self.values(column))]

    def is_prose(self, column: str) -> bool:
        texts = self.texts(column)
        return not (are_labels(texts) or are_numbers(texts))

    def holds_objects(self, column: str) -> bool:
        return any(isinstance(value, dict) for value in self.values(column)[:1])

    def chat(self, column: str) -> list[chats.Message] | None:
        return chats.messages_in(self.rows[0], column) if self._is_filled_first(column) else None

    def _is_filled_first(self, column: str) -> bool:
        return self.rows[0].has(column) and bool(self.values(column))

    def repeats(self, column: str, part: str) -> bool:
        """Return whether a column nearly always holds the text of another."""
        with suppress(InputError):
            both = [row for row in self.rows if row.is_filled(column) and row.is_filled(part)]
            return bool(both) and fmean(row.text(part) in row.text(column) for row in both) > 0.9
        return False

    def cannot_tell(self, what: str, flag: str, among: Sequence[str] = ()) -> InputError:
        options = f"It could be {_quoted(among, ' or ')}." if among else ""
        options = options or f"The columns are {_quoted((self.columns + self.fields)[:30])}."
        several = " Repeat that to show the model several." if flag == "--input" else ""
        return InputError(
            f"{self.rows[0].place}: coevo cannot tell which column holds {what}. {options} Name it "
            f"with {flag} COLUMN.{several}"
        )


def _target_by_name(sample: _Sample, columns: list[str], asks_questions: bool) -> str | None:
    """Return the column whose name says most clearly that it holds the answers."""
    columns = [column for column in columns if sample.values(column)]
    # The name of a label tells a model more than its number does.
    labels = named(columns, ("label_text", "label_name")) or named(columns, LABELS)
    answers = named(columns, ANSWERS) + labels or named(columns, RESULTS)
    hinted = [column for column in columns if HINTS_AT_ANSWERS.fullmatch(field_name(column))]
    categories = named(columns, CATEGORIES)
    if asks_questions:
        # Beside a question and its answer, a category only describes the row.
        prose = [column for column in columns if sample.is_prose(column) and is_unknown(column)]
        tiers = [answers or hinted, [] if prose else categories]
    else:
        tiers = [answers if labels else answers + categories, hinted]
    for found in (named(columns, EXPECTED), *tiers):
        if len(found) > 1:
            raise sample.cannot_tell("the answers", "--target", found)
        if found:
            return found[0]
    return None


def _target(sample: _Sample, taken: list[str], has_input: bool) -> str | list[str]:
    """Return the target's column or, if each label has a column of flags, those columns."""
    free = [c for c in sample.columns if not any(is_within(path, c) for path in taken)]
    questions = named(sample.columns + sample.fields, QUESTIONS)
    passages = named(sample.columns, PASSAGES)
    nested = [field for field in sample.fields if not _is_within(field, taken + passages)]
    for columns in (free, nested):
        if target := _target_by_name(sample, columns, bool(questions)):
            return target
    free = [column for column in free or nested if not is_identifier(column)]
    requests = [] if has_input else pair_among(free) or named(free, QUESTIONS + TEXTS + PASSAGES)
    others = [column for column in free if column not in requests and sample.values(column)]
    if has_input or (requests and len(questions) < 2):
        if len(others) == 1:
            return others[0]
        if others and all(are_flags(sample.texts(column)) for column in others):
            return others
    elif len(free) == len(others) == 2:
        short = [column for column in others if not sample.is_prose(column)]
        if len(short) == 1:
            return short[0]
    raise sample.cannot_tell("the answers", "--target")


def _answer_field(sample: _Sample, target: str) -> str:
    """Return the path of the accepted answers, if the target is an object that lists them."""
    if field_name(target) in ANSWERS:
        for path in (f"{target}.{field}" for field in ANSWER_FIELDS):
            values = sample.values(path)
            if any(values) and all(isinstance(value, list) for value in values):
                return path
    return target


def _inputs(sample: _Sample, target: str, taken: list[str]) -> list[str]:
    free = [
        column
        for column in sample.columns + sample.fields
        if not _is_within(column, taken) and not _is_within(target, [column])
        if sample.values(column)
        if not sample.holds_objects(column) or field_name(column) in PASSAGES
    ]
    top = [column for column in free if column in sample.columns]
    for columns in (top, free):
        if chatty := [column for column in columns if sample.chat(column)]:
            if len(chatty) > 1:
                raise sample.cannot_tell("the requests", "--input", chatty)
            return chatty
        if both := pair_among(columns):
            return both
        questions, texts = named(columns, QUESTIONS), named(columns, TEXTS)
        if len(questions) > 1 or (len(texts) > 1 and not questions):
            raise sample.cannot_tell("the requests", "--input", questions or texts)
        # Some sets have a column with the whole example written out, its answer included.
        texts = [c for c in texts if not any(sample.repeats(c, asked) for asked in questions)]
        replies = named(columns, RESULTS + ANSWERS)
        if (questions or texts) and replies and field_name(target) in LABELS + CATEGORIES:
            # The label may judge the reply, or the reply may give the label away.
            raise sample.cannot_tell("the requests", "--input", questions + texts + replies)
        if questions or texts:
            is_instruction = bool(named(questions, ["instruction"]))
            asked = questions + texts if is_instruction else texts + questions
            return named(columns, PASSAGES) + asked
    if passages := named(top, PASSAGES):
        return passages
    others = [column for column in top if not is_identifier(column)]
    prose = list(filter(sample.is_prose, others))
    if len(prose) == 1 or len(others) == 1:
        return prose or others
    raise sample.cannot_tell("the requests", "--input", prose)


def _whole_chat(sample: _Sample, inputs: list[str], target: str | None) -> str | None:
    """Return the column of chats that end with their answers, if the flags allow one."""
    found = []
    for column in inputs or sample.columns:
        roles = [message["role"] for message in sample.chat(column) or []]
        if "user" in roles and roles[-1] in ("assistant", "tool") and target in (None, column):
            found.append(column)
    if len(found) > 1:
        raise sample.cannot_tell("the chats to learn from", "--input", found)
    return found[0] if found else None


def _tools_columns(sample: _Sample) -> list[str]:
    def lists_objects(column: str) -> bool:
        listed = map(structured, sample.values(column)[:20])
        return any(isinstance(one, list) and one and isinstance(one[0], dict) for one in listed)

    return list(filter(lists_objects, named(sample.columns, chats.TOOL_COLUMNS)))


def _request(row: Row, column: str) -> str:
    return row.text(column) if row.is_filled(column) else ""


def _scorer(rows: list[Row], inputs: list[str], target: str) -> str:
    if target in inputs:
        found = [(row, chats.messages_in(row, target) or []) for row in rows]
        replies = [chats.split_at_the_answer(row, target, chat)[1] for row, chat in found]
    elif all(messages := [chats.messages_in(row, target) for row in rows]):
        replies = [chats.reply_of(chat[-1]) for chat in messages if chat]
    elif all(row.text(target) in choices_in(_request(row, inputs[-1])) for row in rows):
        return "choice"
    else:
        return scorer_for(rows, target)
    said = [Row(rows[0].place, {"answer": reply.text}) for reply in replies if not reply.is_call]
    return scorer_for(said, "answer") if said else "exact"


def _columns(sample: _Sample, given: dict[str, Any]) -> dict[str, list[str]]:
    """Return the columns for each [suite] key that names columns."""
    inputs, target = given.get("input", []), given.get("target")
    tools = _tools_columns(sample)[:1]
    if chat := _whole_chat(sample, inputs, target):
        context = [c for c in named(sample.columns, PASSAGES) if c != chat and sample.values(c)]
        return {"input": [chat], "target": [chat], "context": context, "tools": tools}
    if target in inputs:
        raise InputError(f'The model would see the target "{target}". Name another with --input.')
    if len(sample.columns + sample.fields) < 2:
        raise InputError(
            f"{sample.rows[0].place}: there is only one column, and it is not a chat of role and "
            "content messages. Add a column with the answers."
        )
    choices = given.get("choices", [])
    if not choices and given.get("scorer", "choice") == "choice":
        choices = [c for c in choice_columns(sample.rows[0]) if c not in (*inputs, target)]
    taken = [*inputs, *choices, *tools]
    found = target or _target(sample, taken, has_input=bool(inputs))
    targets = found if isinstance(found, list) else [found]
    return {
        "input": inputs or _inputs(sample, targets[0], taken + targets),
        "target": [_answer_field(sample, column) for column in targets],
        "choices": choices,
        "tools": tools,
    }


def recognise(rows: list[Row], given: dict[str, Any]) -> Layout:
    """Complete the [suite] keys that the user has given, or raise InputError to ask for one."""
    sample = _Sample(rows)
    columns = _columns(sample, given)
    keys = {key: names[0] if len(names) == 1 else names for key, names in columns.items() if names}
    inputs, (target, *more_targets) = columns["input"], columns["target"]
    if "scorer" in given:
        keys["scorer"] = given["scorer"]
    elif columns.get("choices") or more_targets:
        keys["scorer"] = "set" if more_targets else "choice"
    else:
        usable = clean_rows(rows, inputs, target, merge_labels=True).rows
        keys["scorer"] = _scorer(usable[:: len(usable) // (5 * _SAMPLE) + 1], inputs, target)
    used = [column for names in columns.values() for column in names]
    return Layout(
        keys | {key: given[key] for key in given if key not in keys}, _unused(sample, used)
    )


def _unused(sample: _Sample, used: list[str]) -> list[str]:
    """Return the columns, and the fields beside a used field, that no key names."""
    unused: list[str] = []
    for column in sample.columns + sample.fields:
        holds_used = any(is_within(path, column) for path in used)
        if not holds_used and not _is_within(column, used + unused):
            unused.append(column)
    return unused
