"""What a proposer is, and what it returns."""

from dataclasses import dataclass
from random import Random
from typing import Protocol

from archive.records import Harness
from harness_gen.brief import Brief


@dataclass(frozen=True)
class Proposal:
    harness: Harness
    hypothesis: str
    edit: str | None = None
    reply: str | None = None


class Proposer(Protocol):
    def propose(self, brief: Brief, random: Random) -> Proposal:
        """Raises AttemptFailed if it has nothing to offer."""
