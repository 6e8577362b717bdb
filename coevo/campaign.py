"""A campaign from end to end: search, fix the winner on dev, open the frozen test."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from archive.errors import BudgetSpent, InputError, Stopped
from archive.index import DesignIndex
from archive.records import Attempt, Harness, Pairing, Spend, content_id
from archive.results import Example
from archive.store import baseline, leader
from coevo.config import load_campaign, parse_campaign
from coevo.engine import Engine, start_engine
from coevo.forebear import Forebear, inherit, opened_elsewhere, read_forebear
from coevo.preflight import OWN_EXAMPLE_TASKS, check_budget, read_inputs, read_seeds
from coevo.run_folder import Run
from evaluators.arena import Arena
from evaluators.controls import score_controls
from evaluators.examples import ExamplePool
from evaluators.frozen import FrozenTest
from meta_agent.graph import run_search
from meta_agent.search import Sampling, Search
from meta_agent.steps import add_seeds
from model_ops.jobs import SftSettings


def _fill_example_pool(engine: Engine, seed: Harness | None) -> None:
    """Own successes are gathered once, by the first seed, so that every score has the same pool."""
    runner, train = engine.runner, engine.inputs.splits.train
    setup, kind = runner.store.setup, engine.campaign.harness.examples
    assert setup is not None
    if kind == "labelled":
        return
    if setup.example_pool is None or not any(a.dev_n for a in runner.store.attempts.all()):
        solved = []
        if kind == "own" and seed is not None:
            engine.progress.phase("gathering the seed's own successes")
            harness, tasks = runner.store.add_harness(seed), train[:OWN_EXAMPLE_TASKS]
            pairing = Pairing(harness=harness, checkpoint=engine.policy.start.id)
            played = zip(tasks, runner.run(pairing, tasks, "train"), strict=True)
            solved = [Example(prompt=t.prompt, answer=e.answer) for t, e in played if e.score == 1]
        setup = setup.changed(example_pool=solved)
        runner.store.set_setup(setup)
    by_prompt = {task.prompt: task for task in train}
    pool = [by_prompt[e.prompt].changed(answer=e.answer) for e in setup.example_pool or []]
    runner.examples = ExamplePool(pool, engine.embed)


def _score_dev_controls(engine: Engine) -> None:
    store = engine.runner.store
    if store.setup and store.setup.dev_controls is None:
        controls = score_controls(engine.runner.suite, engine.labelled, engine.inputs.splits.dev)
        store.set_setup(store.setup.changed(dev_controls=controls))


def _search(
    engine: Engine, seeds: dict[str, Harness], forebear: Forebear | None, test: bool
) -> None:
    campaign, runner, splits = engine.campaign, engine.runner, engine.inputs.splits
    store, sft = runner.store, campaign.sft.model_dump()
    settings = content_id(campaign.model_dump(mode="json"), [seed.id for seed in seeds.values()])
    if store.state.ended_under == settings:
        return
    if forebear:
        inherit(forebear, store, engine.run, engine.policy.start.id, splits)
    score_controls_once = cache(lambda: _score_dev_controls(engine))

    def on_attempt(attempt: Attempt) -> None:
        engine.progress.attempt(attempt)
        if attempt.complete:  # so the scorer works, and a judge is paid for a seed first
            score_controls_once()

    search = Search(
        store=store,
        ledger=runner.ledger,
        arena=Arena(runner, splits.train, splits.dev),
        index=DesignIndex(store, engine.embed),
        proposer=engine.proposing.proposer,
        checkpoints=engine.policy.checkpoints,
        policy=engine.policy.facts,
        operators=list(campaign.search.operators),
        sampling=Sampling(**{key: sft[key] for key in Sampling.model_fields}),
        sft=SftSettings(**{key: sft[key] for key in SftSettings.model_fields}),
        seed=campaign.seed,
        test_size=len(splits.test) if test else 0,
        adviser=engine.proposing.adviser,
        side_by_side=campaign.proposer.parallel,
        racing=campaign.search.racing,
        on_confirmed=engine.progress.confirmed,
        protected=campaign.harness.protect,
        on_phase=engine.progress.phase,
        on_attempt=on_attempt,
    )
    store.set_state(phase="searching", stop_reason=None, ended_under=None)
    add_seeds(search, seeds, engine.policy.start.id)
    reason = run_search(search)
    if leader(store.attempts.all()) is None:
        raise BudgetSpent(reason.removeprefix("budget_"))
    store.set_state(stop_reason=reason, ended_under=settings)


def _test(engine: Engine) -> None:
    runner = engine.runner
    attempts = runner.store.attempts.all()
    start, winner = baseline(attempts), leader(attempts)
    if start is None or winner is None:
        raise InputError("No pairing has been scored on dev yet. Continue with `coevo run` first.")
    engine.progress.phase("testing")
    runner.store.set_state(phase="testing")
    runner.ledger.open_account("test")
    runner.ledger.held_back = Spend()
    tasks = engine.inputs.splits.test
    test = FrozenTest(runner, engine.labelled, tasks)
    test.open(start, winner, opened_elsewhere=opened_elsewhere(runner.store, tasks))


@contextmanager
def _recording_the_end(engine: Engine) -> Iterator[None]:
    store, ledger = engine.runner.store, engine.runner.ledger
    phase, reason = "stopped", "error"
    try:
        yield
        phase = "done"
    except KeyboardInterrupt:
        reason = "interrupted"
        raise
    except BudgetSpent as unit:
        reason = f"budget_{unit}"
        advice = "a seed was scored. Raise it"
        if store.state.phase == "testing":
            advice = "the test was done. Raise it, or use `coevo test`, which is not held to it"
        raise Stopped(f"budget.{unit} ran out before {advice}.") from None
    finally:
        ledger.charge(Spend())
        if phase == "stopped" and store.state.ended_under is None:
            store.set_state(stop_reason=reason)
        store.set_state(phase=phase)


def run_campaign(file: Path, run: Path, *, test: bool, progress: bool) -> None:
    campaign = load_campaign(file)
    inputs = read_inputs(campaign)
    seeds = read_seeds(campaign, inputs)
    other_run = campaign.search.start_from
    forebear = read_forebear(other_run, run, inputs.splits) if other_run else None
    check_budget(
        campaign, file, inputs.splits, len(seeds) + len(forebear.best if forebear else []), test
    )
    with (
        start_engine(campaign, inputs, seeds.values(), run, progress) as engine,
        _recording_the_end(engine),
    ):
        _fill_example_pool(engine, next(iter(seeds.values())))
        if test and any(o.result is None for o in engine.runner.store.openings.all()[-1:]):
            _test(engine)  # an interrupted opening is finished before the winner can change
        _search(engine, seeds, forebear, test)
        if test:
            _test(engine)


def open_test(run: Path, *, progress: bool) -> None:
    """Asked for by name, the test is billed but is not held to the search's budget."""
    folder = Run(run)
    campaign = parse_campaign(folder.settings, run / "campaign.toml")
    seeds = [folder.harness(a.id) for a in folder.attempts() if not a.parents and not a.origin]
    with start_engine(campaign, read_inputs(campaign), seeds, run, progress) as engine:
        ledger = engine.runner.ledger
        with _recording_the_end(engine), ledger.lifting(*ledger.caps):
            _fill_example_pool(engine, None)
            _test(engine)
