"""Kills campaigns at random moments, continues them, and checks what was lost or paid for twice."""

import csv
import itertools
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from random import Random

import coevo
from archive.episodes import Episode
from benchmarks.faults.stage import IN_FLIGHT, TOKENS_A_CALL, Engine, Provider
from model_ops.checkpoints.model_files import folder_id

_BILLED = "SELECT total(episodes) FROM ledger"
_AT_THE_START = 0.1  # of kills
_WITHIN_S = {"training": 6.0, "merging": 0.5}  # a later kill would miss the build
_LOCAL = """seed = {seed}

[suite]
name = "table"
data = "things.csv"
input = "text"
target = "label"
instruction = "Name the colour."
dev_size = 10
test_size = 10

[policy]
checkpoint = "HuggingFaceTB/SmolLM2-135M-Instruct"

[search]
operators = ["sft", "merge", "select"]

[sft]
sources = {sources}
max_tasks = 20
retries = 1

[budget]
episodes = 130
"""


@dataclass
class Tally:
    kills: Counter[str] = field(default_factory=Counter)  # by what it was doing
    with_several_in_flight: int = 0  # of the kills
    campaigns: int = 0
    capped: int = 0  # lost calls, at their worst case, used up what was kept for the test
    episodes: int = 0
    calls: int = 0  # by the provider's count
    in_flight: int = 0  # at the kills
    unbilled: int = 0
    repeated: int = 0
    faults: list[str] = field(default_factory=list)

    def expect(self, holds: object, fault: str) -> None:
        self.faults += [fault] * (not holds)


def _doing(engine: Engine) -> str:
    state = engine.state()
    if (engine.run / "checkpoints" / ".coevo-building").exists() and state.get("under_way"):
        run = coevo.open(engine.run)
        operators = {run.attempt(note["attempt"]).operator for note in state["under_way"]}
        return "training" if "sft" in operators else "merging"
    return "testing" if state.get("phase") == "testing" else "searching"


def _until(engine: Engine, moment: Callable[[], object]) -> None:
    while engine.process.poll() is None and not moment():
        time.sleep(0.03)


def _kill_somewhere(engine: Engine, random: Random, built: Counter[str], step: int) -> str | None:
    """After a random number of further episodes, or some way into each of its first builds."""
    if random.random() < _AT_THE_START:
        time.sleep(random.uniform(0, 8))
        doing = "starting"
    else:
        goal = engine.total(_BILLED) + random.randint(1, step)
        time.sleep(2)  # what the last kill left looks like a build until it is cleared away
        _until(engine, lambda: engine.total(_BILLED) >= goal or built[_doing(engine)] > 0)
        doing = _doing(engine)
        time.sleep(random.uniform(0, _WITHIN_S[doing] if built[doing] > 0 else 0.2))
        doing = _doing(engine)
        built[doing] -= 1
    if engine.process.poll() is not None:
        return None
    engine.process.kill()
    return doing


def _survive(file: Path, kills: int, step: int, random: Random, tally: Tally) -> Engine:
    finished, built = {}, Counter({"training": 2, "merging": 2})
    while True:
        engine = Engine(file)
        doing = _kill_somewhere(engine, random, built, step) if kills else None
        status = engine.process.wait()
        tally.expect(not engine.left_behind(), f"a process outlived {doing or 'the end'}")
        now = engine.episodes()
        tally.expect(finished.items() <= now.items(), "an episode was lost or run again")
        # A reference answer is replayed through the harness without the model, and so is free.
        billable = sum(Episode.model_validate(record).cost.episodes for record in now.values())
        tally.expect(engine.total(_BILLED) == billable, "the episodes and their bill differ")
        finished = now
        if doing is None:
            break
        tally.kills[doing] += 1
        tally.with_several_in_flight += len(engine.state().get("under_way", [])) > 1
        kills -= 1
    run = coevo.open(engine.run)
    report, accounts = run.report(), dict(engine.rows("SELECT account, tokens FROM ledger"))
    ended = [attempt for attempt in run.attempts() if attempt.outcome != "unfinished"]
    tally.expect(all(a.spent.tokens == accounts[a.id] for a in ended), "an attempt's bill is wrong")
    for unit, used in report.spent + report.unconfirmed:
        tally.expect(used <= (run.settings["budget"].get(unit) or used) + 1e-9, f"over {unit}")
    if status == 3 and report.stop_reason in ("budget_tokens", "budget_usd"):
        tally.capped += 1
        finish = [sys.executable, "-m", "coevo", "test", engine.run]
        status = subprocess.run(finish, capture_output=True, check=False).returncode
        report = run.report()
    tally.expect(status == 0 and report.test, f"{file} ended with status {status}")
    tally.expect(report.test and report.test.opened == 1, "the test was opened twice")
    tally.campaigns, tally.episodes = tally.campaigns + 1, tally.episodes + len(finished)
    return engine


