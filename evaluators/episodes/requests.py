"""Rebuilds a harness's chat request from the fields that are known to be harmless.

A provider will fetch a URL, or run a tool of its own, for whoever names one. That would be a way
out of the sandbox, so those are refused. So is any other field that is not known here, since
some turn on a provider's web search.
"""

from collections.abc import Collection
from typing import Annotated, Any, Literal, NotRequired

from pydantic import Field, StrictInt, TypeAdapter, ValidationError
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


class _Extra(TypedDict, total=False):
    """Lists the fields that only some servers have, and that only steer the reply."""

    top_k: int
    min_p: Annotated[float, Field(ge=0, le=1)]
    repetition_penalty: Annotated[float, Field(ge=0.01, le=100)]
    min_tokens: int
    stop_token_ids: list[int]
    guided_choice: list[str]
    guided_regex: str
    guided_json: dict[str, Any] | str
    thinking: dict[str, str | int]
    reasoning: dict[str, str | bool | int]
    enable_thinking: bool
    chat_template_kwargs: dict[str, bool | int]  # Text could replace the server's template.


class _Embedding(TypedDict):
    input: str | Annotated[list[str] | list[StrictInt] | list[list[int]], Field(min_length=1)]
    dimensions: NotRequired[Annotated[int, Field(gt=0)] | None]


_NESTED, _EXTRA, _EMBEDDING = TypeAdapter(_Nested), TypeAdapter(_Extra), TypeAdapter(_Embedding)
_RULES = {
    "messages": "A message holds a role, and text or function calls: no image, audio or file",
    "tools": 'Every tool has the type "function": a provider may not run its own',
}
# The broker and the API adapters act on these themselves.
_HANDLED = {"model", "n", "max_completion_tokens", "stream", "stream_options", "encoding_format"}
# These concern the provider's bookkeeping, and not the reply, so they are left out.
_BOOKKEEPING = {"store", "metadata", "service_tier", "safety_identifier", "cache_control", "usage"}
_BOOKKEEPING |= {"prompt_cache_key", "prompt_cache_retention", "include", "truncation"}


class UnknownField(RequestRefused):
    def __init__(self, field: str) -> None:
        super().__init__(f"The field {field} is not passed on, since it may not be harmless.")
        self.field = field


class UnsupportedValue(RequestRefused):
    def __init__(self, error: ValidationError) -> None:
        first = error.errors()[0]
        place = first["loc"][:3]
        rule = _RULES.get(str(place[0]), first["msg"])
        super().__init__(f"{'.'.join(map(str, place))}: {rule}.")
        self.field = ".".join(part for part in place if isinstance(part, str))


def _further_fields(
    body: dict[str, Any], known: Collection[str], allowed: Collection[str]
) -> dict[str, Any]:
    """Return the fields that are not known but allowed, and refuse any others."""
    expected = {*known, *_HANDLED, *_BOOKKEEPING}
    given = {name: value for name, value in body.items() if value is not None}
    for name in given:
        if name not in expected and name not in allowed:
            raise UnknownField(name)
    return {name: value for name, value in given.items() if name in allowed}


def read_request(body: dict[str, Any], allowed: Collection[str] = ()) -> ChatRequest:
    """Return the request, or raise RequestRefused. `allowed` names further fields to pass on."""
    known = {*ChatRequest.model_fields, *_Extra.__annotations__} - {"extra_body"}
    extra = _further_fields(body, known, allowed)
    asked = body.get("max_completion_tokens") or body.get("max_tokens")
    try:
        nested = _NESTED.validate_python(body)
        unchecked = {name: body[name] for name in body.keys() - extra if body[name] is not None}
        extra |= _EXTRA.validate_python(unchecked)
        fields = {**body, **nested, "max_tokens": asked, "extra_body": extra or None}
        return ChatRequest.model_validate(fields)
    except ValidationError as error:
        raise UnsupportedValue(error) from None


def read_embedding_request(body: dict[str, Any], allowed: Collection[str] = ()) -> ChatRequest:
    """Return a request for embeddings, with each text or list of tokens as a user message."""
    extra = _further_fields(body, {*_Embedding.__annotations__, "user"}, allowed)
    try:
        fields = _EMBEDDING.validate_python(body)
    except ValidationError as error:
        raise UnsupportedValue(error) from None
    given: Any = fields["input"]
    texts = [given] if isinstance(given, str) or isinstance(given[0], int) else given
    options: dict[str, Any] = (
        {"dimensions": fields["dimensions"]} if fields.get("dimensions") else {}
    )
    # LiteLLM would take a top-level field such as api_base for its own.
    options |= {"extra_body": extra} if extra else {}
    messages = [{"role": "user", "content": text} for text in texts]
    return ChatRequest(messages=messages, extra_body=options or None)
