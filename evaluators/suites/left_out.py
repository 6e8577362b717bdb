"""Counts the rows that a reader could not use, so that the report can name them."""

from collections import Counter, defaultdict

_NAMED = 8


class LeftOut:
    def __init__(self, unit: str) -> None:
        self._unit = unit
        self._by_reason: dict[str, Counter[str]] = defaultdict(Counter)

    def add(self, reason: str, name: str) -> None:
        self._by_reason[reason][name] += 1

    def notes(self) -> list[str]:
        notes = []
        for reason, counts in self._by_reason.items():
            names = [f"{name} ({n:,})" if n > 1 else name for name, n in counts.most_common(_NAMED)]
            more = f" and {len(counts) - _NAMED} more" if len(counts) > _NAMED else ""
            notes.append(
                f"{self._unit} left out because {reason}: {counts.total():,}, "
                f"in {', '.join(names)}{more}."
            )
        return notes
