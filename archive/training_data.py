"""What training was given: the tasks that the flywheel made, and the episodes that were let in."""

from typing import Literal

from archive.episodes import Task
from archive.records import EnvironmentKind, Record, Verifier

Refusal = Literal["untrusted_verifier", "skipped_prerequisite", "cut_off", "no_target", "duplicate"]
Regime = Literal["learning", "consolidating", "mastered"]
Flaw = Literal["unreadable", "duplicate", "overlaps_held_out", "not_passable", "already_true"]
ReviewStatus = Literal["accepted", "held", "rejected"]


class Admission(Record):
    """Whether one scored episode may be trained on."""

    episode: str
    environment: EnvironmentKind
    verifier: Verifier
    verified: bool
    refused: Refusal | None = None
    masked: int = 0  # turns with errors, which stay in the context and out of the loss
    regime: Regime | None = None  # of its task, under CARE
    passed_over: bool = False  # for a cheaper success at the same mastered task


class Intake(Record):
    """The decisions of one round of SFT, or of one step of RL."""

    attempt: str
    admissions: list[Admission]


class MadeTask(Record):
    task: Task
    attempt: str
    author: str  # the generator, or a model's name
    like: str  # the failed train task that it was aimed at
    status: ReviewStatus


class TaskBatch(Record):
    """One turn of the flywheel. Of the tasks that it dropped, only the numbers are kept."""

    attempt: str
    kept: int
    dropped: dict[Flaw, int]
