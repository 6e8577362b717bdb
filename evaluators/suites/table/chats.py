"""Reads a cell that holds chat messages, in OpenAI's form or ShareGPT's."""

import contextlib
import json
from typing import Any

from archive.errors import InputError
from evaluators.rows import Row

Message = dict[str, str]
_ROLES = {"human": "user", "gpt": "assistant"}


def _content(row: Row, content: Any) -> str:
    parts = content if isinstance(content, list) else [{"text": content or ""}]
    if not all(isinstance(part, dict) and isinstance(part.get("text"), str) for part in parts):
        raise InputError(f"{row.place}: a message holds something other than text. Remove it.")
    return "".join(part["text"] for part in parts).encode(errors="replace").decode().strip()


def messages_in(row: Row, column: str) -> list[Message] | None:
    """Return the cell's chat messages, or None if it does not hold a chat."""
    value = row.value(column)
    if isinstance(value, str) and value.lstrip().startswith("["):  # as a CSV holds them
        with contextlib.suppress(ValueError, RecursionError):
            value = json.loads(value)
    if not (isinstance(value, list) and value and all(isinstance(item, dict) for item in value)):
        return None
    for role, content in (("role", "content"), ("from", "value")):
        if all(isinstance(item.get(role), str) for item in value) and content in value[0]:
            return [
                {
                    "role": _ROLES.get(item[role], item[role]),
                    "content": _content(row, item.get(content)),
                }
                for item in value
            ]
    return None


def last_said(row: Row, column: str, messages: list[Message], role: str) -> str:
    """Return the text of the chat's last message, which must come from `role`."""
    if not messages or messages[-1]["role"] != role or not messages[-1]["content"]:
        advice = "End it with the answer, or set suite.target to the column that has it."
        if role == "user":
            advice = "If its last message is the answer, remove suite.target."
        raise InputError(
            f'{row.place}: the chat in column "{column}" needs a message from the {role} '
            f"{'last' if role == 'assistant' else 'just before the answer'}. {advice}"
        )
    return messages[-1]["content"]
