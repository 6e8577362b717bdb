"""Adapts Anthropic's Messages API."""

import json
from collections.abc import Iterator

from evaluators.runtime.chat_api import (
    ChatApi,
    Json,
    event,
    joined,
    refuse_fields,
    tool_call,
    without_nulls,
)
from evaluators.runtime.tool_calls import parsed

_TRANSLATED = ("system", "stop_sequences", "output_config", "output_format")
_TOOL_CHOICES = {"auto": "auto", "any": "required", "none": "none"}
_STOP_REASONS = {"length": "max_tokens", "content_filter": "refusal"}


def _blocks(content: str | list[Json]) -> list[Json]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _messages(message: Json) -> Iterator[Json]:
    """Translate one message. Each tool result in it is a message of its own in Chat Completions."""
    calls, said = [], []
    for block in _blocks(message["content"]):
        if block["type"] == "tool_result":
            result = joined(_blocks(block.get("content") or ""))
            yield {"role": "tool", "tool_call_id": block["tool_use_id"], "content": result}
        elif block["type"] == "tool_use":
            calls.append(tool_call(block["id"], block["name"], json.dumps(block["input"])))
        else:
            said.append(block)
    if calls:
        yield {"role": message["role"], "content": joined(said) or None, "tool_calls": calls}
    elif said:
        yield {"role": message["role"], "content": joined(said)}


def _tool(tool: Json) -> Json:
    if "input_schema" not in tool:
        return tool  # It is one of the provider's own, which the broker refuses.
    function = {name: tool[name] for name in ("name", "description", "strict") if name in tool}
    return {"type": "function", "function": function | {"parameters": tool["input_schema"]}}


def _tool_choice(choice: Json) -> Json:
    named = {"type": "function", "function": {"name": choice.get("name")}}
    fields: Json = {"tool_choice": _TOOL_CHOICES.get(choice["type"], named)}
    if choice.get("disable_parallel_tool_use"):
        fields["parallel_tool_calls"] = False
    return fields


def _tool_use(call: Json) -> Json:
    arguments = parsed(call["function"]["arguments"])
    # This API cannot carry arguments that are not a JSON object, so the tool is given none.
    given = arguments if isinstance(arguments, dict) else {}
    return {"type": "tool_use", "id": call["id"], "name": call["function"]["name"], "input": given}


class MessagesApi(ChatApi):
    path = "/v1/messages"

    def to_chat(self, body: Json) -> Json:
        refuse_fields(body, "mcp_servers", "container")
        messages = [new for message in body["messages"] for new in _messages(message)]
        if system := body.get("system"):
            messages.insert(0, {"role": "system", "content": joined(_blocks(system))})
        output = body.get("output_config") or {}
        translated: Json = {
            "messages": messages,
            "stop": body.get("stop_sequences"),
            "tools": [_tool(tool) for tool in body.get("tools") or []] or None,
            "reasoning_effort": output.get("effort"),
        }
        if choice := body.get("tool_choice"):
            translated |= _tool_choice(choice)
        if reply_format := output.get("format") or body.get("output_format"):
            schema = {"name": "reply", "schema": reply_format["schema"]}
            translated["response_format"] = {"type": "json_schema", "json_schema": schema}
        rest = {name: value for name, value in body.items() if name not in _TRANSLATED}
        if rest.get("thinking") == {"type": "disabled"}:  # That is the default.
            del rest["thinking"]
        return without_nulls(rest | translated)

    def reply(self, body: Json, completion: Json) -> Json:
        choice, usage = completion["choices"][0], completion["usage"]
        text, calls = choice["message"]["content"], choice["message"].get("tool_calls", [])
        said = _blocks(text) if text or not calls else []
        usual_reason = "tool_use" if calls else "end_turn"
        return {
            "id": "msg_0",
            "type": "message",
            "role": "assistant",
            "model": body.get("model") or completion["model"],
            "content": [*said, *map(_tool_use, calls)],
            "stop_reason": _STOP_REASONS.get(choice["finish_reason"], usual_reason),
            "stop_sequence": None,
            "usage": {
                "input_tokens": usage["prompt_tokens"],
                "output_tokens": usage["completion_tokens"],
            },
        }

    def stream(self, reply: Json) -> Iterator[str]:
        usage = reply["usage"]
        begun = {"content": [], "stop_reason": None, "usage": usage | {"output_tokens": 0}}
        yield event("message_start", message=reply | begun)
        for index, block in enumerate(reply["content"]):
            if block["type"] == "text":
                empty = block | {"text": ""}
                delta = {"type": "text_delta", "text": block["text"]}
            else:
                empty = block | {"input": {}}
                delta = {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}
            yield event("content_block_start", index=index, content_block=empty)
            yield event("content_block_delta", index=index, delta=delta)
            yield event("content_block_stop", index=index)
        ending = {"stop_reason": reply["stop_reason"], "stop_sequence": None}
        yield event("message_delta", delta=ending, usage={"output_tokens": usage["output_tokens"]})
        yield event("message_stop")

    def error(self, message: str) -> Json:
        return {"type": "error"} | super().error(message)
