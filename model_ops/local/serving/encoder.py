"""Computes sentence embeddings with a sentence-transformers model folder.

This file is copied into exports, and so imports nothing from coevo.
"""

import json
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModel, AutoTokenizer

_BATCH = 64
_MAX_TOKENS = 256


class Encoder:
    def __init__(self, folder: Path, device: Any = "cpu") -> None:
        self._tokenizer = AutoTokenizer.from_pretrained(folder)
        self._model = AutoModel.from_pretrained(folder, dtype=torch.float32).to(device).eval()
        pooling = folder / "1_Pooling" / "config.json"
        settings = json.loads(pooling.read_text()) if pooling.exists() else {}
        self._first_token_only = settings.get("pooling_mode_cls_token", False)

    @torch.inference_mode()
    def __call__(self, texts: list[str]) -> Any:
        """Return a float32 array with one unit-length row for each text."""
        rows = []
        for start in range(0, len(texts), _BATCH):
            inputs = self._tokenizer(
                texts[start : start + _BATCH],
                padding=True,
                truncation=True,
                max_length=_MAX_TOKENS,
                return_tensors="pt",
            ).to(self._model.device)
            hidden = self._model(**inputs).last_hidden_state
            mask = inputs["attention_mask"][..., None]
            rows.append(hidden[:, 0] if self._first_token_only else (hidden * mask).sum(1))
        return torch.nn.functional.normalize(torch.cat(rows), dim=-1).cpu().numpy()
