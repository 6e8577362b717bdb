"""Answers one episode's model and tool calls, enforces its limits and writes its transcript."""

import json
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, Protocol

from pydantic import Field, TypeAdapter

from archive.clock import active_time
from archive.concurrency import Check
from archive.episodes import (
    EpisodeOutcome,
    ExamplesCall,
    MemoryCall,
    ModelCall,
    NextTurn,
    Step,
    Task,
    ToolCall,
)
from archive.records import Harness, Record
from evaluators.episodes.requests import read_request
from evaluators.episodes.script import Script
from evaluators.runtime.memory import Memory
from evaluators.runtime.proxies import completion
from evaluators.runtime.seeds import call_seed
from evaluators.runtime.tool_calls import parsed
from evaluators.sandbox.pool import Process
from model_ops.jobs import ChatRequest, RequestRefused

_MOST_STEPS = 2000
_MOST_EXAMPLES = 200
_LONGEST_TEXT = 100_000
_MOST_BYTES = 32 << 20
_DEEPEST = 64  # the store cannot read back what is nested far deeper
_TOOL_TIME = 10  # Tool calls may take this many times the harness's own time limit.


class Limits(Record):
    """Sets what one episode's harness may use."""

    timeout_s: float
    max_calls: int
    max_tokens: int  # of one reply
    memory_mb: int


class Model(Protocol):
    """Answers model calls. A campaign uses a gateway, and an export its own client."""

    def complete(self, checkpoint: str, request: ChatRequest) -> ModelCall: ...


class Tools(Protocol):
    """Holds one episode's tools and memory."""

    schemas: list[dict[str, Any]]
    memory: Memory

    def call(self, name: str, arguments: Any) -> ToolCall: ...

    def next_turn(self) -> None: ...


class Examples(Protocol):
    """Finds the solved train tasks that are nearest to a query."""

    def nearest(self, query: str, k: int, *, outside_group: str) -> list[Task]: ...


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


_Message = _Chat | _Tool | _Examples | MemoryCall | _End
_MESSAGE: TypeAdapter[_Message] = TypeAdapter(Annotated[_Message, Field(discriminator="kind")])


class _Ended(Exception):
    def __init__(self, why: str, outcome: EpisodeOutcome = "over_limit") -> None:
        super().__init__(why)
        self.outcome = outcome


