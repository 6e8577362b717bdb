"""Tasks, and the record of one pairing's attempt at one of them."""

from typing import Annotated, Any, Literal

from pydantic import Field

from archive.records import Pairing, Record, Spend, content_id

Split = Literal["train", "dev", "test"]
# Each is a numerator and a denominator, which are summed over tasks before they are divided.
# That covers a mean, a rate among some of the tasks, and a micro-averaged F1.
Metrics = dict[str, tuple[float, float]]
EpisodeOutcome = Literal[
    "answered",
    # The harness's own doing: it scores zero, and is not tried again.
    "crashed",
    "timed_out",
    "over_limit",
    # Nobody's doing: there is no score, and the task leaves every comparison with this episode.
    "outage",
    "suite_error",
]


class Task(Record):
    """Only `prompt` and `inputs` ever reach a harness."""

    prompt: str
    inputs: dict[str, Any] = {}
    answer: str  # empty if there is no reference answer
    group: str
    subset: str | None = None
    environment: Literal["programmatic", "simulated", "real"] = "programmatic"
    private: dict[str, Any] = {}  # for the scorer and the tools

    @property
    def id(self) -> str:
        private = [self.private] if self.private else []
        return content_id("task", self.prompt, self.inputs, self.answer, *private)


class Sampled(Record):
    """A local model call's tokens, exactly as they were served and sampled."""

    prompt_ids: list[int]
    completion_ids: list[int]
    logprob: float = 0.0  # of the tokens that were drawn, before any temperature or constraint


class ModelCall(Record):
    kind: Literal["model"] = "model"
    request: dict[str, Any]
    text: str = ""
    reasoning: str = ""  # what the provider, or LiteLLM, set apart from the text
    tool_calls: list[dict[str, Any]] = []
    finish_reason: str = "stop"
    error: str | None = None
    prompt_tokens: int = 0
    completion_tokens: int = 0
    usd: float = 0.0
    compute_s: float = 0.0  # its share of the local engine's time
    served_by: str | None = None  # the checkpoint that the local engine says it used
    sampled: Sampled | None = None


class ToolCall(Record):
    kind: Literal["tool"] = "tool"
    name: str
    arguments: Any
    result: Any
    error: bool = False  # an unknown tool or bad arguments


class ExamplesCall(Record):
    kind: Literal["examples"] = "examples"
    query: str
    tasks: list[str]


Step = Annotated[ModelCall | ToolCall | ExamplesCall, Field(discriminator="kind")]


class Judgement(Record):
    """A model's scoring of an answer."""

    model: str
    calls: list[ModelCall] = []  # an empty answer needs none


class Mark(Record):
    """What a report needs of a pairing's go at one task, averaged over any repeats."""

    score: float
    metrics: Metrics = {}
    answer: str = ""  # as the scorer read it
    answered: bool = True
    calls: float = 0  # to the model
    tokens: float = 0


class Episode(Record):
    id: str
    pairing: Pairing
    task: str
    split: Split
    repeat: int = 0
    temperature: float | None = None  # set when the engine overrode it, to sample for training
    outcome: EpisodeOutcome
    answer: str = ""
    score: float | None
    feedback: str = ""
    malformed: bool = False
    read_as: str | None = None  # the answer as the scorer understood it
    metrics: Metrics = {}
    judgement: Judgement | None = None
    steps: list[Step] = []
    seconds: float = 0.0  # its share of the wall time of the batch that it ran in

    @property
    def model_calls(self) -> list[ModelCall]:
        return [step for step in self.steps if isinstance(step, ModelCall)]

    @property
    def tokens(self) -> int:
        return sum(call.prompt_tokens + call.completion_tokens for call in self.model_calls)

    @property
    def cost(self) -> Spend:
        calls = self.model_calls + (self.judgement.calls if self.judgement else [])
        return Spend(
            episodes=1,
            tokens=sum(call.prompt_tokens + call.completion_tokens for call in calls),
            usd=sum(call.usd for call in calls),
            seconds=self.seconds,
        )
