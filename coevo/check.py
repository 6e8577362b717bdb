"""`coevo check`: what can be said of a campaign before anything is spent on it."""

from contextlib import closing
from pathlib import Path

from archive.records import Record
from coevo.config import load_campaign
from coevo.preflight import check_budget, read_inputs, read_seeds
from evaluators.power import LOST, POWER, detectable_gain


class Check(Record):
    tasks: dict[str, int]
    test_groups: int
    seeds: list[str]
    detectable_gain: float | None
    detectable_gain_by_group: float | None  # if a group's tasks are won or lost together
    notes: list[str]


def check_campaign(file: Path) -> Check:
    campaign = load_campaign(file)
    inputs = read_inputs(campaign)
    with closing(inputs.suite):
        seeds, splits = read_seeds(campaign, inputs), inputs.splits
    check_budget(campaign, file, splits, len(seeds), test=True)
    groups = [task.group for task in splits.test]
    return Check(
        tasks={"train": len(splits.train), "dev": len(splits.dev), "test": len(splits.test)},
        test_groups=len(set(groups)),
        seeds=list(seeds),
        detectable_gain=detectable_gain(groups, together=False),
        detectable_gain_by_group=detectable_gain(groups, together=True),
        notes=splits.notes,
    )


def _power(check: Check) -> str:
    if check.detectable_gain is None:
        return "It is too small to show any gain reliably. Add tasks, or raise suite.test_size."
    text = (
        f"It shows a gain of {100 * check.detectable_gain:.0f} points or more {POWER:.0%} of the "
        f"time, if scores are 0 or 1 and the winner also loses {LOST:.0%} of tasks."
    )
    if (worst := check.detectable_gain_by_group) is None:
        return f"{text} If a group's tasks go together, it has too few groups to show any."
    if worst > check.detectable_gain + 0.015:
        return f"{text} If a group's tasks go together, that becomes {100 * worst:.0f} points."
    return text


def check_text(check: Check) -> str:
    facts = [
        ("Tasks", ", ".join(f"{count:,} {split}" for split, count in check.tasks.items())),
        ("Seeds", ", ".join(check.seeds)),
        ("Test", f"{check.test_groups} groups. {_power(check)}"),
        *(("Note", note) for note in check.notes),
    ]
    return "\n".join(f"{name:<9}{text}" for name, text in facts)
