"""The types that the Python API returns, and whose fields `--json` prints.

Each is a copy of a stored record with a fixed list of fields. A stored record can therefore gain a
field without making it public. A field that is added here is kept by every later release.
"""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field

from archive import episodes, records
from archive.episodes import Denied, EpisodeOutcome, Metrics, Split
from archive.records import (
    EnvironmentKind,
    MergeMethod,
    OperatorName,
    Outcome,
    ReplySource,
    Verifier,
)


class View(BaseModel):
    """A view is a read-only copy of the public fields of a stored record."""

    model_config = ConfigDict(frozen=True, extra="forbid", from_attributes=True)

    def changed(self, **fields: Any) -> Self:
        """Return a copy that has these values. The run folder is not changed."""
        return self.model_copy(update=fields)


class Spend(View):
    """A spend is what some work cost, in each unit of the budget."""

    episodes: int = 0  # episodes that were run
    tokens: int = 0  # prompt and completion tokens
    usd: float = 0.0  # dollars
    seconds: float = 0.0  # wall time

    def __add__(self, other: "Spend") -> "Spend":
        return Spend(**{unit: amount + getattr(other, unit) for unit, amount in self})

    def __sub__(self, other: "Spend") -> "Spend":
        return Spend(**{unit: amount - getattr(other, unit) for unit, amount in self})

    def __mul__(self, factor: float) -> "Spend":
        return Spend(**{unit: type(amount)(amount * factor) for unit, amount in self})


class Harness(View):
    """A harness is the agent's code and prompts: everything around the model."""

    files: dict[str, str]  # each file's text, by its relative POSIX path

    @property
    def id(self) -> str:
        """Return the hash of the files."""
        return records.Harness(files=self.files).id


class RowSource(View):
    """A row source says which model call one training row came from."""

    episode: str  # the episode's id
    step: int  # the call's index in the episode's steps
    environment: EnvironmentKind = "programmatic"  # what answered the episode's tool calls
    verifier: Verifier = "program"  # what scored the episode
    advantage: float | None = None  # the row's advantage in RL; None in SFT
    source: ReplySource = "own"  # who wrote the reply: own, reference or teacher


class Training(View):
    """A training record says how a checkpoint was trained."""

    method: Literal["sft", "rl"] = "sft"  # supervised fine-tuning or reinforcement learning
    rows: list[RowSource]  # where each training row came from
    losses: list[float]  # the loss at each step

    @property
    def episodes(self) -> list[str]:
        """Return the ids of the episodes that were trained on, each once."""
        return list(dict.fromkeys(row.episode for row in self.rows))


class MergeRecipe(View):
    """A merge recipe says how a checkpoint was merged from its parents."""

    method: MergeMethod  # the merge algorithm
    weights: list[float]  # one for each parent, in order
    density: float = 1.0  # the share of each parent's changes that TIES and DARE keep
    seed: int = 0  # for the changes that DARE drops at random
    base: str | None = (
        None  # the trained checkpoint that TIES and DARE measure changes from, if any
    )


class Checkpoint(View):
    """A checkpoint is one version of the model's weights."""

    id: str  # also the name of its folder under checkpoints/, if the run made it
    kind: Literal["base", "adapter", "full", "merge", "hosted"]  # "full" is a full fine-tune
    source: str | None = None  # a base model's hub id or folder, or a hosted model's LiteLLM name
    parents: list[str] = []  # the checkpoints that it was trained or merged from
    applies_to: str | None = None  # for a LoRA, the checkpoint that has the full weights
    training: Training | None = None  # set if it was trained
    recipe: MergeRecipe | None = None  # set if it was merged

    @property
    def operator(self) -> str:
        """Return the training method that made the checkpoint, or else its kind."""
        return self.training.method if self.training else self.kind

    @property
    def droppable(self) -> bool:
        """Return whether its files may be deleted, as they can be merged again from its parents."""
        return self.recipe is not None and self.applies_to is None


