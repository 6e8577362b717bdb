"""Chooses a reply's tokens as its request asks, in the inference worker and in an export."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch

_IMPOSSIBLE = -9999.0  # OpenAI's log-probability for it, since JSON has no infinity


def for_sampling(logits: torch.Tensor) -> torch.Tensor:
    """Return the logits in fp32, where they are sampled from.

    That is their own device, except for MPS, which has no float64 and shares the CPU's memory.
    """
    return (logits.cpu() if logits.device.type == "mps" else logits).float()


def _argmax(logits: torch.Tensor) -> Any:
    """On a CPU, numpy's is several times faster than torch's."""
    return logits.numpy().argmax(-1) if logits.device.type == "cpu" else logits.argmax(-1)


class Likeliest(NamedTuple):
    token: int
    logprob: float


def likeliest_of(logits: torch.Tensor) -> list[Likeliest]:
    """Return each row's likeliest token, so that a GPU is waited for once and not for each row."""
    logprobs = logits.amax(-1) - logits.logsumexp(-1)
    return list(map(Likeliest, _argmax(logits).tolist(), logprobs.tolist()))


def _nucleus(weights: torch.Tensor, top_p: float) -> torch.Tensor:
    """Return, in order of id, the fewest tokens whose probabilities add up to `top_p`.

    Tokens below the floor cannot add up to 1 - top_p between them, so only the rest are sorted.
    """
    floor = (1 - top_p) / len(weights) / 2
    candidates = (weights >= floor).nonzero()[:, 0]
    ordered, order = weights[candidates].sort(descending=True, stable=True)
    return candidates[order[ordered.cumsum(0) - ordered < top_p]].sort().values


def _pick(weights: torch.Tensor, random: torch.Generator) -> torch.Tensor:
    """The random number comes from the CPU, so that a seed means the same on every device."""
    cumulative = weights.double().cumsum(0)
    point = cumulative[-1:] * float(torch.rand(1, generator=random, dtype=torch.double))
    return torch.searchsorted(cumulative, point, right=True)


def _is_greedy(request: dict[str, Any]) -> bool:
    return (request.get("temperature") or 0) < 1e-4


def draw(logits: torch.Tensor, request: dict[str, Any], random: torch.Generator) -> int:
    """Sample a token, or take the likeliest one if there is no temperature."""
    if _is_greedy(request):
        return int(_argmax(logits))
    temperature, top_p = request["temperature"], request.get("top_p")
    weights, extra = torch.softmax(logits / temperature, dim=-1), request.get("extra_body") or {}
    if min_p := extra.get("min_p"):
        weights.masked_fill_(weights < min_p * weights.max(), 0)
    if 0 < extra.get("top_k", 0) < len(weights):
        weights.masked_fill_(weights < weights.topk(extra["top_k"]).values[-1], 0)
    if top_p is None or top_p >= 1:
        return int(_pick(weights, random))
    tokens = _nucleus(weights / weights.sum() if extra else weights, top_p)
    return int(tokens[_pick(weights[tokens], random)])


def _counts(tokens: list[int], logits: torch.Tensor) -> torch.Tensor:
    """Return how often each token of the vocabulary occurs, on the logits' device."""
    ids = torch.tensor(tokens, device=logits.device)
    return torch.zeros_like(logits).index_add_(0, ids, logits.new_ones(len(tokens)))


class Sampler:
    """Applies one request's penalties, bias, grammar and temperature."""

    def __init__(
        self, request: dict[str, Any], prompt: list[int], matcher: Any, stops: list[int]
    ) -> None:
        self._request, self._prompt, self._matcher, self._stops = request, prompt, matcher, stops
        self._random = torch.Generator().manual_seed(request.get("seed") or 0)
        # By position: the drawn token's log-probability, and those of the likeliest tokens.
        self._logprobs: dict[int, tuple[float, list[tuple[int, float]]]] = {}

    def next_tokens(
        self, logits: torch.Tensor, written: list[int], argmax: int | None = None
    ) -> list[int]:
        """Return a sampled token, followed by any tokens that the grammar then forces.

        A caller that already knows the logits' `argmax` saves a greedy request from finding it.
        """
        given = for_sampling(logits)
        logits = self._constrained(self._penalised(given, written))
        if argmax is not None and logits is given and _is_greedy(self._request):
            token = argmax
        else:
            token = draw(logits, self._request, self._random)
        if self._request.get("logprobs"):
            logprobs = logits.log_softmax(0).clamp(min=_IMPOSSIBLE)
            values, tokens = logprobs.topk(self._request.get("top_logprobs") or 0)
            likeliest = list(zip(tokens.tolist(), values.tolist(), strict=True))
            self._logprobs[len(written)] = float(logprobs[token]), likeliest
        return self._with_forced(token)

    def _with_forced(self, token: int) -> list[int]:
        """Fixed choices cost one forward pass wherever they diverge, however long they are."""
        matcher = self._matcher
        if matcher is None or token in self._stops:
            return [token]
        matcher.consume_token(token)
        forced = matcher.compute_ff_tokens()
        matcher.consume_tokens(forced)
        ending = self._stops[:1] if matcher.is_stopped() else []
        return [token, *forced, *ending]

    def logprobs(self, written: list[int], decode: Callable[[list[int]], str]) -> Any:
        """Return the reply's log-probabilities in OpenAI's form, or None if none were asked for."""
        if not self._request.get("logprobs"):
            return None

        def entry(token: int, logprob: float) -> dict[str, Any]:
            text = decode([token])
            return {"token": text, "logprob": logprob, "bytes": list(text.encode())}

        entries = []
        for position, token in enumerate(written):
            if token not in self._stops:
                logprob, likeliest = self._logprobs.get(position, (0.0, [(token, 0.0)]))  # forced
                top = [entry(*one) for one in likeliest[: self._request.get("top_logprobs") or 0]]
                entries.append(entry(token, logprob) | {"top_logprobs": top})
        return entries

    def _penalised(self, logits: torch.Tensor, written: list[int]) -> torch.Tensor:
        request = self._request
        if penalty := (request.get("extra_body") or {}).get("repetition_penalty"):
            seen = _counts(self._prompt + written, logits) > 0
            lowered = torch.where(logits > 0, logits / penalty, logits * penalty)
            logits = torch.where(seen, lowered, logits)
        frequency = request.get("frequency_penalty") or 0.0
        presence = request.get("presence_penalty") or 0.0
        if written and (frequency or presence):
            counts = _counts(written, logits)
            logits = logits - frequency * counts - presence * (counts > 0)
        if bias := request.get("logit_bias"):
            tokens = torch.tensor([int(token) for token in bias], device=logits.device)
            logits = logits.index_add(0, tokens, torch.tensor([*bias.values()]).to(logits))
        return logits

    def _constrained(self, logits: torch.Tensor) -> torch.Tensor:
        if self._matcher is None:
            return logits
        allowed = torch.frombuffer(bytearray(self._matcher.compute_logit_bias()), dtype=torch.uint8)
        return logits.masked_fill(allowed[: logits.shape[-1]].to(logits.device) == 0, -torch.inf)
