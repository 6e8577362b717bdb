"""Lays training rows out for the model, with the prompts masked."""

import os
from typing import Any

import torch

from archive.episodes import Sampled
from model_ops.local.packing import is_packed, pack_rows

IGNORED = -100


def labelled(row: Sampled) -> dict[str, list[int]]:
    """Return the row's ids and labels, with the prompt masked and the sampled stop token kept."""
    return {
        "input_ids": row.prompt_ids + row.completion_ids,
        "labels": [IGNORED] * len(row.prompt_ids) + row.completion_ids,
    }


def collate(rows: list[dict[str, list[int]]], device: Any = "cpu") -> dict[str, Any]:
    """Pack the rows into one flat row that holds the prompts' common prefix once."""
    # Each row keeps at least its last prompt token, which predicts its first label.
    prompts = [row["input_ids"][: row["labels"].count(IGNORED) - 1] for row in rows]
    shared = len(os.path.commonprefix(prompts))  # noqa: RUF071
    labels = [IGNORED] * shared + [label for row in rows for label in row["labels"][shared:]]
    inputs = pack_rows([row["input_ids"] for row in rows], shared, device)
    return inputs | {"labels": torch.tensor([labels], device=device)}


def parts_of(model: Any, rows: list[dict[str, list[int]]]) -> list[dict[str, Any]]:
    """Return the inputs of each forward pass: one for all rows if the model allows packing."""
    if is_packed(model):
        return [collate(rows, model.device)]
    return [{k: torch.tensor([v], device=model.device) for k, v in row.items()} for row in rows]


def labelled_logits(
    model: Any, labels: torch.Tensor, **inputs: Any
) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the logits at labelled positions only, and their labels.

    TRL's fused head is not used, because it is far slower on a CPU.
    """
    positions = (labels[0] != IGNORED).nonzero()[:, 0]
    logits = model(**inputs, logits_to_keep=positions - 1, use_cache=False).logits[0]
    return logits.float(), labels[0, positions]
