"""Translates OpenAI's chat fields for a local model: its template, a grammar and tool-call text.

This file is copied into exports, and so imports nothing from coevo.
"""

import contextlib
import json
import re
from typing import Any

import llguidance
import torch

_TOOL_CALL = re.compile(r"<tool_call>(.*?)</tool_call>", re.DOTALL)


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


def grammar(request: dict[str, Any]) -> str | None:
    """Return the grammar that the request constrains its reply to, or None."""
    constraint = request.get("structured_outputs") or {}
    wanted = request.get("response_format") or {}
    if constraint.get("choice"):
        options = " | ".join(json.dumps(c, ensure_ascii=False) for c in constraint["choice"])
        return llguidance.LLMatcher.grammar_from_lark(f"start: {options}")
    if constraint.get("regex"):
        return llguidance.LLMatcher.grammar_from_regex(constraint["regex"])
    if wanted.get("type") in ("json_schema", "json_object"):
        schema = wanted.get("json_schema", {}).get("schema", {"type": "object"})
        return llguidance.LLMatcher.grammar_from_json_schema(schema)
    return None


def constrained(logits: torch.Tensor, matcher: Any) -> torch.Tensor:
    """Return the logits with every token that the grammar forbids masked out."""
    allowed = torch.frombuffer(bytearray(matcher.compute_logit_bias()), dtype=torch.uint8)
    return logits.masked_fill(allowed[: logits.shape[-1]].to(logits.device) == 0, -torch.inf)


def with_forced(token: int, matcher: Any, stops: list[int]) -> list[int]:
    """Return a sampled token, followed by any tokens that the grammar then forces.

    Fixed choices therefore cost one forward pass wherever they diverge, however long they are.
    """
    if matcher is None or token in stops:
        return [token]
    matcher.consume_token(token)
    forced = matcher.compute_ff_tokens()
    matcher.consume_tokens(forced)
    ending = stops[:1] if matcher.is_stopped() else []
    return [token, *forced, *ending]


def draw(
    logits: torch.Tensor, temperature: float | None, top_p: float | None, random: torch.Generator
) -> int:
    """Sample a token, or take the likeliest one if there is no temperature."""
    if not temperature or temperature < 1e-4:
        return int(logits.numpy().argmax())
    weights = torch.softmax(logits / temperature, dim=-1)
    if top_p is not None and top_p < 1:
        ordered, order = weights.sort(descending=True)
        weights[order[ordered.cumsum(0) - ordered >= top_p]] = 0
    cumulative = weights.double().cumsum(0)
    point = torch.rand(1, generator=random, dtype=torch.double) * cumulative[-1]
    return int(torch.searchsorted(cumulative, point, right=True))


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
    tokenizer: Any, config: Any, text: str, prompt: list[int], tools: list[Any] | None
) -> tuple[str, list[dict[str, Any]]]:
    """Split a reply into its text and its tool calls.

    This uses the model's response template, if it or transformers has one. If a call is malformed,
    the whole reply stays text.
    """
    if not tools:
        return text, []
    from transformers.cli.serving.utils import get_response_template

    template = get_response_template(tokenizer, config)
    try:
        rest, parsed = (
            _by_template(tokenizer, template, text, prompt, tools)
            if template
            else _by_convention(text, tools)
        )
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
