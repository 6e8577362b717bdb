"""Builds the search from a running campaign, and gives it no access to the test tasks."""

from functools import cache

from archive.index import DesignIndex
from archive.records import Attempt
from archive.store import best_parent
from coevo.reporting.attempts import with_plain_gain
from coevo.running.engine import Engine
from coevo.running.listener import Listener
from evaluators.arena import Arena
from evaluators.holdout.controls import score_controls
from harness_gen.briefs.brief import Aims
from meta_agent.search import Search
from meta_agent.training.settings import SamplingSettings
from meta_agent.width import Parallelism, capacity_for
from model_ops.jobs import SftSettings

_MOST_COMMANDS = 8  # Each is a program on this machine, and the ledger cannot see what it spends.


def _score_dev_controls(engine: Engine) -> None:
    store = engine.runner.store
    if store.setup and store.setup.dev_controls is None:
        controls = score_controls(engine.runner.suite, engine.labelled, engine.inputs.splits.dev)
        store.set_setup(store.setup.changed(dev_controls=controls))


def _parallelism(engine: Engine) -> Parallelism:
    """Work out how many attempts the policy and the proposer can serve at once."""
    policy, proposer = engine.policy, engine.campaign.proposer
    capacity = capacity_for(policy.concurrency)
    if policy.device:  # One race keeps a replica busy, so another attempt helps only by waiting.
        capacity = policy.replicas * (1 if proposer.kind == "builtin" else 2)
    if proposer.kind == "command":
        capacity = min(capacity, _MOST_COMMANDS)
    if proposer.kind == "inbox" or proposer.checkpoint:
        capacity = 1
    proposals = proposer.parallel if "parallel" in proposer.model_fields_set else None
    return Parallelism(engine.campaign.search.parallel, proposals, capacity)


def build_search(engine: Engine, *, test: bool, listener: Listener | None = None) -> Search:
    campaign, runner, splits = engine.campaign, engine.runner, engine.inputs.splits
    sft, score_controls_once = campaign.sft.model_dump(), cache(lambda: _score_dev_controls(engine))

    def on_attempt(attempt: Attempt) -> None:
        parents = {key: runner.store.attempts[key] for key in attempt.parents}
        parent = best_parent(parents, attempt)
        reported = with_plain_gain(attempt, parent)
        engine.progress.attempt(reported, parent)
        if listener:
            listener.add(reported)
        if attempt.complete:  # By now the scorer is known to work, and a seed has been paid for.
            score_controls_once()

    return Search(
        store=runner.store,
        ledger=runner.ledger,
        cancel=engine.cancel,
        arena=Arena(runner, splits.train, splits.dev, splits.held_out),
        index=DesignIndex(runner.store, engine.embed),
        proposer=engine.proposing.proposer,
        checkpoints=engine.policy.checkpoints,
        policy=engine.policy.facts,
        operators=list(campaign.search.operators),
        sampling=SamplingSettings(**{key: sft[key] for key in SamplingSettings.model_fields}),
        sft=SftSettings(**{key: sft[key] for key in SftSettings.model_fields}),
        seed=campaign.seed,
        test_size=len(splits.test) if test else 0,
        care=campaign.care,
        rl=campaign.rl,
        flywheel=campaign.flywheel,
        task_writer=engine.services.writer,
        teacher=engine.services.teacher,
        shows_labels=campaign.harness.examples == "labelled",
        adviser=engine.proposing.adviser,
        parallelism=_parallelism(engine),
        aims=Aims(
            campaign.proposer.goals,
            campaign.search.max_tokens_per_task,
            campaign.search.max_seconds_per_task,
        ),
        racing=campaign.search.racing,
        patience=campaign.search.patience,
        target_score=campaign.search.target_score,
        protected=campaign.harness.protect,
        on_phase=engine.progress.phase,
        on_step=engine.progress.step,
        on_attempt=on_attempt,
        on_idle=listener.deliver if listener else lambda: None,
        on_confirmed=engine.progress.confirmed,
    )
