"""Translates OpenAI's chat fields for a local model: its template, a grammar and tool-call text.

This file is copied into exports, and so imports only files that are copied too.
"""

import contextlib
import json
from types import SimpleNamespace
from typing import Any

import llguidance

from model_ops.templates.chat_template import (
    as_cut_off_thinking,
    opens_thinking,
    traits_of,
    with_fixed_date,
)
from model_ops.templates.conversation import template_input, with_parsed_arguments
from model_ops.templates.written_calls import as_tool_calls, may_call, split_conventional_calls

# A weak model that may add white space can do so until its tokens run out.
_COMPACT: Any = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}


def _template(tokenizer: Any, request: dict[str, Any]) -> str:
    return tokenizer.get_chat_template(tools=request.get("tools") or None)


def chat_text(tokenizer: Any, request: dict[str, Any], *, ask: bool) -> str:
    """Apply the chat template. With `ask`, the text ends where the model's reply begins."""
    template = _template(tokenizer, request)
    traits = traits_of(template)
    given = template_input(traits, request)
    messages = [
        message | {"tool_calls": [with_parsed_arguments(call) for call in message["tool_calls"]]}
        if "tool_calls" in message and traits.parsed_arguments
        else message
        for message in given.messages
    ]
    return tokenizer.apply_chat_template(
        messages,
        tools=given.tools,
        chat_template=with_fixed_date(template),
        add_generation_prompt=ask,
        tokenize=False,
        **given.arguments,
    )


def prompt_tokens(tokenizer: Any, request: dict[str, Any]) -> list[int]:
    return tokenizer.encode(chat_text(tokenizer, request, ask=True), add_special_tokens=False)


def stop_tokens(tokenizer: Any, model: Any) -> list[int]:
    """Return the ids that end a reply, with the tokenizer's own first."""
    listed = model.generation_config.eos_token_id
    listed = listed if isinstance(listed, list) else [listed]
    return [
        token for token in dict.fromkeys([tokenizer.eos_token_id, *listed]) if token is not None
    ]


def marked_if_thinking(tokenizer: Any, cut_off: str, prompt: list[int]) -> str:
    """Put the opening tag on a reply that was cut off in a think block which the template opened.

    With neither tag, its thinking would pass for an answer.
    """
    was_opened = opens_thinking(tokenizer.decode(prompt[-8:]))
    return as_cut_off_thinking(cut_off) if was_opened else cut_off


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


def _response_template(tokenizer: Any, config: Any) -> Any:
    """Return the description of the model's replies, if it or transformers has one."""
    from transformers.cli.serving.utils import get_response_template

    # A multimodal model is loaded without its other parts, and its type may then say so.
    whole = SimpleNamespace(model_type=config.model_type.removesuffix("_text"))
    return get_response_template(tokenizer, config) or get_response_template(tokenizer, whole)


def split_tool_calls(
    tokenizer: Any, config: Any, text: str, prompt: list[int], request: dict[str, Any]
) -> tuple[str, list[dict[str, Any]]]:
    """Split a reply into its text and its tool calls.

    If a call is malformed, the whole reply stays text.
    """
    if not may_call(request):
        return text, []
    calls: list[dict[str, Any]] = []
    with contextlib.suppress(ValueError, KeyError, TypeError):
        if required_functions(request):
            rest, calls = "", as_tool_calls([json.loads(text)], request, len(prompt))
        elif template := _response_template(tokenizer, config):
            rest, parsed = _by_template(tokenizer, template, text, prompt, request["tools"])
            calls = as_tool_calls(parsed, request, len(prompt))
    return (rest, calls) if calls else split_conventional_calls(text, len(prompt), request)