@dataclass
class Broker:
    """Serves one episode's harness from the engine, where the keys and the answers are."""

    gateway: Model
    checkpoint: str
    task: Task
    tools: Tools
    examples: Examples
    limits: Limits
    seed: int
    seeds_sampling: bool  # a hosted model gets a seed only if the harness gives one
    check: Check
    temperature: float | None = None
    script: Script | None = None
    steps: list[Step] = field(default_factory=list)
    process_died: bool = False  # It sent no error, so something else may have killed it.
    _harness_s: float = 0.0
    _tools_s: float = 0.0
    _bytes: int = 0

    def serve(self, process: Process, harness: Harness) -> tuple[EpisodeOutcome, str]:
        """Serve one turn, and return its outcome with the answer or with what went wrong."""
        reply: Any = {
            "files": harness.files,
            "prompt": self.task.requests[self.tools.memory.turn],
            "inputs": self.task.inputs,
            "schemas": self.tools.schemas,
            "seed": self.seed,
        }
        try:
            while not isinstance(message := self._exchange(process, reply), _End):
                reply = self._answer(message)
        except _Ended as end:
            return end.outcome, str(end)
        if len(message.text) > _LONGEST_TEXT:
            return "over_limit", f"The harness returned over {_LONGEST_TEXT:,} characters."
        return "answered" if message.kind == "answer" else "crashed", message.text

    def next_turn(self, answered: str) -> bool:
        """Move on to the task's next turn. Return False if there is none."""
        if (turn := self.tools.memory.turn) == len(self.task.later_turns):
            return False
        self.steps.append(NextTurn(answered=answered, prompt=self.task.later_turns[turn]))
        self.tools.next_turn()
        return True

    def _exchange(self, process: Process, reply: Any) -> _Message:
        """Send a reply and wait for the next message. Only this counts as the harness's time."""
        self.check()
        started, time_left = active_time(), max(self.limits.timeout_s - self._harness_s, 1e-3)
        try:
            text = _storable(process.exchange(reply, time_left, self.check))
            message = _MESSAGE.validate_python(json.loads(text))
            if isinstance(message, _Tool):
                arguments = json.loads(_storable(parsed(message.arguments)))
                message = message.changed(arguments=arguments)
        except TimeoutError:
            limit_s = self.limits.timeout_s
            raise _Ended(f"The harness ran for over {limit_s:g} s.", "timed_out") from None
        except (EOFError, OSError):
            self.process_died = True
            raise _Ended("The harness's process ended without an answer.", "crashed") from None
        except (ValueError, RecursionError) as error:
            problem = f"The harness made a call that cannot be read: {error}"
            raise _Ended(problem[:500], "crashed") from None
        self._harness_s += active_time() - started
        self._count(len(text))
        return message

    def _count(self, size: int) -> None:
        """Limit the total size of the harness's calls, which the engine has to hold and store."""
        self._bytes += size
        if self._bytes > _MOST_BYTES:
            raise _Ended(f"The harness's calls came to over {_MOST_BYTES >> 20} MB.")

    def _answer(self, message: _Chat | _Tool | _Examples | MemoryCall) -> Any:
        if len(self.steps) >= _MOST_STEPS:
            raise _Ended(f"The harness tried to make over {_MOST_STEPS} calls of all kinds.")
        if isinstance(message, _Chat):
            return self._chat(message.body)
        if isinstance(message, MemoryCall):
            self.steps.append(message)
            return self.tools.memory.answer(dict(message))
        if isinstance(message, _Examples):
            k = min(max(message.k, 0), _MOST_EXAMPLES)
            nearest = self.examples.nearest(message.query, k, outside_group=self.task.group)
            self.steps.append(
                ExamplesCall(query=message.query, tasks=[task.id for task in nearest])
            )
            return [{"prompt": task.prompt, "answer": task.answer} for task in nearest]
        if self._tools_s > (most_s := _TOOL_TIME * self.limits.timeout_s):
            raise _Ended(f"The harness's tool calls took over {most_s:g} s.")
        started = active_time()
        call = self.tools.call(message.name, message.arguments)
        self._tools_s += active_time() - started
        self._count(len(str(call.result)))
        self.steps.append(call)
        return call.result

    def _chat(self, body: dict[str, Any]) -> dict[str, Any]:
        count = body.get("n")
        calls: list[ModelCall] = []
        for _ in range(count if isinstance(count, int) and count > 0 else 1):
            calls_made = sum(isinstance(step, ModelCall) for step in self.steps)
            if calls_made >= self.limits.max_calls:
                raise _Ended(f"The harness tried to make over {self.limits.max_calls} model calls.")
            self._count(len(str(body)) if calls else 0)
            request = None
            try:
                request = self._request(body, calls_made)
                if self.script and (reply := self.script.reply(calls_made)):
                    call = reply.to(request)
                else:
                    call = self.gateway.complete(self.checkpoint, request)
            except RequestRefused as error:
                sent = {"messages": request.messages if request else []}
                self.steps.append(ModelCall(request=sent, error=str(error)))
                return {"error": {"message": str(error)}}
            self.steps.append(call)
            calls.append(call)
        return completion([dict(call) for call in calls])

    def _request(self, body: dict[str, Any], number: int) -> ChatRequest:
        request, most = read_request(body), self.limits.max_tokens
        request = request.changed(max_tokens=min(request.max_tokens or most, most))
        if self.temperature is not None:
            request = request.changed(temperature=self.temperature)
        if self.seeds_sampling:
            request = request.changed(seed=call_seed(self.seed, number, request.seed))
        return request


def _storable(message: Any) -> bytes:
    """Encode a message as JSON without lone surrogates, which UTF-8 cannot hold."""
    level = [message]
    for _ in range(_DEEPEST):
        containers = [value for value in level if isinstance(value, dict | list)]
        level = []
        for container in containers:
            level.extend(container.values() if isinstance(container, dict) else container)
        if not level:
            break
    else:
        raise ValueError(f"it is nested over {_DEEPEST} deep")
    return json.dumps(message, ensure_ascii=False).encode(errors="replace")
