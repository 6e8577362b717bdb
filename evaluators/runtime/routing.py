"""Answers a process's OpenAI requests without a socket, whichever client makes them.

This file is copied into exports, and so imports nothing from coevo.
"""

import importlib
import importlib.util
import json
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from evaluators.runtime.proxies import Ask

_HTTP_LIBRARIES = ("httpx2", "httpx")  # OpenAI's client uses the first, and accepts the second
Wanted = Callable[[Any], bool]


def is_chat(request: Any) -> bool:
    return request.url.path.endswith("/chat/completions")


def _as_stream(completion: dict[str, Any]) -> str:
    choices = []
    for choice in completion["choices"]:
        delta = choice.pop("message")
        for index, call in enumerate(delta.get("tool_calls", [])):
            call["index"] = index
        choices.append(choice | {"delta": delta})
    chunk = completion | {"object": "chat.completion.chunk", "choices": choices}
    return f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n"


def _respond(http: Any, ask: Ask, request: Any) -> Any:
    if not is_chat(request):
        error = {"message": "A harness can call only chat.completions."}
        return http.Response(400, json={"error": error})
    body = json.loads(request.read())
    reply = ask({"kind": "chat", "body": body})
    if "error" in reply:
        return http.Response(400, json=reply)  # a status that clients do not retry
    if body.get("stream"):
        headers = {"content-type": "text/event-stream"}
        return http.Response(200, text=_as_stream(reply), headers=headers)
    return http.Response(200, json=reply)


@contextmanager
def _routed(http: Any, ask: Ask, wanted: Wanted) -> Iterator[None]:
    blocking, concurrent = http.HTTPTransport, http.AsyncHTTPTransport
    send, send_async = blocking.handle_request, concurrent.handle_async_request

    def handle(transport: Any, request: Any) -> Any:
        return _respond(http, ask, request) if wanted(request) else send(transport, request)

    async def handle_async(transport: Any, request: Any) -> Any:
        if wanted(request):
            return _respond(http, ask, request)
        return await send_async(transport, request)

    blocking.handle_request, concurrent.handle_async_request = handle, handle_async
    try:
        yield
    finally:
        blocking.handle_request, concurrent.handle_async_request = send, send_async


@contextmanager
def routing(ask: Ask, wanted: Wanted = lambda request: True) -> Iterator[None]:
    """Send the wanted HTTP requests to `ask` instead of the network, while the context is open."""
    with ExitStack() as stack:
        for name in filter(importlib.util.find_spec, _HTTP_LIBRARIES):
            stack.enter_context(_routed(importlib.import_module(name), ask, wanted))
        yield
