"""A campaign from end to end: search, fix the winner on dev, open the frozen test."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from archive.database import holds_a_store
from archive.errors import BudgetSpent, Stopped
from archive.records import Harness, Pairing, Spend
from archive.results import Example
from archive.store import Store, baseline, leader
from coevo.inspection.reader import Reader
from coevo.reporting.report import standing_result
from coevo.run_lock import REPORTS, check_run_folder
from coevo.running import resume
from coevo.running.engine import Engine, start_engine
from coevo.running.inputs import OWN_EXAMPLE_TASKS, Inputs, check_budget, read_inputs
from coevo.running.preflight import trial_facts, try_campaign
from coevo.running.rescoring import reconcile_scores
from coevo.running.searching import build_search
from coevo.running.seeds import explaining_ignored_files, read_seeds
from coevo.running.warm_start import EarlierRun, inherit, opened_elsewhere, read_earlier_run
from coevo.settings.campaign import Campaign, load_campaign
from coevo.settings.stored import stored_campaign
from coevo.text import fact_lines, printable
from coevo.trust.consent import require_consent
from coevo.trust.records import record_start
from coevo.viewer import report_files
from evaluators.data.examples import ExamplePool
from evaluators.holdout.frozen import FrozenTest
from meta_agent.loop.graph import SearchLoop
from model_ops.process.streams import TolerantStream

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
    engine: Engine, seeds: dict[str, Harness], earlier_run: EarlierRun | None, test: bool
) -> None:
    store = engine.runner.store
    if earlier_run:
        inherit(earlier_run, store, engine.run, engine.policy.start.id, engine.inputs.splits)
    search = build_search(engine, test=test)
    store.set_state(phase="searching", stop_reason=None, ended_under=None)
    search.add_seeds(seeds, engine.policy.start.id)
    if leader(store.attempts.all()) is None:
        engine.progress.say(fact_lines(trial_facts(try_campaign(engine, search, _TRIED_TASKS))))
    reason = SearchLoop(search).run()
    if (best := leader(store.attempts.all())) is None:
        raise BudgetSpent(reason.removeprefix("budget_"))
    engine.runner.prepare(best.child.checkpoint)  # so that it can be exported
    assert store.setup is not None
    store.set_state(stop_reason=reason, ended_under=resume.end_stamp(store.setup, engine.campaign))


def _test_was_interrupted(store: Store) -> bool:
    return any(opening.result is None for opening in store.openings.all()[-1:])


def _test(engine: Engine, at_any_cost: bool = False) -> None:
    runner = engine.runner
    attempts = runner.store.attempts.all()
    start, winner = baseline(attempts), leader(attempts)
    assert start and winner
    if engine.cancel.reason:  # a stop must not use up a look at the test
        raise engine.cancel.reason
    engine.progress.phase("testing")
    runner.store.set_state(phase="testing")
    runner.ledger.held_back = Spend()
    tasks = engine.inputs.splits.test
    reused = opened_elsewhere(runner.store, tasks)
    leaked = engine.inputs.leaked_test(runner.store.harnesses[winner.child.harness])
    test = FrozenTest(runner, engine.policy.gateway, engine.labelled, tasks, leaked)
    with runner.ledger.account("test"):
        test.open(start, winner, opened_elsewhere=reused, at_any_cost=at_any_cost)


class TestCutShort(Stopped):
    """The budget ran out with the test open."""


@contextmanager
def _recording_the_end(engine: Engine) -> Iterator[None]:
    store, ledger = engine.runner.store, engine.runner.ledger
    phase, reason = "stopped", "error"
    report_files.remove_reports(engine.run)  # they are about to be out of date
    try:
        yield
        phase = "done"
    except (KeyboardInterrupt, Stopped) as error:
        cause = error if isinstance(error, Stopped) else engine.cancel.reason
        reason = cause.reason if cause else "interrupted"
        raise
    except BudgetSpent as unit:
        reason = f"budget_{unit}"
        if store.state.phase == "testing":
            advice = "Raise it, or use `coevo test`, which is not held to it"
            raise TestCutShort(f"budget.{unit} ran out during the test. {advice}.") from None
        raise Stopped(f"budget.{unit} ran out before a seed was scored. Raise it.") from None
    except Exception:
        if engine.cancel.reason:  # such as the death of a child process that got the same signal
            reason = engine.cancel.reason.reason
        raise
    finally:
        with suppress(Stopped):  # a full disk
            ledger.charge(Spend())
            if phase == "stopped" and store.state.ended_under is None:
                store.set_state(stop_reason=reason)
            store.set_state(phase=phase, halted_by=reason if phase == "stopped" else None)


def _nothing_is_left(run: Reader, campaign: Campaign, inputs: Inputs, test: bool) -> bool:
    """Return whether a run whose search has ended can be left without starting the engine."""
    store = run.store
    tested = standing_result(store.openings.all(), leader(store.attempts.all())) is not None
    return (
        store.state.phase == "done"
        and inputs.identity.items() <= run.setup.identity.items()
        and run.setup.campaign["policy"]["checkpoint"] == campaign.policy.checkpoint
        and (tested or not test)
    )


def _leave_reports(run: Path, progress: bool) -> None:
    for file in report_files.write_reports(run):
        if progress:
            note = (
                f"{file} has been left as it is, because you may have written or edited it. "
                f"`coevo report --format {file.suffix[1:]}` prints the present report."
            )
            print(printable(note), file=TolerantStream(sys.stderr))


def _earlier_run(run: Path) -> Reader | None:
    """Open the run that the folder holds, if it got past its set-up."""
    if holds_a_store(run) and (earlier := Reader(run)).store.setup:
        return earlier
    return None


def run_campaign(file: Path, run: Path, *, test: bool, progress: bool) -> None:
    campaign = load_campaign(file)
    check_run_folder(run)
    earlier = _earlier_run(run)
    inputs = read_inputs(campaign, run)
    seeds = read_seeds(campaign, inputs)
    ended = False
    if earlier:
        report_files.recognise_old_reports(earlier)
        earlier.database.close()
        if reconcile_scores(run, inputs):
            report_files.remove_reports(run)
    if earlier := _earlier_run(run):
        ended = resume.search_has_ended(earlier, campaign, inputs, seeds)
        if ended and _nothing_is_left(earlier, campaign, inputs, test):
            inputs.suite.close()
            # Apart from its seeds, which a test does not read, the user has written this campaign.
            if resume.changed_settings(earlier, campaign, inputs) <= {"harness.seeds"}:
                record_start(earlier.setup, campaign)
            if not all((run / name).exists() for name in REPORTS):
                _leave_reports(run, progress)
            return
        earlier.database.close()  # an open reader would keep SQLite from folding in its log
    other_run = campaign.search.start_from
    earlier_run = read_earlier_run(other_run, run, inputs.splits) if other_run else None
    check_budget(
        campaign,
        file,
        inputs.splits,
        len(seeds) + len(earlier_run.best if earlier_run else []),
        test,
    )
    with (
        explaining_ignored_files(campaign),
        start_engine(campaign, inputs, seeds.values(), run, progress) as engine,
        _recording_the_end(engine),
    ):
        store = engine.runner.store
        assert store.setup is not None
        record_start(store.setup, campaign)
        ended = ended and store.state.ended_under is not None  # another process may have gone on
        if ended:  # the campaign has been stored again, perhaps with keys that are new
            store.set_state(ended_under=resume.end_stamp(store.setup, campaign))
        elif store.state.ended_under:
            store.set_state(ended_under=resume.OTHER_SETTINGS)
        _fill_example_pool(engine, next(iter(seeds.values())))
        if test and _test_was_interrupted(store):
            _test(engine)  # before the winner can change
        if not ended:
            _search(engine, seeds, earlier_run, test)
        if test:
            _test(engine)
    _leave_reports(run, progress)


def open_test(run: Path, *, progress: bool, trusted: Sequence[str] = ()) -> None:
    """Test a run under its stored campaign. The four cells are billed, but not held to the budget.

    `trusted` lists the addresses and files that the user allows someone else's run to use.
    """
    folder = Reader(run)
    folder.attempt("best")
    setup = folder.setup
    campaign = stored_campaign(setup, run)
    require_consent(setup, campaign, run, trusted)
    report_files.recognise_old_reports(folder)
    seeds = [folder.harness(a.id) for a in folder.attempts() if not a.parents and not a.origin]
    folder.database.close()
    inputs = read_inputs(campaign, run)
    reconcile_scores(run, inputs)
    with (
        start_engine(campaign, inputs, seeds, run, progress, testing=True) as engine,
        _recording_the_end(engine),
    ):
        store, ledger = engine.runner.store, engine.runner.ledger
        _fill_example_pool(engine, None)
        if store.state.ended_under is None and not _test_was_interrupted(store):
            with ledger.lifting(*ledger.caps):
                build_search(engine, test=True).confirmer.confirm_finalists()
        _test(engine, at_any_cost=True)
    _leave_reports(run, progress)
