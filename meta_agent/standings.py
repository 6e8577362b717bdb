"""Puts pairings that have run different dev tasks on one scale: their score on the whole of dev."""

from bisect import bisect_left, insort
from collections.abc import Callable, Mapping, Sequence

from archive.records import Attempt, Pairing

_RECENT = 60  # attempts
_PER_GENERATION, _PER_ATTEMPT = 0.71, 0.96  # how fast a relative's results lose their bearing
_OTHER_PARENT = 3.0
_LEAST_ROOM = 0.1


def _corrected_gains(raced: dict[str, Attempt]) -> dict[str, float]:
    """Where a descendant has run all of dev, the error is shared among the gains that led to it."""
    gains = {key: a.dev_gain or 0.0 for key, a in raced.items()}
    fixed: dict[str, float] = {}
    for attempt in (attempt for attempt in raced.values() if attempt.complete):
        fixed[attempt.id], path, member = attempt.dev_score or 0.0, [], attempt
        while member.parents and (member := raced[member.parents[0]]).id not in fixed:
            path.append(member.id)
        level = fixed[member.id]
        error = fixed[attempt.id] - level - sum(gains[key] for key in (attempt.id, *path))
        for key in reversed(path):
            gains[key] += error / (len(path) + 1)
            fixed[key] = level = level + gains[key]
    return gains


def _evidence(attempt: Attempt | None) -> tuple[bool, float | None, float] | None:
    """All of an attempt that any standing rests on."""
    if attempt is None or attempt.dev_score is None:
        return None
    measured = attempt.dev_score if attempt.complete else attempt.dev_gain
    return attempt.complete, measured, attempt.one_answer_share


def _could_win(attempt: Attempt) -> bool:
    return attempt.dev_score is not None and attempt.outcome not in ("too_costly", "invalid")


class Standings:
    """A pairing stands at its own score if it has run all of dev, and else at its parent's
    standing plus its gain. A new child is slotted in; other news has all worked out again."""

    def __init__(self, attempts: Sequence[Attempt]) -> None:
        self._attempts = attempts
        self._work_out()

    def _work_out(self) -> None:
        self.scores: dict[str, float] = {}
        # What they are ranked by: the score, less what one answer to nearly everything earns.
        self.credited: dict[str, float] = {}
        # How far each raised the best standing, as a share of the room that was left above it: the
        # first, easy gains cannot recur. Beating a weak parent is worth nothing in itself.
        self.advances: dict[str, float] = {}
        self.best_descendants: dict[str, float] = {}  # their standing, or its own if that is higher
        self.ranked: list[Attempt] = []  # those that could win, best first; in a tie, the earlier
        self._under: dict[str, list[Attempt]] = {}  # the same, by checkpoint
        self._raced = {a.id: a for a in self._attempts if a.dev_score is not None}
        self._best, self._latest = 0.0, -1
        for key, gain in _corrected_gains(self._raced).items():
            self._score(self._raced[key], gain)
        for attempt in reversed(self._raced.values()):
            self._lift_parent(attempt)
        self.ranked += sorted(filter(_could_win, self._raced.values()), key=self._place)
        for attempt in self.ranked:
            self._under.setdefault(attempt.child.checkpoint, []).append(attempt)

    def _score(self, attempt: Attempt, gain: float) -> None:
        own = attempt.dev_score or 0.0
        score = own if attempt.complete else self.scores[attempt.parents[0]] + gain
        self.scores[attempt.id] = score
        score *= 1 - attempt.one_answer_share
        self.credited[attempt.id] = self.best_descendants[attempt.id] = score
        self.advances[attempt.id] = max(score - self._best, 0.0) / max(1 - self._best, _LEAST_ROOM)
        self._best, self._latest = max(score, self._best), attempt.number

    def _lift_parent(self, attempt: Attempt) -> bool:
        best = self.best_descendants
        if lifts := bool(attempt.parents) and best[attempt.parents[0]] < best[attempt.id]:
            best[attempt.parents[0]] = best[attempt.id]
        return lifts

    def _place(self, attempt: Attempt) -> tuple[float, float, int]:
        credited, score = self.credited[attempt.id], self.scores[attempt.id]
        return -round(credited, 9), -round(score, 9), attempt.number

    def _rankings(self, attempt: Attempt | None) -> list[list[Attempt]]:
        if attempt is None or not _could_win(attempt):
            return []
        return [self.ranked, self._under.setdefault(attempt.child.checkpoint, [])]

    def replace(self, old: Attempt | None, new: Attempt) -> None:
        """To be called once `new` has taken its place among the attempts."""
        if _evidence(old) != _evidence(new):
            corrects = new.complete and new.parents and not self._raced[new.parents[0]].complete
            if corrects or new.number <= self._latest:
                self._work_out()
                return
            self._raced[new.id] = member = new
            self._score(new, new.dev_gain or 0.0)
            while self._lift_parent(member):
                member = self._raced[member.parents[0]]
        for ranking in self._rankings(old):
            del ranking[bisect_left(ranking, self._place(new), key=self._place)]
        for ranking in self._rankings(new):
            insort(ranking, new, key=self._place)

    def best_by_checkpoint(
        self, counts: Callable[[Attempt], bool] = lambda attempt: True
    ) -> dict[str, Attempt]:
        """For each checkpoint its best pairing that counts, the best of them first."""
        firsts = (next(filter(counts, ranking), None) for ranking in self._under.values())
        return {a.child.checkpoint: a for a in sorted(filter(None, firsts), key=self._place)}


def relatives(
    attempts: Sequence[Attempt], by_id: Mapping[str, Attempt], child: Attempt
) -> dict[Pairing, float]:
    """Those whose results say which of the parent's could turn, each with its weight."""
    parent = by_id[child.parents[0]]
    distance, member = {parent.id: 0}, parent
    while member.parents and len(distance) < _RECENT:
        distance[member.parents[0]] = distance[member.id] + 1
        member = by_id[member.parents[0]]
    weights: dict[Pairing, float] = {}
    for other in attempts[-_RECENT:]:
        if other.dev_n and other.id not in (child.id, parent.id):
            near = distance.get(other.id, distance.get(next(iter(other.parents), ""), 3))
            weights[other.child] = _PER_GENERATION**near * _PER_ATTEMPT ** abs(
                child.number - other.number
            )
    # So a merge or a crossover is screened first where its parents differ.
    if child.operator in ("merge", "crossover"):
        weights |= {by_id[key].child: _OTHER_PARENT for key in child.parents if key != parent.id}
    return weights
