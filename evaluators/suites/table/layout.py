"""Recognises a table's layout, for a starter campaign. It asks for a flag where it cannot tell."""

import re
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
from evaluators.suites.table.scorer_choice import (
    ANSWERS,
    LABELS,
    are_labels,
    are_numbers,
    field_name,
    scorer_for,
)
from evaluators.suites.table.settings import is_within
from evaluators.suites.table.targets import are_flags

_QUESTIONS = ("question", "problem", "instruction", "prompt", "query", "request", "stem", "goal")
# These are the request if no column is a question, and go with the question if one is.
_TEXTS = (
    *("input", "inputs", "text", "message", "sentence", "utterance", "review", "content", "body"),
    *("comment", "comment_text", "tweet", "document", "article", "dialogue", "source_text"),
)
_PASSAGES = (
    *("system", "system_prompt", "history", "context", "contexts", "ctx", "retrieval_context"),
    *("retrieved_contexts", "documents", "passage", "passages", "flores_passage", "paragraph"),
    *("story", "premise", "schema"),
)
_PAIRS = (
    *(
        ("premise", "hypothesis"),
        ("subject", "description"),
        ("title", "description"),
        ("subject", "body"),
        ("title", "body"),
        ("title", "content"),
    ),
    *((f"{name}1", f"{name}2") for name in ("sentence", "question", "text")),
)
_EXPECTED = (
    *("target", "targets", "expected", "expected_output", "expected_answer", "ground_truth"),
    *("gold", "gold_label", "ideal", "reference", "correct_answer", "final_answer", "answer_key"),
    *("answerkey", "correct", "cop", "final_decision"),
)
_RESULTS = ("output", "response", "completion", "solution", "summary", "highlights", "reply")
_ANSWER_FIELDS = (
    "text",
    "aliases",
    "spans",
)  # where question-answering sets list the accepted answers
_HINTS_AT_ANSWERS = re.compile(r"(?:answer|correct|class|label)_\w+|(?:best|right|true)_\w+")
_IDENTIFIER = re.compile(r"(?:.*_)?(?:id|idx|index|uuid|no|nr)|#|unnamed.*|")
_SAMPLE = 2000  # rows


@dataclass(frozen=True)
class Layout:
    """Holds the [suite] keys that read a table, and the columns that they leave unused."""

    keys: dict[str, Any]
    left_out: list[str]


def _named(columns: Sequence[str], names: Sequence[str]) -> list[str]:
    return [column for name in names for column in columns if field_name(column) == name]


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
    labels = _named(columns, ("label_text", "label_name")) or _named(columns, LABELS[:2])
    answers = _named(columns, ANSWERS) + labels or _named(columns, _RESULTS)
    hinted = [column for column in columns if _HINTS_AT_ANSWERS.fullmatch(field_name(column))]
    categories = _named(columns, LABELS[2:])
    if asks_questions:
        # Beside a question and its answer, a category only describes the row.
        prose = [column for column in columns if sample.is_prose(column) and _is_unknown(column)]
        tiers = [answers or hinted, [] if prose else categories]
    else:
        tiers = [answers if labels else answers + categories, hinted]
    for found in (_named(columns, _EXPECTED), *tiers):
        if len(found) > 1:
            raise sample.cannot_tell("the answers", "--target", found)
        if found:
            return found[0]
    return None


def _is_unknown(column: str) -> bool:
    name = field_name(column)
    return name not in _QUESTIONS + _TEXTS + _PASSAGES and not _IDENTIFIER.fullmatch(name)


def _target(sample: _Sample, taken: list[str], has_input: bool) -> str | list[str]:
    """Return the target's column or, if each label has a column of flags, those columns."""
    free = [c for c in sample.columns if not any(is_within(path, c) for path in taken)]
    questions = _named(sample.columns + sample.fields, _QUESTIONS)
    passages = _named(sample.columns, _PASSAGES)
    nested = [field for field in sample.fields if not _is_within(field, taken + passages)]
    for columns in (free, nested):
        if target := _target_by_name(sample, columns, bool(questions)):
            return target
    free = [column for column in free or nested if not _IDENTIFIER.fullmatch(field_name(column))]
    requests = [] if has_input else _pair(free) or _named(free, _QUESTIONS + _TEXTS + _PASSAGES)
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


def _pair(columns: Sequence[str]) -> list[str]:
    """Return two columns that make up a request together, such as a subject and a body."""
    return next((both for pair in _PAIRS if len(both := _named(columns, pair)) == 2), [])


def _answer_field(sample: _Sample, target: str) -> str:
    """Return the path of the accepted answers, if the target is an object that lists them."""
    if field_name(target) in ANSWERS:
        for path in (f"{target}.{field}" for field in _ANSWER_FIELDS):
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
        if not sample.holds_objects(column) or field_name(column) in _PASSAGES
    ]
    top = [column for column in free if column in sample.columns]
    for columns in (top, free):
        if chatty := [column for column in columns if sample.chat(column)]:
            if len(chatty) > 1:
                raise sample.cannot_tell("the requests", "--input", chatty)
            return chatty
        if both := _pair(columns):
            return both
        questions, texts = _named(columns, _QUESTIONS), _named(columns, _TEXTS)
        if len(questions) > 1 or (len(texts) > 1 and not questions):
            raise sample.cannot_tell("the requests", "--input", questions or texts)
        # Some sets have a column with the whole example written out, its answer included.
        texts = [c for c in texts if not any(sample.repeats(c, asked) for asked in questions)]
        replies = _named(columns, _RESULTS + ANSWERS)
        if (questions or texts) and replies and field_name(target) in LABELS:
            # The label may judge the reply, or the reply may give the label away.
            raise sample.cannot_tell("the requests", "--input", questions + texts + replies)
        if questions or texts:
            is_instruction = bool(_named(questions, ["instruction"]))
            asked = questions + texts if is_instruction else texts + questions
            return _named(columns, _PASSAGES) + asked
    if passages := _named(top, _PASSAGES):
        return passages
    others = [column for column in top if not _IDENTIFIER.fullmatch(field_name(column))]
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

    return list(filter(lists_objects, _named(sample.columns, chats.TOOL_COLUMNS)))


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
        context = [c for c in _named(sample.columns, _PASSAGES) if c != chat and sample.values(c)]
        return {"input": [chat], "target": [chat], "context": context, "tools": tools}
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
