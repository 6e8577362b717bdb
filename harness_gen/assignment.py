"""Defines the proposer interface, and what a proposer is given."""

from dataclasses import dataclass
from random import Random
from typing import Protocol

from archive.concurrency import CancelToken
from archive.dialogue import Dialogue
from archive.records import Attempt
from harness_gen.briefs.brief import Brief
from harness_gen.proposal import Proposal
from harness_gen.tools.decisions import Moves
from harness_gen.tools.lookups import Lookups


@dataclass(frozen=True)
class Assignment:
    """Holds what a proposer is given for one attempt."""

    attempt: Attempt
    brief: Brief
    dialogue: Dialogue  # its rejected exchanges are earlier tries at this assignment
    random: Random
    cancel: CancelToken  # raises once nobody is waiting for the proposal
    lookups: Lookups | None = None
    moves: Moves | None = None  # set if it may choose another step in place of an edit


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
