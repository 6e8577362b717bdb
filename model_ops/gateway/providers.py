"""Calls the two kinds of policy through LiteLLM: a hosted model and the inference worker."""

import contextlib
import json
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache
from typing import Any, Protocol

from archive.episodes import ModelCall
from model_ops.checkpoints.facts import ModelFacts
from model_ops.gateway.faults import CallFailed, fault_in_reply
from model_ops.gateway.hosted_client import HostedClient
from model_ops.gateway.litellm_client import RawReply, Route, load_litellm, reply_in
from model_ops.gateway.prices import Price, billed_usage, listed_price, listing, stated_cost
from model_ops.jobs import ChatRequest, Generate, Generated, Weights, check_local_fields
from model_ops.process.worker import Worker

_LOCAL = "coevo_local"


class Provider(Protocol):
    """Makes one try at a model call. Retries and billing are left to the gateway."""

    @property
    def price(self) -> Price | None: ...

    def complete(self, checkpoint: str, request: ChatRequest, timeout_s: float) -> ModelCall:
        """Return the reply. If its `usd` is zero, the gateway works that out from `price`."""


def to_call(request: ChatRequest, response: Any) -> ModelCall:
    """Convert LiteLLM's response from a checkpoint to the record that is stored.

    It has no reasoning state. What a checkpoint is shown must be what the transcript says, since
    it is trained on that.
    """
    usage = billed_usage(getattr(response, "usage", None))
    return reply_in(request, response, RawReply()).changed(
        reasoning_state=None,
        prompt_tokens=usage.prompt_tokens,
        completion_tokens=usage.completion_tokens,
    )


def _rounded(timeout_s: float) -> float | None:
    """Round a timeout up, because LiteLLM keeps a client and its connections for each value."""
    if timeout_s == math.inf:
        return None
    return timeout_s if timeout_s < 30 else 30 * math.ceil(timeout_s / 30)


class HostedProvider:
    """Calls a model behind an API."""

    def __init__(
        self,
        model: str,
        api_base: str | None,
        price: Price | None,
        api_key: str | None = None,
        *,
        api_version: str | None = None,
        base_model: str | None = None,
        headers: dict[str, str] | None = None,
    ) -> None:
        self._litellm = load_litellm()
        route = Route(model, api_base, api_key, api_version, base_model, headers or {})
        self._client = HostedClient(route)
        # A provider's own entry for the base model comes first, since its prices may differ.
        name, entry = listing(f"{route.provider}/{base_model}" if base_model else model)
        self.price = price or listed_price(name, entry)
        self.facts = ModelFacts(
            name=model,
            hosted=True,
            context_tokens=entry.get("max_input_tokens"),
            reply_tokens=entry.get("max_output_tokens"),
        )

    def respond(self, request: ChatRequest, timeout_s: float, raw: RawReply | None = None) -> Any:
        """Return LiteLLM's response, or raise CallFailed if the provider sent an error."""
        raw = raw or RawReply()
        with self._billing_failures(raw):
            return self._client.respond(request, raw, _rounded(timeout_s))

    @contextlib.contextmanager
    def _billing_failures(self, raw: RawReply) -> Iterator[None]:
        try:
            yield
        except CallFailed as failure:
            bill = self._bill_for_failure(raw) or failure.fault.reply
            failure.fault = replace(failure.fault, reply=bill)
            raise

    def _bill_for_failure(self, raw: RawReply) -> ModelCall | None:
        """Return a record of the usage that a failed call reported, if that can be read."""
        with contextlib.suppress(TypeError, ValueError):
            response = self._litellm.ModelResponse(usage=self._litellm.Usage(**raw.get("usage")))
            usage = billed_usage(response.usage)
            return ModelCall(
                request={},
                prompt_tokens=usage.prompt_tokens,
                completion_tokens=usage.completion_tokens,
                usd=self._cost(response),
            )
        return None

    def _cost(self, response: Any) -> float:
        stated = stated_cost(response)
        return self.price.of_response(response, stated) if self.price else stated

    def complete(self, checkpoint: str, request: ChatRequest, timeout_s: float) -> ModelCall:
        raw = RawReply()
        response = self.respond(request, timeout_s, raw)
        call = self._client.record(request, response, raw)
        if call.prompt_tokens:
            call = call.changed(usd=self._cost(response))
        else:
            call = _with_estimated_usage(request, call).changed(usd=stated_cost(response))
        if fault := fault_in_reply(call):
            raise CallFailed(fault)
        return call


class EmbeddingProvider(HostedProvider):
    """Calls an embedding model behind an API."""

    def complete(self, checkpoint: str, request: ChatRequest, timeout_s: float) -> ModelCall:
        raw = RawReply()
        with self._billing_failures(raw):
            return self._client.embed(request, raw, _rounded(timeout_s))


def _with_estimated_usage(request: ChatRequest, call: ModelCall) -> ModelCall:
    """Estimate four characters to a token, so that caps hold for a server that reports no usage."""
    written = len(call.text) + len(call.reasoning) + len(str(call.tool_calls))
    estimate = min(written // 4, request.max_tokens or written)
    return call.changed(
        prompt_tokens=len(json.dumps([request.messages, request.tools])) // 4,
        completion_tokens=call.completion_tokens or estimate,
    )


class _LocalJob:
    """Carries one request through LiteLLM to the worker, and the tokens that were sampled back."""

    def __init__(self, server: Worker, job: Generate) -> None:
        self._server, self._job = server, job
        self.result: Generated | Exception | None = None

    def __deepcopy__(self, memo: object) -> "_LocalJob":
        return self

    def run(self) -> Generated:
        try:
            self.result = self._server.call(self._job, Generated)
        except Exception as error:
            self.result = error  # LiteLLM would disguise it as a connection error
            raise
        return self.result


@cache
def _register_local_provider() -> Any:
    litellm = load_litellm()

    class LocalHandler(litellm.CustomLLM):  # type: ignore[name-defined]
        def completion(self, *_: Any, optional_params: dict[str, Any], **__: Any) -> Any:
            done = optional_params["job"].run()
            message = {"content": done.text, "tool_calls": done.tool_calls or None}
            return litellm.ModelResponse(
                choices=[{"message": message, "finish_reason": done.finish_reason}],
                usage={
                    "prompt_tokens": len(done.sampled.prompt_ids),
                    "completion_tokens": len(done.sampled.completion_ids),
                },
            )

    litellm.custom_provider_map.append({"provider": _LOCAL, "custom_handler": LocalHandler()})
    litellm.utils.custom_llm_setup()
    return litellm


class LocalProvider:
    """Calls a checkpoint in the inference worker."""

    price = Price(0.0, 0.0)

    def __init__(self, server: Worker, weights: Callable[[str], Weights]) -> None:
        self._litellm = _register_local_provider()
        self._server, self._weights = server, weights

    def complete(self, checkpoint: str, request: ChatRequest, timeout_s: float) -> ModelCall:
        check_local_fields(request)
        job = _LocalJob(self._server, Generate(weights=self._weights(checkpoint), request=request))
        try:
            response = self._litellm.completion(
                model=f"{_LOCAL}/policy", messages=request.messages, job=job, max_retries=0
            )
        except Exception:
            if isinstance(job.result, Exception):
                raise job.result from None
            raise
        assert isinstance(job.result, Generated)
        return to_call(request, response).changed(
            sampled=job.result.sampled,
            served_by=job.result.served_by,
            compute_s=job.result.compute_s,
            logprobs=job.result.logprobs,
        )
