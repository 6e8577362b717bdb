"""Calls a proposer model through the gateway, so that it is metered like any other model."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from archive.dialogue import Dialogue
from archive.episodes import ModelCall
from archive.errors import AttemptFailed, Stopped
from archive.records import Attempt, ProposerStep, Turn
from model_ops.gateway.gateway import Gateway, Outage
from model_ops.gateway.reasoning import with_reasoning
from model_ops.jobs import ChatRequest, RequestRefused

R = TypeVar("R")
MOST_SHRINKS = 6  # of one request that is refused as too long
_NO_TOOLS = re.compile(r"tool|function|thought.signature|reasoning.content|thinking", re.IGNORECASE)
_TOO_LONG = re.compile(r"context|too (long|large)|token limit|too many tokens", re.IGNORECASE)
_STATED_CONTEXT = re.compile(r"context (?:length|window|size) (?:is |of |\()(\d[\d,]{3,})")
_SLACK = 400  # tokens, for the chat template and the message that asks for a repair


class PromptTooLong(AttemptFailed):
    """Signals that the request does not fit in the proposer model's context."""


class ToolsRefused(AttemptFailed):
    """Signals that the model takes no tools, or no history of tool calls in the usual form."""


@dataclass
class ProposerModel:
    """Holds one proposer model, and what is known of how much text it can take."""

    name: str
    gateway: Gateway
    context_tokens: int | None
    max_tokens: int
    temperature: float | None
    calls_tools: bool = True
    _brief_cap: int | None = None

    @property
    def echo_tokens(self) -> int:
        """Return the tokens set aside for showing the model a reply that it has to repair."""
        return min(self.max_tokens, (self.context_tokens or 8 * self.max_tokens) // 8)

    @property
    def brief_tokens(self) -> int | None:
        """Return the most tokens that a brief may have, or None if no limit is known."""
        if self.context_tokens is None:
            return self._brief_cap
        room = max(self.context_tokens - self.max_tokens - self.echo_tokens - _SLACK, 1)
        return min(room, self._brief_cap or room)

    def ask_for_less(self, refusal: str, brief_tokens: int) -> None:
        """Lower the limits after a request was refused as too long.

        That happens if the model's context is not known, or if text takes more tokens than was
        estimated.
        """
        stated = _STATED_CONTEXT.search(refusal)
        context = int(stated[1].replace(",", "")) if stated else None
        if context and context < (self.context_tokens or math.inf):
            self.context_tokens, self.max_tokens = context, min(self.max_tokens, context // 4)
        elif self.max_tokens > brief_tokens:
            self.max_tokens //= 2
        else:
            self._brief_cap = brief_tokens * 2 // 3

    def complete(
        self,
        messages: list[dict[str, Any]],
        seed: int,
        tools: list[dict[str, Any]] | None = None,
        steps: Sequence[ProposerStep] = (),
    ) -> ModelCall:
        """Return the model's reply. It gets back its own reasoning state from the earlier steps."""
        own = [step.reasoning_state for step in steps if step.author == self.name]
        request = ChatRequest(
            messages=messages,
            max_tokens=self.max_tokens,
            temperature=self.temperature,
            seed=seed,
            tools=tools,
        )
        try:
            return self.gateway.complete(self.name, with_reasoning(request, [*filter(None, own)]))
        except Outage as error:
            raise AttemptFailed(f"The proposer {self.name} kept failing: {error}") from None
        except RequestRefused as error:
            failure = AttemptFailed
            if _TOO_LONG.search(str(error)):
                failure = PromptTooLong
            elif tools and _NO_TOOLS.search(str(error)):
                failure = ToolsRefused
            raise failure(f"The proposer {self.name} refused the request: {error}") from None

    def ask(self, dialogue: Dialogue, texts: list[str], seed: int) -> Turn:
        call = self.complete(dialogue.ask(self.name, *texts).sent, seed)
        # LiteLLM cuts a reply at its first </think>, even one in a draft's code. Undo that.
        reply = f"<think>{call.reasoning}</think>{call.text}" if call.reasoning else call.text
        return dialogue.amend(
            reply=reply,
            finish_reason=call.finish_reason,
            tokens=call.prompt_tokens + call.completion_tokens,
            usd=call.usd,
        )


def with_any_model(
    models: list[ProposerModel],
    attempt: Attempt,
    warn: Callable[[str], None],
    ask: Callable[[ProposerModel], R],
) -> R:
    """Ask the model that this attempt rotates to, and fall back to the next if it is down."""
    first = attempt.number % len(models)
    *earlier, last = models[first:] + models[:first]
    for model in earlier:
        try:
            return ask(model)
        except Stopped as error:
            if not error.by_a_provider:
                raise
            warn(f"The proposer {model.name} was down or refused its key, so another stood in.")
    return ask(last)
