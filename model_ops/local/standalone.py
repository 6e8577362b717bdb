"""Answers chat requests with a local checkpoint, one at a time, for exports."""

from pathlib import Path
from typing import Any

import llguidance
import llguidance.hf
import torch
from transformers import AutoTokenizer, GenerationConfig

from model_ops.local.dialect import (
    constrained,
    grammar,
    prompt_tokens,
    split_tool_calls,
    stop_position,
    stop_tokens,
)
from model_ops.local.loading import load_model


class LocalModel:
    def __init__(self, source: Path | str, adapter: Path | None) -> None:
        self._tokenizer, self._model = AutoTokenizer.from_pretrained(source), load_model(source)
        if adapter:
            from peft import PeftModel

            self._model = PeftModel.from_pretrained(self._model, adapter).merge_and_unload()
        self._stops = stop_tokens(self._tokenizer, self._model)
        # The campaign sampled without the model's own defaults, such as a repetition penalty.
        self._model.generation_config = GenerationConfig(
            eos_token_id=self._stops, pad_token_id=self._stops[0]
        )
        vocabulary = self._model.config.get_text_config().vocab_size
        self._grammar_tokenizer = llguidance.hf.from_tokenizer(
            self._tokenizer, vocabulary, self._stops
        )

    def _constraints(self, request: dict[str, Any], start: int) -> list[Any]:
        if (rules := grammar(request)) is None:
            return []
        matcher = llguidance.LLMatcher(self._grammar_tokenizer, rules)

        def constrain(tokens: torch.Tensor, logits: torch.Tensor) -> torch.Tensor:
            if tokens.shape[1] > start:
                matcher.consume_token(int(tokens[0, -1]))
            return constrained(logits, matcher)

        return [constrain]

    def __call__(self, request: dict[str, Any]) -> dict[str, Any]:
        prompt = prompt_tokens(self._tokenizer, request)
        tokens = torch.tensor([prompt], device=self._model.device)
        sampling: dict[str, Any] = {"do_sample": False}
        if temperature := request.get("temperature"):
            top_p = request.get("top_p") or 1.0
            sampling = {"do_sample": True, "temperature": temperature, "top_p": top_p, "top_k": 0}
        written = self._model.generate(
            tokens,
            attention_mask=torch.ones_like(tokens),
            max_new_tokens=request["max_tokens"],
            logits_processor=self._constraints(request, len(prompt)),
            **sampling,
        )[0, len(prompt) :].tolist()
        text = self._tokenizer.decode([token for token in written if token not in self._stops])
        cut = stop_position(text, request.get("stop"))
        text, calls = split_tool_calls(text[:cut]) if request.get("tools") else (text[:cut], [])
        stopped = written[-1] in self._stops or cut is not None
        return {
            "text": text,
            "tool_calls": calls,
            "finish_reason": "tool_calls" if calls else "stop" if stopped else "length",
            "prompt_tokens": len(prompt),
            "completion_tokens": len(written),
        }
