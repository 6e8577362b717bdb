"""Defines what an adapter for a model API does, and the adapter for Chat Completions.

Every API is translated into Chat Completions, so that any of them reaches any policy, and builtin
edits and training see one form of request.
"""

import json
from collections.abc import Iterator
from typing import Any

Json = dict[str, Any]


class Unsupported(ValueError):
    """Signals that a request uses a feature that has no equivalent in Chat Completions."""

    def __init__(self, feature: str, why: str) -> None:
        super().__init__(f"{feature} {why}.")
        self.feature = feature


def event(kind: str, **fields: Any) -> str:
    """Return one named server-sent event."""
    return f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}\n\n"


def without_nulls(fields: Json) -> Json:
    return {name: value for name, value in fields.items() if value is not None}


def refuse_fields(body: Json, *names: str) -> None:
    if used := [name for name in names if body.get(name)]:
        raise Unsupported(used[0], "is not supported, since the provider would have to run it")


def joined(parts: list[Json]) -> str | list[Json]:
    """Join text parts into one string, in which edits can find the task's prompt.

    Parts of any other kind are left as they are, for the broker to refuse.
    """
    if all(part.get("type") in ("text", "input_text", "output_text") for part in parts):
        return "\n".join(part["text"] for part in parts)
    return parts


def tool_call(call_id: str, name: str, arguments: str) -> Json:
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


class ChatApi:
    """Adapts Chat Completions. The other APIs' adapters override its translations."""

    path = "/chat/completions"  # how a request's path ends
    kind = "chat"  # what the broker is asked for

    def to_chat(self, body: Json) -> Json:
        """Translate a request into Chat Completions."""
        return body

    def reply(self, body: Json, completion: Json) -> Json:
        """Translate the completion that answers the request `body` into this API's reply."""
        return completion | {"model": body.get("model") or completion["model"]}

    def stream(self, reply: Json) -> Iterator[str]:
        """Yield a finished reply as this API's server-sent events."""
        choices = []
        for choice in reply["choices"]:
            delta = choice.pop("message")
            for index, call in enumerate(delta.get("tool_calls", [])):
                call["index"] = index
            choices.append(choice | {"delta": delta})
        chunk = reply | {"object": "chat.completion.chunk", "choices": choices}
        yield f"data: {json.dumps(chunk)}\n\n"
        yield "data: [DONE]\n\n"

    def error(self, message: str) -> Json:
        return {"error": {"message": message, "type": "invalid_request_error"}}
