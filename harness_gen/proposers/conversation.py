"""Rebuilds the `agent` proposer's conversation from its stored steps, and reads a model's reply.

A model that cannot be given tools calls them by writing JSON, and gets their results as text.
"""

import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from archive.episodes import ModelCall
from archive.errors import AttemptFailed
from archive.records import ProposerStep, ToolUse, Turn
from harness_gen.briefs.fitting import estimated_tokens
from harness_gen.replies.editing import last_object
from harness_gen.replies.thinking import without_thoughts

Message = dict[str, Any]

BY_TEXT = """\
To call a tool, end your reply with one JSON object: {"tool": "NAME", "arguments": {...}}.
"""
_CALL_A_TOOL = "Call one of the tools. If your edit is ready, call `submit`."
_LEFT_OUT = "[This result has been left out, to save room. Call the tool again if you need it.]"
_MOST_CALLS = 8  # in one step


def step_of(reply: ModelCall, number: int, author: str) -> ProposerStep:
    calls = [
        ToolUse(
            id=call.get("id") or f"call_{number}_{position}",
            name=str(call["function"].get("name")),
            arguments=call["function"].get("arguments") or "{}",
            result=f"Error: at most {_MOST_CALLS} at once." if position >= _MOST_CALLS else None,
        )
        for position, call in enumerate(reply.tool_calls)
    ]
    if not calls:
        with suppress(AttemptFailed, ValueError):
            written = last_object(without_thoughts(reply.text))
            if isinstance(written.get("tool"), str):
                arguments = json.dumps(written.get("arguments", {}))
                calls = [ToolUse(name=written["tool"], arguments=arguments)]
    return ProposerStep(
        text=reply.text, calls=calls, author=author, reasoning_state=reply.reasoning_state
    )


def _valid_json(arguments: str) -> str:
    """Some providers refuse a history in which the model wrote arguments that do not parse."""
    with suppress(ValueError):
        if isinstance(json.loads(arguments), dict):
            return arguments
    return "{}"


def _messages_of(step: ProposerStep, by_text: bool, with_results: bool) -> list[Message]:
    results = [(call.result or "") if with_results else _LEFT_OUT for call in step.calls]
    if not step.calls or not step.calls[0].id or by_text:
        asked = [f"{call.name} {call.arguments}" for call in step.calls if call.id]
        text = "\n".join([step.text, *asked]).strip() or "(nothing)"
        answer = "\n\n".join(results) or _CALL_A_TOOL
        return [{"role": "assistant", "content": text}, {"role": "user", "content": answer}]
    calls = [
        {
            "id": call.id,
            "type": "function",
            "function": {"name": call.name, "arguments": _valid_json(call.arguments)},
        }
        for call in step.calls
    ]
    answers = [
        {"role": "tool", "tool_call_id": call.id, "content": result}
        for call, result in zip(step.calls, results, strict=True)
    ]
    return [{"role": "assistant", "content": step.text or None, "tool_calls": calls}, *answers]


def conversation(turns: Sequence[Turn], by_text: bool, most_tokens: int | None) -> list[Message]:
    """Return the messages so far. If they do not fit, the oldest results are left out."""
    for left_out in range(max(sum(len(turn.steps) for turn in turns), 1)):
        messages: list[Message] = []
        number = 0
        for turn in turns:
            messages.append(turn.sent[-1])
            for step in turn.steps:
                messages += _messages_of(step, by_text, with_results=number >= left_out)
                number += 1
        if most_tokens is None or estimated_tokens(json.dumps(messages)) <= most_tokens:
            break
    return messages