class Pairing(View):
    """A pairing is one harness with one checkpoint, which together make an agent."""

    harness: str  # the harness's id
    checkpoint: str  # the checkpoint's id

    @property
    def id(self) -> str:
        """Return the hash of the two ids."""
        return records.Pairing(harness=self.harness, checkpoint=self.checkpoint).id


class Attempt(View):
    """An attempt is one use of an operator, such as an edit or a round of training."""

    id: str  # as `coevo ls` lists it
    number: int  # its place in the run, from 0
    operator: OperatorName  # what was done to the parents
    parents: list[str] = []  # attempt ids; the child races against the first
    outcome: Outcome = "unfinished"  # how it ended
    pairing: Pairing | None = None  # the candidate that it made, if any
    hypothesis: str = ""  # why the change was expected to help
    edit: str | None = None  # a short name that similar edits share
    detail: str = ""  # more about the outcome, such as why it failed
    author: str | None = None  # the model, program or person that proposed it
    resembles: str | None = None  # an earlier attempt with nearly the same design
    origin: str | None = None  # for a warm start, its attempt in the earlier run
    dev_score: float | None = None  # the mean score on dev; an estimate unless `complete`
    dev_n: int = 0  # the number of dev tasks that it ran
    dev_gain: float | None = None  # its dev score minus its best parent's
    complete: bool = False  # whether it ran all of dev
    mismatch_rate: float | None = None  # the share of model calls refused, cut off or malformed
    samples: bool = False  # whether its harness samples at a temperature above zero
    tokens_per_task: float | None = None  # the mean on dev
    lapses_per_task: float = 0.0  # skipped prerequisites, side effects and the like, on dev
    worth: float | None = None  # what it cost to make, converted to episodes
    spent: Spend = Spend()  # what it cost to make and to score
    passed_over: str | None = None  # why its cost per task keeps it from winning, if it does
    requested_by: str | None = None  # the attempt in which the `agent` proposer chose this step

    @property
    def contends(self) -> bool:
        """Return whether the attempt is eligible to win."""
        return self.complete and self.outcome not in ("too_costly", "invalid", "unfinished")

    @property
    def is_finished_edit(self) -> bool:
        """Return whether the attempt is a mutation or a crossover that has ended."""
        return self.operator in records.EDITS and self.outcome != "unfinished"

    @property
    def recorded(self) -> bool:
        """Return whether any time has been billed to the attempt."""
        return self.spent.seconds > 0

    @property
    def child(self) -> Pairing:
        """Return the pairing, and raise ValueError if the attempt made none."""
        if self.pairing is None:
            raise ValueError(f"attempt {self.id} produced no pairing")
        return self.pairing


class ToolUse(View):
    """A tool use is one call that a proposer made to one of its tools."""

    name: str  # the tool
    arguments: str  # as JSON, exactly as the proposer wrote them
    result: str | None = None  # None until the tool has run


class ProposerStep(View):
    """A proposer's step is one of its replies, with the tools that it called in it."""

    text: str = ""  # what it wrote besides the calls
    calls: list[ToolUse] = []  # in the order in which they ran


class Turn(View):
    """This is one exchange with a proposer: the request and the reply, both word for word."""

    author: str  # the model, program or person that was asked
    sent: list[dict[str, str]]  # chat messages, of which the first is the brief
    reply: str | None = None  # None until it has arrived
    files: dict[str, str] | None = None  # the harness as a program or a person left it
    finish_reason: str = "stop"  # why the reply ended
    tokens: int = 0  # prompt and completion tokens
    usd: float = 0.0  # their price
    problem: str | None = None  # why the reply could not be used
    steps: list[ProposerStep] = []  # what it did with its tools before its reply


class Action(View):
    """An action is one tool call in a task's reference solution."""

    name: str  # the tool
    arguments: dict[str, Any] = {}  # its arguments, by name
    turn: int = 0  # the index of the request that it answers


