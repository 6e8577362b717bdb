"""Starts the parts of a running campaign (store, workers, models, runner) and shuts them down."""

import errno
import logging
from collections.abc import Collection, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from archive.concurrency import CancelToken
from archive.database import Database
from archive.episode_log import EpisodeLog
from archive.errors import AttemptFailed, CoevoError, InputError, Stopped
from archive.ledger import Ledger
from archive.records import Harness
from archive.results import Launch, Setup
from archive.store import Store
from archive.vectors import Embed, StoredEmbedder
from coevo.run_lock import LOG, run_lock
from coevo.run_log import open_log_file
from coevo.running.gateways import Connector
from coevo.running.inputs import Inputs
from coevo.running.policy import Policy, start_policy
from coevo.running.progress import Progress
from coevo.running.proposers import Proposing, build_proposer
from coevo.running.resume import as_stored, check_unchanged, identity_of
from coevo.running.seeds import left_out_of, store_mounted_files
from coevo.running.services import Services, start_services
from coevo.running.watchdog import watched
from coevo.running.workers import Workers, check_device, start_workers
from coevo.settings.campaign import Campaign
from coevo.settings.thinking import predates_thinking
from evaluators.data.examples import ExamplePool
from evaluators.episodes.limits import Limits
from evaluators.episodes.player import SandboxPlayer
from evaluators.episodes.runner import Runner
from evaluators.sandbox.confine import missing_isolation
from evaluators.sandbox.packages import imported_by
from evaluators.scoring.regrading import scoring_code
from harness_gen.checks.secrets import without_secrets
from model_ops.checkpoints.hub import PinnedModels, lasting_name, recorded_revisions
from model_ops.embeddings import WorkerEmbedder
from model_ops.process.worker import Worker

logger = logging.getLogger(__name__)


class _LoggedStore(Store):
    """Logs each new warning as well as storing it."""

    def warn(self, message: str) -> None:
        if message not in self.state.warnings:
            logger.warning("%s", message)
        super().warn(message)


@dataclass(frozen=True)
class Engine:
    """The engine holds everything that the search and the frozen test need while they run."""

    campaign: Campaign
    inputs: Inputs
    run: Path
    policy: Policy
    proposing: Proposing
    services: Services
    runner: Runner
    cancel: CancelToken
    embed: Embed
    labelled: ExamplePool  # the train tasks that have reference answers
    progress: Progress

    @property
    def episodes_are_priced(self) -> bool:
        pinned = self.services.pinned_gateways.values()
        return self.policy.gateway.priced and all(chat.priced for chat, _ in pinned)


@contextmanager
def _stopping_cleanly() -> Iterator[None]:
    """Turn a worker's failure or a full disk into Stopped, since the run can be resumed."""
    try:
        yield
    except AttemptFailed as error:  # outside any attempt, as when indexing or testing
        raise Stopped(str(error)) from error
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise Stopped(f"A disk is full: {error}. Free some space.", "disk_full") from error


def cause_of(error: BaseException, cancel: CancelToken) -> tuple[str, str | None]:
    """Return the reason and the message to store for the error that stopped a run."""
    # A child process may have died of the signal that cancelled the run.
    stop = error if isinstance(error, Stopped) else cancel.reason
    if stop:
        return stop.reason, None if stop.reason == "interrupted" else str(stop)
    if isinstance(error, KeyboardInterrupt):
        return "interrupted", None
    return "error", str(error) if isinstance(error, CoevoError) else repr(error)


