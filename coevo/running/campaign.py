"""A campaign from end to end: search, fix the winner on dev, open the frozen test."""

from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from archive.database import Database
from archive.errors import BudgetSpent, InputError, Stopped
from archive.records import Harness, Pairing, Spend, content_id
from archive.results import Example
from archive.store import Store, baseline, leader
from coevo.inspection.reader import Reader
from coevo.reporting.report import standing_result
from coevo.running.engine import Engine, start_engine
from coevo.running.forebear import Forebear, inherit, opened_elsewhere, read_forebear
from coevo.running.preflight import OWN_EXAMPLE_TASKS, Inputs, check_budget, read_inputs
from coevo.running.searching import build_search
from coevo.running.seeds import read_seeds
from coevo.running.trial import trial_facts, try_campaign
from coevo.settings.campaign import Campaign, load_campaign
from coevo.settings.stored import stored_campaign
from coevo.text import fact_lines
from coevo.viewer import documents
from evaluators.examples import ExamplePool
from evaluators.frozen import FrozenTest
from meta_agent.confirming import confirm_finalists
from meta_agent.graph import run_search
from meta_agent.upkeep import add_seeds

_TRIED_TASKS = 8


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


def _search(
    engine: Engine, seeds: dict[str, Harness], forebear: Forebear | None, test: bool
) -> None:
    store, settings = engine.runner.store, _settings_id(engine.campaign, seeds)
    if store.state.ended_under == settings:
        return
    if forebear:
        inherit(forebear, store, engine.run, engine.policy.start.id, engine.inputs.splits)
    search = build_search(engine, test=test)
    store.set_state(phase="searching", stop_reason=None, ended_under=None)
    add_seeds(search, seeds, engine.policy.start.id)
    if leader(store.attempts.all()) is None:
        engine.progress.say(fact_lines(trial_facts(try_campaign(engine, search, _TRIED_TASKS))))
    reason = run_search(search)
    if (best := leader(store.attempts.all())) is None:
        raise BudgetSpent(reason.removeprefix("budget_"))
    engine.runner.prepare(best.child.checkpoint)  # so that it can be exported
    store.set_state(stop_reason=reason, ended_under=settings)


def _settings_id(campaign: Campaign, seeds: dict[str, Harness]) -> str:
    """Without the paths, which change when it is moved. What they hold has its own identity."""
    paths = {"suite": True, "harness": {"seeds"}, "policy": {"checkpoint"}}
    paths["mcp"] = {"command"}
    settings = campaign.model_dump(mode="json", exclude=paths)  # type: ignore[arg-type]
    return content_id(settings, [seed.id for seed in seeds.values()])


def _test_was_interrupted(store: Store) -> bool:
    return any(opening.result is None for opening in store.openings.all()[-1:])


def _test(engine: Engine, at_any_cost: bool = False) -> None:
    runner = engine.runner
    attempts = runner.store.attempts.all()
    start, winner = baseline(attempts), leader(attempts)
    assert start and winner
    engine.progress.phase("testing")
    runner.store.set_state(phase="testing")
    runner.ledger.open_account("test")
    runner.ledger.held_back = Spend()
    tasks = engine.inputs.splits.test
    reused = opened_elsewhere(runner.store, tasks)
    test = FrozenTest(runner, engine.labelled, tasks)
    test.open(start, winner, opened_elsewhere=reused, at_any_cost=at_any_cost)


class TestCutShort(Stopped):
    """The budget ran out with the test open."""


@contextmanager
def _recording_the_end(engine: Engine) -> Iterator[None]:
    store, ledger = engine.runner.store, engine.runner.ledger
    phase, reason = "stopped", "error"
    for name in documents.NAMES:  # they are about to be out of date
        (engine.run / name).unlink(missing_ok=True)
    try:
        yield
        phase = "done"
    except (KeyboardInterrupt, Stopped) as error:
        cause = error if isinstance(error, Stopped) else ledger.halted
        reason = cause.reason if cause else "interrupted"
        raise
    except BudgetSpent as unit:
        reason = f"budget_{unit}"
        if store.state.phase == "testing":
            advice = "Raise it, or use `coevo test`, which is not held to it"
            raise TestCutShort(f"budget.{unit} ran out during the test. {advice}.") from None
        raise Stopped(f"budget.{unit} ran out before a seed was scored. Raise it.") from None
    finally:
        with suppress(Stopped):  # a full disk
            ledger.charge(Spend())
            if phase == "stopped" and store.state.ended_under is None:
                store.set_state(stop_reason=reason)
            store.set_state(phase=phase, halted_by=reason if phase == "stopped" else None)


def _has_finished(run: Path, campaign: Campaign, settings: str, inputs: Inputs, test: bool) -> bool:
    """If so, nothing need be started, and no time billed."""
    with suppress(InputError), closing(Database(run)) as database:
        store = Store(database)
        if store.setup and (store.state.phase, store.state.ended_under) == ("done", settings):
            best, openings = leader(store.attempts.all()), store.openings.all()
            tested = standing_result(openings, best) is not None
            same = inputs.identity.items() <= store.setup.identity.items()
            same &= store.setup.campaign["policy"]["checkpoint"] == campaign.policy.checkpoint
            return same and (tested or not test)
    return False


def run_campaign(file: Path, run: Path, *, test: bool, progress: bool) -> None:
    campaign = load_campaign(file)
    inputs = read_inputs(campaign, run)
    seeds = read_seeds(campaign, inputs)
    if _has_finished(run, campaign, _settings_id(campaign, seeds), inputs, test):
        inputs.suite.close()
        if not all((run / name).exists() for name in documents.NAMES):
            documents.leave_reports(run)
        return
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
        if test and _test_was_interrupted(engine.runner.store):
            _test(engine)  # before the winner can change
        _search(engine, seeds, forebear, test)
        if test:
            _test(engine)
    documents.leave_reports(run)


def open_test(run: Path, *, progress: bool) -> None:
    """Asked for by name, the test's four cells are billed but are not held to the budget."""
    folder = Reader(run)
    folder.attempt("best")
    campaign = stored_campaign(folder.setup, run)
    seeds = [folder.harness(a.id) for a in folder.attempts() if not a.parents and not a.origin]
    with (
        start_engine(
            campaign, read_inputs(campaign, run), seeds, run, progress, testing=True
        ) as engine,
        _recording_the_end(engine),
    ):
        store, ledger = engine.runner.store, engine.runner.ledger
        _fill_example_pool(engine, None)
        if store.state.ended_under is None and not _test_was_interrupted(store):
            with ledger.lifting(*ledger.caps):
                confirm_finalists(build_search(engine, test=True))
        _test(engine, at_any_cost=True)
    documents.leave_reports(run)
