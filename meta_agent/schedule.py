"""Chooses the next operator and its parents, or says why the search is over."""

from itertools import islice, takewhile
from random import Random

from archive.records import TRAINERS, Attempt, Spend
from meta_agent.operators import OPERATORS
from meta_agent.parents import pick_parent
from meta_agent.search import Search

_BARREN = 10
_OPTIMISM = 0.02  # the gain that an operator is credited with before it has earned any
_MEMORY = 0.85  # of an operator's record, at each new use: one that has stalled gives way
_REMEMBERED = 200  # uses, beyond which that leaves nothing
_LEAST_COST = 1e-3
_GREED = 2  # twice the yield is drawn four times as often
_MISMATCH = 2.0  # how much a model's errors of form count for training it
_PATIENCE, _BACKING_OFF = 0.5, 2
_PARENTS_TRIED = 12


class SearchOver(Exception):
    """Its message is the run's stop reason."""


def _rate(search: Search, name: str) -> float:
    """Its recent gain for each unit of budget."""
    advances, gain, cost = search.standings.advances, 0.0, 0.0
    for attempt in search.population.by_operator[name][-_REMEMBERED:]:
        gain = _MEMORY * gain + advances.get(attempt.id, 0.0)
        cost = _MEMORY * cost + search.ledger.share(attempt.spent) + _LEAST_COST
    return (_OPTIMISM + gain) / cost


def _rates(search: Search) -> dict[str, float]:
    """How often to use each operator that has been tried."""
    tried = (name for name in OPERATORS if search.population.by_operator[name])
    rates = {name: _rate(search, name) ** _GREED for name in tried}
    if "sft" in rates:
        rates["sft"] *= 1 + _MISMATCH * (search.standings.ranked[0].mismatch_rate or 0.0)
    return rates


def _training_is_overdue(search: Search) -> bool:
    """Cheap edits that have stalled would go on being drawn before a dear round of training. So it
    gets its turn once they have wasted half of its cost, or more if its own last rounds failed."""
    rounds, advances = search.population.by_operator["sft"], search.standings.advances
    if not rounds:
        return False
    failed = sum(1 for _ in takewhile(lambda a: not advances.get(a.id), reversed(rounds)))
    since = reversed(search.population.attempts[rounds[-1].number + 1 :][-_REMEMBERED:])
    wasted = sum((a.spent for a in takewhile(lambda a: not advances.get(a.id), since)), Spend())
    share = search.ledger.share
    return share(wasted) > _PATIENCE * _BACKING_OFF**failed * share(rounds[-1].spent)


def _order(search: Search, random: Random) -> list[str]:
    """The untried operators; then the rest, drawn by their rates."""
    rates = _rates(search)
    enabled = [name for name in OPERATORS if name in search.operators]
    draws = {name: random.expovariate(rates[name]) for name in enabled if name in rates}
    if "sft" in draws and _training_is_overdue(search):
        draws["sft"] = 0
    order = [name for name in enabled if name not in rates] + sorted(draws, key=draws.__getitem__)
    return _making_tasks_first(_repairing_first(order))


def _repairing_first(order: list[str]) -> list[str]:
    """An old checkpoint costs one race to try, and a new one many."""
    if "sft" in order and "select" in order[order.index("sft") :]:
        order.remove("select")
        order.insert(order.index("sft"), "select")
    return order


def _making_tasks_first(order: list[str]) -> list[str]:
    """The flywheel has no gain of its own to be drawn by, so it goes just before training."""
    rest = [name for name in order if name != "flywheel"]
    at = next((at for at, name in enumerate(rest) if name in TRAINERS), 0)
    return rest[:at] + ["flywheel"] * ("flywheel" in order) + rest[at:]


def _check_not_over(search: Search) -> None:
    population = search.population
    attempts, best = population.attempts, population.leader()
    if best is not None and best.credited_score == 1:
        raise SearchOver("perfect_dev_score")
    if best and search.target_score and best.credited_score >= search.target_score - 1e-9:
        raise SearchOver("target_score")
    if search.patience and best:
        since = max(search.standings.ranked[0].number, population.by_operator["seed"][-1].number)
        if len(attempts) - 1 - since >= search.patience:
            raise SearchOver("patience")
    recent = attempts[max(search.earlier, len(attempts) - _BARREN) :]
    if len(recent) == _BARREN and not any(attempt.dev_n for attempt in recent):
        search.store.warn(f"The last of {_BARREN} barren attempts ended so: {recent[-1].detail}")
        raise SearchOver("barren")


def _candidates(search: Search, name: str, random: Random) -> list[Attempt]:
    """Weights are dear to change, and are changed only for the pairings that could win."""
    ranked = search.standings.ranked
    if count := OPERATORS[name].for_the_best:
        return list(islice((a for a in ranked if a.outcome != "raced_out"), count))
    if not search.population.by_operator[name]:
        return ranked[:_PARENTS_TRIED]  # a first use is on the best that it applies to
    return [pick_parent(search, random), *ranked[:_PARENTS_TRIED]]


def choose(search: Search) -> tuple[str, list[Attempt]]:
    _check_not_over(search)
    random, unaffordable = search.random("choose", len(search.population.attempts)), Spend()
    for name in _order(search, random) if search.standings.ranked else []:
        for parent in _candidates(search, name, random):
            if parents := OPERATORS[name].parents(search, parent):
                needed = OPERATORS[name].least_cost(search, parents[0])
                if search.ledger.affords(needed):
                    return name, parents
                unaffordable = needed  # a cheaper parent may still do
    search.ledger.require(unaffordable)
    raise SearchOver("no_operator_applies")
