"""Computes a model's log-probabilities for a known completion, which fingerprint its weights."""

from typing import Any

import torch

from archive.episodes import Sampled
from model_ops.jobs import Probed
from model_ops.local.packing import is_packed, pack_rows


@torch.inference_mode()
def probe(model: Any, row: Sampled) -> Probed:
    inputs = pack_rows([row.prompt_ids + row.completion_ids[:-1]], 0, model.device)
    if not is_packed(model):
        del inputs["layout"]
    logits = model(**inputs, logits_to_keep=len(row.completion_ids), use_cache=False).logits[0]
    logprobs = logits.float().log_softmax(-1)
    targets = torch.tensor(row.completion_ids, device=logits.device)
    return Probed(
        logprobs=logprobs.gather(1, targets[:, None])[:, 0].tolist(),
        likeliest=logprobs.max(-1).values.tolist(),
    )
