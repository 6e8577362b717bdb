"""Tracks one request while its reply is being generated."""

from typing import Literal

import torch

from archive.episodes import Sampled
from model_ops.jobs import ChatRequest, Generated, RequestRefused, stop_position
from model_ops.local.serving.chat import ChatFormat
from model_ops.local.serving.prefix_cache import Node
from model_ops.local.serving.sampling import Likeliest, Sampler


class Sequence:
    def __init__(self, request: ChatRequest, chat: ChatFormat, context: int) -> None:
        self.prompt = chat.prompt(request)
        if len(self.prompt) >= context:
            raise RequestRefused(
                f"The prompt has {len(self.prompt):,} tokens, and the model's context holds "
                f"{context:,}."
            )
        self.max_tokens = min(request.max_tokens or context, context - len(self.prompt))
        self.completion: list[int] = []
        self.compute_s = self._logprob = 0.0
        self.path: list[Node] = []
        self.slots = torch.empty(0, dtype=torch.long)
        self.finish_reason: Literal["stop", "length"] | None = None
        self._request, self._chat = request, chat
        self._fields = request.model_dump(exclude={"messages"})
        self._sampler = Sampler(self._fields, self.prompt, chat.matcher(request), chat.stop_ids)

    def sample(self, logits: torch.Tensor, likeliest: Likeliest | None = None) -> None:
        argmax = likeliest.token if likeliest else None
        tokens = self._sampler.next_tokens(logits, self.completion, argmax)
        if likeliest and tokens[0] == likeliest.token:
            self._logprob += likeliest.logprob
        else:
            self._logprob += float(logits[tokens[0]] - logits.logsumexp(0))
        for written in tokens:
            self.completion.append(written)
            stopped = self._request.stop and self._stop_at() is not None
            if stopped or written in self._chat.stop_ids:
                self.finish_reason = "stop"
            elif len(self.completion) >= self.max_tokens:
                self.finish_reason = "length"
            if self.finish_reason:
                break

    def _stop_at(self) -> int | None:
        return stop_position(self._chat.text(self.completion), self._request.stop)

    def result(self, served_by: str) -> Generated:
        assert self.finish_reason is not None
        text = self._chat.text(self.completion)[: self._stop_at()]
        if self.finish_reason == "length":
            text = self._chat.marked_if_thinking(text, self.prompt)
        text, calls = self._chat.tool_calls(text, self.prompt, self._fields)
        return Generated(
            text=text,
            tool_calls=calls,
            finish_reason="tool_calls" if calls else self.finish_reason,
            sampled=Sampled(
                prompt_ids=self.prompt, completion_ids=self.completion, logprob=self._logprob
            ),
            served_by=served_by,
            compute_s=self.compute_s,
            logprobs=self._sampler.logprobs(self.completion, self._chat.text),
        )