class Task(View):
    """A task is one problem of the suite. A harness sees only its requests and `inputs`."""

    prompt: str  # the first request
    later_turns: list[str] = []  # the further requests of a multi-turn task
    inputs: dict[str, Any] = {}  # other data that the harness is given
    answer: str  # the reference answer; empty if there is none
    group: str  # the tasks of one group stay in one split
    subset: str | None = None  # the label by which the report breaks scores down
    environment: EnvironmentKind = "programmatic"  # what answers its tool calls
    private: dict[str, Any] = {}  # data for the scorer and the tools only
    solution: list[Action] = []  # tool calls that solve it, if any are known
    made_by: Literal["generator", "model"] | None = None  # set if the flywheel made it

    @property
    def id(self) -> str:
        """Return the hash of the task's content, which is what `Episode.task` holds."""
        return episodes.Task.model_validate(self.model_dump()).id

    @property
    def requests(self) -> list[str]:
        """Return the prompt, followed by the later turns."""
        return [self.prompt, *self.later_turns]

    @property
    def text(self) -> str:
        """Return the requests, joined by newlines."""
        return "\n".join(self.requests)


class Sampled(View):
    """This holds a local model call's tokens, exactly as they were served and sampled."""

    prompt_ids: list[int]  # the prompt's token ids
    completion_ids: list[int]  # the reply's token ids
    logprob: float = 0.0  # of the reply, before any temperature or constraint


class ModelCall(View):
    """A model call is one request to a model, with its reply."""

    kind: Literal["model"] = "model"  # tells the kinds of step apart
    request: dict[str, Any]  # in the form of a chat completion request
    text: str = ""  # the reply
    reasoning: str = ""  # thinking that the provider returned apart from the text
    tool_calls: list[dict[str, Any]] = []  # the calls that the reply asked for
    finish_reason: str = "stop"  # why the reply ended
    error: str | None = None  # why the request was refused, if it was
    prompt_tokens: int = 0  # tokens in
    completion_tokens: int = 0  # tokens out
    usd: float = 0.0  # their price
    compute_s: float = 0.0  # its share of the inference worker's time
    served_by: str | None = None  # the checkpoint that the inference worker used
    sampled: Sampled | None = None  # the exact tokens, for a local model
    source: ReplySource = "own"  # in a replay, "reference" or "teacher" if that gave the reply


class PinnedCall(View):
    """A pinned call is one request to a model in the campaign's `[models]`."""

    kind: Literal["pinned"] = "pinned"  # tells the kinds of step apart
    model: str  # its name in the harness's code
    call: ModelCall  # the request and the reply; each text to embed is a user message
    embeds: bool = False  # whether it asked for embeddings


class HostCall(View):
    """A host call is one HTTP request to a host in `harness.allow_hosts`."""

    kind: Literal["host"] = "host"  # tells the kinds of step apart
    method: str  # such as GET
    url: str  # with its query
    sent: str = ""  # the start of the request's body
    status: int | None = None  # None if there was no response
    received: str = ""  # the start of the response's body, or why there was none


class Blocked(View):
    """This step is something that the sandbox denied the harness."""

    kind: Literal["blocked"] = "blocked"  # tells the kinds of step apart
    what: Denied  # the kind of thing, such as "host" or "file"
    target: str  # which one


class ToolCall(View):
    """A tool call is one use of one of the suite's tools."""

    kind: Literal["tool"] = "tool"  # tells the kinds of step apart
    name: str  # the tool
    arguments: Any  # as the harness gave them
    result: Any  # what the harness got back
    error: bool = False  # whether the tool was unknown or the arguments were invalid

    @property
    def failed(self) -> bool:
        """Return whether the call was invalid, or the tool reported an error."""
        return self.error or (isinstance(self.result, dict) and bool(self.result.get("error")))


