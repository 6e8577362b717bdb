"""Answers chat requests with a local checkpoint, one at a time, for exports."""

from pathlib import Path
from typing import Any

import llguidance
import llguidance.hf
import torch
from transformers import AutoTokenizer

from model_ops.jobs import stop_position
from model_ops.local.loading import load_model
from model_ops.local.prefill import feed
from model_ops.local.serving.dialect import (
    grammar,
    marked_if_thinking,
    prompt_tokens,
    split_tool_calls,
    stop_tokens,
)
from model_ops.local.serving.sampling import Sampler


def with_adapter(model: Any, adapter: Path) -> Any:
    """Apply the adapter as the inference worker does.

    In bf16 it stays separate, because folding it in would round its smaller changes away.
    """
    from peft import PeftModel

    adapted = PeftModel.from_pretrained(model, adapter, autocast_adapter_dtype=False)
    return adapted.merge_and_unload() if model.dtype == torch.float32 else adapted


class LocalModel:
    def __init__(
        self, source: Path | str, adapter: Path | None, precision: str | None = None
    ) -> None:
        self._tokenizer = AutoTokenizer.from_pretrained(source)
        self._model = load_model(source, precision)
        if adapter:
            self._model = with_adapter(self._model, adapter)
        self._stops = stop_tokens(self._tokenizer, self._model)
        vocabulary = self._model.config.get_text_config().vocab_size
        self._grammar_tokenizer = llguidance.hf.from_tokenizer(
            self._tokenizer, vocabulary, self._stops
        )

    def _text(self, tokens: list[int]) -> str:
        return self._tokenizer.decode([token for token in tokens if token not in self._stops])

    @torch.inference_mode()
    def _generate(self, prompt: list[int], request: dict[str, Any], sampler: Sampler) -> list[int]:
        """Generate a reply by hand.

        `generate` would use the model's defaults and sample otherwise.
        """
        written: list[int] = []
        cache, new = None, prompt
        while True:
            logits, cache = feed(self._model, new, cache)
            new = sampler.next_tokens(logits, written)
            for token in new:
                written.append(token)
                stop = stop_position(self._text(written), request.get("stop"))
                if (
                    token in self._stops
                    or stop is not None
                    or len(written) >= request["max_tokens"]
                ):
                    return written

    def __call__(self, request: dict[str, Any]) -> dict[str, Any]:
        prompt = prompt_tokens(self._tokenizer, request)
        rules = grammar(request)
        matcher = llguidance.LLMatcher(self._grammar_tokenizer, rules) if rules else None
        sampler = Sampler(request, prompt, matcher, self._stops)
        written = self._generate(prompt, request, sampler)
        text = self._text(written)
        cut = stop_position(text, request.get("stop"))
        stopped = written[-1] in self._stops or cut is not None
        text = text[:cut] if stopped else marked_if_thinking(self._tokenizer, text, prompt)
        text, calls = split_tool_calls(self._tokenizer, self._model.config, text, prompt, request)
        return {
            "text": text,
            "tool_calls": calls,
            "finish_reason": "tool_calls" if calls else "stop" if stopped else "length",
            "prompt_tokens": len(prompt),
            "completion_tokens": len(written),
            "logprobs": sampler.logprobs(written, self._text),
        }
