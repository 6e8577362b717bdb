"""SFT and RL with and without CARE, on the planner with the real small model.

Every arm has the same harness, train tasks and seeds, and both of RL's start from the SFT without
CARE. The dev tasks that score them choose nothing.
"""

import argparse
import tempfile
from collections import Counter
from pathlib import Path
from statistics import fmean

import numpy as np
from scipy import stats

from archive.episodes import ABANDONED, SKIPPED, Episode
from archive.records import Attempt, Harness, Pairing, Plan
from coevo.running.engine import Engine, start_engine
from coevo.running.inputs import read_inputs
from coevo.running.searching import build_search
from coevo.running.seeds import read_seeds
from coevo.settings.campaign import parse_campaign
from harness_gen.builtin.patching import add_edit
from harness_gen.builtin.routines import find_routines, source_of
from harness_gen.builtin.skills import write_skills
from meta_agent.operators.table import build_operators
from meta_agent.search import Search
from meta_agent.training.care import Care


def _harness(search: Search, seed: Harness) -> Harness:
    """The seed with the builtin proposer's three edits for such tasks."""
    routines, schemas = (
        find_routines(search.briefer.solutions),
        search.arena.schemas(search.arena.train),
    )
    skills = write_skills(search.briefer.solutions, routines, schemas, 24)
    harness = Harness(files=seed.files | skills | {"own_tools.py": source_of(routines)})
    for edit in ("skills", "own_tools", "remember"):
        harness = add_edit(harness, edit)
    return harness


def _train(search: Search, operator: str, parent: Attempt, care: bool) -> Attempt:
    plans, name = search.store.plans, f"{operator}-{care}"
    for step in ["", *(f"/{number}" for number in range(search.rl.steps))]:
        if plan := plans.get(f"{operator}-False{step}"):
            plans.put(name + step, Plan(tasks=plan.tasks))
    search.care = Care(enabled=care)
    attempt = Attempt(id=name, number=parent.number + 1, operator=operator, parents=[parent.id])
    with search.ledger.account(name):
        return build_operators(search)[operator].apply(attempt, [])


def _difference(ours: list[float], theirs: list[float]) -> str:
    gaps = np.subtract(ours, theirs)
    margin = stats.t.ppf(0.975, len(gaps) - 1) * stats.sem(gaps)
    return f"{gaps.mean():+.1f} ± {margin:.1f}"


def _report(engine: Engine, name: str, pairing: Pairing, other: list[Episode]) -> list[Episode]:
    episodes = engine.runner.run(pairing, engine.inputs.splits.dev, "dev")
    measures = {
        "success": lambda one: 100 * (one.score or 0),
        "tokens": lambda one: one.tokens,
        "calls": lambda one: len(one.model_calls),
        "skipped": lambda one: 100 * (one.metric(SKIPPED) or 0),
        "abandoned": lambda one: 100 * (one.metric(ABANDONED) or 0),
    }
    cells = [f"{key} {fmean(map(measure, episodes)):.2f}" for key, measure in measures.items()]
    for key in ("success", "tokens") if other else ():
        ours, theirs = ([*map(measures[key], some)] for some in (episodes, other))
        cells.append(f"{key} against no CARE {_difference(ours, theirs)}")
    print(f"{name}: {', '.join(cells)}", flush=True)
    return episodes


def compare(engine: Engine, seed: Harness) -> None:
    search = build_search(engine, test=False)
    harness = search.store.add_harness(_harness(search, seed))
    pairing = Pairing(harness=harness, checkpoint=engine.policy.start.id)
    parent = search.store.next_attempt(operator="seed", pairing=pairing)
    _report(engine, "untrained", pairing, [])
    for operator in ("sft", "rl"):
        without = _train(search, operator, parent, care=False)
        plain = _report(engine, operator, without.child, [])
        with_care = _train(search, operator, parent, care=True)
        _report(engine, f"{operator} with CARE", with_care.child, plain)
        intakes = [one for one in search.store.intakes.all() if one.attempt == with_care.id]
        decided = [one for intake in intakes for one in intake.admissions]
        regimes, left_out = Counter(a.regime for a in decided), sum(a.passed_over for a in decided)
        print(f"  episodes by regime {dict(regimes)}, dearer successes left out {left_out}")
        parent = search.store.next_attempt(operator=operator, pairing=without.child)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    values = {
        "seed": parser.parse_args().seed,
        "suite": {"name": "planner", "train_size": 300, "dev_size": 160, "test_size": 1},
        "policy": {"checkpoint": "HuggingFaceTB/SmolLM2-135M-Instruct"},
        "harness": {"seeds": ["template:text_tools"]},
        "sft": {"max_tasks": 96, "temperature": 1.0},
        "budget": {"episodes": 100_000},
    }
    campaign = parse_campaign(values, Path("care.toml"))
    inputs = read_inputs(campaign)
    (seed,) = read_seeds(campaign, inputs).values()
    with (
        tempfile.TemporaryDirectory() as folder,
        start_engine(campaign, inputs, [seed], Path(folder), progress=False) as engine,
    ):
        compare(engine, seed)


if __name__ == "__main__":
    main()
