"""Defines the objects that a harness is given. They only pass messages to the broker."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

Ask = Callable[[dict[str, Any]], Any]


@dataclass
class Task:
    prompt: str
    inputs: dict[str, Any]


@dataclass
class Example:
    prompt: str
    answer: str


@dataclass
class Entry:
    key: str
    value: str
    source: str
    scope: str
    time: int  # the turn in which it was written, from 0


@dataclass
class Memory:
    _ask: Ask

    def write(self, key: str, value: str, *, source: str, scope: str = "scenario") -> None:
        if not all(isinstance(text, str) for text in (key, value, source)):
            raise TypeError("a memory's key, value and source are each a str")
        if scope not in ("turn", "scenario"):
            raise ValueError('a memory\'s scope is "turn" or "scenario"')
        entry = {"key": key, "value": value, "source": source, "scope": scope}
        self._ask({"kind": "memory", "action": "write", **entry})

    def read(self) -> list[Entry]:
        return [Entry(**entry) for entry in self._ask({"kind": "memory", "action": "read"})]

    def forget(self, key: str) -> None:
        self._ask({"kind": "memory", "action": "forget", "key": key})


@dataclass
class Tools:
    schemas: list[dict[str, Any]]
    _ask: Ask

    @property
    def memory(self) -> Memory:
        return Memory(self._ask)

    def call(self, name: str, arguments: dict[str, Any] | str | None = None) -> Any:
        return self._ask({"kind": "tool", "name": name, "arguments": arguments or {}})

    def examples(self, query: str, k: int = 3) -> list[Example]:
        return [Example(**row) for row in self._ask({"kind": "examples", "query": query, "k": k})]


def completion(replies: list[dict[str, Any]]) -> dict[str, Any]:
    """Build an OpenAI response from each reply's text, tool calls, finish reason and tokens."""
    choices = []
    for index, reply in enumerate(replies):
        message = {"role": "assistant", "content": reply["text"]}
        if reply["tool_calls"]:
            message["tool_calls"] = reply["tool_calls"]
        choice = {"index": index, "message": message, "finish_reason": reply["finish_reason"]}
        if reply.get("logprobs") is not None:
            choice["logprobs"] = {"content": reply["logprobs"]}
        choices.append(choice)
    read, written = replies[0]["prompt_tokens"], sum(r["completion_tokens"] for r in replies)
    usage = {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}
    header = {"id": "chatcmpl-0", "object": "chat.completion", "created": 0, "model": "policy"}
    return header | {"choices": choices, "usage": usage}
