"""Translates a request for LiteLLM, and finds out which of its parameters really applied.

LiteLLM drops a parameter that it believes a model lacks, and some providers ignore one that they
accept. Each such parameter is refused by name, applied here, or left out of the call's record.

This file is copied into exports.
"""

import json
import re
from typing import Any

from archive.episodes import ModelCall
from model_ops.gateway.faults import CallFailed, Fault
from model_ops.gateway.litellm_client import OPENAI_ROUTES, RawReply, Route, load_litellm
from model_ops.gateway.reasoning import with_placeholder_reasoning, with_placeholder_signatures
from model_ops.jobs import ChatRequest, FieldRefused, stop_position

# Each has here the value that asks for nothing.
_MUST_BE_HONOURED = {
    "tools": [],
    "tool_choice": "auto",
    "parallel_tool_calls": True,
    "response_format": {"type": "text"},
    "reasoning_effort": "none",
    "verbosity": "medium",
    "frequency_penalty": 0,
    "presence_penalty": 0,
    "logit_bias": {},
    "logprobs": False,
    "top_logprobs": 0,
}
_TRANSLATED_EXTRAS = ("top_k", "thinking")  # LiteLLM knows them in APIs other than OpenAI's.
# These have the names that the providers' own APIs give them.
_SAMPLING = {
    "temperature": ("temperature",),
    "top_p": ("top_p", "topP", "p"),
    "seed": ("seed", "random_seed"),
}
_REFUSES_STOP = re.compile(r"(^|/)(o3(?!-mini)|o4-mini|gpt-6)")
_JSON_MODE = {"type": "json_object"}
_ASKING_FOR_JSON = {"role": "system", "content": "Reply with one JSON object, and nothing else."}
_CODE_FENCE = re.compile(r"\A```(?:json)?|```\Z")


def _stops(request: ChatRequest) -> list[str]:
    return [request.stop] if isinstance(request.stop, str) else request.stop or []


def _speaks_openai(route: Route) -> bool:
    compatible = load_litellm().openai_compatible_providers
    return route.provider in (*OPENAI_ROUTES, "azure", "openrouter", *compatible)


def _is_deepseek(route: Route) -> bool:
    return route.provider == "deepseek" or route.host == "api.deepseek.com"


def _is_claude(route: Route) -> bool:
    # An open model on an OpenAI-compatible server may have the word in its name.
    return "claude" in route.name and route.provider not in OPENAI_ROUTES


def _acceptable_history(route: Route, request: ChatRequest) -> list[dict[str, Any]]:
    """Return the messages, with placeholders in the replies that this model did not write.

    LiteLLM does the same for Gemini's own API.
    """
    if _is_deepseek(route) and request.tools:
        return with_placeholder_reasoning(request.messages)
    if route.provider in OPENAI_ROUTES and route.name.rpartition("/")[2].startswith("gemini-"):
        return with_placeholder_signatures(request.messages)
    return request.messages


def _is_thinking_claude(route: Route, request: ChatRequest) -> bool:
    switch = (request.extra_body or {}).get("thinking") or {"type": "disabled"}
    thinks = request.reasoning_effort not in (None, "none") or switch != {"type": "disabled"}
    return thinks and _is_claude(route)


def _translates_format(route: Route, request: ChatRequest) -> bool:
    """Return whether the response format changes what LiteLLM would send.

    LiteLLM may list the parameter, and still drop one kind of format, as it does JSON mode for
    Claude.
    """
    translate = load_litellm().utils.get_optional_params
    model = {"model": route.name, "custom_llm_provider": route.provider, "drop_params": True}
    with_format = translate(**model, response_format=request.response_format)
    with_format.pop("json_mode", None)  # LiteLLM's note to itself
    return with_format != translate(**model)


def _lacks_json_mode(route: Route, request: ChatRequest) -> bool:
    if request.response_format != _JSON_MODE or _speaks_openai(route):
        return False
    return not _translates_format(route, request)


def _acceptable_stops(route: Route, request: ChatRequest) -> list[str]:
    """Return the stop strings that the provider takes. `cut_at_stop` applies the others."""
    if _REFUSES_STOP.search(route.base_model or route.name):
        return []
    if _is_claude(route):  # It refuses one that is all whitespace.
        return [stop for stop in _stops(request) if stop.strip()]
    return _stops(request)


def _for_ollama(request: ChatRequest) -> ChatRequest:
    """Handle two fields that LiteLLM lists for Ollama, and then drops or mistranslates."""
    if request.frequency_penalty:
        raise FieldRefused("frequency_penalty")
    if request.tool_choice not in (None, "auto", "none"):
        raise FieldRefused("tool_choice")
    tools = None if request.tool_choice == "none" else request.tools
    return request.changed(tools=tools, tool_choice=None, frequency_penalty=None)