class ExamplesCall(View):
    """An examples call is one search for similar solved train tasks."""

    kind: Literal["examples"] = "examples"  # tells the kinds of step apart
    query: str  # the text that was searched for
    tasks: list[str]  # the ids of the tasks that were returned


class MemoryCall(View):
    """A memory call is one use of the memory that a harness has during an episode."""

    kind: Literal["memory"] = "memory"  # tells the kinds of step apart
    action: Literal["write", "read", "forget"]  # what was done
    key: str = ""  # the entry's name
    value: str = ""  # the entry's text
    source: str = ""  # where the harness says that it came from
    scope: Literal["turn", "scenario"] = "scenario"  # how long it is kept


class NextTurn(View):
    """This step separates two turns of a multi-turn task."""

    kind: Literal["turn"] = "turn"  # tells the kinds of step apart
    answered: str  # the harness's answer to the previous request
    prompt: str  # the next request


Step = Annotated[
    ModelCall | PinnedCall | ToolCall | HostCall | ExamplesCall | MemoryCall | NextTurn | Blocked,
    Field(discriminator="kind"),
]


class Judgement(View):
    """A judgement records how a model scored an answer."""

    model: str  # the model's name
    calls: list[ModelCall] = []  # its calls; an empty answer needs none


class Episode(View):
    """An episode is one run of a pairing on one task."""

    id: str  # a hash of everything that could change the result
    pairing: Pairing  # the agent that ran
    task: str  # the task's id; `Run.task(episode)` returns the task
    split: Split  # train, dev or test
    repeat: int = 0  # numbers several runs on the same task, from 0
    temperature: float | None = None  # set if coevo overrode it, to sample rollouts or votes
    outcome: EpisodeOutcome  # "answered", or what went wrong
    answer: str = ""  # what the harness returned
    score: float | None  # from 0 to 1; None after a failure that was not the harness's
    feedback: str = ""  # the scorer's comment, or the error
    malformed: bool = False  # whether the answer was not in the required form
    read_as: str | None = None  # the answer as the scorer parsed it
    metrics: Metrics = {}  # the suite's own metrics, each a numerator and a denominator
    judgement: Judgement | None = None  # set if a model gave the score
    environment: EnvironmentKind = "programmatic"  # what answered its tool calls
    verifier: Verifier = "program"  # what scored it
    simulated: Spend = Spend()  # what the simulator's calls cost
    steps: list[Step] = []  # all that the harness did, in order
    seconds: float = 0.0  # its share of its batch's wall time
    replayed: bool = False  # whether replies were given in advance, to make training rows

    @property
    def model_calls(self) -> list[ModelCall]:
        """Return the steps that called the policy model."""
        return [step for step in self.steps if isinstance(step, ModelCall)]

    @property
    def tokens(self) -> int:
        """Return the policy model's prompt and completion tokens."""
        return sum(call.prompt_tokens + call.completion_tokens for call in self.model_calls)

    def metric(self, name: str) -> float | None:
        """Return the value of one of `metrics`, or None if it does not apply to this episode."""
        numerator, denominator = self.metrics.get(name, (0, 0))
        return numerator / denominator if denominator else None

    @property
    def cost(self) -> Spend:
        """Return the whole cost, including the pinned models, the judge and the simulator."""
        pinned = [step.call for step in self.steps if isinstance(step, PinnedCall)]
        calls = self.model_calls + pinned + (self.judgement.calls if self.judgement else [])
        return self.simulated + Spend(
            episodes=int(not self.replayed or self.tokens > 0),
            tokens=sum(call.prompt_tokens + call.completion_tokens for call in calls),
            usd=sum(call.usd for call in calls),
            seconds=self.seconds,
        )


class MadeTask(View):
    """A made task is one that the flywheel wrote. `coevo review` lists them."""

    task: Task  # the new task
    attempt: str  # the attempt that made it
    author: str  # the suite's generator, or the name of the model that wrote it
    like: str  # the failed train task that it was modelled on
    status: str  # where it stands in review, such as "held" or "accepted"
