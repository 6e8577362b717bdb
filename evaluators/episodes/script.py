"""Defines the script of a replay: an episode in which the model's replies are given in advance.

A replay shows what a harness makes of a reply, such as the reference answer, without sampling it.
"""

from collections.abc import Sequence
from typing import Any

from archive.episodes import ModelCall
from archive.records import Record, ReplySource, content_id
from model_ops.jobs import ChatRequest


class Reply(Record):
    """Holds what the harness is told that the model said."""

    text: str = ""
    tool_calls: list[dict[str, Any]] = []
    finish_reason: str = "stop"
    source: ReplySource = "own"
    logprobs: list[dict[str, Any]] | None = None

    @classmethod
    def of(cls, call: ModelCall) -> "Reply":
        return cls(**call.model_dump(include=set(cls.model_fields)))

    def to(self, request: ChatRequest) -> ModelCall:
        """Return the record of a call that got this reply. It used no tokens."""
        call = ModelCall(request=request.model_dump(exclude_none=True), **dict(self))
        if request.logprobs and self.logprobs is None:  # A reply that was given is a certain one.
            token = {"token": self.text, "logprob": 0.0, "bytes": list(self.text.encode())}
            return call.changed(logprobs=[token | {"top_logprobs": [token]}])
        return call


def prompt_id(messages: list[dict[str, Any]]) -> str:
    return content_id(messages)


class Script(Record):
    """Gives the reply to each model call of an episode. Where that is None, the policy answers."""

    replies: list[Reply | None] = []  # in the order of the calls
    prompts: list[str] = []  # the ids of the prompts that they are for, if those are known
    afterwards: Reply | None = None  # for all further calls
    scored: bool = True

    @classmethod
    def for_calls(
        cls, calls: Sequence[ModelCall], replies: Sequence[Reply], afterwards: Reply | None = None
    ) -> "Script":
        """Give the first of an episode's calls these replies, and all others `afterwards`."""
        return cls(
            replies=[*replies, *[afterwards] * (len(calls) - len(replies))],
            prompts=[prompt_id(call.request["messages"]) for call in calls],
            afterwards=afterwards,
        )

    def reply(self, number: int, prompt: str, repeat: int) -> Reply | None:
        """Go by the prompt if it is known, since concurrent calls may come in another order.

        `repeat` counts the earlier calls with this prompt, and `number` all earlier calls.
        """
        alike = [place for place, known in enumerate(self.prompts) if known == prompt]
        place = alike[repeat] if repeat < len(alike) else number
        return self.replies[place] if place < len(self.replies) else self.afterwards

    @property
    def asks_the_model(self) -> bool:
        return None in (*self.replies, self.afterwards)
