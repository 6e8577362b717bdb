"""Answers a process's requests to model APIs without a socket.

This file is copied into exports, and so imports nothing from coevo.
"""

import importlib
import importlib.util
import json
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from types import ModuleType
from typing import Any, NamedTuple

from evaluators.runtime.chat_api import ChatApi, Json, Unsupported
from evaluators.runtime.messages_api import MessagesApi
from evaluators.runtime.proxies import Ask
from evaluators.runtime.responses_api import ResponsesApi

HOOKS_MODULE = "coevo_runtime"  # the name under which a harness can import `rewriting`
KEY_VARIABLES = ("OPENAI_API_KEY", "ANTHROPIC_API_KEY")  # Clients refuse to start without them.
_APIS = (ChatApi, ResponsesApi, MessagesApi)
_HTTP_LIBRARIES = (
    "httpx2",
    "httpx",
)  # The providers' clients use the first, and accept the second.
_REFUSED = 400  # a status that clients do not retry
Wanted = Callable[[Any], bool]
_rewrites: list[Callable[[Json], Json]] = []


@contextmanager
def rewriting(rewrite: Callable[[Json], Json]) -> Iterator[None]:
    """Pass each request to the policy through `rewrite`, in the form of Chat Completions.

    When blocks are nested, the innermost one's function is applied first.
    """
    _rewrites.append(rewrite)
    try:
        yield
    finally:
        _rewrites.remove(rewrite)


def is_model_call(request: Any) -> bool:
    return request.method == "POST" and request.url.path.endswith(tuple(api.path for api in _APIS))


class _Response(NamedTuple):
    status: int
    text: str
    content_type: str = "application/json"


class _Server:
    """Answers the HTTP requests of one turn of an episode, by asking the broker."""

    def __init__(self, ask: Ask) -> None:
        self._ask, self._apis = ask, [api() for api in _APIS]

    def respond(self, path: str, content: bytes) -> _Response:
        api = next((api for api in self._apis if path.endswith(api.path)), None)
        if api is None:
            problem = "A harness can call only Chat Completions, Responses and Anthropic Messages."
            return _Response(_REFUSED, json.dumps(ChatApi().error(problem)))
        try:
            body = json.loads(content)
            request = api.to_chat(body)
        except Unsupported as error:
            return _Response(_REFUSED, json.dumps(api.error(str(error))))
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            problem = f"The request to {path} is malformed: {error!r}."
            return _Response(_REFUSED, json.dumps(api.error(problem)))
        for rewrite in reversed(_rewrites):
            request = rewrite(request)
        completion = self._ask({"kind": "chat", "body": request})
        if "error" in completion:
            return _Response(_REFUSED, json.dumps(api.error(completion["error"]["message"])))
        reply = api.reply(body, completion)
        if body.get("stream"):
            return _Response(200, "".join(api.stream(reply)), "text/event-stream")
        return _Response(200, json.dumps(reply))


@contextmanager
def _routed(http: Any, server: _Server, wanted: Wanted) -> Iterator[None]:
    blocking, concurrent = http.HTTPTransport, http.AsyncHTTPTransport
    send, send_async = blocking.handle_request, concurrent.handle_async_request

    def respond(request: Any) -> Any:
        status, text, content_type = server.respond(request.url.path, request.read())
        return http.Response(status, text=text, headers={"content-type": content_type})

    def handle(transport: Any, request: Any) -> Any:
        return respond(request) if wanted(request) else send(transport, request)

    async def handle_async(transport: Any, request: Any) -> Any:
        return respond(request) if wanted(request) else await send_async(transport, request)

    blocking.handle_request, concurrent.handle_async_request = handle, handle_async
    try:
        yield
    finally:
        blocking.handle_request, concurrent.handle_async_request = send, send_async


@contextmanager
def routing(ask: Ask, wanted: Wanted = lambda request: True) -> Iterator[None]:
    """Send the wanted HTTP requests to `ask` instead of the network, while the context is open."""
    # A harness cannot import coevo, and this file has another name in an export.
    hooks = sys.modules.setdefault(HOOKS_MODULE, ModuleType(HOOKS_MODULE))
    vars(hooks).update(rewriting=rewriting)
    server = _Server(ask)
    with ExitStack() as stack:
        for name in filter(importlib.util.find_spec, _HTTP_LIBRARIES):
            stack.enter_context(_routed(importlib.import_module(name), server, wanted))
        yield
