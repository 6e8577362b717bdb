"""Defines the data in a brief, before it is written out as text."""

import math
from dataclasses import dataclass, field
from typing import Any

from archive.episodes import Task, ToolCall
from archive.index import Recalled
from archive.ledger import Caps
from archive.records import Attempt, Harness, Spend
from evaluators.arena import Trace
from evaluators.episodes.limits import Limits
from harness_gen.briefs.answer_form import AnswerForm
from harness_gen.briefs.causes import Cause
from harness_gen.briefs.demonstrations import Demonstration
from harness_gen.briefs.diagnosis import Diagnosis
from model_ops.checkpoints.facts import ModelFacts


@dataclass(frozen=True)
class Mate:
    """Holds a crossover's second parent."""

    attempt: Attempt
    harness: Harness
    wins: list[Trace]  # its episodes on train tasks that the first parent fails


@dataclass(frozen=True)
class Aims:
    """Holds what the user asks of a winner, besides its score."""

    goals: str = ""
    max_tokens_per_task: int | None = None
    max_seconds_per_task: float | None = None


@dataclass(frozen=True)
class Flips:
    """Compares a past edit with its parent, on the tasks that both ran. Dev is only counted."""

    held_out: int
    won: int
    lost: int
    on_train: int
    fixed: list[Task]
    broken: list[Task]
    parent_tokens: float  # per task


@dataclass(frozen=True)
class Brief:
    """Holds everything that a proposer is told about the parent harness and its results."""

    parent: Harness
    attempt: Attempt  # the attempt that produced the parent
    cost_of_100: Spend  # the cost of 100 episodes of the parent
    policy: ModelFacts
    fine_tuned: bool
    limits: Limits
    instruction: str
    scoring: str
    train: list[Task]
    has_examples: bool
    tool_schemas: list[dict[str, Any]]
    tool_samples: list[ToolCall]
    form: AnswerForm
    diagnosis: Diagnosis
    causes: dict[str, Cause]  # by task id, for each failure
    recalled: list[Recalled]
    failed: list[Recalled]  # the latest proposals that gained nothing
    children: list[Attempt]  # the attempts that have been made from the parent so far
    tried: frozenset[str]  # the ids of the harnesses that have been tried with these weights
    flips: dict[str, Flips] = field(default_factory=dict)  # by the id of a past attempt
    protected: list[str] = field(default_factory=list)
    aims: Aims = field(default_factory=Aims)
    budget_left: Caps = field(default_factory=dict)
    scores_state: bool = False
    demonstrations: list[Demonstration] = field(default_factory=list)
    mate: Mate | None = None
    will_be_trained: bool = False  # whether the weights are trained under the child before its race
    least_gain: float = -math.inf  # what an edit must promise, if training could use its budget
    earlier_children: int = 0  # including those that are still in flight
    seat: int | None = None  # the number of earlier children in flight; None if none can be
    request: str = ""  # why the proposer asked for this parent, if it did
    withheld: frozenset[str] = frozenset()  # secrets that transcripts or past edits may quote
    parent_was_screened: bool = False  # whether secrets or ignored files were removed from it

    @property
    def hosted(self) -> bool:
        return self.policy.hosted
