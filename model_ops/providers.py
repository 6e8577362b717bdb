"""The two kinds of policy, both called through LiteLLM: a hosted model and the local engine."""

import json
import math
import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any, Protocol

from archive.episodes import ModelCall
from archive.errors import InputError
from model_ops.facts import ModelFacts
from model_ops.jobs import ChatRequest, Generate, Generated, Weights
from model_ops.worker import Worker

_LOCAL = "coevo_local"


@cache
def load_litellm() -> Any:
    """Import LiteLLM without its download of a price list or its reading of `.env`."""
    os.environ.setdefault("LITELLM_LOCAL_MODEL_COST_MAP", "True")
    os.environ.setdefault("LITELLM_MODE", "PRODUCTION")
    import litellm

    litellm.suppress_debug_info = True
    return litellm


@dataclass(frozen=True)
class Price:
    """US dollars for one token."""

    prompt: float
    completion: float

    def of(self, prompt_tokens: int, completion_tokens: int) -> float:
        return self.prompt * prompt_tokens + self.completion * completion_tokens


class Provider(Protocol):
    @property
    def price(self) -> Price | None: ...

    def complete(self, checkpoint: str, request: ChatRequest, timeout_s: float) -> ModelCall: ...


def _storable(text: str | None) -> str:
    return (text or "").encode(errors="replace").decode()  # JSON lets lone surrogates through


def to_call(request: ChatRequest, response: Any) -> ModelCall:
    choice, usage = response.choices[0], getattr(response, "usage", None)
    return ModelCall(
        request=request.model_dump(exclude_none=True),
        text=_storable(choice.message.content),
        reasoning=_storable(getattr(choice.message, "reasoning_content", None)),
        tool_calls=[call.model_dump(exclude_none=True) for call in choice.message.tool_calls or []],
        finish_reason=choice.finish_reason or "stop",
        prompt_tokens=(usage and usage.prompt_tokens) or 0,
        completion_tokens=(usage and usage.completion_tokens) or 0,
    )


def _rounded(timeout_s: float) -> float | None:
    """LiteLLM keeps a client, with its connections, for each timeout that it is given."""
    if timeout_s == math.inf:
        return None
    return timeout_s if timeout_s < 30 else 30 * math.ceil(timeout_s / 30)


class HostedProvider:
    def __init__(self, model: str, api_base: str | None, price: Price | None) -> None:
        self._litellm = load_litellm()
        self._options: dict[str, Any] = {"model": model, "api_base": api_base}
        try:
            provider = self._litellm.get_llm_provider(model, api_base=api_base)[1]
        except self._litellm.BadRequestError as error:
            raise InputError(
                f'LiteLLM does not know who serves the model "{model}". Put the provider first, '
                f'as in "openai/{model}" for any OpenAI-compatible server. To run a hub model '
                "here, set checkpoint in place of model."
            ) from error
        if api_base and provider == "openai" and not os.environ.get("OPENAI_API_KEY"):
            self._options["api_key"] = "none"  # the client insists on one; local servers do not
        listed = self._litellm.model_cost
        entry = listed.get(model) or listed.get(model.partition("/")[2]) or {}
        self.price = price or self._listed_price(entry)
        self.facts = ModelFacts(
            name=model,
            hosted=True,
            context_tokens=entry.get("max_input_tokens"),
            reply_tokens=entry.get("max_output_tokens"),
        )

    def _listed_price(self, entry: dict[str, Any]) -> Price | None:
        rates = entry.get("input_cost_per_token"), entry.get("output_cost_per_token")
        # The list has zeros where it means "unknown".
        return Price(rates[0], rates[1]) if rates[0] and rates[1] else None

    def respond(self, request: ChatRequest, timeout_s: float, **more: Any) -> Any:
        fields = request.model_dump(exclude_none=True, exclude={"structured_outputs"}) | more
        # Retries are the gateway's alone: nested ones would multiply the timeout.
        return self._litellm.completion(
            **self._options, **fields, timeout=_rounded(timeout_s), max_retries=0, drop_params=True
        )

    def complete(self, checkpoint: str, request: ChatRequest, timeout_s: float) -> ModelCall:
        call = to_call(request, self.respond(request, timeout_s))
        if call.prompt_tokens:
            return call
        # A server that reports no usage must not make a budget of tokens endless.
        written = len(call.text) + len(call.reasoning) + len(str(call.tool_calls))
        return call.changed(
            prompt_tokens=len(json.dumps([request.messages, request.tools])) // 4,
            completion_tokens=min(written // 4, request.max_tokens or written),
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

    class LocalEngine(litellm.CustomLLM):  # type: ignore[name-defined]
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

    litellm.custom_provider_map.append({"provider": _LOCAL, "custom_handler": LocalEngine()})
    litellm.utils.custom_llm_setup()
    return litellm


class LocalProvider:
    price = Price(0.0, 0.0)

    def __init__(self, server: Worker, weights: Callable[[str], Weights]) -> None:
        self._litellm = _register_local_provider()
        self._server, self._weights = server, weights

    def complete(self, checkpoint: str, request: ChatRequest, timeout_s: float) -> ModelCall:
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
        )
