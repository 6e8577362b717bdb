"""Checks what coevo needs of any hosted model or server, whichever provider it belongs to.

Each check takes a gateway and the size of the model's context, and raises AssertionError if the
promise is broken. They hold for any competent model, so they run against mocks and real servers.
"""

import json

from archive.episodes import ModelCall
from model_ops.gateway.gateway import Gateway
from model_ops.gateway.reasoning import with_reasoning
from model_ops.jobs import ChatRequest, RequestRefused

CAPITAL = "What is the capital of France? Answer in one word."
COUNT = "Repeat exactly: " + ", ".join(map(str, range(1, 31)))
AS_JSON = 'What is the capital of France? Answer in JSON, with the key "city".'
WEATHER = "What is the temperature in Paris now? Use the tool."
CITY = {
    "type": "object",
    "properties": {"city": {"type": "string"}},
    "required": ["city"],
    "additionalProperties": False,
}
CITY_FORMAT = {
    "type": "json_schema",
    "json_schema": {"name": "answer", "schema": CITY, "strict": True},
}
THERMOMETER = {
    "type": "function",
    "function": {
        "name": "get_temperature",
        "description": "Return the temperature in a city now, in degrees Celsius.",
        "parameters": CITY,
    },
}


def asking(text: str, **fields: object) -> ChatRequest:
    messages = [{"role": "user", "content": text}]
    return ChatRequest(**{"messages": messages, "max_tokens": 256, "temperature": 0} | fields)


def with_tool_result(request: ChatRequest, call: ModelCall) -> ChatRequest:
    """Return the next request of a tool loop, as a harness sends it: with no reasoning state."""
    reply = {"role": "assistant", "content": call.text, "tool_calls": call.tool_calls}
    results = [
        {"role": "tool", "tool_call_id": one["id"], "content": '{"celsius": 17}'}
        for one in call.tool_calls
    ]
    return request.changed(messages=[*request.messages, reply, *results])


def a_plain_answer_comes_with_its_usage(gateway: Gateway, context_tokens: int) -> None:
    call = gateway.complete("policy", asking(CAPITAL))
    assert "paris" in call.text.lower(), call.text
    assert call.finish_reason == "stop", call.finish_reason
    assert call.prompt_tokens > 0 and call.completion_tokens > 0, call


def a_reply_that_is_cut_off_says_so(gateway: Gateway, context_tokens: int) -> None:
    call = gateway.complete("policy", asking(COUNT, max_tokens=16))
    assert call.finish_reason == "length", (call.finish_reason, call.text)


def a_reply_ends_before_its_stop_string(gateway: Gateway, context_tokens: int) -> None:
    call = gateway.complete("policy", asking(COUNT, stop=["7"]))
    assert "6" in call.text and "7" not in call.text and "8" not in call.text, call.text
    assert call.finish_reason == "stop", call.finish_reason


def a_reply_follows_its_json_schema(gateway: Gateway, context_tokens: int) -> None:
    call = gateway.complete("policy", asking(AS_JSON, response_format=CITY_FORMAT))
    assert call.text.lstrip().startswith("{"), call.text
    answer = json.loads(call.text)
    assert answer.keys() == {"city"} and isinstance(answer["city"], str), answer


def a_tool_is_called_and_its_result_is_read(gateway: Gateway, context_tokens: int) -> None:
    request = asking(WEATHER, tools=[THERMOMETER])
    first = gateway.complete("policy", request)
    assert first.tool_calls, first.text
    function = first.tool_calls[0]["function"]
    assert function["name"] == "get_temperature", function
    assert "paris" in json.loads(function["arguments"])["city"].lower(), function
    states = [first.reasoning_state] if first.reasoning_state else []
    second = gateway.complete("policy", with_reasoning(with_tool_result(request, first), states))
    assert "17" in second.text, (second.text, second.tool_calls)


def a_prompt_that_is_too_long_is_refused_and_never_cut(
    gateway: Gateway, context_tokens: int
) -> None:
    # Every word is at least one token, so this is over three times the context.
    filler = "The cat sat on the mat all day. " * (3 * context_tokens // 8 + 1)
    try:
        call = gateway.complete("policy", asking(filler + CAPITAL, max_tokens=16))
    except RequestRefused:
        return
    # A server may make room for the prompt instead.
    assert call.prompt_tokens >= len(filler.split()), f"It read {call.prompt_tokens} tokens."


CHECKS = [
    a_plain_answer_comes_with_its_usage,
    a_reply_that_is_cut_off_says_so,
    a_reply_ends_before_its_stop_string,
    a_reply_follows_its_json_schema,
    a_tool_is_called_and_its_result_is_read,
    a_prompt_that_is_too_long_is_refused_and_never_cut,
]
