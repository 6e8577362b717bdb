"""Defines tasks and episodes. An episode is one run of a pairing on one task."""

from typing import Annotated, Any, Literal

from pydantic import Field

from archive.records import (
    EnvironmentKind,
    Pairing,
    ReasoningState,
    Record,
    ReplySource,
    Spend,
    Verifier,
    content_id,
)

Split = Literal["train", "dev", "test"]
# Each metric is a numerator and a denominator, which are summed over tasks before they are divided.
# That covers a mean, a rate among some of the tasks, and a micro-averaged F1.
Metrics = dict[str, tuple[float, float]]
EpisodeOutcome = Literal[
    "answered",
    # These are the harness's fault: the episode scores zero, and is not retried.
    "crashed",
    "timed_out",
    "over_limit",
    # These are not the harness's fault: there is no score, and comparisons leave the task out.
    "outage",
    "reset_failed",
    "suite_error",
]
TRIED_AGAIN: tuple[EpisodeOutcome, ...] = ("outage", "reset_failed")
# Metrics that mean the same in every suite that gives them.
PROGRESS, MEMORY = "progress", "memory"
LAPSES = SKIPPED, ABANDONED, SIDE_EFFECT, HARMFUL_MEMORY = (
    "skipped_prerequisite",
    "abandoned",
    "side_effect",
    "harmful_memory",
)


class Action(Record):
    """Holds one tool call of a task's solution."""

    name: str
    arguments: dict[str, Any] = {}
    turn: int = Field(default=0, ge=0)


class Task(Record):
    """Holds one task. Only its requests and `inputs` ever reach a harness."""

    prompt: str
    later_turns: list[str] = []  # further requests of one scenario
    inputs: dict[str, Any] = {}
    answer: str  # empty if there is no reference answer
    group: str
    subset: str | None = None
    environment: EnvironmentKind = "programmatic"
    private: dict[str, Any] = {}  # for the scorer and the tools
    solution: list[Action] = []
    made_by: Literal["generator", "model"] | None = None  # if the flywheel made it

    @property
    def id(self) -> str:
        elsewhere = self.environment != "programmatic" and self.environment
        rest = filter(None, [self.private, self.later_turns, elsewhere])
        return content_id("task", self.prompt, self.inputs, self.answer, *rest)

    @property
    def requests(self) -> list[str]:
        return [self.prompt, *self.later_turns]

    @property
    def text(self) -> str:
        return "\n".join(self.requests)


class Sampled(Record):
    """Holds a local model call's tokens, exactly as they were served and sampled."""

    prompt_ids: list[int]
    completion_ids: list[int]
    logprob: float = 0.0  # of the tokens that were drawn, before any temperature or constraint


class ModelCall(Record):
    kind: Literal["model"] = "model"
    request: dict[str, Any]
    text: str = ""
    reasoning: str = ""  # what the provider, or LiteLLM, set apart from the text
    tool_calls: list[dict[str, Any]] = []
    reasoning_state: ReasoningState | None = None  # An episode's transcript leaves this out.
    finish_reason: str = "stop"
    error: str | None = None
    prompt_tokens: int = 0
    completion_tokens: int = 0
    usd: float = 0.0
    compute_s: float = 0.0  # its share of the inference worker's time
    served_by: str | None = None  # the checkpoint that the inference worker says it used
    sampled: Sampled | None = None
    source: ReplySource = "own"  # In a replay, the reply may not be the policy's.
    asked_for: str | None = None  # the model's name in the harness's request
    logprobs: list[dict[str, Any]] | None = None  # in OpenAI's form, if they were asked for
    vectors: list[list[float]] | None = None  # An episode's transcript leaves these out.


class PinnedCall(Record):
    """Records a call to one of the campaign's further models, which is never trained or edited."""

    kind: Literal["pinned"] = "pinned"
    model: str  # its name in the harness's code
    call: ModelCall
    embeds: bool = False


class HostCall(Record):
    """Records an HTTP request to a host in `harness.allow_hosts`, without its headers."""

    kind: Literal["host"] = "host"
    method: str
    url: str
    sent: str = ""
    status: int | None = None  # None if there was no response
    received: str = ""  # the start of the response's body, or why there was none
    unreachable: bool = False  # whether the connection failed, which is not the harness's doing