@contextmanager
def _recording_the_start(
    store: Store, cancel: CancelToken, launch: Launch | None
) -> Iterator[None]:
    """Store how the run was launched, and the cause if it fails to start.

    Otherwise a run whose key is refused at once would seem to have been killed. A finished run
    stays finished.
    """
    before = store.state
    is_recorded = launch is not None and before.phase != "done"
    if is_recorded:
        store.set_state(phase="starting", launch=launch)
    try:
        with _stopping_cleanly():
            yield
    except (KeyboardInterrupt, Exception) as error:
        with suppress(Stopped):  # The disk may be full.
            if is_recorded and isinstance(error, InputError) and store.has_scores:
                store.restore_state(before)  # The campaign that was refused may be another run's.
            elif is_recorded:
                reason, message = cause_of(error, cancel)
                store.set_state(
                    phase="stopped", halted_by=reason, stop_message=message, launch=launch
                )
        raise
    if launch:  # again, because starting over empties the store
        store.set_state(launch=launch)


def _record_setup(engine: Engine, revisions: dict[str, str]) -> None:
    """Store what a new run starts with, or update the settings of a resumed one."""
    runner, splits = engine.runner, engine.inputs.splits
    store = runner.store
    in_force = as_stored(engine.campaign, engine.inputs, runner.limits.max_tokens)
    campaign = in_force.model_dump(mode="json")
    priced = engine.episodes_are_priced
    priced &= all(model.gateway.priced for model in engine.proposing.models)
    priced &= all(gateway.priced for _, gateway in engine.services.gateways)
    folder = str(engine.run.resolve())
    if setup := store.setup:
        priced &= setup.priced
        setup = setup.changed(precision=engine.policy.precision)
        store.set_setup(
            setup.changed(campaign=campaign, folder=folder, priced=priced, revisions=revisions)
        )
        return
    store.checkpoints.put(engine.policy.start.id, engine.policy.start)
    runner.log.add_tasks("train", splits.train)
    runner.log.add_tasks("dev", splits.dev)
    if reason := missing_isolation():
        store.warn(f"Harnesses ran without a sandbox: {reason}.")
    store.set_setup(
        Setup(
            campaign=campaign,
            folder=folder,
            identity=identity_of(engine.campaign, engine.inputs, engine.policy, runner.limits),
            tasks=splits.sizes,
            environments=splits.environments,
            near_duplicates_grouped=splits.near_duplicates_grouped,
            revisions=revisions,
            precision=engine.policy.precision,
            own_token_limits=runner.limits.own_token_limits,
            scored_by=scoring_code(),
            scores_state=runner.suite.scores_state,
            priced=priced,
            notes=splits.notes,
            tool_files=without_secrets(Harness(files=runner.suite.tool_files())).files,
            judge=engine.campaign.judge.name if engine.campaign.judge else None,
        )
    )


def _limits(campaign: Campaign, inputs: Inputs, store: Store, policy: Policy) -> Limits:
    own_token_limits = campaign.harness.max_tokens is None
    usual_max_tokens = policy.facts.usual_reply_tokens
    if store.setup and store.has_scores:  # Its scores rest on the limits that it began with.
        own_token_limits = store.setup.own_token_limits
        usual_max_tokens = store.setup.campaign["harness"]["max_tokens"]
    in_force = as_stored(campaign, inputs, usual_max_tokens)
    return Limits.of(in_force.model_dump(mode="json"), own_token_limits)


@dataclass(frozen=True)
class _OpenRun:
    """Holds what a locked run folder provides before any worker or model has started."""

    database: Database
    store: Store
    ledger: Ledger
    cancel: CancelToken
    display: Progress


def _open_run(stack: ExitStack, campaign: Campaign, run: Path, progress: bool) -> _OpenRun:
    """Lock the run folder, and open its database, its log and the progress display."""
    stack.enter_context(run_lock(run))
    stack.enter_context(_stopping_cleanly())
    database = stack.enter_context(closing(Database(run, writable=True)))
    log_problem = open_log_file(run)
    store, ledger = _LoggedStore(database), Ledger(database, campaign.budget.caps)
    ledger.call_cache.private_variables = campaign.harness.env
    display = stack.enter_context(Progress(store, ledger, visible=progress))
    if log_problem:
        display.say(log_problem)
    return _OpenRun(database, store, ledger, CancelToken(ledger.check_time), display)


