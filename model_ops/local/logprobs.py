"""A model's log-probabilities for a known completion: the fingerprint of its weights."""

from typing import Any

import torch

from archive.episodes import Sampled
from model_ops.local.packing import pack_rows


@torch.inference_mode()
def completion_logprobs(model: Any, row: Sampled) -> list[float]:
    inputs = pack_rows([row.prompt_ids + row.completion_ids[:-1]], 0, model.device)
    logits = model(**inputs, logits_to_keep=len(row.completion_ids), use_cache=False).logits[0]
    targets = torch.tensor(row.completion_ids, device=logits.device)
    return logits.float().log_softmax(-1).gather(1, targets[:, None])[:, 0].tolist()
