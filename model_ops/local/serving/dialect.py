"""Translates OpenAI's chat fields for a local model: its template, a grammar and tool-call text.

This file is copied into exports, and so imports nothing from coevo.
"""

import contextlib
import json
import re
from typing import Any

import llguidance

_TOOL_CALL = re.compile(r"<tool_call>(.*?)</tool_call>", re.DOTALL)
# A weak model that may add white space can do so until its tokens run out.
_COMPACT: Any = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}


def _with_parsed_arguments(call: dict[str, Any]) -> dict[str, Any]:
    """Parse a call's arguments: OpenAI sends JSON text, but templates expect an object."""
    with contextlib.suppress(ValueError, TypeError):
        arguments = json.loads(call["function"]["arguments"])
        return call | {"function": call["function"] | {"arguments": arguments}}
    return call


def _plain(message: dict[str, Any]) -> dict[str, Any]:
    content = message.get("content") or ""
    if isinstance(content, list):
        content = "".join(part["text"] for part in content)
    role = "system" if message["role"] == "developer" else message["role"]
    calls = [_with_parsed_arguments(call) for call in message.get("tool_calls") or []]
    return message | {"role": role, "content": content} | ({"tool_calls": calls} if calls else {})


def chat_text(tokenizer: Any, messages: list[Any], tools: list[Any] | None, *, ask: bool) -> str:
    """Apply the chat template. With `ask`, the text ends where the model's reply begins."""
    plain = [_plain(message) for message in messages]
    return tokenizer.apply_chat_template(
        plain, tools=tools, add_generation_prompt=ask, tokenize=False
    )


def prompt_tokens(tokenizer: Any, request: dict[str, Any]) -> list[int]:
    text = chat_text(tokenizer, request["messages"], request.get("tools"), ask=True)
    return tokenizer.encode(text, add_special_tokens=False)


def stop_tokens(tokenizer: Any, model: Any) -> list[int]:
    """Return the ids that end a reply, with the tokenizer's own first."""
    listed = model.generation_config.eos_token_id
    listed = listed if isinstance(listed, list) else [listed]
    return [
        token for token in dict.fromkeys([tokenizer.eos_token_id, *listed]) if token is not None
    ]


def stop_position(text: str, stop: str | list[str] | None) -> int | None:
    stops = [stop] if isinstance(stop, str) else stop or []
    return min((text.index(stop) for stop in stops if stop and stop in text), default=None)


def marked_if_thinking(tokenizer: Any, cut_off: str, prompt: list[int]) -> str:
    """Put the opening tag on a reply that was cut off in a think block which the template opened.

    With neither tag, its thinking would pass for an answer.
    """
    was_opened = tokenizer.decode(prompt[-8:]).rstrip().endswith("<think>")
    return f"<think>{cut_off}" if was_opened and "</think>" not in cut_off else cut_off


def required_functions(request: dict[str, Any]) -> list[dict[str, Any]]:
    """Return the functions of which `tool_choice` says that the reply must call one."""
    choice = request.get("tool_choice")
    functions = [tool["function"] for tool in request.get("tools") or []]
    if not isinstance(choice, dict):
        return functions if choice == "required" else []
    if named := [one for one in functions if one["name"] == choice["function"]["name"]]:
        return named
    raise ValueError("tool_choice names a function that is not among the tools")


def _call_schema(functions: list[dict[str, Any]]) -> dict[str, Any]:
    """Describe one call as a JSON object, which even a model with no tool format can write."""
    calls, definitions = [], dict[str, Any]()
    for function in functions:
        arguments = function.get("parameters") or {"type": "object"}
        definitions |= arguments.get("$defs", {})  # References start from the schema's root.
        properties = {"name": {"const": function["name"]}, "arguments": arguments}
        shape = {"type": "object", "additionalProperties": False, "required": [*properties]}
        calls.append(shape | {"properties": properties})
    return {"anyOf": calls, "$defs": definitions}


def grammar(request: dict[str, Any]) -> str | None:
    """Return the grammar that the request constrains its reply to, or None."""
    constraint = request.get("structured_outputs") or {}
    wanted = request.get("response_format") or {}
    if functions := required_functions(request):
        return llguidance.LLMatcher.grammar_from_json_schema(_call_schema(functions), _COMPACT)
    if constraint.get("choice"):
        options = " | ".join(json.dumps(c, ensure_ascii=False) for c in constraint["choice"])
        return llguidance.LLMatcher.grammar_from_lark(f"start: {options}")
    if constraint.get("regex"):
        return llguidance.LLMatcher.grammar_from_regex(constraint["regex"])
    if wanted.get("type") in ("json_schema", "json_object"):
        schema = wanted.get("json_schema", {}).get("schema", {"type": "object"})
        return llguidance.LLMatcher.grammar_from_json_schema(schema)
    return None


def _by_template(
    tokenizer: Any, template: Any, text: str, prompt: list[int], tools: list[Any]
) -> tuple[str, list[Any]]:
    message = tokenizer.parse_response(text, template, prefix=tokenizer.decode(prompt), tools=tools)
    return message.get("content") or "", [c["function"] for c in message.get("tool_calls") or []]


def _by_convention(text: str, tools: list[Any]) -> tuple[str, list[Any]]:
    """Parse `<tool_call>` blocks of JSON, or Llama's format: one object that names a tool."""
    if blocks := _TOOL_CALL.findall(text):
        return _TOOL_CALL.sub("", text).strip(), [json.loads(block) for block in blocks]
    call = json.loads(text.strip().removeprefix("<|python_tag|>"))
    offered = any(tool["function"]["name"] == call["name"] for tool in tools)
    calls = [{"name": call["name"], "arguments": call["parameters"]}]
    return "", calls if offered else []


def split_tool_calls(
    tokenizer: Any, config: Any, text: str, prompt: list[int], request: dict[str, Any]
) -> tuple[str, list[dict[str, Any]]]:
    """Split a reply into its text and its tool calls.

    This uses the model's response template, if it or transformers has one. If a call is malformed,
    the whole reply stays text.
    """
    tools = request.get("tools")
    if not tools or request.get("tool_choice") == "none":
        return text, []
    from transformers.cli.serving.utils import get_response_template

    template = get_response_template(tokenizer, config)
    try:
        if required_functions(request):
            rest, parsed = "", [json.loads(text)]
        elif template:
            rest, parsed = _by_template(tokenizer, template, text, prompt, tools)
        else:
            rest, parsed = _by_convention(text, tools)
        if request.get("parallel_tool_calls") is False:
            parsed = parsed[:1]
        functions = [
            {"name": str(call["name"]), "arguments": json.dumps(call["arguments"])}
            for call in parsed
        ]
    except (ValueError, KeyError, TypeError):
        return text, []
    # Frameworks need ids that do not repeat in a conversation, whose prompt grows with each turn.
    calls = [
        {"id": f"call_{len(prompt)}_{index}", "type": "function", "function": function}
        for index, function in enumerate(functions)
    ]
    return (rest if calls else text), calls
