"""Answers one episode's calls, enforces its limits and writes its transcript."""

import json
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Annotated, Any, Literal, Protocol

from pydantic import Field, TypeAdapter

from archive.clock import active_time
from archive.concurrency import Check, in_background, wait_for
from archive.episodes import (
    Blocked,
    EpisodeOutcome,
    ExamplesCall,
    HostCall,
    MemoryCall,
    NextTurn,
    Step,
    Task,
    ToolCall,
)
from archive.records import Harness, Record
from archive.secrets import without_private_values
from evaluators.episodes.hosts import HostRequest, as_reply, call_host
from evaluators.episodes.limits import Limits
from evaluators.episodes.model_calls import Answered, ModelCalls, choices_in
from evaluators.runtime.addresses import address_of, is_allowed
from evaluators.runtime.memory import Memory
from evaluators.runtime.tool_calls import parsed
from evaluators.sandbox.pool import Process

_MOST_STEPS = 2000
_MOST_EXAMPLES = 200
_LONGEST_TEXT = 100_000
_MOST_BYTES = 32 << 20
_DEEPEST = 64  # the store cannot read back what is nested far deeper
_TOOL_TIME = 10  # Calls to tools and hosts may take this many times the harness's own time limit.
_MOST_AT_ONCE = 256


class Tools(Protocol):
    """Holds one episode's tools and memory."""

    schemas: list[dict[str, Any]]
    memory: Memory

    def call(self, name: str, arguments: Any) -> ToolCall: ...

    def next_turn(self) -> None: ...


class Examples(Protocol):
    """Finds the solved train tasks that are nearest to a query."""

    def nearest(self, query: str, k: int, *, outside_group: str) -> list[Task]: ...


class _Model(Record):
    kind: Literal["chat", "embeddings"]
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
    modules: list[Annotated[str, Field(max_length=100)]] = Field(default=[], max_length=1000)


_Call = _Model | HostRequest | _Tool | _Examples | MemoryCall | Blocked
# Each message has a number, under which its reply is sent, since replies may overtake each other.
_MESSAGE: TypeAdapter[tuple[int, _Call | _End]] = TypeAdapter(
    tuple[int, Annotated[_Call | _End, Field(discriminator="kind")]]
)


class _Ended(Exception):
    def __init__(self, why: str, outcome: EpisodeOutcome = "over_limit") -> None:
        super().__init__(why)
        self.outcome = outcome


class _Stopwatch:
    """Measures the time during which at least one of some overlapping waits is under way."""

    def __init__(self) -> None:
        self._lock, self._waits, self._since, self._total = threading.Lock(), 0, 0.0, 0.0

    @property
    def seconds(self) -> float:
        with self._lock:
            return self._total + (active_time() - self._since if self._waits else 0.0)

    @contextmanager
    def running(self) -> Iterator[None]:
        self._count(1)
        try:
            yield
        finally:
            self._count(-1)

    def _count(self, change: int) -> None:
        with self._lock:
            now = active_time()
            self._total += now - self._since if self._waits else 0.0
            self._waits, self._since = self._waits + change, now


