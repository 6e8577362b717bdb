"""Puts pairings that have run different dev tasks on one scale: their score on the whole of dev."""

from archive.records import Attempt, Pairing

_RECENT = 60  # attempts
_PER_GENERATION, _PER_ATTEMPT = 0.71, 0.96  # how fast a relative's results lose their bearing
_OTHER_PARENT = 3.0


def _chained(attempts: list[Attempt], gains: dict[str, float]) -> dict[str, float]:
    scores: dict[str, float] = {}
    for attempt in attempts:
        if attempt.complete:
            scores[attempt.id] = attempt.dev_score or 0.0
        else:
            scores[attempt.id] = scores[attempt.parents[0]] + gains[attempt.id]
    return scores


def standings(attempts: list[Attempt]) -> dict[str, float]:
    """A pairing's own score if it has run all of dev, and else its parent's plus its gain.

    Where a descendant has since run all of dev, the error is shared among the gains that led to it.
    """
    raced = {attempt.id: attempt for attempt in attempts if attempt.dev_score is not None}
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
    return _chained(list(raced.values()), gains)


def ranked(attempts: list[Attempt]) -> list[Attempt]:
    """Those that could win, best first. In a tie, the earlier."""
    scores = standings(attempts)
    able = [a for a in attempts if a.id in scores and a.outcome not in ("too_costly", "invalid")]
    return sorted(able, key=lambda attempt: -round(scores[attempt.id], 9))


def relatives(attempts: list[Attempt], child: Attempt, parent: Attempt) -> dict[Pairing, float]:
    """Those whose results say which of the parent's could turn, each with its weight."""
    by_id = {attempt.id: attempt for attempt in attempts}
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
