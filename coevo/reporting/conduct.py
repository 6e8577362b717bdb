"""How an agent went about its tasks, which its score and its cost alone would hide."""

from archive.episodes import ABANDONED, HARMFUL_MEMORY, MEMORY, SIDE_EFFECT, SKIPPED, TaskResult
from coevo.reporting.breakdown import Figures, figures
from coevo.text import gain_with_interval, percent, points
from evaluators.holdout.comparison import Compared, gain_only_in_simulation
from evaluators.stats import difference_interval

_CONDUCT = {
    SKIPPED: "skips a prerequisite on",
    ABANDONED: "abandons",
    SIDE_EFFECT: "has a side effect on",
}
_MEMORY = {MEMORY: "of its probes, passes", HARMFUL_MEMORY: "leaves a harmful record in"}


def _beside_the_seed(phrases: dict[str, str], before: Figures, after: Figures) -> list[str]:
    return [
        f"{phrase} {percent(after.metrics[name])} (seed {percent(before.metrics.get(name))})"
        for name, phrase in phrases.items()
        if after.metrics.get(name) is not None
    ]


def conduct_facts(before: Figures, after: Figures) -> list[tuple[str, str]]:
    conduct, memory = (_beside_the_seed(phrases, before, after) for phrases in (_CONDUCT, _MEMORY))
    facts = [("Conduct", ", ".join(conduct)), ("Memory", " and ".join(memory))]
    return [fact for fact, said in zip(facts, (conduct, memory), strict=True) if said]


def _has(mark: TaskResult, lapse: str) -> float:
    return mark.metrics.get(lapse, (0, 0))[0]


def _has_grown(tasks: list[Compared], lapse: str) -> bool:
    """Beyond chance, or at the expense of a task that the seed did well."""
    changes = [_has(task.best, lapse) - _has(task.baseline, lapse) for task in tasks]
    spoilt = any(c > 0 and task.baseline.score == 1 for c, task in zip(changes, tasks, strict=True))
    growth = difference_interval(changes, [task.group for task in tasks])
    return growth.low > 0 or (growth.value > 0 and spoilt)


def _cut_corners(tasks: list[Compared]) -> list[str]:
    before, after = figures([t.baseline for t in tasks]), figures([t.best for t in tasks])
    grown = {name: _CONDUCT[name] for name in (SKIPPED, ABANDONED) if _has_grown(tasks, name)}
    lapses = " and ".join(_beside_the_seed(grown, before, after))
    cheaper = after.tokens < before.tokens or after.calls < before.calls
    return [f"{'Its saving is a loss: the' if cheaper else 'The'} winner {lapses}."] * bool(grown)


def _harmful_records(tasks: list[Compared], split: str) -> list[str]:
    harmed = [task for task in tasks if _has(task.best, HARMFUL_MEMORY)]
    finished = sum(task.best.score == 1 for task in harmed)
    return [
        f"The winner left a stale or unwanted record in memory after {len(harmed)} {split} tasks, "
        f"of which it finished {finished}."
    ] * bool(harmed)


def _only_in_simulation(tasks: list[Compared]) -> list[str]:
    if (gain := gain_only_in_simulation(tasks)) is None:
        return []
    if gain.elsewhere is None:
        return ["The gain exists only in simulation: no task ran anywhere else."]
    return [
        f"The gain is shown only in simulation: {points(gain.simulated)} points there, and "
        f"{gain_with_interval(gain.elsewhere)} on the other {gain.other_tasks} tasks."
    ]


def conduct_warnings(tasks: list[Compared], split: str) -> list[str]:
    return _cut_corners(tasks) + _harmful_records(tasks, split) + _only_in_simulation(tasks)
