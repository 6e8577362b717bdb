"""Runs a campaign from end to end: search, choose the winner on dev, then run the frozen test."""

import logging
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from archive.database import holds_a_store
from archive.errors import BudgetSpent, Stopped
from archive.records import Harness, Pairing, Spend
from archive.results import Example, Launch
from archive.store import Store, baseline, leader
from coevo.in_memory.campaign import CampaignSource
from coevo.inspection.reader import Reader
from coevo.reporting.report import current_test_result
from coevo.run_lock import REPORTS, check_run_folder
from coevo.run_log import logging_a_run
from coevo.running import resume
from coevo.running.engine import Engine, cause_of, start_engine
from coevo.running.inputs import OWN_EXAMPLE_TASKS, Inputs, check_budget, read_inputs
from coevo.running.listener import Listener, OnAttempt
from coevo.running.preflight import trial_facts, try_campaign
from coevo.running.reading import read_campaign
from coevo.running.rescoring import reconcile_scores
from coevo.running.searching import build_search
from coevo.running.seeds import explaining_ignored_files, fitted_to_policy
from coevo.running.warm_start import EarlierRun, inherit, opened_elsewhere, read_earlier_run
from coevo.settings.campaign import Campaign
from coevo.settings.stored import stored_campaign
from coevo.text import fact_lines, printable
from coevo.trust.consent import require_consent
from coevo.trust.records import record_start
from coevo.viewer import report_files
from evaluators.data.examples import ExamplePool
from evaluators.holdout.frozen import FrozenTest
from meta_agent.loop.search_loop import SearchLoop
from model_ops.process.streams import TolerantStream

logger = logging.getLogger(__name__)

_TRIED_TASKS = 8  # for the trial that checks a new campaign before its search


def _fill_example_pool(engine: Engine, seed: Harness | None) -> None:
    """Fill the pool that harnesses retrieve examples from, unless it is the labelled train set.

    With `examples = "own"`, it holds the first seed's correct answers. They are gathered only once,
    so that every pairing is scored with the same pool.
    """
    runner, train = engine.runner, engine.inputs.splits.train
    setup, kind = runner.store.setup, engine.campaign.harness.examples
    assert setup is not None
    if kind == "labelled":
        return
    if setup.example_pool is None or not runner.store.has_scores:
        solved = []
        if kind == "own" and seed is not None:
            engine.progress.phase("collecting the seed's correct answers as examples")
            harness, tasks = runner.store.add_harness(seed), train[:OWN_EXAMPLE_TASKS]
            pairing = Pairing(harness=harness, checkpoint=engine.policy.start.id)
            for task, episode in zip(tasks, runner.run(pairing, tasks, "train"), strict=True):
                if episode.score == 1:
                    solved.append(Example(prompt=task.prompt, answer=episode.answer))
        setup = setup.changed(example_pool=solved)
        runner.store.set_setup(setup)
    by_prompt = {task.prompt: task for task in train}
    pool = [
        by_prompt[example.prompt].changed(answer=example.answer)
        for example in setup.example_pool or []
    ]
    runner.examples = ExamplePool(pool, engine.embed)


def _search(
    engine: Engine,
    seeds: dict[str, Harness],
    earlier_run: EarlierRun | None,
    test: bool,
    on_attempt: OnAttempt | None,
) -> None:
    """Run the search until it ends, and record why it ended and under which settings."""
    store = engine.runner.store
    if earlier_run:
        inherit(earlier_run, store, engine.run, engine.policy.start.id, engine.inputs.splits)
    listener = Listener(on_attempt, store, engine.progress.say) if on_attempt else None
    search = build_search(engine, test=test, listener=listener)
    store.set_state(phase="searching", stop_reason=None, ended_under=None)
    search.add_seeds(seeds, engine.policy.start.id)
    try:
        if leader(store.attempts.all()) is None:
            engine.progress.say(fact_lines(trial_facts(try_campaign(engine, search, _TRIED_TASKS))))
        reason = SearchLoop(search).run()
    finally:
        search.on_idle()  # The last attempts are delivered even if the run was interrupted.
    best = leader(store.attempts.all())
    if best is None:
        raise BudgetSpent(reason.removeprefix("budget_"))
    engine.runner.prepare(best.child.checkpoint)  # so that it can be exported
    assert store.setup is not None
    store.set_state(stop_reason=reason, ended_under=resume.end_stamp(store.setup, engine.campaign))


