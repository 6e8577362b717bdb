"""Turns a table's rows into tasks: a request, what goes with it, and the right answers."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from archive.episodes import Task
from archive.errors import InputError
from evaluators.rows import Row
from evaluators.scoring.calls import calls_in, calls_text
from evaluators.scoring.choice import FIRST_INDEX, choice_lines
from evaluators.scoring.numeric import DECIMAL_MARK
from evaluators.scoring.scorers import ACCEPTED
from evaluators.suites.table import chats
from evaluators.suites.table.choices import choice_columns, read_choices, right_letters
from evaluators.suites.table.settings import TableSettings
from evaluators.suites.table.targets import (
    Target,
    check_readable,
    has_decimal_commas,
    read_targets,
    reference,
)

_LATEX = re.compile(r"\\(?:boxed|[dt]?frac|sqrt|pi|text)\b")
IS_CALL = "is_call"  # a key of `Task.private`: the reference is a list of tool calls


@dataclass(frozen=True)
class _Request:
    """Holds what a row shows the harness, and the reply if the row is a whole chat."""

    prompt: str
    inputs: dict[str, Any] = field(default_factory=dict)
    reply: chats.Reply | None = None


def _offered_tools(row: Row, settings: TableSettings, is_chat: bool) -> list[dict[str, Any]]:
    """Return the row's functions. A chat's are found under their usual names."""
    usual = [name for name in chats.TOOL_COLUMNS if is_chat and name not in settings.context]
    column = settings.tools or next(filter(row.has, usual), None)
    return chats.tools_in(row, column) if column else []


def _request(row: Row, settings: TableSettings, columns: Sequence[str]) -> _Request:
    chat = chats.messages_in(row, columns[0]) if len(columns) == 1 else None
    inputs = {column: row.value(column) for column in settings.context}
    if tools := _offered_tools(row, settings, chat is not None):
        inputs["tools"] = tools
    if chat is None:
        if not settings.answer_column and (settings.target or settings.scorer != "judge"):
            raise InputError(
                f'{row.place}: column "{columns[0]}" is not a chat that ends with its answer. Set '
                "suite.target to another column, which holds the answers."
            )
        if len(columns) == 1:
            return _Request(row.text(columns[0]), inputs)
        lines = [f"{name}: {row.text(name)}" for name in columns if row.is_filled(name)]
        return _Request("\n".join(lines), inputs)
    reply = None
    if not settings.answer_column:
        chat, reply = chats.split_at_the_answer(row, columns[0], chat)
    prompt = chats.request_in(row, columns[0], chat)
    return _Request(prompt, inputs | ({"history": chat[:-1]} if chat[:-1] else {}), reply)


def _with_reply(row: Row, request: _Request, column: str) -> _Request:
    """Add the reply, if the target column holds chat messages or calls to the offered tools."""
    if messages := chats.messages_in(row, column):
        return replace(request, reply=chats.split_at_the_answer(row, column, messages)[1])
    if "tools" in request.inputs and (calls := calls_in(row.text(column))) is not None:
        return replace(request, reply=chats.Reply(calls_text(calls), is_call=True))
    return request


def _targets(rows: list[Row], requests: list[_Request], settings: TableSettings) -> list[Target]:
    targets = [Target([""])] * len(rows)
    if column := settings.answer_column:
        requests = [_with_reply(row, one, column) for row, one in zip(rows, requests, strict=True)]
        targets = read_targets(rows, column, settings.scorer, settings.any_of)
    has_latex = any(_LATEX.search(target.accepted[0]) for target in targets)
    for at, (row, request) in enumerate(zip(rows, requests, strict=True)):
        if reply := request.reply:
            targets[at] = Target([reference(reply.text)], {IS_CALL: True} if reply.is_call else {})
        if IS_CALL not in targets[at].private:
            check_readable(row, targets[at], settings.scorer, has_latex)
    if settings.scorer != "numeric":
        return targets
    written = [
        (row, text)
        for row, target in zip(rows, targets, strict=True)
        if not (
            column and isinstance(row.value(column), float)
        )  # JSON's numbers are never unclear.
        for text in target.accepted
    ]
    commas = settings.decimal_mark == "," if settings.decimal_mark else has_decimal_commas(written)
    mark = {DECIMAL_MARK: ","} if commas else {}
    return [replace(target, private=target.private | mark) for target in targets]


def _multiple_choice(
    rows: list[Row], column: str, settings: TableSettings
) -> list[tuple[_Request, Target]]:
    """Return each request with its choices listed by letter, and its right letter."""
    listed = settings.choices or choice_columns(rows[0])
    shown = [name for name in settings.input if name not in listed] or settings.input
    requests = [_request(row, settings, shown) for row in rows]
    choices = [read_choices(r, listed, one.prompt) for r, one in zip(rows, requests, strict=True)]
    letters, first_index = right_letters(rows, column, choices, settings.first_index)
    private = {} if first_index is None else {FIRST_INDEX: first_index}
    if listed:
        requests = [
            replace(request, prompt=f"{request.prompt}\n{choice_lines(options.texts)}")
            for request, options in zip(requests, choices, strict=True)
        ]
    return [(one, Target([letter], private)) for one, letter in zip(requests, letters, strict=True)]


def _task(row: Row, request: _Request, target: Target, settings: TableSettings) -> Task:
    several = {ACCEPTED: target.accepted} if len(target.accepted) > 1 else {}
    return Task(
        prompt=request.prompt,
        inputs=request.inputs,
        answer=target.accepted[0],
        group=row.text(settings.group) if settings.group else request.prompt,
        subset=row.text(settings.subset) if settings.subset else None,
        private=target.private | several,
    )


def tasks_from(rows: list[Row], settings: TableSettings) -> list[Task]:
    """Return a task for each row. Give all the rows at once, since a column is read as a whole."""
    if settings.answer_column and (settings.choices or settings.scorer == "choice"):
        pairs = _multiple_choice(rows, settings.answer_column, settings)
    else:
        requests = [_request(row, settings, settings.input) for row in rows]
        pairs = list(zip(requests, _targets(rows, requests, settings), strict=True))
    return [_task(row, *pair, settings) for row, pair in zip(rows, pairs, strict=True)]
