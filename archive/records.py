"""Defines the search's records: harnesses, checkpoints, pairings and attempts."""

import hashlib
import json
from collections import Counter
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field

OperatorName = Literal[
    "seed", "mutate", "crossover", "join", "select", "merge", "sft", "adapt", "rl", "flywheel"
]
WRITTEN = ("mutate", "crossover", "join", "adapt")  # the operators that may ask the proposer
EDITS, TRAINERS = ("mutate", "crossover"), ("sft", "adapt", "rl")
MergeMethod = Literal["linear", "slerp", "ties", "dare_ties"]
Outcome = Literal[
    "unfinished",  # under way, or cut short by the budget or a stop; it resumes with the run
    "scored",  # a seed, which has no parent to be compared with
    "improved",
    "not_improved",
    "raced_out",  # dropped before the end of dev, with little hope left of beating its parent
    "too_costly",  # it led on dev, but the budget could not have paid for testing it
    "made_tasks",  # the flywheel makes no pairing
    "delegated",  # the proposer chose another step, which a later attempt takes
    "duplicate",
    "invalid",  # failed a check before any dev episode
    "no_change",  # the proposal does just what its parent does
    "empty_reply",
    "cut_off",  # the reply ended early, so nothing in it was used
    "unapplied",  # the reply held no edit that could be made
    "exhausted",  # the builtin proposer has no edit left for its parent
    "held_back",  # no builtin edit promises as much as more training does
    "failed",  # the operator produced nothing, for any other reason
]
EnvironmentKind = Literal["programmatic", "simulated", "real"]
# What scored an episode: the suite's code, a model judge, the simulator or the real server's check.
Verifier = Literal["program", "judge", "simulator", "server"]
# Who wrote a reply: the policy itself, the task's reference answer, or a stronger model.
ReplySource = Literal["own", "reference", "teacher"]
Precision = Literal["fp32", "bf16"]
ID_LENGTH = 16


def content_id(*parts: Any) -> str:
    """Return a short hash that changes whenever any of the JSON-serialisable parts does."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:ID_LENGTH]


class Record(BaseModel):
    """Serves as the base of every stored record, which is immutable and has no unknown fields."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    def changed(self, **fields: Any) -> Self:
        """Return a copy with these fields replaced. They are not validated."""
        return self.model_copy(update=fields)


class Spend(Record):
    """Measures a cost in each of the budget's four units."""

    episodes: int = 0
    tokens: int = 0
    usd: float = 0.0
    seconds: float = 0.0

    def __add__(self, other: "Spend") -> "Spend":
        return Spend(
            episodes=self.episodes + other.episodes,
            tokens=self.tokens + other.tokens,
            usd=self.usd + other.usd,
            seconds=self.seconds + other.seconds,
        )

    def __mul__(self, factor: float) -> "Spend":
        return Spend(**{unit: type(amount)(amount * factor) for unit, amount in self})

    def __sub__(self, other: "Spend") -> "Spend":
        return self + other * -1


class Harness(Record):
    """Holds an agent's code, as text files keyed by relative POSIX path."""

    files: dict[str, str]

    @property
    def id(self) -> str:
        return content_id("harness", self.files)


class RowSource(Record):
    """Says where a training row came from."""

    episode: str
    step: int  # the model call's place among the episode's steps
    source: ReplySource = "own"
    environment: EnvironmentKind = "programmatic"
    verifier: Verifier = "program"
    advantage: float | None = None  # in RL


class TrainingSettings(Record):
    """Records the values that a training job ran with, including those that coevo chose."""

    learning_rate: float
    epochs: int
    batch_size: int
    rank: int | None  # None, like `top_layers`, if all of the weights were trained
    top_layers: float | None
    rehearsal: float
    seed: int


class Training(Record):
    """Records the rows that a checkpoint was trained on, its settings and its losses."""

    method: Literal["sft", "rl"] = "sft"
    rows: list[RowSource]
    losses: list[float]
    seconds_per_token: float | None = None  # not counting a prefix that a batch's rows share
    settings: TrainingSettings | None = None  # Format 1 did not record them.

    @property
    def episodes(self) -> list[str]:
        return list(dict.fromkeys(row.episode for row in self.rows))

    @property
    def rows_text(self) -> str:
        """Return the number of rows from each source, as in "40 rows (8 own, 32 reference)"."""
        counts = Counter(row.source for row in self.rows).most_common()
        return f"{len(self.rows):,} rows ({', '.join(f'{n:,} {name}' for name, n in counts)})"


class Plan(Record):
    """Lists the train tasks that a round of SFT or a step of RL samples, in order."""

    tasks: list[str]
    taken: int = 0  # how many of them a round has gathered rows from
    checkpoint: str | None = None  # what a step of RL ended with


class MergeRecipe(Record):
    method: MergeMethod
    weights: list[float]  # one for each parent, in order
    density: float = 1.0
    base: str | None = None  # the checkpoint that TIES and DARE measure changes from, if trained
    seed: int = 0