def _test_was_interrupted(store: Store) -> bool:
    return any(opening.result is None for opening in store.openings.all()[-1:])


def _test(engine: Engine, at_any_cost: bool = False) -> None:
    """Compare the winner with the baseline on the test. `at_any_cost` ignores the budget."""
    runner = engine.runner
    attempts = runner.store.attempts.all()
    start, winner = baseline(attempts), leader(attempts)
    assert start and winner
    if engine.cancel.reason:  # Each opening of the test is counted, so do not waste one.
        raise engine.cancel.reason
    engine.progress.phase("running the test and its controls", uses_the_budget_left=False)
    runner.store.set_state(phase="testing")
    runner.ledger.held_back = Spend()
    tasks = engine.inputs.splits.test
    reused = opened_elsewhere(runner.store, tasks)
    leaked = engine.inputs.leaked_test(runner.store.harnesses[winner.child.harness])
    test = FrozenTest(runner, engine.policy.gateway, engine.labelled, tasks, leaked)
    with runner.ledger.account("test"):
        test.open(start, winner, opened_elsewhere=reused, at_any_cost=at_any_cost)


class TestCutShort(Stopped):
    """The budget ran out while the frozen test was running."""


@contextmanager
def _recording_the_end(engine: Engine) -> Iterator[None]:
    """Store whether the run finished or stopped, and why, however the block ends."""
    store, ledger = engine.runner.store, engine.runner.ledger
    phase, reason, message = "stopped", "error", None
    report_files.remove_reports(engine.run)  # they are about to be out of date
    try:
        yield
        phase = "done"
    except BudgetSpent as unit:
        reason = f"budget_{unit}"
        if store.state.phase == "testing":
            advice = "Raise it, or use `coevo test`, which ignores the budget"
            message = f"budget.{unit} ran out during the test. {advice}."
            raise TestCutShort(message) from None
        message = f"budget.{unit} ran out before a seed was scored. Raise it."
        raise Stopped(message) from None
    except (KeyboardInterrupt, Exception) as error:
        reason, message = cause_of(error, engine.cancel)
        raise
    finally:
        with suppress(Stopped):  # The disk may be full.
            ledger.charge(Spend())
            if phase == "stopped" and store.state.ended_under is None:
                store.set_state(stop_reason=reason)
            halted_by = reason if phase == "stopped" else None
            store.set_state(phase=phase, halted_by=halted_by, stop_message=message)


def _nothing_is_left(run: Reader, campaign: Campaign, inputs: Inputs, test: bool) -> bool:
    """Return whether a run whose search has ended has no other work that needs the engine."""
    store = run.store
    tested = current_test_result(store.openings.all(), leader(store.attempts.all())) is not None
    return (
        store.state.phase == "done"
        and inputs.identity.items() <= run.setup.identity.items()
        and run.setup.campaign["policy"]["checkpoint"] == campaign.policy.checkpoint
        and (tested or not test)
    )


def _write_reports(run: Path, progress: bool) -> None:
    for file in report_files.write_reports(run):
        if progress:
            note = (
                f"{file} has been left as it is, because you may have written or edited it. "
                f"`coevo report --format {file.suffix[1:]}` prints the current report."
            )
            print(printable(note), file=TolerantStream(sys.stderr))


def _log_result(run: Path) -> None:
    """Log the verdict, and those of the report's warnings that were not logged as they arose."""
    reader = Reader(run)
    report, logged = reader.report(), reader.store.state.warnings
    for warning in report.warnings:
        if warning not in logged:
            logger.warning("%s", warning)
    if report.verdict:
        logger.info("Verdict: %s.", report.verdict.replace("_", " "))


def _existing_run(run: Path) -> Reader | None:
    """Open the run that the folder holds, if it got past its set-up."""
    if holds_a_store(run) and (existing := Reader(run)).store.setup:
        return existing
    return None


