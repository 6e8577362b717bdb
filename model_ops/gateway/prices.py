"""Computes what a reply cost, and the most that one can cost."""

import math
import re
from dataclasses import dataclass
from typing import Any

from model_ops.gateway.litellm_client import load_litellm

# Batch, flex and priority rates have further suffixes. coevo asks for none of those tiers.
_RATE = re.compile(
    r"(?:(?P<output>output_cost_per_(?:reasoning_)?token)|input_cost_per_token|"
    r"cache_creation_input_token_cost(?:_above_\d+hr)?)(?:_above_(?P<thousands>\d+)k_tokens)?"
)
_COST_HEADER = "llm_provider-x-litellm-response-cost"


@dataclass(frozen=True)
class Price:
    """Holds a model's prices, in US dollars for one token."""

    prompt: float
    completion: float

    def of(self, prompt_tokens: int, completion_tokens: int) -> float:
        return self.prompt * prompt_tokens + self.completion * completion_tokens

    def at_most(self, prompt_tokens: int, completion_tokens: int) -> float:
        """Return the cost at the highest rates that can apply to a prompt of this length."""
        return self.of(prompt_tokens, completion_tokens)

    def of_response(self, response: Any, stated: float) -> float:
        """Return the cost of LiteLLM's response, and no less than the provider `stated`."""
        usage = billed_usage(response.usage)
        return max(self.of(usage.prompt_tokens, usage.completion_tokens), stated)


@dataclass(frozen=True)
class ListedPrice(Price):
    """Prices calls from LiteLLM's list, with its rates for caching, reasoning and long prompts."""

    name: str
    entry: dict[str, Any]

    def at_most(self, prompt_tokens: int, completion_tokens: int) -> float:
        tiers = self.entry.get("tiered_pricing") or []
        reached = [tier for tier in tiers if tier.get("range", [0])[0] <= prompt_tokens]
        prompt, completion = self.prompt, self.completion
        for field, rate in (item for rates in [self.entry, *reached] for item in rates.items()):
            match = _RATE.fullmatch(field)
            if not match or not rate or 1000 * int(match["thousands"] or 0) > prompt_tokens:
                continue
            if match["output"]:
                completion = max(completion, rate)
            else:
                prompt = max(prompt, rate)
        return Price(prompt, completion).of(prompt_tokens, completion_tokens)

    def of_response(self, response: Any, stated: float) -> float:
        if stated:
            return stated
        usage = billed_usage(response.usage)
        try:
            parts = load_litellm().cost_per_token(
                model=self.name,
                custom_llm_provider=self.entry.get("litellm_provider"),
                prompt_tokens=usage.prompt_tokens,
                completion_tokens=usage.completion_tokens,
                usage_object=usage,
                service_tier=getattr(response, "service_tier", None),
            )
        except Exception:  # it raises a plain Exception for an entry that it cannot resolve
            parts = ()
        # The reply has been paid for, so where the calculator has no answer, the bill errs high.
        return sum(parts) or self.at_most(usage.prompt_tokens, usage.completion_tokens)


def listing(model: str) -> tuple[str, dict[str, Any]]:
    """Return the model's name in LiteLLM's list, and its entry, which is empty if it has none."""
    listed = load_litellm().model_cost
    name = model if model in listed else model.partition("/")[2]
    return name, listed.get(name) or {}


def listed_price(name: str, entry: dict[str, Any]) -> ListedPrice | None:
    for rates in [entry, *(entry.get("tiered_pricing") or [])]:
        prompt, completion = rates.get("input_cost_per_token"), rates.get("output_cost_per_token")
        # The list has zeros where it means "unknown", except for an embedder's output.
        if prompt and (completion or entry.get("mode") == "embedding"):
            return ListedPrice(prompt, completion or 0.0, name, entry)
    return None


def billed_usage(usage: Any) -> Any:
    """Return LiteLLM's usage, with every token counted once in the prompt or in the completion.

    OpenAI counts reasoning inside `completion_tokens` and the cache inside `prompt_tokens`. Other
    providers leave them out, which shows in `total_tokens`, or in a part larger than its whole.
    """
    if usage is None:
        return load_litellm().Usage()
    prompt, completion = usage.prompt_tokens, usage.completion_tokens
    read, written = usage.prompt_tokens_details, usage.completion_tokens_details
    reasoning = getattr(written, "reasoning_tokens", None) or 0
    cached = sum(getattr(read, part, None) or 0 for part in ("cached_tokens", "cache_write_tokens"))
    uncounted = max(usage.total_tokens - prompt - completion, 0) if prompt else 0
    if cached > prompt or (uncounted == cached and uncounted != reasoning):
        prompt, uncounted = prompt + cached, max(uncounted - cached, 0)
    completion += uncounted
    if reasoning > completion:
        completion += reasoning
    billed = usage.model_copy(deep=True)
    billed.prompt_tokens, billed.completion_tokens = prompt, completion
    billed.total_tokens = prompt + completion
    if written and completion != usage.completion_tokens:
        # LiteLLM's calculator bills only the parts that are itemised, so they have to add up.
        billed.completion_tokens_details.text_tokens = completion - reasoning
    return billed


def stated_cost(response: Any) -> float:
    """Return the dollars that the provider says it charged, or zero if it does not say."""
    usage = getattr(response, "usage", None)
    headers = response._hidden_params.get("additional_headers") or {}
    cost = _dollars(getattr(usage, "cost", None)) or _dollars(headers.get(_COST_HEADER))
    details = getattr(usage, "cost_details", None)
    # With the user's own upstream key, OpenRouter's cost is only its fee.
    if getattr(usage, "is_byok", False) and isinstance(details, dict):
        cost += _dollars(details.get("upstream_inference_cost"))
    return cost


def _dollars(value: Any) -> float:
    try:
        amount = float(value)
    except (TypeError, ValueError):
        return 0.0
    return amount if 0 < amount < math.inf else 0.0
