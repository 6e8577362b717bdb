"""Ranks pairings that have run different dev tasks on one scale: their score on all of dev.

A pairing that has run all of dev is ranked by its measured score. Any other is ranked by its
parent's score plus the gain that their race estimated.
"""

from bisect import bisect_left, insort
from collections.abc import Callable, Sequence

from archive.records import Attempt

_LEAST_HEADROOM = 0.1


def _corrected_gains(raced: dict[str, Attempt]) -> dict[str, float]:
    """Return each estimated gain, adjusted to agree with the descendants that ran all of dev.

    The error that such a descendant reveals is shared evenly among the gains that led to it.
    """
    gains = {key: attempt.dev_gain or 0.0 for key, attempt in raced.items()}
    settled: dict[str, float] = {}
    for attempt in (attempt for attempt in raced.values() if attempt.complete):
        settled[attempt.id], path, ancestor = attempt.dev_score or 0.0, [], attempt
        while ancestor.parents:
            ancestor = raced[ancestor.parents[0]]
            if ancestor.id in settled:
                break
            path.append(ancestor.id)
        score = settled[ancestor.id]
        error = settled[attempt.id] - score - sum(gains[key] for key in (attempt.id, *path))
        for key in reversed(path):
            gains[key] += error / (len(path) + 1)
            settled[key] = score = score + gains[key]
    return gains


def _evidence(attempt: Attempt | None) -> tuple[bool, float | None, float, bool] | None:
    """Return the fields of an attempt that the ranking depends on."""
    if attempt is None or attempt.dev_score is None:
        return None
    measured = attempt.dev_score if attempt.complete else attempt.dev_gain
    return attempt.complete, measured, attempt.one_answer_share, bool(attempt.passed_over)


def _could_win(attempt: Attempt) -> bool:
    return attempt.dev_score is not None and attempt.outcome not in ("too_costly", "invalid")


class Ranking:
    """A new child is inserted in place. Any other change has everything computed again."""

    def __init__(self, attempts: Sequence[Attempt]) -> None:
        self._attempts = attempts
        self._recompute()

    def _recompute(self) -> None:
        self.scores: dict[str, float] = {}
        # What they are ranked by: the score, less what one answer to nearly everything earns.
        self.credited: dict[str, float] = {}
        # How far each raised the best score, as a share of the headroom that was left, since the
        # first, easy gains cannot recur. Beating a weak parent is worth nothing in itself.
        self.advances: dict[str, float] = {}
        # The best come first, and in a tie the earlier. Those passed over for their cost are last.
        self.ranked: list[Attempt] = []
        self._by_checkpoint: dict[str, list[Attempt]] = {}
        self._raced = {one.id: one for one in self._attempts if one.dev_score is not None}
        self._best, self._latest = 0.0, -1
        for key, gain in _corrected_gains(self._raced).items():
            self._score(self._raced[key], gain)
        self.ranked += sorted(filter(_could_win, self._raced.values()), key=self._sort_key)
        for attempt in self.ranked:
            self._by_checkpoint.setdefault(attempt.child.checkpoint, []).append(attempt)

    def _score(self, attempt: Attempt, gain: float) -> None:
        measured = attempt.dev_score or 0.0
        score = measured if attempt.complete else self.scores[attempt.parents[0]] + gain
        credited = score * (1 - attempt.one_answer_share)
        self.scores[attempt.id], self.credited[attempt.id] = score, credited
        headroom = max(1 - self._best, _LEAST_HEADROOM)
        counted = 0.0 if attempt.passed_over else credited
        self.advances[attempt.id] = max(counted - self._best, 0.0) / headroom
        self._best, self._latest = max(counted, self._best), attempt.number

    def _sort_key(self, attempt: Attempt) -> tuple[bool, float, float, int]:
        credited, score = self.credited[attempt.id], self.scores[attempt.id]
        return bool(attempt.passed_over), -round(credited, 9), -round(score, 9), attempt.number

    def _lists_for(self, attempt: Attempt | None) -> list[list[Attempt]]:
        if attempt is None or not _could_win(attempt):
            return []
        return [self.ranked, self._by_checkpoint.setdefault(attempt.child.checkpoint, [])]

    def replace(self, old: Attempt | None, new: Attempt) -> None:
        """Update the ranking, once `new` has taken its place among the attempts."""
        if _evidence(old) != _evidence(new):
            corrects = new.complete and new.parents and not self._raced[new.parents[0]].complete
            if corrects or new.number <= self._latest:
                self._recompute()
                return
            self._raced[new.id] = new
            self._score(new, new.dev_gain or 0.0)
        for ranked in self._lists_for(old):
            del ranked[bisect_left(ranked, self._sort_key(new), key=self._sort_key)]
        for ranked in self._lists_for(new):
            insort(ranked, new, key=self._sort_key)

    def best_by_checkpoint(
        self, counts: Callable[[Attempt], bool] = lambda attempt: True
    ) -> dict[str, Attempt]:
        """Return each checkpoint's best attempt among those that count, the best of them first."""
        firsts = (next(filter(counts, ranked), None) for ranked in self._by_checkpoint.values())
        ordered = sorted(filter(None, firsts), key=self._sort_key)
        return {attempt.child.checkpoint: attempt for attempt in ordered}
