"""Rebuilds a harness's chat request from the fields that are known to be harmless.

A provider will fetch a URL, or run a tool of its own, for whoever names one. That would be a way
out of the sandbox, so those are refused. Any other field that is not known here is dropped.
"""

from typing import Any, Literal, NotRequired

from pydantic import TypeAdapter, ValidationError
from typing_extensions import TypedDict  # pydantic cannot read typing's before Python 3.12

from model_ops.jobs import ChatRequest, RequestRefused


class _Text(TypedDict):
    type: Literal["text"]
    text: str


class _Called(TypedDict):
    name: str
    arguments: str | dict[str, Any]


class _ToolCall(TypedDict):
    id: NotRequired[str]
    type: NotRequired[Literal["function"]]
    function: _Called


class _Message(TypedDict):
    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: NotRequired[str | list[_Text] | None]
    name: NotRequired[str | None]
    tool_calls: NotRequired[list[_ToolCall] | None]
    tool_call_id: NotRequired[str | None]
    reasoning_content: NotRequired[str | None]


class _Function(TypedDict):
    name: str
    description: NotRequired[str | None]
    parameters: NotRequired[dict[str, Any] | None]
    strict: NotRequired[bool | None]


class _Tool(TypedDict):
    type: Literal["function"]
    function: _Function


class _Format(TypedDict):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: NotRequired[dict[str, Any]]


class _Nested(TypedDict):
    messages: list[_Message]
    tools: NotRequired[list[_Tool] | None]
    tool_choice: NotRequired[Literal["none", "auto", "required"] | _Tool | None]
    response_format: NotRequired[_Format | None]


_NESTED = TypeAdapter(_Nested)
_RULES = {
    "messages": "A message holds a role, and text or function calls: no image, audio or file",
    "tools": 'Every tool has the type "function": a provider may not run its own',
}


def read_request(body: dict[str, Any]) -> ChatRequest:
    """Return the request with only its safe fields, or raise RequestRefused."""
    asked = body.get("max_completion_tokens") or body.get("max_tokens")
    try:
        nested = _NESTED.validate_python(body)
        return ChatRequest.model_validate({**body, **nested, "max_tokens": asked})
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"][:3]))
        raise RequestRefused(
            f"{place}: {_RULES.get(str(first['loc'][0]), first['msg'])}."
        ) from None
