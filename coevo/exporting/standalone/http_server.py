"""Serves the exported agent on loopback, as if it were a model behind OpenAI's API."""

import json
from functools import partial
from http.server import HTTPServer, ThreadingHTTPServer
from typing import Any

from coevo.exporting.standalone.agent import AgentFailed
from coevo.exporting.standalone.service import Service
from evaluators.episodes.requests import read_request
from evaluators.runtime.chat_api import joined
from evaluators.runtime.proxies import completion
from evaluators.runtime.routing import Responder, refusal
from evaluators.runtime.sockets import Handler, text_response
from model_ops.jobs import RequestRefused

_HOST = "127.0.0.1"
_WAITING_CONNECTIONS = 128
_MODELS = {"object": "list", "data": [{"id": "agent", "object": "model", "created": 0}]}
_NOT_FOUND = refusal("Send requests to /v1/chat/completions.")._replace(status=404)


def _complete(service: Service, message: dict[str, Any]) -> dict[str, Any]:
    """Answer a chat request's last user message. The agent has its own prompts and tools."""
    body = message["body"]
    try:
        messages = read_request({"messages": body.get("messages")}).messages
        asked = [one for one in messages if one["role"] == "user"]
        if not asked:
            raise ValueError("The request has no user message.")
        content = asked[-1].get("content") or ""
        prompt = content if isinstance(content, str) else joined(content)
        answer = service.answer(service.read_task("The request", body | {"prompt": prompt}))
    except (ValueError, RequestRefused, AgentFailed) as error:
        return {"error": {"message": str(error)}}
    return completion([answer._asdict() | {"tool_calls": [], "finish_reason": "stop"}])


def http_server(service: Service, port: int) -> HTTPServer:
    class Requests(Handler):
        def do_GET(self) -> None:
            self.send(
                text_response(200, json.dumps(_MODELS)) if self.path == "/v1/models" else _NOT_FOUND
            )

        def do_POST(self) -> None:
            content = self.read_body()
            # A browser sends this header, and any site that it shows could call a loopback port.
            if "origin" in self.headers:
                self.send(refusal("Requests from web pages are refused.")._replace(status=403))
                return
            responder = Responder(partial(_complete, service))
            self.send(responder(self.path.partition("?")[0], content) or _NOT_FOUND)

    server = (HTTPServer if service.one_at_a_time else ThreadingHTTPServer)((_HOST, port), Requests)
    server.socket.listen(_WAITING_CONNECTIONS)
    return server