def _record_this_start(engine: Engine, had_ended: bool) -> bool:
    """Record that the user started this campaign, and return whether its search has still ended."""
    store, campaign = engine.runner.store, engine.campaign
    assert store.setup is not None
    record_start(store.setup, campaign)
    # Another process may have resumed the search before this one took the lock.
    ended = had_ended and store.state.ended_under is not None
    if ended:  # The campaign has been stored again, perhaps with keys that this release adds.
        store.set_state(ended_under=resume.end_stamp(store.setup, campaign))
    elif store.state.ended_under:
        store.set_state(ended_under=resume.OTHER_SETTINGS)
    return ended


@logging_a_run()
def run_campaign(
    source: CampaignSource,
    run: Path,
    *,
    test: bool,
    progress: bool,
    on_attempt: OnAttempt | None = None,
) -> None:
    """Start the campaign in the folder `run`, or resume it if the folder holds it already."""
    check_run_folder(run)
    file, campaign, inputs, seeds = read_campaign(source, run)
    existing = _existing_run(run)
    logger.info("%s the campaign %s in %s.", "Resuming" if existing else "Starting", file, run)
    ended = False
    if existing:
        report_files.recognise_old_reports(existing)
        existing.database.close()
        if reconcile_scores(run, inputs):
            report_files.remove_reports(run)
    if existing := _existing_run(run):
        ended = resume.search_has_ended(existing, campaign, inputs, seeds)
        if ended and _nothing_is_left(existing, campaign, inputs, test):
            inputs.suite.close()
            # The stored campaign matches the user's own file, so `coevo test` may trust it. The
            # seeds may differ, because the test does not read them.
            if resume.changed_settings(existing, campaign, inputs) <= {"harness.seeds"}:
                record_start(existing.setup, campaign)
            if not all((run / name).exists() for name in REPORTS):
                _write_reports(run, progress)
            return
        existing.database.close()  # An open reader keeps SQLite from checkpointing its WAL file.
    other_run = campaign.search.start_from
    earlier_run = read_earlier_run(other_run, run, inputs.splits) if other_run else None
    check_budget(
        campaign,
        file,
        inputs.splits,
        len(seeds) + len(earlier_run.best if earlier_run else []),
        test,
    )
    launch = Launch(
        work="search_and_test" if test else "search",
        campaign_file=str(source.absolute()) if isinstance(source, Path) else None,
    )
    with (
        explaining_ignored_files(campaign),
        start_engine(campaign, inputs, seeds.values(), run, progress, launch=launch) as engine,
        _recording_the_end(engine),
    ):
        ended = _record_this_start(engine, ended)
        seeds = fitted_to_policy(seeds, campaign, inputs, engine.policy.facts)
        _fill_example_pool(engine, next(iter(seeds.values())))
        if test and _test_was_interrupted(engine.runner.store):
            _test(engine)  # before the winner can change
        if not ended:
            _search(engine, seeds, earlier_run, test, on_attempt)
        if test:
            _test(engine)
    _write_reports(run, progress)
    _log_result(run)


@logging_a_run()
def open_test(run: Path, *, progress: bool, trusted: Sequence[str] = ()) -> None:
    """Run the frozen test under the run's stored campaign. It is billed, but ignores the budget.

    `trusted` lists the addresses and files that the user allows someone else's run to use.
    """
    logger.info("Opening the frozen test of %s.", run)
    reader = Reader(run)
    reader.attempt("best")  # This raises if there is nothing to test yet.
    setup = reader.setup
    campaign = stored_campaign(setup, run)
    require_consent(setup, campaign, run, trusted)
    report_files.recognise_old_reports(reader)
    seeds = [
        reader.harness(attempt.id)
        for attempt in reader.attempts()
        if not attempt.parents and not attempt.origin
    ]
    reader.database.close()
    inputs = read_inputs(campaign, run)
    reconcile_scores(run, inputs)
    launch = Launch(work="test")
    with (
        start_engine(campaign, inputs, seeds, run, progress, testing=True, launch=launch) as engine,
        _recording_the_end(engine),
    ):
        store, ledger = engine.runner.store, engine.runner.ledger
        _fill_example_pool(engine, None)
        if store.state.ended_under is None and not _test_was_interrupted(store):
            with ledger.lifting(*ledger.caps):
                build_search(engine, test=True).confirmer.confirm_finalists()
        _test(engine, at_any_cost=True)
    _write_reports(run, progress)
    _log_result(run)
