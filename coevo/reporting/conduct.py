"""Describes how an agent went about its tasks, which its score and its cost alone would hide."""

from archive.episodes import ABANDONED, HARMFUL_MEMORY, MEMORY, SIDE_EFFECT, SKIPPED
from coevo.reporting.breakdown import Figures
from coevo.text import percent

_CONDUCT = {
    SKIPPED: "skips a prerequisite on {} of tasks",
    ABANDONED: "abandons {} of tasks",
    SIDE_EFFECT: "has a side effect on {} of tasks",
}
_MEMORY = {
    MEMORY: "passes {} of the memory probes",
    HARMFUL_MEMORY: "leaves a harmful record after {} of the tasks that test memory",
}


def conduct_phrase(metric: str, seed: Figures, winner: Figures) -> str:
    """Describe the winner's rate on a conduct or memory metric, with the seed's beside it."""
    phrase = (_CONDUCT | _MEMORY)[metric].format(percent(winner.metrics.get(metric)))
    return f"{phrase} (seed {percent(seed.metrics.get(metric))})"


def conduct_facts(seed: Figures, winner: Figures) -> list[tuple[str, str]]:
    """Return the report's lines on conduct and memory, if the suite measures them."""
    facts = []
    for label, metrics in (("Conduct", _CONDUCT), ("Memory", _MEMORY)):
        measured = [name for name in metrics if winner.metrics.get(name) is not None]
        if measured:
            facts.append((label, ", ".join(conduct_phrase(m, seed, winner) for m in measured)))
    return facts
