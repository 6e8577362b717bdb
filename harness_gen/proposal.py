"""Defines the proposer interface, with its input and output."""

from dataclasses import dataclass
from random import Random
from typing import Protocol

from archive.concurrency import CancelToken
from archive.dialogue import Dialogue
from archive.records import Attempt, Harness
from harness_gen.briefs.brief import Brief


@dataclass(frozen=True)
class Assignment:
    """Holds what a proposer is given for one attempt."""

    attempt: Attempt
    brief: Brief
    dialogue: Dialogue  # its rejected exchanges are earlier tries at this assignment
    random: Random
    cancel: CancelToken  # raises once nobody is waiting for the proposal


@dataclass(frozen=True)
class Proposal:
    """Holds a proposed harness, and the reason why it should do better."""

    harness: Harness
    hypothesis: str
    edit: str | None = None


class Proposer(Protocol):
    """Writes a new harness from a brief."""

    @property
    def tries(self) -> int:
        """Return the tries allowed at one assignment, since a proposal may fail a check."""

    @property
    def writes_code(self) -> bool:
        """Return whether it writes new code. A proposer that does also writes crossovers."""

    @property
    def metered(self) -> bool:
        """Return whether the ledger sees what a proposal costs."""

    def propose(self, assignment: Assignment) -> Proposal:
        """Make one try. Raise AttemptFailed if there is nothing to propose."""
