"""Rewrites a conversation so that a chat template neither drops nor rejects any of it.

Messages keep OpenAI's form, so the result suits a server as well as the built-in engine. This file
is copied into exports.
"""

import contextlib
import hashlib
import json
from dataclasses import dataclass
from typing import Any

from model_ops.templates.chat_template import Message, TemplateTraits

_HOW_TO_CALL = """You can call these tools:
<tools>
{tools}
</tools>

To call one, reply in this form, and wait for its result:
<tool_call>
{{"name": "TOOL_NAME", "arguments": {{"PARAMETER": "VALUE"}}}}
</tool_call>"""


@dataclass(frozen=True)
class TemplateInput:
    """Holds everything that a chat template is given for one request."""

    messages: list[Message]
    tools: list[Any] | None
    arguments: dict[str, Any]
    tools_in_text: bool = False  # The template ignores tools, so a message describes them.


def with_parsed_arguments(call: dict[str, Any]) -> dict[str, Any]:
    """Parse a call's arguments: OpenAI sends JSON text, but most templates expect an object."""
    with contextlib.suppress(ValueError, TypeError):
        arguments = json.loads(call["function"]["arguments"])
        return call | {"function": call["function"] | {"arguments": arguments}}
    return call


def _plain(message: Message) -> Message:
    content = message.get("content") or ""
    if isinstance(content, list):
        content = "".join(part["text"] for part in content)
    role = "system" if message["role"] == "developer" else message["role"]
    # Some templates take any message that has the key for a tool call.
    kept = {key: value for key, value in message.items() if value or key != "tool_calls"}
    return kept | {"role": role, "content": content}


def _joined(*texts: str, by: str = "\n\n") -> str:
    return by.join(filter(None, texts))


def _with_tools_described(messages: list[Message], tools: list[Any]) -> list[Message]:
    listed = "\n".join(json.dumps(tool["function"], ensure_ascii=False) for tool in tools)
    described = _HOW_TO_CALL.format(tools=listed)
    first, *rest = messages
    if first["role"] == "system":
        return [first | {"content": _joined(first["content"], described)}, *rest]
    return [{"role": "system", "content": described}, *messages]


def _call_as_text(call: dict[str, Any]) -> str:
    function = with_parsed_arguments(call)["function"]
    written = {"name": function["name"], "arguments": function.get("arguments", {})}
    return f"<tool_call>\n{json.dumps(written, ensure_ascii=False)}\n</tool_call>"


def _call_id(key: str, traits: TemplateTraits) -> str:
    return key if traits.any_call_id else hashlib.sha256(key.encode()).hexdigest()[:9]


def _fitted_calls(message: Message, traits: TemplateTraits) -> Message:
    calls = message["tool_calls"]
    if not traits.calls:
        content = _joined(message["content"], *map(_call_as_text, calls), by="\n")
        return {"role": "assistant", "content": content}
    return message | {
        "content": message["content"] if traits.text_with_calls else "",
        "tool_calls": [call | {"id": _call_id(call.get("id", ""), traits)} for call in calls],
    }


def _fitted_result(message: Message, traits: TemplateTraits) -> Message:
    if traits.results:
        return message | {"tool_call_id": _call_id(message.get("tool_call_id", ""), traits)}
    return {"role": "user", "content": f"<tool_response>\n{message['content']}\n</tool_response>"}


def _one_call_at_a_time(messages: list[Message]) -> list[Message]:
    """Split each message that has several calls, and put each result after its own call."""
    split, rest = [], list(messages)
    while rest:
        message = rest.pop(0)
        calls, results = message.get("tool_calls", []), []
        if len(calls) < 2:
            split.append(message)
            continue
        while rest and rest[0]["role"] == "tool":
            results.append(rest.pop(0))
        for number, call in enumerate(calls):
            content = "" if number else message["content"]
            split.append(message | {"content": content, "tool_calls": [call]})
            ids = [result.get("tool_call_id") for result in results]
            if call.get("id") in ids:
                split.append(results.pop(ids.index(call.get("id"))))
        split += results
    return split


def _with_fitted_tool_use(messages: list[Message], traits: TemplateTraits) -> list[Message]:
    fitted: list[Message] = []
    for message in messages if traits.parallel_calls else _one_call_at_a_time(messages):
        follows_result = bool(fitted) and fitted[-1]["role"] == "tool"
        if follows_result and message["role"] == "user" and not traits.user_after_result:
            fitted.append({"role": "assistant", "content": "OK."})
        if message.get("tool_calls"):
            fitted.append(_fitted_calls(message, traits))
        else:
            fitted.append(_fitted_result(message, traits) if message["role"] == "tool" else message)
    return fitted


def _with_fitted_system(messages: list[Message], traits: TemplateTraits) -> list[Message]:
    """Join the opening system messages, and give the user those that the template cannot show."""
    if traits.system and traits.later_system:
        return messages
    opening, rest = [], list(messages)
    while rest and rest[0]["role"] == "system":
        opening.append(rest.pop(0)["content"])
    rest = [one | {"role": "user"} if one["role"] == "system" else one for one in rest]
    if not opening:
        return rest
    if not traits.system and rest and rest[0]["role"] == "user":
        opening.append(rest.pop(0)["content"])
    return [{"role": "system" if traits.system else "user", "content": _joined(*opening)}, *rest]


def _alternating(messages: list[Message], traits: TemplateTraits) -> list[Message]:
    fitted: list[Message] = []
    for message in messages:
        role, previous = message["role"], fitted[-1] if fitted else {}
        is_first = all(one["role"] == "system" for one in fitted)
        if role == "assistant" and is_first and not traits.assistant_first:
            fitted.append({"role": "user", "content": "Hello."})
        repeats = role == previous.get("role") and role != "tool" and "tool_calls" not in previous
        if repeats and not traits.repeated_roles:
            content = _joined(previous["content"], message["content"])
            fitted[-1] = message | {"content": content}
        else:
            fitted.append(message)
    return fitted


def template_input(traits: TemplateTraits, request: dict[str, Any]) -> TemplateInput:
    """Fit a request to a template. Thinking is off, unless its mode or arguments turn it on."""
    extra = request.get("extra_body") or {}
    mode, own_arguments = extra.get("template_mode"), extra.get("chat_template_kwargs") or {}
    messages, tools = [_plain(message) for message in request["messages"]], request.get("tools")
    if mode == "template_default":
        return TemplateInput(messages, tools, own_arguments)
    switches = traits.thinking_on if mode == "thinking_on" else traits.thinking_off
    tools_in_text = bool(tools) and not traits.tools
    if tools and tools_in_text:
        messages = _with_tools_described(messages, tools)
    messages = _with_fitted_system(messages, traits)
    messages = _alternating(_with_fitted_tool_use(messages, traits), traits)
    return TemplateInput(messages, tools or None, switches | own_arguments, tools_in_text)
