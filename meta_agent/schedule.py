"""Chooses the next operator and its parents, or says why the search is over."""

from random import Random

from archive.records import Attempt, Spend
from archive.store import leader
from meta_agent.operators import OPERATORS
from meta_agent.parents import pick_parent
from meta_agent.search import Search
from meta_agent.standings import ranked, standings

_BARREN = 10
_OPTIMISM = 0.02  # the gain that an operator is credited with before it has earned any
_MEMORY = 0.85  # of an operator's record, at each new use: one that has stalled gives way
_LEAST_COST = 1e-3
_GREED = 2  # twice the yield is drawn four times as often
_MISMATCH = 2.0  # how much a model's errors of form count for training it
_PARENTS_TRIED = 12


class SearchOver(Exception):
    """Its message is the run's stop reason."""


def _advances(attempts: list[Attempt]) -> dict[str, float]:
    """How far each raised the best standing. Beating a weak parent is worth nothing in itself."""
    best, advances = 0.0, {}
    for key, score in standings(attempts).items():
        advances[key], best = max(score - best, 0.0), max(score, best)
    return advances


def _rates(search: Search, attempts: list[Attempt], best: Attempt) -> dict[str, float]:
    """How often to use each operator that has been tried, by its recent gain for each unit of
    budget."""
    advances, caps = _advances(attempts), search.ledger.caps
    sums: dict[str, tuple[float, float]] = {}
    for attempt in attempts:
        share = max(getattr(attempt.spent, unit) / cap for unit, cap in caps.items())
        gain, cost = (_MEMORY * part for part in sums.get(attempt.operator, (0, 0)))
        sums[attempt.operator] = gain + advances.get(attempt.id, 0.0), cost + share + _LEAST_COST
    rates = {name: ((_OPTIMISM + gain) / cost) ** _GREED for name, (gain, cost) in sums.items()}
    if "sft" in rates:
        rates["sft"] *= 1 + _MISMATCH * (best.mismatch_rate or 0.0)
    return rates


def _order(search: Search, attempts: list[Attempt], best: Attempt, random: Random) -> list[str]:
    """The untried operators; then the rest, drawn by their rates."""
    rates = _rates(search, attempts, best)
    enabled = [name for name in OPERATORS if name in search.operators]
    draws = {name: random.expovariate(rates[name]) for name in enabled if name in rates}
    order = [name for name in enabled if name not in rates] + sorted(draws, key=draws.__getitem__)
    return _repairing_first(order)


def _repairing_first(order: list[str]) -> list[str]:
    """An old checkpoint costs one race to try, and a new one many."""
    if "sft" in order and "select" in order[order.index("sft") :]:
        order.remove("select")
        order.insert(order.index("sft"), "select")
    return order


def _check_not_over(search: Search, attempts: list[Attempt]) -> None:
    best = leader(attempts)
    if best is not None and best.dev_score == 1:
        raise SearchOver("perfect_dev_score")
    if best and search.target_score and (best.dev_score or 0.0) >= search.target_score - 1e-9:
        raise SearchOver("target_score")
    if search.patience and best:
        since = max(ranked(attempts)[0].number, *(a.number for a in attempts if not a.parents))
        if len(attempts) - 1 - since >= search.patience:
            raise SearchOver("patience")
    recent = attempts[search.earlier :][-_BARREN:]
    if len(recent) == _BARREN and not any(attempt.dev_n for attempt in recent):
        search.store.warn(f"The last of {_BARREN} barren attempts ended so: {recent[-1].detail}")
        raise SearchOver("barren")


def _candidates(search: Search, name: str, archive: list[Attempt], random: Random) -> list[Attempt]:
    """Weights are dear to change, and are changed only for the pairings that could win."""
    if OPERATORS[name].for_the_best:
        return [a for a in archive if a.outcome != "raced_out"][: OPERATORS[name].for_the_best]
    if all(attempt.operator != name for attempt in search.store.attempts.all()):
        return archive[:_PARENTS_TRIED]  # a first use is on the best that it applies to
    return [pick_parent(search, archive, random), *archive[:_PARENTS_TRIED]]


def choose(search: Search) -> tuple[str, list[Attempt]]:
    attempts = search.store.attempts.all()
    _check_not_over(search, attempts)
    random, archive, unaffordable = (
        search.random("choose", len(attempts)),
        ranked(attempts),
        Spend(),
    )
    for name in _order(search, attempts, archive[0], random) if archive else []:
        for parent in _candidates(search, name, archive, random):
            if parents := OPERATORS[name].parents(search, parent, archive):
                if search.ledger.affords(needed := OPERATORS[name].least_cost(search, parent)):
                    return name, parents
                unaffordable = needed  # a cheaper parent may still do
    search.ledger.require(unaffordable)
    raise SearchOver("no_operator_applies")
