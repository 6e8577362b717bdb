"""Hands a reasoning model's hidden state back to it with the next request of a tool loop.

Providers attach thought signatures, thinking blocks or the reasoning's text to a reply, and refuse
a later request that repeats the reply without them. A harness never sees that state. Each assistant
message that it sends is matched with the reply that it came from, so the harness may rebuild the
message, or use an API that has no place for the state.

This file is copied into exports.
"""

import json
from collections.abc import Sequence
from typing import Any

from archive.records import ReasoningState, content_id
from model_ops.jobs import ChatRequest

Json = dict[str, Any]

# These go back under the name that the provider gave them, since it may refuse any other.
_AS_SENT = ("reasoning_content", "reasoning_details", "reasoning", "extra_content")
_FROM_LITELLM = ("thinking_blocks", "reasoning_items")  # its names for other APIs' state
_ON_A_CALL = ("extra_content", "provider_specific_fields")
# Google documents this value for a call that Gemini did not make.
_NO_SIGNATURE = {"google": {"thought_signature": "skip_thought_signature_validator"}}


def _storable(fields: Json) -> Json:
    """Replace lone surrogates, which JSON lets through and UTF-8 cannot hold."""
    return json.loads(json.dumps(fields, ensure_ascii=False).encode(errors="replace"))


def _picked(source: Json, names: Sequence[str]) -> Json:
    return {name: source[name] for name in names if source.get(name) not in (None, [], {})}


def _omitting(source: Json, names: Sequence[str]) -> Json:
    return {name: value for name, value in source.items() if name not in names}


def _extended(prefix: str, message: Json) -> str:
    """Return the hash of a conversation after one more message."""
    return content_id(prefix, {name: value for name, value in message.items() if value is not None})


def without_state(call: Json) -> Json:
    """Return a tool call as the harness and the transcripts get it."""
    return _omitting(call, _ON_A_CALL) | {"function": _omitting(call["function"], _ON_A_CALL)}


def reasoning_state(request: ChatRequest, message: Json, as_sent: Any) -> ReasoningState | None:
    """Return the state in a reply, or None if it has none or is not part of a tool loop.

    `message` is LiteLLM's, and `as_sent` is the provider's own if that has OpenAI's form.
    """
    calls = message.get("tool_calls") or []
    if not (calls or request.tools):
        return None
    fields = _picked(message, _FROM_LITELLM)
    if isinstance(as_sent, dict):
        fields |= _picked(as_sent, _AS_SENT)
    elif not fields:
        fields = _picked(message, ["reasoning_content"])
    if "reasoning_details" in fields:
        fields.pop("reasoning", None)  # It repeats their text.
    if signatures := _picked(message.get("provider_specific_fields") or {}, ["thought_signatures"]):
        fields["provider_specific_fields"] = signatures
    if not fields and all(call == without_state(call) for call in calls):
        return None
    prefix = content_id(request.tools or None)
    for earlier in request.messages:
        prefix = _extended(prefix, earlier)
    state = {"text": message.get("content") or "", "tool_calls": calls, "fields": fields}
    return ReasoningState(prefix=prefix, **_storable(state))


def _arguments(call: Json) -> Any:
    """Return a call's arguments in a form that does not depend on how the JSON was spaced."""
    written = call["function"].get("arguments") or "{}"
    try:
        return json.loads(written)
    except (TypeError, ValueError, RecursionError):
        return written


def _likeness(call: Json, original: Json) -> int:
    """Count how many of the id and the arguments two calls of the same tool share."""
    if call["function"]["name"] != original["function"].get("name"):
        return 0
    return sum([call.get("id") == original.get("id"), _arguments(call) == _arguments(original)])


def _evidence(message: Json, prefix: str, state: ReasoningState) -> int:
    """Count the signs that the message repeats this reply.

    One is not enough: some servers reuse ids, a loop repeats its calls, and a vote has several
    replies to one conversation.
    """
    if calls := message.get("tool_calls"):
        likenesses = [
            max((_likeness(call, original) for original in state.tool_calls), default=0)
            for call in calls
        ]
        return max(likenesses) + (prefix == state.prefix)
    content = message.get("content") or ""
    text = content if isinstance(content, str) else "".join(part["text"] for part in content)
    same_text = not state.tool_calls and text.strip() == state.text.strip()
    return same_text + (prefix == state.prefix)


def _unbound(fields: Json) -> Json:
    """Leave out Claude's thinking, which is refused if anything before it has changed."""
    details = fields.get("reasoning_details")
    is_claudes = isinstance(details, list) and any(
        isinstance(detail, dict) and str(detail.get("format")).startswith("anthropic")
        for detail in details
    )
    if is_claudes or "thinking_blocks" in fields:
        return _picked(fields, ["provider_specific_fields"])
    return fields


def _restored_call(call: Json, state: ReasoningState) -> Json:
    original = max(state.tool_calls, key=lambda one: _likeness(call, one))
    if not _likeness(call, original):
        return call
    function = call["function"] | _picked(original["function"], _ON_A_CALL)
    return call | _picked(original, _ON_A_CALL) | {"function": function}


def _restored(message: Json, prefix: str, states: Sequence[ReasoningState]) -> Json:
    # Of replies that fit equally well, the latest is taken.
    state = max(reversed(states), key=lambda one: _evidence(message, prefix, one))
    if _evidence(message, prefix, state) < 2:
        return message
    restored = message | (state.fields if prefix == state.prefix else _unbound(state.fields))
    if calls := message.get("tool_calls"):
        restored["tool_calls"] = [_restored_call(call, state) for call in calls]
    return restored


def with_reasoning(request: ChatRequest, states: Sequence[ReasoningState]) -> ChatRequest:
    """Return the request with the state of each reply that it repeats.

    `states` must all come from the model that the request is for.
    """
    if not states:
        return request
    prefix, messages = content_id(request.tools or None), []
    for message in request.messages:
        is_a_reply = message["role"] == "assistant"
        messages.append(_restored(message, prefix, states) if is_a_reply else message)
        prefix = _extended(prefix, messages[-1])
    return request.changed(messages=messages)


def with_placeholder_reasoning(messages: list[Json]) -> list[Json]:
    """Give blank reasoning to each reply that has none. DeepSeek refuses it otherwise."""
    return [
        message | {"reasoning_content": " "}
        if message["role"] == "assistant" and not message.get("reasoning_content")
        else message
        for message in messages
    ]


def with_placeholder_signatures(messages: list[Json]) -> list[Json]:
    """Sign the first tool call of each reply that has no signature. Gemini refuses it otherwise."""
    signed = []
    for message in messages:
        calls = message.get("tool_calls") or []
        if calls and not _picked(calls[0], _ON_A_CALL):
            first = calls[0] | {"extra_content": _NO_SIGNATURE}
            signed.append(message | {"tool_calls": [first, *calls[1:]]})
        else:
            signed.append(message)
    return signed
