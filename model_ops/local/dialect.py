"""OpenAI's chat fields in a local model's terms: its template, a grammar and tool-call text.

This file is copied into exports, and so imports nothing from coevo.
"""

import json
import re
from typing import Any

import llguidance
import torch

_TOOL_CALL = re.compile(r"<tool_call>(.*?)</tool_call>", re.DOTALL)


def _plain(message: dict[str, Any]) -> dict[str, Any]:
    content = message.get("content") or ""
    if isinstance(content, list):
        content = "".join(part["text"] for part in content)
    role = "system" if message["role"] == "developer" else message["role"]
    return message | {"role": role, "content": content}


def prompt_tokens(tokenizer: Any, request: dict[str, Any]) -> list[int]:
    return tokenizer.apply_chat_template(
        [_plain(message) for message in request["messages"]],
        tools=request.get("tools"),
        add_generation_prompt=True,
        return_dict=False,
    )


def stop_tokens(tokenizer: Any, model: Any) -> list[int]:
    listed = model.generation_config.eos_token_id
    listed = listed if isinstance(listed, list) else [listed]
    return sorted({tokenizer.eos_token_id, *listed} - {None})


def stop_position(text: str, stop: str | list[str] | None) -> int | None:
    stops = [stop] if isinstance(stop, str) else stop or []
    return min((text.index(stop) for stop in stops if stop and stop in text), default=None)


def grammar(request: dict[str, Any]) -> str | None:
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
    allowed = torch.frombuffer(bytearray(matcher.compute_logit_bias()), dtype=torch.uint8)
    return logits.masked_fill(allowed[: logits.shape[-1]].to(logits.device) == 0, -torch.inf)


def draw(
    logits: torch.Tensor, temperature: float | None, top_p: float | None, random: torch.Generator
) -> int:
    if not temperature or temperature < 1e-4:
        return int(logits.numpy().argmax())
    weights = torch.softmax(logits / temperature, dim=-1)
    if top_p is not None and top_p < 1:
        ordered, order = weights.sort(descending=True)
        weights[order[ordered.cumsum(0) - ordered >= top_p]] = 0
    cumulative = weights.double().cumsum(0)
    point = torch.rand(1, generator=random, dtype=torch.double) * cumulative[-1]
    return int(torch.searchsorted(cumulative, point, right=True))


def split_tool_calls(text: str) -> tuple[str, list[dict[str, Any]]]:
    """Read `<tool_call>` blocks of JSON. If one is malformed, all of the reply stays text."""
    calls = []
    for number, block in enumerate(_TOOL_CALL.findall(text)):
        try:
            call = json.loads(block)
            function = {"name": str(call["name"]), "arguments": json.dumps(call["arguments"])}
        except (ValueError, KeyError, TypeError):
            return text, []
        calls.append({"id": f"call_{number}", "type": "function", "function": function})
    return (_TOOL_CALL.sub("", text).strip() if calls else text), calls