@dataclass
class Broker:
    """Serves one episode's harness from the engine, where the keys and the answers are.

    Calls to models and hosts run at the same time, each on a thread. The suite's tools have state,
    so they run in turn. The transcript is in the order of asking.
    """

    models: ModelCalls
    task: Task
    tools: Tools
    examples: Examples
    check: Check
    # If these are set, the user's tools and hosts are not called. A call has to repeat one of them.
    earlier_calls: Sequence[Step] | None = None
    left_out: Sequence[str] = ()  # the files of a seed's folder that its harness does not hold
    process_died: bool = False  # It sent no error, so something else may have killed it.
    modules: set[str] = field(default_factory=set)

    def __post_init__(self) -> None:
        self._limits: Limits = self.models.limits
        self._transcript: list[list[Step]] = []  # the steps of each call
        self._under_way: list[Future[None]] = []
        self._serving, self._waiting, self._in_tools = _Stopwatch(), _Stopwatch(), _Stopwatch()
        self._model_calls = self._bytes = 0

    @property
    def steps(self) -> list[Step]:
        return [step for steps in self._transcript for step in steps]

    def serve(self, process: Process, harness: Harness) -> tuple[EpisodeOutcome, str]:
        """Serve one turn, and return its outcome with the answer or with what went wrong."""
        job = {
            "files": harness.files,
            "prompt": self.task.requests[self.tools.memory.turn],
            "inputs": self.task.inputs,
            "schemas": self.tools.schemas,
            "seed": self.models.seed,
            "pinned": list(self._limits.pinned),
            "hosts": self._limits.allow_hosts,
            "left_out": self.left_out,
        }
        try:
            with self._serving.running():
                process.send(job, self._limits.timeout_s)
                end = self._answer_calls(process)
        except _Ended as ended:
            return ended.outcome, str(ended)
        finally:
            # The harness may have left calls behind, and they are paid for.
            while self._under_way:
                wait_for(self._under_way.pop(), self.check)
        self.modules.update(end.modules)
        if len(end.text) > _LONGEST_TEXT:
            return "over_limit", f"The harness returned over {_LONGEST_TEXT:,} characters."
        return "answered" if end.kind == "answer" else "crashed", end.text

    def next_turn(self, answered: str) -> bool:
        """Move on to the task's next turn. Return False if there is none."""
        if (turn := self.tools.memory.turn) == len(self.task.later_turns):
            return False
        self._transcript.append([NextTurn(answered=answered, prompt=self.task.later_turns[turn])])
        self.tools.next_turn()
        return True

    def note_native_connection(self) -> None:
        """Record a connection that the kernel refused, out of sight of the harness's Python."""
        step = Blocked(what="connection", target="the network, by native code or a child process")
        self._transcript.append(self._blocked(step).steps)

    def _answer_calls(self, process: Process) -> _End:
        while True:
            number, message = self._receive(process)
            if isinstance(message, _End):
                return message
            if len(self._transcript) >= _MOST_STEPS:
                raise _Ended(f"The harness tried to make over {_MOST_STEPS} calls of all kinds.")
            steps: list[Step] = []
            answer = partial(self._answer, process, number, self._work_for(message), steps)
            self._transcript.append(steps)
            if not isinstance(message, _Model | HostRequest):
                answer()
                continue
            if len(self._under_way) >= _MOST_AT_ONCE:
                wait_for(self._under_way.pop(0), self.check)
            self._under_way.append(in_background(answer))

    def _answer(
        self, process: Process, number: int, work: Callable[[], Answered], steps: list[Step]
    ) -> None:
        with self._waiting.running():
            answered = work()
        steps += answered.steps
        process.send([number, answered.reply], self._limits.timeout_s)

    def _check_calls(self) -> None:
        """End the turn if a call on another thread has failed. `serve` then raises its error."""
        self.check()
        for call in [call for call in self._under_way if call.done()]:
            if call.exception():
                raise _Ended("A call failed.")
            self._under_way.remove(call)

    def _wait_for_message(self, process: Process) -> Any:
        """The harness's clock runs only while none of its calls is being answered."""
        self._check_calls()
        while (used := self._serving.seconds - self._waiting.seconds) < self._limits.timeout_s:
            try:
                return process.receive(max(self._limits.timeout_s - used, 0.01), self._check_calls)
            except TimeoutError:
                self._check_calls()
        raise _Ended(f"The harness ran for over {self._limits.timeout_s:g} s.", "timed_out")

    def _receive(self, process: Process) -> tuple[int, _Call | _End]:
        try:
            text = _storable(self._wait_for_message(process))
            number, message = _MESSAGE.validate_python(json.loads(text))
            if isinstance(message, _Tool):
                arguments = json.loads(_storable(parsed(message.arguments)))
                message = message.changed(arguments=arguments)
            elif isinstance(message, HostRequest):
                address_of(message.url)
        except EOFError:
            self.process_died = True
            raise _Ended("The harness's process ended without an answer.", "crashed") from None
        except (ValueError, RecursionError) as error:
            problem = f"The harness made a call that cannot be read: {error}"
            raise _Ended(problem[:500], "crashed") from None
        self._count(len(text))
        return number, message

    def _count(self, size: int) -> None:
        """Limit the total size of the harness's calls, which the engine has to hold and store."""
        self._bytes += size
        if self._bytes > _MOST_BYTES:
            raise _Ended(f"The harness's calls came to over {_MOST_BYTES >> 20} MB.")

    def _work_for(self, call: _Call) -> Callable[[], Answered]:
        """Check the call against the limits, and return the work of answering it."""
        if isinstance(call, _Model):
            if call.kind == "embeddings":
                return partial(self.models.embeddings, call.body)
            self._model_calls += choices_in(call.body)
            if self._model_calls > (most := self._limits.max_calls):
                raise _Ended(f"The harness tried to make over {most} model calls.")
            self._count(len(str(call.body)) * (choices_in(call.body) - 1))
            return self.models.chat(call.body)
        if isinstance(call, MemoryCall):
            return lambda: Answered([call], self.tools.memory.answer(dict(call)))
        if isinstance(call, _Examples):
            return partial(self._nearest, call)
        if isinstance(call, Blocked):
            return partial(self._blocked, call)
        if self._in_tools.seconds > (most_s := _TOOL_TIME * self._limits.timeout_s):
            raise _Ended(f"The harness's tool calls took over {most_s:g} s.")
        if isinstance(call, HostRequest) and not is_allowed(call.url, self._limits.allow_hosts):
            return partial(self._blocked, Blocked(what="host", target=address_of(call.url)))
        if self.earlier_calls is not None:
            repeated = _as_before(call, self.earlier_calls, self._limits.env)
            return lambda: repeated
        return partial(self._tool, call) if isinstance(call, _Tool) else partial(self._host, call)

    def _nearest(self, call: _Examples) -> Answered:
        k = min(max(call.k, 0), _MOST_EXAMPLES)
        nearest = self.examples.nearest(call.query, k, outside_group=self.task.group)
        step = ExamplesCall(query=call.query, tasks=[task.id for task in nearest])
        return Answered([step], [{"prompt": one.prompt, "answer": one.answer} for one in nearest])

    def _blocked(self, step: Blocked) -> Answered:
        step = step.changed(target=step.target[:200])
        # A variable that is not set outside the sandbox either has not been withheld.
        is_news = step not in self.steps and (step.what != "variable" or step.target in os.environ)
        message = f"coevo's sandbox blocked this request to {step.target}."
        return Answered([step] if is_news else [], {"error": {"message": message}})

    def _tool(self, asked: _Tool) -> Answered:
        with self._in_tools.running():
            call = self.tools.call(asked.name, asked.arguments)
        self._count(len(str(call.result)))
        return Answered([call], call.result)

    def _host(self, asked: HostRequest) -> Answered:
        with self._in_tools.running():
            record, reply = call_host(asked, self._limits.timeout_s)
        return Answered([record], reply)


def _as_before(call: _Tool | HostRequest, earlier: Sequence[Step], env: list[str]) -> Answered:
    """Answer a call as an earlier, identical one was answered. That was stored without `env`."""
    asked = without_private_values(call if isinstance(call, _Tool) else call.record, env)
    for step in earlier:
        if isinstance(asked, _Tool):
            if step.kind == "tool" and (step.name, step.arguments) == (asked.name, asked.arguments):
                return Answered([step], step.result)
        elif isinstance(step, HostCall) and step.changed(status=None, received="") == asked:
            return Answered([step], as_reply(step.status or 502, [], step.received.encode()))
    raise _Ended("The harness made a call that its earlier episode did not.")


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