class Checkpoint(Record):
    """Records one set of model weights, and how it was made."""

    id: str = Field(pattern=r"^\w+$")  # it names a folder, and a run may be someone else's
    kind: Literal["base", "adapter", "full", "merge", "hosted"]  # full: fine-tuned throughout
    source: str | None = None  # base: the hub id or folder; hosted: the LiteLLM model
    parents: list[str] = []
    applies_to: str | None = None  # if its files are a LoRA: the checkpoint with the full weights
    training: Training | None = None
    recipe: MergeRecipe | None = None

    @property
    def operator(self) -> str:
        return self.training.method if self.training else self.kind

    @property
    def origin(self) -> str:
        """Say how it was made, for a proposer."""
        if recipe := self.recipe:
            return f"a {recipe.method} merge of {self.parents} with weights {recipe.weights}"
        if training := self.training:
            return f"trained from {self.parents[0]} on {training.rows_text}"
        return "the base model"

    @property
    def droppable(self) -> bool:
        """Return whether its files may be deleted: they are large, and can be merged again."""
        return self.recipe is not None and self.applies_to is None


class Pairing(Record):
    """Names one harness and one checkpoint, which together make an agent."""

    harness: str
    checkpoint: str

    @property
    def id(self) -> str:
        return content_id("pairing", self.harness, self.checkpoint)


class Move(Record):
    """Records a step that the `agent` proposer chose in place of a plain edit."""

    operator: Literal["mutate", "select", "merge", "sft", "adapt"]
    parents: list[str]  # attempt ids
    reason: str = ""
    harness: str | None = None  # for adapt: the edited harness to train under
    recipe: MergeRecipe | None = None
    mix: dict[str, float] = {}  # for training: the share of each group of train tasks


class Attempt(Record):
    """Records one use of an operator. Its dev figures are aggregates, which proposers may see."""

    id: str
    number: int
    operator: OperatorName
    parents: list[str] = []  # attempt ids; the child races against the first
    outcome: Outcome = "unfinished"
    pairing: Pairing | None = None
    hypothesis: str = ""
    edit: str | None = None  # a short name that similar edits share
    detail: str = ""
    author: str | None = None  # the model, program or person that proposed it
    resembles: str | None = None  # an earlier attempt whose design is nearly the same
    origin: str | None = None  # for a seed from another run: its attempt there
    dev_score: float | None = None  # on the whole of dev; an estimate unless it is complete
    dev_n: int = 0
    dev_gain: float | None = None  # over the first parent, as their race estimated it
    complete: bool = False  # it has run all of dev
    mismatch_rate: float | None = None
    samples: bool = False  # its model's replies were drawn at a temperature
    tokens_per_task: float | None = None
    lapses_per_task: float = 0.0
    one_answer_share: float = 0.0  # the share of its score from a collapse onto one answer
    passed_over: str | None = None  # why its cost keeps it from winning
    move: Move | None = None  # the step that it delegated, or that it takes for `requested_by`
    requested_by: str | None = None
    begun_by_its_end: int = 0  # the number of attempts that had begun, and so could not build on it
    began_s: float | None = None  # by the run's clock, which stands still between resumes
    ended_s: float | None = None
    worth: float | None = None  # what it took to make, in episodes
    spent: Spend = Spend()

    @property
    def contends(self) -> bool:
        """Return whether the attempt is eligible to win."""
        return self.complete and self.outcome not in ("too_costly", "invalid", "unfinished")

    @property
    def credited_score(self) -> float:
        """Return the dev score, minus what it earns by giving one answer to nearly everything."""
        return (self.dev_score or 0.0) * (1 - self.one_answer_share)

    @property
    def is_finished_edit(self) -> bool:
        return self.operator in EDITS and self.outcome != "unfinished"

    @property
    def recorded(self) -> bool:
        """Return whether the attempt's cost is stored, which is the last step in recording it.

        Every attempt takes some time, so a cost of zero seconds means that it is not.
        """
        return self.spent.seconds > 0

    @property
    def child(self) -> Pairing:
        """Return the pairing that the attempt produced, or raise ValueError if there is none."""
        if self.pairing is None:
            raise ValueError(f"attempt {self.id} produced no pairing")
        return self.pairing


class ReasoningState(Record):
    """Holds what a provider attached to a reply, and wants back when that reply is sent again."""

    prefix: str  # a hash of the tools and the messages that it replied to
    text: str  # The text and the calls show which later message repeats the reply.
    tool_calls: list[dict[str, Any]]  # each with any state of its own
    fields: dict[str, Any]  # for the assistant message


class ToolUse(Record):
    """Records a proposer's call of one of its tools."""

    id: str = ""
    name: str
    arguments: str  # JSON, exactly as it was written
    result: str | None = None  # None until the tool has run


class ProposerStep(Record):
    """Records one reply of a proposer that has tools."""

    text: str = ""
    calls: list[ToolUse] = []
    author: str = ""  # the model that wrote it, and the only one that can read its reasoning state
    reasoning_state: ReasoningState | None = None


class Turn(Record):
    """Records one exchange with a proposer: the request and its reply, exactly as they were."""

    author: str
    sent: list[dict[str, str]]  # chat messages, of which the first is the brief
    steps: list[ProposerStep] = []  # what it did with its tools before its reply
    reply: str | None = None  # None until it has come
    files: dict[str, str] | None = None  # as a program or a person left them
    move: Move | None = None
    finish_reason: str = "stop"
    tokens: int = 0
    usd: float = 0.0
    problem: str | None = None  # why the reply could not be used


class Design(Record):
    """Holds an attempt with the changes that it made to its first parent's harness."""

    attempt: Attempt
    diff: str


class Note(Record):
    """Holds one text of the index: an attempt's design, its kind of step or its diagnosis."""

    attempt: str
    kind: Literal["design", "action", "failure"]
    text: str
