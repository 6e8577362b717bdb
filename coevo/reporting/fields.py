"""Defines the fields of `report --json` and `ls --json`, which later releases keep."""

from typing import Literal

from archive.records import Attempt, EnvironmentKind, OperatorName, Outcome, Record, Spend
from archive.results import (
    Cells,
    Estimate,
    FollowUps,
    Objection,
    Verdict,
)
from coevo.reporting.breakdown import Breakdown
from coevo.reporting.models import ModelCost
from coevo.reporting.training import (
    AdmissionResult,
    FlywheelResult,
    Parts,
)


class AttemptSummary(Record):
    """Holds one row of `coevo ls`."""

    id: str
    operator: OperatorName
    parents: list[str]
    outcome: Outcome
    dev_score: float | None
    dev_n: int
    dev_gain: float | None
    complete: bool
    tokens_per_task: float | None
    mismatch_rate: float | None
    harness: str | None
    checkpoint: str | None
    hypothesis: str
    detail: str
    author: str | None
    resembles: str | None
    passed_over: str | None
    requested_by: str | None
    judged_by: str | None
    spent: Spend


class Found(AttemptSummary):
    """Holds one result of `coevo search`."""

    similarity: float
    inherited: bool  # whether it is from the earlier run of a warm start
    matched: str  # why it is listed, as in "the words are in its hypothesis or edit"
    excerpt: str  # the line that matched best


class FrozenTestResult(FollowUps):
    """Holds the result of the frozen test and of the checks that follow it."""

    n: int
    unscored: int
    opened: int
    reused: bool
    gain: Estimate
    interaction: Estimate
    cells: Cells
    objections: list[Objection]  # why a gain whose interval is above zero does not count
    repeats: int  # how many times a pairing that samples ran each task
    dev_gap: float  # the winner's dev score minus its test score
    baseline_dev_gap: float
    specialised: bool
    mixed_n: int | None  # the tasks of the two mixed cells, if time allowed only some


class ControlsResult(Record):
    """Holds the scores of two ways to answer that use no model."""

    split: Literal["dev", "test"]
    constant_answer: str
    constant: Estimate
    nearest: Estimate | None


class ProposerResult(Record):
    """Says who proposed the harness edits, how they turned out and what they cost."""

    kind: str
    authors: list[str]
    outcomes: dict[Outcome, int]  # counts of its mutations and crossovers
    tokens: int
    usd: float


class Report(Record):
    """Says whether the agent got better, what the evidence is, and what the run cost."""

    phase: str
    stop_reason: str | None
    stop_message: str | None
    resume_command: str | None
    suite: str
    policy: str
    judged_by: str | None
    evolves: list[Literal["harness", "weights"]]
    tasks: dict[str, int]
    environments: dict[EnvironmentKind, dict[str, int]]
    attempts: int
    spent: Spend
    costs: dict[str, Spend]  # keyed by "setup", each operator, "confirming" and "test"
    models: dict[str, ModelCost]  # keyed by "policy" and each name in [models], if that has any
    unconfirmed: Spend  # calls that were cut off, and may have been charged for
    priced: bool
    proposer: ProposerResult
    baseline: AttemptSummary | None
    best: AttemptSummary | None
    verdict: Verdict | None
    test: FrozenTestResult | None
    controls: ControlsResult | None
    breakdown: Breakdown | None
    parts: Parts | None  # of the best harness
    admission: AdmissionResult | None
    flywheel: FlywheelResult | None
    warnings: list[str]
    notes: list[str]


def summarise(attempt: Attempt, judge: str | None) -> AttemptSummary:
    """Return the attempt's row for `coevo ls`. `judge` names the judge model, if there is one."""
    pairing = attempt.pairing.model_dump() if attempt.pairing else {}
    fields = attempt.model_dump() | pairing | {"judged_by": judge}
    return AttemptSummary.model_validate(
        {name: fields.get(name) for name in AttemptSummary.model_fields}
    )