def kill_hosted(
    folder: Path, kills: int, tally: Tally, dev: int = 40, tokens: int = 30_000
) -> None:
    random, goal = Random(0), tally.kills.total() + kills
    for seed in itertools.takewhile(lambda _: tally.kills.total() < goal, itertools.count()):
        with Provider(calls=2, latency_s=0.05) as provider:
            budget = f"tokens = {tokens}\nusd = {tokens / 1000}\nepisodes = {12 * dev}"
            file = provider.write_campaign(
                folder / f"hosted-{seed}", budget, dev, seed, parallel=IN_FLIGHT
            )
            engine = _survive(file, goal - tally.kills.total(), dev, random, tally)
        calls, spent = provider.answered.total(), coevo.open(engine.run).report().spent
        in_flight = int(engine.total("SELECT count(*) FROM unconfirmed"))
        unbilled = calls - spent.tokens // TOKENS_A_CALL
        del provider.answered[hash("Say OK.")]  # both keys are tried with it
        repeated = provider.answered.total() - len(provider.answered)
        tally.expect(
            0 <= unbilled <= in_flight, f"{unbilled} calls unbilled, {in_flight} in flight"
        )
        tally.expect(repeated <= in_flight, f"{repeated} calls repeated, {in_flight} in flight")
        tally.expect(calls * TOKENS_A_CALL <= tokens, "over the cap, by the provider's count")
        tally.calls, tally.in_flight = tally.calls + calls, tally.in_flight + in_flight
        tally.unbilled, tally.repeated = tally.unbilled + unbilled, tally.repeated + repeated


def _write_local(folder: Path, seed: int) -> Path:
    folder.mkdir(parents=True)
    colours, things = ["red", "blue", "green", "pink"], "hat car cup door pen bus box bag fan mug"
    rows = [(f"a {colour} {thing}", colour) for colour in colours for thing in things.split()]
    rows += [(f"item {number}", colours[number % 4]) for number in range(16)]  # beyond any model
    with (folder / "things.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("text", "label"), *rows])
    # Only rounds on the model's own replies leave siblings to merge.
    sources = ["own", "reference"] if seed % 2 else ["own"]
    (folder / "campaign.toml").write_text(_LOCAL.format(seed=seed, sources=sources))
    return folder / "campaign.toml"


def kill_local(folder: Path, kills: int, tally: Tally) -> None:
    """The real small model is served, trained and merged."""
    random, goal = Random(1), tally.kills.total() + kills
    for seed in itertools.takewhile(lambda _: tally.kills.total() < goal, itertools.count()):
        file = _write_local(folder / f"local-{seed}", seed)
        engine = _survive(file, goal - tally.kills.total(), 60, random, tally)
        run = coevo.open(engine.run)
        for files in (engine.run / "checkpoints").glob("*"):
            tally.expect(folder_id(files) == files.name, f"{files} is not whole")
        for attempt in (attempt for attempt in run.attempts() if attempt.dev_n):
            served = {call.served_by for e in run.episodes(attempt.id) for call in e.model_calls}
            tally.expect(served == {attempt.child.checkpoint}, f"{attempt.id} had other weights")
