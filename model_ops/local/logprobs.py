"""Computes a model's log-probabilities for a known completion, which fingerprint its weights."""

from typing import Any

import torch

from archive.episodes import Sampled
from model_ops.jobs import Probed
from model_ops.local.packing import is_packed, pack_rows
from model_ops.local.prefill import feed

_ROWS_AT_ONCE = 256  # of logits in fp32, which take 1 MB each with the largest vocabularies


def _completion_logits(model: Any, row: Sampled) -> torch.Tensor:
    tokens, count = row.prompt_ids + row.completion_ids[:-1], len(row.completion_ids)
    if is_packed(model):
        inputs = pack_rows([tokens], 0, model.device)
        return model(**inputs, logits_to_keep=count, use_cache=False).logits[0]
    logits, cache = feed(model, row.prompt_ids, None)
    parts = [logits[None]]
    for start in range(len(row.prompt_ids), len(tokens), _ROWS_AT_ONCE):
        chunk = torch.tensor([tokens[start : start + _ROWS_AT_ONCE]], device=model.device)
        parts.append(model(chunk, cache=cache, use_cache=True).logits[0])
    return torch.cat(parts)


@torch.inference_mode()
def probe(model: Any, row: Sampled) -> Probed:
    logits = _completion_logits(model, row)
    targets = torch.tensor(row.completion_ids, device=logits.device)
    chosen, likeliest = [], []
    for part, tokens in zip(logits.split(_ROWS_AT_ONCE), targets.split(_ROWS_AT_ONCE), strict=True):
        logprobs = part.float().log_softmax(-1)
        chosen += logprobs.gather(1, tokens[:, None])[:, 0].tolist()
        likeliest += logprobs.amax(-1).tolist()
    return Probed(logprobs=chosen, likeliest=likeliest)
