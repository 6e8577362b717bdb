"""What each of the search's mechanisms adds to the true score, on the landscapes where it acts."""

from random import Random
from statistics import fmean, stdev
from typing import Any

from benchmarks.planted.running import Campaigns, options, print_row
from evaluators.racing.race import RaceRules
from meta_agent.search import Heuristics

# Stepping stones need a longer search before they can pay.
BUDGETS = {"additive": 2000, "deceptive": 4000, "interacting": 2000, "saturated": 2000}


def _in_any_order(arena: Any, pairing: Any, trusted: Any, random: Random) -> list[Any]:
    return random.sample(arena.train, len(arena.train))


def _heuristics(**changes: Any) -> dict[str, Any]:
    return {"heuristics": Heuristics(**changes)}


_EDITS, _WEIGHTS = ("additive",), ("interacting",)
WITHOUT: list[tuple[str, tuple[str, ...], dict[str, Any]]] = [
    ("racing", _EDITS + _WEIGHTS, {"racing": False}),
    ("racing on tasks likely to flip", _EDITS, _heuristics(race=RaceRules(flip_preference=0))),
    ("stopping a race when clearly better", _EDITS, _heuristics(race=RaceRules(confidence=2))),
    ("confirming during the search", _EDITS + _WEIGHTS, _heuristics(confirm_early=False)),
    ("preferring the top-ranked parent", _EDITS, _heuristics(top_parent_share=0)),
    ("parents from the whole archive", ("deceptive",), _heuristics(top_parent_share=1)),
    ("choosing operators by yield", (*_WEIGHTS, "saturated"), _heuristics(greed=0)),
    ("choosing tasks for SFT", _WEIGHTS, _heuristics(order_sft_tasks=_in_any_order)),
    ("earlier races of the same edit", _EDITS, _heuristics(pools_races=False)),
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
