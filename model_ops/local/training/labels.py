"""Lays training rows out for the model, with the prompts masked."""

import os
from typing import Any

import torch

from archive.episodes import Sampled
from model_ops.local.packing import is_packed, pack_rows

IGNORED = -100


def labelled(row: Sampled) -> dict[str, list[int]]:
    """The prompt is masked. The completion ends with the stop token that was sampled."""
    return {
        "input_ids": row.prompt_ids + row.completion_ids,
        "labels": [IGNORED] * len(row.prompt_ids) + row.completion_ids,
    }


def collate(rows: list[dict[str, list[int]]], device: Any = "cpu") -> dict[str, Any]:
    """One flat row, holding the prompts' common start once."""
    # Each row keeps at least its last prompt token, which predicts its first label.
    prompts = [row["input_ids"][: row["labels"].count(IGNORED) - 1] for row in rows]
    shared = len(os.path.commonprefix(prompts))  # noqa: RUF071
    labels = [IGNORED] * shared + [label for row in rows for label in row["labels"][shared:]]
    inputs = pack_rows([row["input_ids"] for row in rows], shared, device)
    return inputs | {"labels": torch.tensor([labels], device=device)}


def parts_of(model: Any, rows: list[dict[str, list[int]]]) -> list[dict[str, Any]]:
    """What to pass through the model: all of them at once, if it can take that."""
    if is_packed(model):
        return [collate(rows, model.device)]
    return [{k: torch.tensor([v], device=model.device) for k, v in row.items()} for row in rows]


def labelled_logits(
    model: Any, labels: torch.Tensor, **inputs: Any
) -> tuple[torch.Tensor, torch.Tensor]:
    """Only where there is a label, and those labels. On a CPU, TRL's fused head is far slower."""
    at = (labels[0] != IGNORED).nonzero()[:, 0]
    logits = model(**inputs, logits_to_keep=at - 1, use_cache=False).logits[0]
    return logits.float(), labels[0, at]