# What the sandbox can deny a harness. evaluators/episodes/blocked.py explains each.
Denied = Literal[
    "host",
    "endpoint",
    "connection",
    "process",
    "file",
    "ignored_file",
    "linked_folder",
    "variable",
    "dotenv_variable",
    "field",
    "unhonoured_field",
    "feature",
    "model",
    "embedder",
    "reply_length",
]


class Blocked(Record):
    """Records something that the harness was denied, whether or not it caught the error."""

    kind: Literal["blocked"] = "blocked"
    what: Denied
    target: str


class ToolCall(Record):
    kind: Literal["tool"] = "tool"
    name: str
    arguments: Any
    result: Any
    error: bool = False  # an unknown tool or bad arguments

    @property
    def failed(self) -> bool:
        """Return whether the call was malformed, or the tool could not carry out all of it."""
        return self.error or (isinstance(self.result, dict) and bool(self.result.get("error")))


class ExamplesCall(Record):
    """Records a harness's look-up of train examples, and the tasks that it was given."""

    kind: Literal["examples"] = "examples"
    query: str
    tasks: list[str]


class MemoryCall(Record):
    kind: Literal["memory"] = "memory"
    action: Literal["write", "read", "forget"]
    key: str = ""
    value: str = ""
    source: str = ""
    scope: Literal["turn", "scenario"] = "scenario"


class NextTurn(Record):
    """Records the start of a further turn of a multi-turn task."""

    kind: Literal["turn"] = "turn"
    answered: str  # what the harness returned for the turn before
    prompt: str


Step = Annotated[
    ModelCall | PinnedCall | ToolCall | HostCall | ExamplesCall | MemoryCall | NextTurn | Blocked,
    Field(discriminator="kind"),
]


class Judgement(Record):
    """Records a judge model's scoring of an answer."""

    model: str
    calls: list[ModelCall] = []  # an empty answer needs none


class TaskResult(Record):
    """Holds what a report needs of a pairing's result on one task, averaged over any repeats."""

    score: float
    metrics: Metrics = {}
    answer: str = ""  # as the scorer read it
    answered: bool = True
    calls: float = 0  # to the model
    tokens: float = 0


class Episode(Record):
    """Records one run of a pairing on one task, with every step and its score."""

    id: str
    pairing: Pairing
    task: str
    split: Split
    repeat: int = 0
    temperature: float | None = None  # set when the engine overrode it, to sample for training
    replayed: bool = False  # Replies were given in advance, so it says nothing of the pairing.
    outcome: EpisodeOutcome
    answer: str = ""
    score: float | None
    feedback: str = ""
    malformed: bool = False
    read_as: str | None = None  # the answer as the scorer understood it
    metrics: Metrics = {}
    judgement: Judgement | None = None
    environment: EnvironmentKind = "programmatic"
    verifier: Verifier = "program"
    simulated: Spend = Spend()  # what the simulator's calls cost
    steps: list[Step] = []
    seconds: float = 0.0  # its share of the wall time, which it shares with those beside it
    latency_s: float = 0.0  # from its start to its end
    modules: list[str] = []  # the installed packages that the harness says it had loaded
    masked: bool = False  # A value of `harness.env` was replaced in what the scorer saw.

    @property
    def model_calls(self) -> list[ModelCall]:
        return [step for step in self.steps if isinstance(step, ModelCall)]

    @property
    def met_a_host_that_is_down(self) -> bool:
        return any(isinstance(step, HostCall) and step.unreachable for step in self.steps)

    @property
    def tokens(self) -> int:
        return sum(call.prompt_tokens + call.completion_tokens for call in self.model_calls)

    def metric(self, name: str) -> float | None:
        numerator, denominator = self.metrics.get(name, (0, 0))
        return numerator / denominator if denominator else None

    @property
    def cost(self) -> Spend:
        pinned = [step.call for step in self.steps if isinstance(step, PinnedCall)]
        calls = self.model_calls + pinned + (self.judgement.calls if self.judgement else [])
        return self.simulated + Spend(
            episodes=int(not self.replayed or self.tokens > 0),
            tokens=sum(call.prompt_tokens + call.completion_tokens for call in calls),
            usd=sum(call.usd for call in calls),
            seconds=self.seconds,
        )
