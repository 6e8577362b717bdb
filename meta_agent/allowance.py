"""How much of the budget one use of a training operator may take."""

from archive.ledger import Caps
from archive.records import Pairing, Spend
from evaluators.race import MOST_TASKS
from meta_agent.search import Search

_SHARES = (0.35, 0.75)  # the least and the most of what is left
# Of the whole budget: two rounds teach more than one of twice the size. Time has no such limit,
# since a fifth of a short campaign buys so few rows that a round does harm as often as good.
_EPISODE_SHARE = 0.2
_LOADING = Spend(seconds=60)  # of libraries and checkpoints


def afterwards(search: Search, pairing: Pairing) -> Spend:
    """The cost of scoring the child, and in the first round of racing a merge and a selection."""
    used, dev = search.population.by_operator, search.arena.dev_size
    races = sum(name in search.operators and not used[name] for name in ("merge", "select"))
    episodes = dev + races * min(dev, MOST_TASKS) * (len(used["sft"]) <= 1)
    return search.arena.cost(pairing, episodes) * 1.2 + _LOADING


def allowance(search: Search, pairing: Pairing, billed: Spend) -> Caps:
    after, caps = afterwards(search, pairing), {}
    for unit, left in search.ledger.left().items():
        whole = left + getattr(billed, unit)
        spare = whole - getattr(after, unit)
        caps[unit] = min(max(spare, _SHARES[0] * whole), _SHARES[1] * whole)
    if "episodes" in caps:
        caps["episodes"] = min(caps["episodes"], _EPISODE_SHARE * search.ledger.caps["episodes"])
    return caps


def exceeds(cost: Spend, caps: Caps) -> bool:
    return any(getattr(cost, unit) > most for unit, most in caps.items())
