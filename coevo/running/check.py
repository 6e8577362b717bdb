"""Implements `coevo check`, which tries a campaign in a temporary folder."""

import tempfile
from pathlib import Path

from archive.errors import BudgetSpent, InputError, Stopped
from archive.records import EDITS, Harness, Spend
from coevo.in_memory.campaign import CampaignSource
from coevo.running.engine import Engine, start_engine
from coevo.running.inputs import check_budget
from coevo.running.preflight import Trial, trial_facts, try_campaign
from coevo.running.reading import read_campaign
from coevo.running.searching import build_search
from coevo.running.seeds import explaining_ignored_files, fitted_to_policy
from coevo.text import fact_lines
from evaluators.stats import LOSS_RATE, POWER, detectable_gain
from harness_gen.proposers.command_trial import CommandTrial, trial_warning, try_command

_TRIED_TASKS = 16


class Check(Trial):
    """Holds the result of `coevo check`: a trial run, and how small a gain the test can detect."""

    tasks: dict[str, int]
    test_groups: int
    detectable_gain: float | None
    detectable_gain_by_group: float | None  # if a group's tasks are won or lost together
    spent: Spend  # on the check itself
    notes: list[str]
    command: CommandTrial | None = None  # set if the proposer is a command


def _try_proposer(engine: Engine, seed: Harness) -> CommandTrial | None:
    proposer, operators = engine.proposing.command, engine.campaign.search.operators
    if proposer is None or not set(EDITS).intersection(operators):
        return None
    engine.progress.phase("trying the proposer's command on a short brief")
    return try_command(proposer, seed, engine.inputs.splits.train, engine.cancel)


def check_campaign(source: CampaignSource, *, progress: bool) -> Check:
    file, campaign, inputs, seeds = read_campaign(source)
    splits = inputs.splits
    check_budget(campaign, file, splits, len(seeds), test=True)
    try:
        with (
            tempfile.TemporaryDirectory(prefix="coevo-check-") as folder,
            explaining_ignored_files(campaign),
            start_engine(campaign, inputs, seeds.values(), Path(folder), progress) as engine,
        ):
            search = build_search(engine, test=True)
            seeds = fitted_to_policy(seeds, campaign, inputs, engine.policy.facts)
            search.add_seeds(seeds, engine.policy.start.id)
            trial = try_campaign(engine, search, _TRIED_TASKS)
            # The command comes last, since it may cost the most.
            command = _try_proposer(engine, next(iter(seeds.values())))
            warnings = search.store.state.warnings + trial.warnings
            if command and (warning := trial_warning(command, campaign.proposer.command)):
                warnings.append(warning)
            trial = trial.changed(warnings=warnings)
            spent = search.ledger.spent
    except BudgetSpent as unit:
        raise InputError(f"budget.{unit} does not pay for a few episodes. Raise it.") from None
    except Stopped as error:  # There is no run to resume.
        raise InputError(str(error)) from None
    groups = [task.group for task in splits.test]
    return Check(
        **dict(trial),
        tasks=splits.sizes,
        test_groups=len(set(groups)),
        detectable_gain=detectable_gain(groups, together=False),
        detectable_gain_by_group=detectable_gain(groups, together=True),
        spent=spent,
        notes=splits.notes,
        command=command,
    )


def _test_size_text(check: Check) -> str:
    tasks = check.tasks["test"]
    if check.test_groups == tasks:
        return f"Its {tasks:,} tasks are independent of each other."
    return f"Its {tasks:,} tasks fall into {check.test_groups:,} groups of related tasks."


def _power(check: Check) -> str:
    if check.detectable_gain is None:
        return "It is too small to detect a gain reliably. Add tasks, or raise suite.test_size."
    text = (
        f"It can detect a gain of {100 * check.detectable_gain:.0f} points or more, with "
        f"{POWER:.0%} power.\nThat assumes pass-or-fail scores, and that the evolved agent "
        f"regresses on {LOSS_RATE:.0%} of the tasks."
    )
    if (worst := check.detectable_gain_by_group) is None:
        return f"{text}\nIf a group's tasks pass or fail together, there are too few groups."
    if worst > check.detectable_gain + 0.015:
        return (
            f"{text}\nIf a group's tasks pass or fail together, it needs {100 * worst:.0f} points."
        )
    return text


def _command_text(trial: CommandTrial) -> str:
    where = "inside the confinement" if trial.confined else "without confinement"
    python = "ran a Python script that read train.jsonl and wrote a file"
    if not trial.ran_python:
        python = "did not run Python"
    harness = "changed the harness" if trial.changed_harness else "did not change the harness"
    return f"The command started {where}. On a short test brief, it {python}, and it {harness}."


def check_text(check: Check) -> str:
    result = "The campaign is ready to run."
    if check.warnings:
        result = "The campaign can run, but read the warnings first."
    facts = [
        ("Tasks", ", ".join(f"{count:,} {split}" for split, count in check.tasks.items())),
        ("Test", f"{_test_size_text(check)} {_power(check)}"),
        *(("Note", note) for note in check.notes),
        *([("Proposer", _command_text(check.command))] if check.command else []),
        *trial_facts(check),
        ("Result", result),
    ]
    terms = "A seed is an agent that the search starts from. An episode is one run on one task."
    return f"{terms}\n\n{fact_lines(facts)}"
