"""Reads a cell that holds chat messages, in OpenAI's form or ShareGPT's, with any tool calls."""

import json
from dataclasses import dataclass
from typing import Any

from archive.errors import InputError
from evaluators.rows import Row
from evaluators.rows.cells import as_text, structured
from evaluators.scoring.calls import calls_in, calls_text

Message = dict[str, Any]
TOOL_COLUMNS = ("tools", "functions")
_ROLES = {"human": "user", "gpt": "assistant", "function": "tool", "observation": "tool"}


@dataclass(frozen=True)
class Reply:
    """Holds what the assistant said, or the calls that it made in their canonical text."""

    text: str
    is_call: bool = False


def _content(row: Row, content: Any) -> str:
    parts = content if isinstance(content, list) else [{"text": content or ""}]
    if not all(isinstance(part, dict) and isinstance(part.get("text"), str) for part in parts):
        raise InputError(f"{row.place}: a message holds something other than text. Remove it.")
    return as_text("".join(part["text"] for part in parts))


def _tool_calls(row: Row, given: Any, position: int) -> list[dict[str, Any]]:
    """Return a message's calls in OpenAI's form, and give an id to those that lack one."""
    given = structured(given)
    calls = []
    for number, item in enumerate(given if isinstance(given, list) else [given]):
        if not (read := calls_in(as_text(item))):
            raise InputError(
                f"{row.place}: a tool call in message {position + 1} cannot be read. It needs a "
                "name, and its arguments as a JSON object."
            )
        arguments = json.dumps(read[0]["arguments"], ensure_ascii=False)
        function = {"name": read[0]["name"], "arguments": arguments}
        call_id = (isinstance(item, dict) and item.get("id")) or f"call_{position}_{number}"
        calls.append({"id": call_id, "type": "function", "function": function})
    return calls


def _messages(row: Row, items: list[dict[str, Any]], role: str, content: str) -> list[Message]:
    messages: list[Message] = []
    unanswered: list[str] = []
    for position, item in enumerate(items):
        speaker, said = _ROLES.get(item[role], item[role]), item.get(content)
        called = item.get("tool_calls") or item.get("function_call")
        if speaker == "function_call":
            speaker, said, called = "assistant", "", said
        if speaker == "tool" and not isinstance(said, str | None):
            said = as_text(said)
        message: Message = {"role": speaker, "content": _content(row, said)}
        if called:
            message["tool_calls"] = _tool_calls(row, called, position)
            unanswered = [call["id"] for call in message["tool_calls"]]
        elif speaker == "tool" and unanswered:
            next_in_line = unanswered.pop(0)
            message["tool_call_id"] = item.get("tool_call_id") or next_in_line
        messages.append(message)
    return messages


def messages_in(row: Row, column: str) -> list[Message] | None:
    """Return the cell's chat messages, or None if it does not hold a chat."""
    value = structured(row.value(column))
    if not (isinstance(value, list) and value and all(isinstance(item, dict) for item in value)):
        return None
    for role, content in (("role", "content"), ("from", "value")):
        has_roles = all(isinstance(item.get(role), str) for item in value)
        if has_roles and (content in value[0] or "tool_calls" in value[0]):
            return _messages(row, value, role, content)
    return None


def reply_of(message: Message) -> Reply:
    if calls := message.get("tool_calls"):
        return Reply(calls_text(calls_in(json.dumps(calls)) or []), is_call=True)
    return Reply(message["content"])


def split_at_the_answer(row: Row, column: str, chat: list[Message]) -> tuple[list[Message], Reply]:
    """Return a chat up to the user's last message, and the assistant's response to it.

    If the assistant calls tools, its first calls are the answer. What follows them depends on the
    tools' results, which a harness cannot get.
    """
    asked = max((at for at, message in enumerate(chat) if message["role"] == "user"), default=-1)
    replies = [reply_of(one) for one in chat[asked + 1 :] if one["role"] == "assistant"]
    calls = [reply for reply in replies if reply.is_call]
    if not (calls or (replies and replies[-1].text)):
        raise InputError(
            f'{row.place}: the chat in column "{column}" needs a message from the assistant last. '
            "End it with the answer, or set suite.target to the column that has it."
        )
    return chat[: asked + 1], calls[0] if calls else replies[-1]


def request_in(row: Row, column: str, chat: list[Message]) -> str:
    """Return the text of the chat's last message, which must come from the user."""
    if not chat or chat[-1]["role"] != "user" or not chat[-1]["content"]:
        raise InputError(
            f'{row.place}: the chat in column "{column}" needs a message from the user just before '
            "the answer. If its last message is the answer, remove suite.target."
        )
    return chat[-1]["content"]


def tools_in(row: Row, column: str) -> list[dict[str, Any]]:
    """Return the functions that a row offers, as OpenAI's tool schemas."""
    value = structured(row.value(column)) if row.is_filled(column) else []
    schemas = []
    for tool in value if isinstance(value, list) else [value]:
        function = structured(tool)
        if isinstance(function, dict):
            function = function.get("function", function)
        if not (isinstance(function, dict) and isinstance(function.get("name"), str)):
            raise InputError(
                f'{row.place}: column "{column}" is not a list of functions. Give each a name and '
                "its parameters."
            )
        parameters = function.get("parameters")
        # Some data sets list the parameters without the schema around them.
        if isinstance(parameters, dict) and all(isinstance(p, dict) for p in parameters.values()):
            properties = parameters.get("properties", parameters)
            function = function | {"parameters": {"type": "object", "properties": properties}}
        schemas.append({"type": "function", "function": function})
    return schemas
