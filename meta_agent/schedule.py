"""Chooses the next operator and its parents, or says why the search is over."""

from random import Random

from archive.ledger import Caps
from archive.records import Attempt, Spend
from archive.store import leader
from meta_agent.operators import OPERATORS
from meta_agent.parents import pick_parent, standings
from meta_agent.search import Search

_BARREN = 10
_OPTIMISM = 0.02  # the gain that an operator is credited with before it has earned any


class SearchOver(Exception):
    """Its message is the run's stop reason."""


def _yield(operator: str, attempts: list[Attempt], caps: Caps) -> float:
    """Dev gain for each unit of budget that the operator has had."""
    own = [attempt for attempt in attempts if attempt.operator == operator]
    gain = sum(max(attempt.dev_gain or 0.0, 0.0) for attempt in own)
    cost = sum(max(getattr(a.spent, unit) / cap for unit, cap in caps.items()) for a in own)
    return (_OPTIMISM + gain) / (cost + 0.01 * len(own))


def _order(search: Search, attempts: list[Attempt], random: Random) -> list[str]:
    """The untried operators; then the rest, drawn in proportion to their yield."""
    tried = {attempt.operator for attempt in attempts}
    enabled = [name for name in OPERATORS if name in search.operators]
    draws = {
        name: random.expovariate(_yield(name, attempts, search.ledger.caps))
        for name in enabled
        if name in tried
    }
    return [name for name in enabled if name not in tried] + sorted(draws, key=draws.__getitem__)


def _check_not_over(search: Search, attempts: list[Attempt]) -> None:
    best = leader(attempts)
    if best is not None and best.dev_score == 1:
        raise SearchOver("perfect_dev_score")
    recent = attempts[search.earlier :][-_BARREN:]
    if len(recent) == _BARREN and not any(attempt.dev_n for attempt in recent):
        search.store.warn(f"The last of {_BARREN} barren attempts ended so: {recent[-1].detail}")
        raise SearchOver("barren")


def choose(search: Search) -> tuple[str, list[Attempt]]:
    attempts = search.store.attempts.all()
    _check_not_over(search, attempts)
    random, scores = search.random("choose", len(attempts)), standings(attempts)
    archive = sorted((a for a in attempts if a.id in scores), key=lambda a: -scores[a.id])
    unaffordable = Spend()
    for name in _order(search, attempts, random):
        first_use = all(attempt.operator != name for attempt in attempts)
        candidates = list(archive)
        while candidates:
            # An operator's first use is on the best parent that it applies to: a fair trial.
            parent = candidates[0] if first_use else pick_parent(candidates, attempts, random)
            if parents := OPERATORS[name].parents(search, parent, archive):
                race = search.arena.cost(parent.child, search.arena.dev_size)
                if first_use and not search.ledger.affords(race):
                    unaffordable = race  # a cheaper parent can still give it its turn
                else:
                    search.ledger.require(race)
                    return name, parents
            candidates.remove(parent)
    search.ledger.require(unaffordable)
    raise SearchOver("no_operator_applies")