def _embedder(name: str, models: PinnedModels, server: Worker, database: Database) -> Embed:
    encoder = WorkerEmbedder(server, models.fetch(name))
    return StoredEmbedder(database, lasting_name(name), encoder)


def _runner(
    campaign: Campaign,
    opened: _OpenRun,
    player: SandboxPlayer,
    policy: Policy,
    examples: ExamplePool,
    limits: Limits,
) -> Runner:
    """Return the runner that has the player play episodes, and stores them in the run."""
    runner = Runner(
        suite=player.suite,
        store=opened.store,
        log=EpisodeLog(opened.database),
        ledger=opened.ledger,
        player=player,
        examples=examples,
        limits=limits,
        concurrency=policy.concurrency,
        seed=campaign.seed,
        device=policy.device,
        on_episode=opened.display.episodes,
    )
    if policy.checkpoints:
        runner.prepare = policy.checkpoints.prepare
    return runner


def _connect(
    stack: ExitStack,
    campaign: Campaign,
    inputs: Inputs,
    run: Path,
    opened: _OpenRun,
    workers: Workers,
    connector: Connector,
    left_out: dict[str, list[str]],
) -> Engine:
    """Load or connect each model, and put the engine together."""
    store, cancel, display, server = opened.store, opened.cancel, opened.display, workers.server
    embed = _embedder(campaign.search.embedder, connector.models, server, opened.database)
    policy = start_policy(campaign.policy, connector, store, run, workers)
    stack.callback(policy.close)
    if policy.checkpoints and workers.helping_shares_memory:
        policy.checkpoints.unloaded_for_builds.append(workers.helping)
    services = start_services(stack, campaign, inputs.suite, connector, workers.helping, run / LOG)
    limits = _limits(campaign, inputs, store, policy)
    check_unchanged(opened.database, run, identity_of(campaign, inputs, policy, limits))

    labelled = ExamplePool([task for task in inputs.splits.train if task.answer], embed)
    shown = labelled if campaign.harness.examples == "labelled" else ExamplePool([], embed)
    player = SandboxPlayer(
        services.suite, store, workers.sandbox, policy.gateway, cancel, services.pinned, left_out
    )
    runner = _runner(campaign, opened, player, policy, shown, limits)
    proposing = build_proposer(campaign, inputs.suite, run, store, connector, server)
    return Engine(
        campaign, inputs, run, policy, proposing, services, runner, cancel, embed, labelled, display
    )


@contextmanager
def start_engine(
    campaign: Campaign,
    inputs: Inputs,
    seeds: Collection[Harness],
    run: Path,
    progress: bool,
    *,
    testing: bool = False,
    launch: Launch | None = None,
) -> Iterator[Engine]:
    """Lock the run folder and start the engine, which is shut down when the block ends.

    With `testing`, the campaign was read from the run, so it is not stored again.
    """
    with ExitStack() as stack:
        stack.enter_context(closing(inputs.suite))
        opened = _open_run(stack, campaign, run, progress)
        store, ledger, cancel, display = opened.store, opened.ledger, opened.cancel, opened.display
        with _recording_the_start(store, cancel, launch):
            store_mounted_files(campaign, seeds, run)
            workers = start_workers(stack, campaign, run, imported_by(seeds), cancel.check)
            stack.enter_context(watched(run, ledger, cancel, timed=not testing))
            workers.server.start()

            display.phase("loading models")
            check_device(campaign.policy.device, workers.server)
            display.scoring = " (model-judged)" if campaign.judge else ""
            models = PinnedModels(recorded_revisions(store.setup) if store.setup else {})
            connector = Connector(ledger, cancel, models, display.say, predates_thinking(store))
            left_out = {} if testing else left_out_of(seeds, campaign)
            engine = _connect(stack, campaign, inputs, run, opened, workers, connector, left_out)
            display.phase(f"indexing {len(engine.labelled.tasks):,} train tasks")
            if not testing:
                _record_setup(engine, models.revisions)
            engine.labelled.build()
        yield engine