def chat_fields(route: Route, request: ChatRequest) -> dict[str, Any]:
    """Return LiteLLM's arguments for the request. Raise FieldRefused if it would drop one."""
    if route.provider == "ollama_chat":
        request = _for_ollama(request)
    left_out = {"structured_outputs"}
    if _is_thinking_claude(route, request):  # It refuses these, and LiteLLM would send them.
        left_out |= {"temperature", "top_p"}
    messages = _acceptable_history(route, request)
    if _lacks_json_mode(route, request):  # `with_checked_json` holds the reply to this.
        messages = [_ASKING_FOR_JSON, *messages]
        left_out.add("response_format")
    sendable = request.changed(messages=messages, stop=_acceptable_stops(route, request) or None)
    fields = sendable.model_dump(exclude_none=True, exclude=left_out)
    needed = [name for name, idle in _MUST_BE_HONOURED.items() if fields.get(name, idle) != idle]
    if not (needed or request.extra_body or request.user):
        return fields
    supported = load_litellm().get_supported_openai_params(route.name, route.provider) or []
    unsupported = [field for field in needed if field not in supported]
    if _speaks_openai(route):
        # LiteLLM's list may not know this server or model, so the server decides.
        forced = [*unsupported, "user"] if request.user else unsupported
        return fields | ({"allowed_openai_params": forced} if forced else {})
    extra = fields.pop("extra_body", {})
    unsupported += [field for field in extra if field not in _TRANSLATED_EXTRAS]
    if "thinking" in extra and "thinking" not in supported:
        unsupported.append("thinking")
    if "response_format" in needed and not _translates_format(route, request):
        unsupported.append("response_format")
    if unsupported:
        raise FieldRefused(unsupported[0])
    return fields | extra


def _ignores_sampling(route: Route, call: ModelCall, raw: RawReply) -> bool:
    """Return whether the provider may have accepted the sampling parameters without using them.

    DeepSeek does so when it thinks. OpenRouter does so for any model that lacks them, as many
    reasoning models do, and does not say when.
    """
    reasoned = call.reasoning or raw.get("usage", "completion_tokens_details", "reasoning_tokens")
    is_openrouter = route.provider == "openrouter" or route.host == "openrouter.ai"
    return bool(reasoned) and (_is_deepseek(route) or is_openrouter)


def _names_sent(raw: RawReply) -> set[str]:
    """Return the request's parameters, which some APIs nest, as in Ollama's `options`."""
    body = raw.request_body()
    groups = [body, *(value for value in body.values() if isinstance(value, dict))]
    return {name for group in groups for name in group}


def without_ignored_sampling(route: Route, call: ModelCall, raw: RawReply) -> ModelCall:
    """Leave the sampling parameters that had no effect out of the call's recorded request."""
    applied = set() if _ignores_sampling(route, call, raw) else _names_sent(raw)
    ignored = [name for name, spellings in _SAMPLING.items() if applied.isdisjoint(spellings)]
    kept = {name: value for name, value in call.request.items() if name not in ignored}
    return call.changed(request=kept)


def sampled_against_request(request: ChatRequest, call: ModelCall) -> bool:
    """Return whether the request asked for greedy decoding, and the model ignored that."""
    return request.temperature == 0 and "temperature" not in call.request


def with_checked_json(route: Route, request: ChatRequest, call: ModelCall) -> ModelCall:
    """Return bare JSON from a model that has no JSON mode, or raise CallFailed if it wrote none."""
    is_whole_answer = call.finish_reason == "stop" and call.text and not call.tool_calls
    if not (is_whole_answer and _lacks_json_mode(route, request)):
        return call
    text = _CODE_FENCE.sub("", call.text.strip()).strip()
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        message = (
            "The model has no JSON mode, and did not reply in JSON when it was asked to. Give "
            "response_format a JSON schema."
        )
        raise CallFailed(Fault("refused", message, reply=call)) from None
    return call.changed(text=text)


def cut_at_stop(request: ChatRequest, call: ModelCall) -> ModelCall:
    """End the reply before its first stop string, if the model went on past one."""
    position = stop_position(call.text, request.stop)
    if position is None:
        return call
    # Tool calls follow the text, so a model that had stopped would not have made them.
    ended_well = call.finish_reason in ("length", "tool_calls")
    return call.changed(
        text=call.text[:position],
        tool_calls=[],
        reasoning_state=None,
        finish_reason="stop" if ended_well else call.finish_reason,
    )
