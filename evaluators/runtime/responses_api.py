"""Adapts OpenAI's Responses API."""

import itertools
from collections.abc import Iterator

from evaluators.runtime.chat_api import (
    ChatApi,
    Json,
    Unsupported,
    event,
    joined,
    refuse_fields,
    tool_call,
    without_nulls,
)

_TRANSLATED = {"input", "instructions", "max_output_tokens", "previous_response_id"}
_TRANSLATED |= {"reasoning", "text", "background"}
_WHY_INCOMPLETE = {"length": "max_output_tokens", "content_filter": "content_filter"}


def _content(content: str | list[Json]) -> str | list[Json]:
    return content if isinstance(content, str) else joined(content)


def _messages(items: list[Json]) -> list[Json]:
    messages: list[Json] = []
    for item in items:
        kind = item.get("type") or "message"
        if kind == "message":
            messages.append({"role": item["role"], "content": _content(item["content"])})
        elif kind == "function_call":
            # One reply is several items here, and one message in Chat Completions.
            if not messages or messages[-1]["role"] != "assistant":
                messages.append({"role": "assistant", "content": None})
            call = tool_call(item["call_id"], item["name"], item["arguments"])
            messages[-1].setdefault("tool_calls", []).append(call)
        elif kind == "function_call_output":
            result = _content(item["output"])
            messages.append({"role": "tool", "tool_call_id": item["call_id"], "content": result})
        else:
            raise Unsupported(str(kind), "is not a supported type of input item")
    return messages


def _nested(entry: Json | str | None, kind: str) -> Json | str | None:
    """Move an entry's fields under the name of its type, if that is `kind`."""
    if not isinstance(entry, dict) or entry.get("type") != kind:
        return entry
    return {"type": kind, kind: {name: value for name, value in entry.items() if name != "type"}}


def _output(choice: Json, number: int) -> list[Json]:
    items: list[Json] = []
    message = choice["message"]
    calls = message.get("tool_calls", [])
    if message["content"] or not calls:
        text = {"type": "output_text", "text": message["content"], "annotations": []}
        if "logprobs" in choice:
            text["logprobs"] = choice["logprobs"]["content"]
        items.append(
            {"type": "message", "id": f"msg_{number}", "role": "assistant", "content": [text]}
        )
    for index, call in enumerate(calls):
        ids = {"id": f"fc_{number}_{index}", "call_id": call["id"]}
        items.append({"type": "function_call", **ids, **call["function"]})
    return [item | {"status": "completed"} for item in items]


def _item_events(item: Json, index: int) -> Iterator[tuple[str, Json]]:
    place = {"output_index": index, "item_id": item["id"]}
    empty: Json = {"content": []} if item["type"] == "message" else {"arguments": ""}
    begun = item | empty | {"status": "in_progress"}
    yield "output_item.added", {"output_index": index, "item": begun}
    if item["type"] == "message":
        (part,) = item["content"]
        place["content_index"] = 0
        yield "content_part.added", place | {"part": part | {"text": ""}}
        yield "output_text.delta", place | {"delta": part["text"], "logprobs": []}
        yield "output_text.done", place | {"text": part["text"], "logprobs": []}
        yield "content_part.done", place | {"part": part}
    else:
        yield "function_call_arguments.delta", place | {"delta": item["arguments"]}
        yield "function_call_arguments.done", place | {"arguments": item["arguments"]}
    yield "output_item.done", {"output_index": index, "item": item}


class ResponsesApi(ChatApi):
    """Keeps each conversation, so that `previous_response_id` can continue it."""

    path = "/responses"

    def __init__(self) -> None:
        self._conversations: dict[str, list[Json]] = {}
        self._numbers = itertools.count()

    def _items(self, body: Json) -> list[Json]:
        given = body.get("input") or []
        items = [{"role": "user", "content": given}] if isinstance(given, str) else given
        if not (previous := body.get("previous_response_id")):
            return items
        if previous not in self._conversations:
            raise Unsupported("previous_response_id", "must name a response from the same turn")
        return self._conversations[previous] + items

    def to_chat(self, body: Json) -> Json:
        refuse_fields(body, "conversation", "prompt", "background")
        messages = _messages(self._items(body))
        if instructions := body.get("instructions"):
            messages.insert(0, {"role": "system", "content": instructions})
        reply_format = (body.get("text") or {}).get("format") or {"type": "text"}
        translated = {
            "messages": messages,
            "max_tokens": body.get("max_output_tokens"),
            "tools": [_nested(tool, "function") for tool in body.get("tools") or []] or None,
            "tool_choice": _nested(body.get("tool_choice"), "function"),
            "reasoning_effort": (body.get("reasoning") or {}).get("effort"),
            "verbosity": (body.get("text") or {}).get("verbosity"),
        }
        if "message.output_text.logprobs" in (body.get("include") or []):
            translated["logprobs"] = True
        if reply_format["type"] != "text":
            translated["response_format"] = _nested(reply_format, "json_schema")
        rest = {name: value for name, value in body.items() if name not in _TRANSLATED}
        if "logprobs" not in translated:
            rest.pop("top_logprobs", None)  # This API allows it alone, and then ignores it.
        return without_nulls(rest | translated)

    def reply(self, body: Json, completion: Json) -> Json:
        number, choice, usage = next(self._numbers), completion["choices"][0], completion["usage"]
        output = _output(choice, number)
        self._conversations[f"resp_{number}"] = self._items(body) + output
        reason = _WHY_INCOMPLETE.get(choice["finish_reason"])
        return {
            "id": f"resp_{number}",
            "object": "response",
            "created_at": completion["created"],
            "model": body.get("model") or completion["model"],
            "status": "incomplete" if reason else "completed",
            "incomplete_details": {"reason": reason} if reason else None,
            "output": output,
            "parallel_tool_calls": body.get("parallel_tool_calls") is not False,
            "tool_choice": body.get("tool_choice") or "auto",
            "tools": body.get("tools") or [],
            "usage": {
                "input_tokens": usage["prompt_tokens"],
                "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
                "output_tokens": usage["completion_tokens"],
                "output_tokens_details": {"reasoning_tokens": 0},
                "total_tokens": usage["total_tokens"],
            },
        }

    def stream(self, reply: Json) -> Iterator[str]:
        begun: Json = reply | {"status": "in_progress", "output": [], "usage": None}
        events = [("created", {"response": begun}), ("in_progress", {"response": begun})]
        for index, item in enumerate(reply["output"]):
            events += _item_events(item, index)
        events.append((reply["status"], {"response": reply}))
        for number, (kind, fields) in enumerate(events):
            yield event(f"response.{kind}", sequence_number=number, **fields)
