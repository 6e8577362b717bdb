"""Defines the records of a whole run: its set-up, its state and its frozen test's results."""

from datetime import datetime
from typing import Any, Literal

from archive.episodes import TaskResult
from archive.records import EnvironmentKind, Pairing, Precision, Record

Part = Literal["harness", "checkpoint"]
Verdict = Literal["gain", "no_demonstrated_gain", "regression"]
# Why a gain whose interval is above zero does not count. docs/report.md explains each.
Objection = Literal[
    "unscored_tasks",
    "one_answer",
    "ignores_input",
    "does_nothing",
    "only_in_simulation",
    "leaked_tasks",
]


class Estimate(Record):
    """Holds a plain mean and its 95% interval."""

    value: float
    low: float
    high: float


class Cells(Record):
    """Holds the test scores of the seed's and the winner's harness, each with both checkpoints."""

    baseline: Estimate
    model_only: Estimate
    harness_only: Estimate
    both: Estimate


# However short time is, the two mixed cells run this many tasks. They have not been timed, and
# weights that meet an unfamiliar prompt often write at length, so their estimate has a margin.
MIXED_TASKS, MIXED_MARGIN = 32, 2.0


def four_pairings(baseline: Pairing, winner: Pairing) -> dict[str, Pairing]:
    """Return the pairing behind each of the test's four cells."""
    return {
        "baseline": baseline,
        "model_only": Pairing(harness=baseline.harness, checkpoint=winner.checkpoint),
        "harness_only": Pairing(harness=winner.harness, checkpoint=baseline.checkpoint),
        "both": winner,
    }


class Controls(Record):
    """Holds the scores of two ways to answer that need no model."""

    constant_answer: str
    constant: Estimate
    nearest: Estimate | None  # None if train has no reference answers
    constant_marks: dict[str, TaskResult]  # by task


class FourCells(Record):
    """Holds the result of the frozen test, from which the verdict follows."""

    n: int
    unscored: int
    cells: Cells
    gain: Estimate
    worst_gain: Estimate  # with zero for the winner wherever only the baseline has a score
    interaction: Estimate
    controls: Controls | None  # None if they could not be scored or paid for
    objections: list[Objection] = []
    mixed_n: int | None = None  # the tasks of the two mixed cells, if time allowed only some

    @property
    def verdict(self) -> Verdict:
        if self.gain.low > 0 and not self.objections:
            return "gain"
        return "regression" if self.gain.high < 0 else "no_demonstrated_gain"


class Voting(Record):
    """Holds the baseline's score by majority vote, at about the winner's cost in tokens."""

    votes: int
    n: int
    score: Estimate
    winner_gain: Estimate


class Transfer(Record):
    """Holds what the winner's harness or checkpoint adds when it has another partner."""

    part: Part
    pairing: Pairing
    n: int
    gain: Estimate


class OffTask(Record):
    """Compares the base model and the winner on general questions, to detect forgetting."""

    n: int
    base: float
    winner: float
    change: Estimate


class FollowUps(Record):
    """Holds the results of the checks that follow the verdict, as far as the budget allowed."""

    voting: Voting | None = None
    transfer: list[Transfer] = []
    off_task: OffTask | None = None


class Opening(Record):
    """Records one use of the test. It is written before the first episode, so none is forgotten."""

    number: int
    baseline: str  # an attempt's id, as is `winner`
    winner: str
    repeated: list[str] = []  # harnesses that sample, and run each task twice
    short_of_time: bool = False  # If so, the two mixed cells run only as many tasks as they can.
    result: FourCells | None = None
    follow_ups: FollowUps | None = None
    opened_elsewhere: bool = False  # by a run that this one started from


class UnderWay(Record):
    """Records the step in progress, so the crash guard can tell if it keeps killing the run."""

    attempt: str
    step: str
    progress: int
    deaths: int = 0


class Launch(Record):
    """Records how the run was last started, so that its pages can say how to resume it."""

    work: Literal["search_and_test", "search", "test"]
    campaign_file: str | None = None  # None for a dict from Python, and for the test alone


class RunState(Record):
    """Records the run's phase, why it stopped, and its warnings so far."""

    phase: str = "starting"
    phase_since: datetime | None = None
    launch: Launch | None = None
    stop_reason: str | None = None
    halted_by: str | None = None  # why the run is stopped, even if its search had ended
    stop_message: str | None = None  # the error that stopped it
    ended_under: str | None = None  # the settings that the search ended under
    warnings: list[str] = []
    under_way: list[UnderWay] = []


class Provenance(Record):
    """Records which tasks were seen by the runs that this one started from, directly or not."""

    runs: list[str] = []
    # Tasks are known by the hashes of their text and of their group.
    trained_on: list[str] = []
    selected_with: list[str] = []
    tested_on: list[str] = []


class Example(Record):
    prompt: str
    answer: str


class Setup(Record):
    """Records what a run was started with. It is written before the first episode."""

    campaign: dict[str, Any]  # the settings, with paths made absolute
    folder: str  # where the run was then
    identity: dict[str, str]  # what may not change when the run resumes, the test included
    tasks: dict[str, int]
    environments: dict[EnvironmentKind, dict[str, int]] = {}  # the same counts, for each kind
    near_duplicates_grouped: bool = True  # when the splits were drawn, which a resumed run keeps
    own_token_limits: bool = False  # whether a request may exceed the stored `harness.max_tokens`
    scores_state: bool = False
    scored_by: str | None = None  # a digest of coevo's scoring code when the scores were given
    revisions: dict[str, str] = {}  # the commit of each hub model, by its id
    precision: Precision | None = None  # of a local policy; None is the device's usual one
    priced: bool  # whether the price of every model that it calls is known
    notes: list[str]
    dev_controls: Controls | None = None  # None until a seed has been scored
    tool_files: dict[str, str]  # the source of the suite's tools, for exports
    judge: str | None = None  # the model that scores the answers, if one does
    example_pool: list[Example] | None = None  # None if it is the train tasks as labelled
