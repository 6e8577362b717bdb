"""Describes what a reader is asked to read."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from evaluators.rows.limits import MemoryBudget


@dataclass(frozen=True)
class Source:
    """Holds a file's path and how to read it, and collects the notes on how it was read."""

    path: Path
    wanted: Sequence[str] = ()
    encoding: str | None = None
    notes: list[str] = field(default_factory=list)
    memory: MemoryBudget = field(default_factory=MemoryBudget)

    def reserve(self, size: int) -> None:
        """Refuse the file unless this many more bytes fit in memory."""
        self.memory.reserve(self.path, size)
