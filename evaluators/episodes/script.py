"""Defines the script of a replay: an episode in which the model's replies are given in advance.

A replay shows what a harness makes of a reply, such as the reference answer, without sampling it.
"""

from typing import Any

from archive.episodes import ModelCall
from archive.records import Record, ReplySource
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


class Script(Record):
    """Gives the reply to each model call of an episode. Where that is None, the policy answers."""

    replies: list[Reply | None] = []  # in the order of the calls
    afterwards: Reply | None = None  # for all further calls
    scored: bool = True

    def reply(self, number: int) -> Reply | None:
        return self.replies[number] if number < len(self.replies) else self.afterwards

    @property
    def asks_the_model(self) -> bool:
        return None in (*self.replies, self.afterwards)
