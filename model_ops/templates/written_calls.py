"""Reads the tool calls that a model has written as text. This file is copied into exports."""

import json
import re
from typing import Any

_TOOL_CALL = re.compile(r"<tool_call>(.*?)</tool_call>", re.DOTALL)
_CALL_MARKER = re.compile(r"\[TOOL_CALLS\]|<\|tool_call\|>|<tool_call>(?=\s*\[)")
_NAMED_CALL = re.compile(r"\s*([\w.-]+)(?:\[CALL_ID\]\w+)?\[ARGS\](.*)", re.DOTALL)


def _after_markers(parts: list[str]) -> list[Any]:
    """Parse what follows each marker: a JSON list of calls, or a name and its arguments."""
    calls = []
    for part in parts:
        if named := _NAMED_CALL.fullmatch(part):
            calls.append({"name": named[1], "arguments": json.loads(named[2])})
        else:
            calls += json.loads(part)
    return calls


def _by_convention(text: str, tools: list[Any]) -> tuple[str, list[Any]]:
    """Parse `<tool_call>` blocks of JSON, Mistral's markers, or one object that names a tool.

    A call that the model only considered while it was thinking does not count.
    """
    thinking, end, said = text.rpartition("</think>")
    if said.lstrip().startswith("<think>"):
        return text, []
    if blocks := _TOOL_CALL.findall(said):
        rest = thinking + end + _TOOL_CALL.sub("", said)
        return rest.strip(), [json.loads(block) for block in blocks]
    before, *marked = _CALL_MARKER.split(said)
    if marked:
        return (thinking + end + before).strip(), _after_markers(marked)
    call = json.loads(said.strip().removeprefix("<|python_tag|>"))
    offered = any(tool["function"]["name"] == call["name"] for tool in tools)
    arguments = call["parameters" if "parameters" in call else "arguments"]
    return thinking + end, [{"name": call["name"], "arguments": arguments}] if offered else []


def _arguments_text(call: dict[str, Any]) -> str:
    """Return the call's arguments as JSON. A model may omit them, or write them as a string."""
    arguments = call.get("arguments", {})
    return json.dumps(json.loads(arguments) if isinstance(arguments, str) else arguments)


def as_tool_calls(parsed: list[Any], request: dict[str, Any], prompt_length: int) -> list[Any]:
    if request.get("parallel_tool_calls") is False:
        parsed = parsed[:1]
    # Frameworks need ids that do not repeat in a conversation, whose prompt grows with each turn.
    return [
        {
            "id": f"call_{prompt_length}_{index}",
            "type": "function",
            "function": {"name": str(call["name"]), "arguments": _arguments_text(call)},
        }
        for index, call in enumerate(parsed)
    ]


def may_call(request: dict[str, Any]) -> bool:
    return bool(request.get("tools")) and request.get("tool_choice") != "none"


def split_conventional_calls(
    text: str, prompt_length: int, request: dict[str, Any]
) -> tuple[str, list[dict[str, Any]]]:
    """Split a reply into its text and the tool calls that it writes in one of the usual forms."""
    if not may_call(request):
        return text, []
    try:
        rest, parsed = _by_convention(text, request["tools"])
        calls = as_tool_calls(parsed, request, prompt_length)
    except (ValueError, KeyError, TypeError, RecursionError):
        return text, []
    return (rest if calls else text), calls
