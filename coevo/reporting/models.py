"""Splits an agent's cost by model, so that work that has moved to a pinned one shows."""

from archive.episode_log import EpisodeLog
from archive.records import Attempt, Pairing, Record
from archive.results import Setup
from evaluators.episodes.limits import POLICY

_CLEARLY_MORE = 1.1


class Usage(Record):
    calls: float
    tokens: float
    usd: float


class ModelCost(Record):
    """Holds what one of the agent's models was used for."""

    model: str
    baseline: Usage  # for one dev task, as is `best`
    best: Usage
    tokens: int  # in all of the run's episodes, as is `usd`
    usd: float


def _per_task(log: EpisodeLog, pairing: Pairing, name: str | None) -> Usage:
    episodes, by_model = log.usage_by_model(pairing)
    calls, tokens, usd = (total / max(episodes, 1) for total in by_model.get(name, (0, 0, 0)))
    return Usage(calls=calls, tokens=tokens, usd=usd)


def model_costs(
    log: EpisodeLog, setup: Setup, seed: Attempt, best: Attempt
) -> dict[str, ModelCost]:
    """Return the cost of the policy and of each pinned model, or nothing if none is pinned."""
    policy, pinned = setup.campaign["policy"], setup.campaign.get("models")
    if not pinned:
        return {}
    models = {None: policy["checkpoint"] or policy["model"]}
    models |= {name: section["model"] for name, section in pinned.items()}
    _, totals = log.usage_by_model()
    costs = {}
    for name, model in models.items():
        _, tokens, usd = totals.get(name, (0, 0.0, 0.0))
        costs[name or POLICY] = ModelCost(
            model=model,
            baseline=_per_task(log, seed.child, name),
            best=_per_task(log, best.child, name),
            tokens=round(tokens),
            usd=usd,
        )
    return costs


def moved_work_warnings(costs: dict[str, ModelCost]) -> list[str]:
    return [
        f'The winner uses the pinned model "{name}" more than the seed does: '
        f"{cost.best.tokens:,.0f} tokens a task, against {cost.baseline.tokens:,.0f}. Some of its "
        "gain may come from that model."
        for name, cost in costs.items()
        if name != POLICY and cost.best.tokens > _CLEARLY_MORE * cost.baseline.tokens
    ]


def model_facts(costs: dict[str, ModelCost], priced: bool) -> list[tuple[str, str]]:
    def usage(one: Usage) -> str:
        dollars = f", ${one.usd:.5f}" if priced else ""
        return f"{one.calls:.1f} calls, {one.tokens:,.0f} tokens{dollars}"

    lines = []
    for name, cost in costs.items():
        dollars = f" and ${cost.usd:,.2f}" if priced else ""
        text = (
            f"{name} ({cost.model}), per dev task: the winner {usage(cost.best)}; the seed "
            f"{usage(cost.baseline)}. The run's episodes used {cost.tokens:,} tokens{dollars}."
        )
        lines.append(("Model", text))
    return lines
