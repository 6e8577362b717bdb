"""Calls a checkpoint on its server, and gets the tokens that training needs."""

import re
from collections import deque
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import Any

from archive.episodes import ModelCall, Sampled
from model_ops.gateway.faults import CallFailed, fault_in_reply
from model_ops.gateway.litellm_client import NO_KEY
from model_ops.gateway.prices import Price
from model_ops.gateway.providers import HostedProvider, to_call
from model_ops.jobs import ChatRequest, Tokenise, Weights
from model_ops.process.worker import Worker
from model_ops.servers.endpoint import Endpoint, Server
from model_ops.templates.chat_template import (
    as_cut_off_thinking,
    read_template,
    starts_in_thinking,
    traits_of,
)
from model_ops.templates.conversation import TemplateInput, template_input
from model_ops.templates.written_calls import split_conventional_calls

_RECENT = 100
_LOST_ADAPTER = re.compile(r"not loaded|never been loaded")


@lru_cache(32)
def _client(endpoint: Endpoint) -> HostedProvider:
    key = endpoint.key or NO_KEY  # or LiteLLM would send OPENAI_API_KEY
    return HostedProvider(f"openai/{endpoint.model}", endpoint.api_base, None, key)


@lru_cache(32)
def _template(model: Path, for_tools: bool) -> str:
    return read_template(model, for_tools=for_tools)


def _own_fields(make: str, request: ChatRequest) -> dict[str, Any]:
    """Return the extra fields for vLLM or SGLang. Other servers refuse unknown fields."""
    if make not in ("vllm", "sglang"):
        return {}
    wanted, body = request.structured_outputs, dict[str, Any](return_token_ids=True, logprobs=True)
    if wanted and make == "vllm":
        body["structured_outputs"] = wanted.model_dump(exclude_none=True)
    elif wanted:
        body["regex"] = wanted.regex or "|".join(map(re.escape, wanted.choice or []))
    return body


def _for_server(request: ChatRequest, given: TemplateInput) -> ChatRequest:
    """Return the request from which a server builds the same prompt as the built-in engine."""
    arguments = {"chat_template_kwargs": given.arguments} if given.arguments else {}
    sent = request.changed(
        messages=given.messages,
        tools=given.tools,
        temperature=request.temperature or 0.0,  # Decoding is greedy unless the request says not.
        extra_body=(request.extra_body or {}) | arguments,
    )
    # A server has no parser for such a model's calls. It needs the tools only to force a call.
    if given.tools_in_text and request.tool_choice in (None, "auto", "none"):
        return sent.changed(tools=None, tool_choice=None, parallel_tool_calls=None)
    return sent


def _with_calls_read(call: ModelCall, request: ChatRequest) -> ModelCall:
    text, calls = split_conventional_calls(call.text, call.prompt_tokens, request.model_dump())
    return call.changed(text=text, tool_calls=calls, finish_reason="tool_calls") if calls else call


class ServedProvider:
    """Calls a checkpoint through a Server, and keeps recent requests for verifying others."""

    price = Price(0.0, 0.0)

    def __init__(self, server: Server, worker: Worker, weights: Callable[[str], Weights]) -> None:
        self._server, self._worker, self._weights = server, worker, weights
        self.recent: deque[ChatRequest] = deque(maxlen=_RECENT)

    def complete(self, checkpoint: str, request: ChatRequest, timeout_s: float) -> ModelCall:
        weights = self._weights(checkpoint)
        template = _template(weights.model, bool(request.tools))
        fields = request.in_mode(weights.template_mode).model_dump()
        given = template_input(traits_of(template), fields)
        sent = _for_server(request, given)
        try:
            response = self._respond(weights, sent, timeout_s)
        except Exception as error:
            if getattr(error, "status_code", None) != 404 and not _LOST_ADAPTER.search(str(error)):
                raise
            self._server.forget(weights)
            response = self._respond(weights, sent, timeout_s)
        self.recent.append(request)
        call, choice = to_call(request, response), response.choices[0]
        row = _as_given(response) or self._tokenised(weights, request, call)
        scored = getattr(getattr(choice, "logprobs", None), "content", None) or []
        logprob = sum(token.logprob for token in scored)
        call = call.changed(sampled=row and row.changed(logprob=logprob))
        fault = fault_in_reply(call)
        # Training can leave a model that ends every reply at once. Its tokens show that it did.
        if fault and not (fault.kind == "empty" and row and call.finish_reason == "stop"):
            raise CallFailed(fault)
        may_be_thinking = call.finish_reason == "length" and not call.reasoning
        if may_be_thinking and starts_in_thinking(template, given.arguments):
            call = call.changed(text=as_cut_off_thinking(call.text))
        return call if call.tool_calls else _with_calls_read(call, request)

    def _respond(self, weights: Weights, request: ChatRequest, timeout_s: float) -> Any:
        endpoint = self._server.endpoint(weights)
        extra = (request.extra_body or {}) | _own_fields(endpoint.make, request)
        return _client(endpoint).respond(request.changed(extra_body=extra or None), timeout_s)

    def _tokenised(self, weights: Weights, request: ChatRequest, call: ModelCall) -> Sampled | None:
        """Re-tokenise a call, or return None if the counts show other text, such as thinking."""
        job = Tokenise(
            model=weights.model,
            request=request,
            text=call.text,
            template_mode=weights.template_mode,
            verbatim=True,
        )
        row, written = self._worker.call(job, Sampled), call.completion_tokens
        uncounted = len(row.completion_ids) - written  # The server may not count the stop token.
        if len(row.prompt_ids) != call.prompt_tokens or uncounted not in (0, 1) or not written:
            return None
        if call.finish_reason == "length" and not uncounted:  # It wrote no stop token.
            return None
        if call.finish_reason == "length" or request.stop:
            return row.changed(completion_ids=row.completion_ids[:written])
        return row


def _as_given(response: Any) -> Sampled | None:
    """Return the token ids that vLLM or SGLang reported, or None if the server gave none."""
    own = getattr(response.choices[0], "provider_specific_fields", None) or {}
    prompt = getattr(response, "prompt_token_ids", None) or own.get("prompt_token_ids")
    written = own.get("token_ids") or own.get("response_token_ids")
    return Sampled(prompt_ids=prompt, completion_ids=written) if prompt and written else None
