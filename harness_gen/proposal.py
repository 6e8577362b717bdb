"""Defines what a proposer returns."""

from dataclasses import dataclass

from archive.records import Harness, Move


@dataclass(frozen=True)
class Proposal:
    """Holds a proposed harness, and the reason why it should do better."""

    harness: Harness
    hypothesis: str
    edit: str | None = None
    move: Move | None = None  # the step that it chose, in which case the harness is not scored
