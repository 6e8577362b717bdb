"""Defines the records of training data: the flywheel's tasks, and which rollouts were kept."""

from typing import Literal

from archive.episodes import Task
from archive.records import EnvironmentKind, Record, ReplySource, Verifier

Refusal = Literal[
    "untrusted_verifier",
    "skipped_prerequisite",
    "cut_off",
    "answer_in_prompt",
    "no_target",
    "duplicate",
]
Regime = Literal["learning", "consolidating", "mastered"]
Flaw = Literal["unreadable", "duplicate", "overlaps_held_out", "not_passable", "already_true"]
ReviewStatus = Literal["accepted", "held", "rejected"]


class Admission(Record):
    """Records whether one scored episode was kept for training, and if not, why."""

    episode: str
    source: ReplySource = "own"
    environment: EnvironmentKind
    verifier: Verifier
    verified: bool
    refused: Refusal | None = None
    masked: int = 0  # model calls with errors, which stay in the context and out of the loss
    regime: Regime | None = None  # of its task, under CARE
    passed_over: bool = False  # left out for a cheaper success on the same mastered task


class Intake(Record):
    """Holds the decisions on the episodes of one round of SFT, or of one step of RL."""

    attempt: str
    admissions: list[Admission]


class MadeTask(Record):
    """Holds a train task that the flywheel made, and its review status."""

    task: Task
    attempt: str
    author: str  # the generator, or a model's name
    like: str  # the failed train task that it was aimed at
    status: ReviewStatus


class TaskBatch(Record):
    """Records one round of the flywheel. The tasks that it dropped are only counted."""

    attempt: str
    kept: int
    dropped: dict[Flaw, int]
