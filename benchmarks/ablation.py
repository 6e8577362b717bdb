"""What each of the search's mechanisms adds to the true score, on the landscapes where it acts."""

from random import Random
from statistics import fmean, stdev
from typing import Any

from benchmarks.planted.running import Campaigns, options, print_row

# Stepping stones need a longer search before they can pay.
BUDGETS = {"additive": 2000, "deceptive": 4000, "interacting": 2000, "saturated": 2000}


def _in_any_order(search: Any, pairing: Any, random: Random) -> list[Any]:
    return random.sample(search.arena.train, len(search.arena.train))


def _even_rates(search: Any) -> dict[str, float]:
    return dict.fromkeys(search.population.by_operator.keys(), 1.0)


def _as_drawn(order: list[str]) -> list[str]:
    return order


def _nothing(*_: Any) -> None:
    pass


def _without(changes: dict[str, Any]) -> dict[str, Any]:
    return {"changes": changes}


_EDITS, _WEIGHTS, _STONES = ("additive",), ("interacting",), ("deceptive",)
WITHOUT: list[tuple[str, tuple[str, ...], dict[str, Any]]] = [
    ("racing", _EDITS + _WEIGHTS, {"racing": False}),
    ("preferring tasks that turn", _EDITS, _without({"evaluators.forecast._PREFERENCE": 0.0})),
    ("stopping when clearly better", _EDITS, _without({"evaluators.race._SURE": 2.0})),
    (
        "confirming during the search",
        _EDITS + _WEIGHTS,
        _without({"meta_agent.graph.confirm_if_due": _nothing}),
    ),
    ("the favourite's share of parents", _EDITS, _without({"meta_agent.parents._FAVOURITE": 0.0})),
    ("stepping stones", _STONES, _without({"meta_agent.parents._FAVOURITE": 99.0})),
    (
        "credit for rare wins and descendants",
        _STONES,
        _without({"meta_agent.parents._RARE_WINS": 0.0, "meta_agent.parents._DESCENDANTS": 0.0}),
    ),
    ("discounting expanded parents", _STONES, _without({"meta_agent.parents._EXPANSION": 0.0})),
    (
        "training only once edits stall",
        (*_WEIGHTS, "saturated"),
        _without({"meta_agent.operators.sft._SETTLED_AFTER": 0.0}),
    ),
    (
        "screening merges where parents differ",
        _WEIGHTS,
        _without({"meta_agent.standings._OTHER_PARENT": 0.0}),
    ),
    (
        "choosing operators by yield",
        (*_WEIGHTS, "saturated"),
        _without({"meta_agent.schedule._rates": _even_rates}),
    ),
    (
        "re-pairing before training",
        _WEIGHTS,
        _without({"meta_agent.schedule._repairing_first": _as_drawn}),
    ),
    (
        "merging only once training stalls",
        _WEIGHTS,
        _without({"meta_agent.operators.merge._training_still_pays": _nothing}),
    ),
    (
        "choosing tasks for SFT",
        _WEIGHTS,
        _without({"meta_agent.operators.sft.worth_sampling": _in_any_order}),
    ),
    ("crossover", _EDITS, {"operators": ["mutate"]}),
    ("sft, and so merge and select", _WEIGHTS, {"operators": ["mutate", "crossover"]}),
    ("merge and select", _WEIGHTS, {"operators": ["mutate", "crossover", "sft"]}),
]


def _row(name: str, kind: str, ours: list[Any], theirs: list[Any]) -> None:
    gaps = [100 * (a.score - b.score) for a, b in zip(ours, theirs, strict=True)]
    scores = [f"{100 * fmean(outcome.score for outcome in side):.1f}" for side in (ours, theirs)]
    print_row([name, kind, *scores, f"{fmean(gaps):+.1f} ± {stdev(gaps) / len(gaps) ** 0.5:.1f}"])


def main() -> None:
    campaigns = Campaigns(options(__doc__, seeds=20, first_seed=4000).parse_args())
    whole = {kind: campaigns.run(kind, budget) for kind, budget in BUDGETS.items()}
    print_row(
        ["mechanism", "landscape", "with", "without", "adds (± standard error)"], heading=True
    )
    for name, kinds, settings in WITHOUT:
        for kind in kinds:
            _row(name, kind, whole[kind], campaigns.run(kind, BUDGETS[kind], **settings))
    # Elsewhere the proposer ignores its brief's history, since the peers have none to give it.
    reading = campaigns.run("additive", BUDGETS["additive"], recalls=True)
    _row("recalled and failed edits in the brief", "additive", reading, whole["additive"])
    errors = [error for outcome in whole["additive"] for error in outcome.errors]
    for name, some in (("all", errors), ("kept", [error for error in errors if error[2]])):
        ours, plain, _ = (100 * fmean(side) for side in zip(*some, strict=True))
        print(f"\nMean error of {name} {len(some)} races: {ours:+.1f}; as plain means {plain:+.1f}")


if __name__ == "__main__":
    main()
