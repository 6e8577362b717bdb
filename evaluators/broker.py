"""Answers one episode's model and tool calls, enforces its limits and writes its transcript."""

import json
import time
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from pydantic import Field, TypeAdapter, ValidationError

from archive.episodes import EpisodeOutcome, ExamplesCall, ModelCall, Step, Task
from archive.records import Harness, Record
from evaluators.examples import ExamplePool
from evaluators.sandbox.proxies import completion
from evaluators.seeds import call_seed
from evaluators.suite import Toolbox
from evaluators.tool_calls import parsed
from model_ops.channel import Channel
from model_ops.gateway import Gateway
from model_ops.jobs import ChatRequest
from model_ops.worker import RequestRefused

_MOST_STEPS = 2000
_MOST_EXAMPLES = 200
_LONGEST_TEXT = 100_000


class Limits(Record):
    timeout_s: float
    max_calls: int
    max_tokens: int  # of one reply
    memory_mb: int


class _Chat(Record):
    kind: Literal["chat"]
    body: dict[str, Any]


class _Tool(Record):
    kind: Literal["tool"]
    name: str
    arguments: Any


class _Examples(Record):
    kind: Literal["examples"]
    query: str
    k: int


class _End(Record):
    kind: Literal["answer", "crash"]
    text: str


_Message = _Chat | _Tool | _Examples | _End
_MESSAGE: TypeAdapter[_Message] = TypeAdapter(Annotated[_Message, Field(discriminator="kind")])


class _OverLimit(Exception):
    pass


@dataclass
class Broker:
    gateway: Gateway
    checkpoint: str
    task: Task
    tools: Toolbox
    examples: ExamplePool
    limits: Limits
    seed: int
    seeds_sampling: bool  # a hosted model gets a seed only if the harness gives one
    temperature: float | None = None
    steps: list[Step] = field(default_factory=list)

    def serve(self, channel: Channel, harness: Harness) -> tuple[EpisodeOutcome, str]:
        """The outcome, with the answer or with what went wrong."""
        reply: Any = {
            "files": harness.files,
            "prompt": self.task.prompt,
            "inputs": self.task.inputs,
            "schemas": self.tools.schemas,
            "seed": self.seed,
        }
        time_left = self.limits.timeout_s
        while True:
            started = time.monotonic()  # the clock runs only while it is the harness's turn
            try:
                channel.connection.settimeout(max(time_left, 1e-3))
                channel.send(reply)
                message = _MESSAGE.validate_python(_storable(channel.receive(time_left)))
            except TimeoutError:
                return "timed_out", f"The harness ran for over {self.limits.timeout_s:g} s."
            except (EOFError, OSError):
                return "crashed", "The harness's process ended without an answer."
            except (ValueError, RecursionError) as error:
                return "crashed", f"The harness made a call that cannot be read: {error}"[:500]
            time_left -= time.monotonic() - started
            if isinstance(message, _End):
                if len(message.text) > _LONGEST_TEXT:
                    return "over_limit", f"The harness returned over {_LONGEST_TEXT:,} characters."
                return "answered" if message.kind == "answer" else "crashed", message.text
            try:
                reply = self._answer(message)
            except _OverLimit as limit:
                return "over_limit", f"The harness tried to make over {limit}."

    def _answer(self, message: _Chat | _Tool | _Examples) -> Any:
        if len(self.steps) >= _MOST_STEPS:
            raise _OverLimit(f"{_MOST_STEPS} calls of all kinds")
        if isinstance(message, _Chat):
            return self._chat(message.body)
        if isinstance(message, _Examples):
            k = min(max(message.k, 0), _MOST_EXAMPLES)
            found = self.examples.nearest(message.query, k, outside_group=self.task.group)
            self.steps.append(ExamplesCall(query=message.query, tasks=[task.id for task in found]))
            return [{"prompt": task.prompt, "answer": task.answer} for task in found]
        call = self.tools.call(message.name, parsed(message.arguments))
        self.steps.append(call)
        return call.result

    def _chat(self, body: dict[str, Any]) -> dict[str, Any]:
        count = body.get("n")
        calls: list[ModelCall] = []
        for _ in range(count if isinstance(count, int) and count > 0 else 1):
            made = sum(isinstance(step, ModelCall) for step in self.steps)
            if made >= self.limits.max_calls:
                raise _OverLimit(f"{self.limits.max_calls} model calls")
            try:
                call = self.gateway.complete(self.checkpoint, self._request(body, made))
            except (RequestRefused, ValidationError) as error:
                readable = isinstance(error, RequestRefused)
                sent = {"messages": body["messages"] if readable else []}
                self.steps.append(ModelCall(request=sent, error=str(error)))
                return {"error": {"message": str(error), "type": "invalid_request_error"}}
            self.steps.append(call)
            calls.append(call)
        return completion([dict(call) for call in calls])

    def _request(self, body: dict[str, Any], number: int) -> ChatRequest:
        asked = body.get("max_completion_tokens") or body.get("max_tokens")
        request = ChatRequest.model_validate(body | {"max_tokens": asked})
        most = self.limits.max_tokens
        request = request.changed(max_tokens=min(request.max_tokens or most, most))
        if self.temperature is not None:
            request = request.changed(temperature=self.temperature)
        if self.seeds_sampling:
            request = request.changed(seed=call_seed(self.seed, number, request.seed))
        return request


def _storable(message: Any) -> Any:
    """Without lone surrogates, which JSON lets through and UTF-8 cannot hold."""
    return json.loads(json.dumps(message, ensure_ascii=False).encode(errors="replace"))
