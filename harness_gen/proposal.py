"""What a proposer is, what it is given and what it returns."""

from dataclasses import dataclass
from random import Random
from typing import Protocol

from archive.concurrency import CancelToken
from archive.dialogue import Dialogue
from archive.records import Attempt, Harness
from harness_gen.briefs.brief import Brief


@dataclass(frozen=True)
class Assignment:
    attempt: Attempt
    brief: Brief
    dialogue: Dialogue  # its rejected turns are earlier tries at this same assignment
    random: Random
    cancel: CancelToken  # raises once nobody is waiting for the proposal


@dataclass(frozen=True)
class Proposal:
    harness: Harness
    hypothesis: str
    edit: str | None = None


class Proposer(Protocol):
    @property
    def tries(self) -> int:
        """At one assignment, if what it proposes cannot be applied or fails a check."""

    @property
    def writes_code(self) -> bool:
        """If so, it writes crossovers too."""

    @property
    def metered(self) -> bool:
        """Whether the ledger sees what a proposal costs."""

    def propose(self, assignment: Assignment) -> Proposal:
        """One try. Raises AttemptFailed if it has nothing to offer."""
