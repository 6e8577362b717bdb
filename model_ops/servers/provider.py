"""Calls a checkpoint on its server, and gets the tokens that training needs."""

import re
from collections import deque
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from archive.episodes import ModelCall, Sampled
from model_ops.gateway.faults import CallFailed, fault_in_reply
from model_ops.gateway.litellm_client import NO_KEY
from model_ops.gateway.prices import Price
from model_ops.gateway.providers import HostedProvider, to_call
from model_ops.jobs import ChatRequest, Tokenise, Weights
from model_ops.process.worker import Worker
from model_ops.servers.endpoint import Endpoint, Server

_RECENT = 100
_LOST_ADAPTER = re.compile(r"not loaded|never been loaded")


@lru_cache(32)
def _client(endpoint: Endpoint) -> HostedProvider:
    key = endpoint.key or NO_KEY  # or LiteLLM would send OPENAI_API_KEY
    return HostedProvider(f"openai/{endpoint.model}", endpoint.api_base, None, key)


def _own_fields(make: str, request: ChatRequest) -> dict[str, Any]:
    """Return the extra fields for vLLM or SGLang. Other servers refuse unknown fields."""
    wanted, body = request.structured_outputs, dict[str, Any]()
    if make == "vllm":
        body["return_token_ids"] = True
        if wanted:
            body["structured_outputs"] = wanted.model_dump(exclude_none=True)
    elif make != "sglang":
        return {}
    elif wanted:
        body["regex"] = wanted.regex or "|".join(map(re.escape, wanted.choice or []))
    return body | {"logprobs": True}


class ServedProvider:
    """Calls a checkpoint through a Server, and keeps recent requests for verifying others."""

    price = Price(0.0, 0.0)

    def __init__(self, server: Server, worker: Worker, weights: Callable[[str], Weights]) -> None:
        self._server, self._worker, self._weights = server, worker, weights
        self.recent: deque[ChatRequest] = deque(maxlen=_RECENT)

    def complete(self, checkpoint: str, request: ChatRequest, timeout_s: float) -> ModelCall:
        weights = self._weights(checkpoint)
        try:
            response = self._respond(weights, request, timeout_s)
        except Exception as error:
            if getattr(error, "status_code", None) != 404 and not _LOST_ADAPTER.search(str(error)):
                raise
            self._server.forget(weights)
            response = self._respond(weights, request, timeout_s)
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
        return call

    def _respond(self, weights: Weights, request: ChatRequest, timeout_s: float) -> Any:
        endpoint = self._server.endpoint(weights)
        extra = (request.extra_body or {}) | _own_fields(endpoint.make, request)
        temperature = request.temperature or 0.0  # Decoding is greedy unless the request says not.
        sent = request.changed(temperature=temperature, extra_body=extra or None)
        return _client(endpoint).respond(sent, timeout_s)

    def _tokenised(self, weights: Weights, request: ChatRequest, call: ModelCall) -> Sampled | None:
        """Re-tokenise a call, or return None if the counts show other text, such as thinking."""
        job = Tokenise(model=weights.model, request=request, text=call.text)
        row, written = self._worker.call(job, Sampled), call.completion_tokens
        uncounted = len(row.completion_ids) - written  # The server may not count the stop token.
        if len(row.prompt_ids) != call.prompt_tokens or uncounted not in (0, 1) or not written:
            return None
        if call.finish_reason == "length" or request.stop:
            return row.changed(completion_ids=row.completion_ids[:written])
        return row


def _as_given(response: Any) -> Sampled | None:
    """Return the token ids that the server reported, or None if it gave none."""
    prompt = getattr(response, "prompt_token_ids", None)
    own = getattr(response.choices[0], "provider_specific_fields", None) or {}
    written = own.get("token_ids")
    return Sampled(prompt_ids=prompt, completion_ids=written) if prompt and written else None
