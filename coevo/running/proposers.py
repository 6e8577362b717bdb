"""Builds the proposer that a campaign's [proposer] describes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from archive.errors import InputError
from archive.store import Store
from coevo.running.gateways import Connector
from coevo.running.hidden_paths import hidden_paths
from coevo.running.seeds import seed_listings
from coevo.settings.campaign import Campaign
from coevo.settings.proposer import ProposerSettings
from evaluators.sandbox.confine import missing_isolation
from evaluators.suite import Suite
from harness_gen.assignment import Proposer
from harness_gen.builtin.proposer import BuiltinProposer
from harness_gen.proposers.agent import AgentProposer
from harness_gen.proposers.command import CommandProposer
from harness_gen.proposers.command_faults import sandbox_conflict
from harness_gen.proposers.inbox import InboxProposer
from harness_gen.proposers.llm import LlmProposer
from harness_gen.proposers.model import ProposerModel
from harness_gen.proposers.screening import ScreenedProposer
from model_ops.checkpoints.facts import ModelFacts
from model_ops.gateway.gateway import Gateway
from model_ops.process.worker import Worker

_TIMEOUT_S = 900
_LOCAL_TEMPERATURE = 0.7  # greedy decoding would send the same reply to every repair
_SHORTEST_BRIEF = 2400  # tokens


@dataclass(frozen=True)
class Proposing:
    """Holds the proposer, the models behind it, and the one that advises on checkpoints."""

    proposer: Proposer
    adviser: ProposerModel | None = None
    models: Sequence[ProposerModel] = ()
    command: CommandProposer | None = None  # set if the proposer is a command


def _proposer_model(
    settings: ProposerSettings, facts: ModelFacts, gateway: Gateway
) -> ProposerModel:
    context = settings.context_tokens or facts.context_tokens
    # A reasoning model's thinking counts against its reply.
    if facts.reply_tokens:
        default = min(facts.reply_tokens, 16_000)
    else:
        default = 2048 if facts.is_small else 8192
    max_tokens = settings.max_tokens or min(default, (context or 4 * default) // 4)
    temperature = settings.temperature
    if temperature is None and not facts.hosted:
        temperature = _LOCAL_TEMPERATURE
    model = ProposerModel(facts.name, gateway, context, max_tokens, temperature, facts.calls_tools)
    if (model.brief_tokens or _SHORTEST_BRIEF) < _SHORTEST_BRIEF:
        raise InputError(
            f'The proposer "{facts.name}" has a context of {context:,} tokens, which leaves no '
            f"room for a brief beside a reply of {max_tokens:,}. Lower proposer.max_tokens, or "
            "use a model with a longer context."
        )
    return model


def _with_models(
    settings: ProposerSettings, store: Store, connector: Connector, server: Worker
) -> Proposing:
    checkpoint = settings.checkpoint
    sources = [connector.local(checkpoint, server)] if checkpoint else []
    # The models are fallbacks for each other, so they share one allowance for outages.
    per_model = settings.changed(
        outage_minutes=settings.outage_minutes / max(len(settings.model), 1)
    )
    for model in settings.model:
        sources.append(connector.hosted("proposer", model, per_model, _TIMEOUT_S))
    models = [_proposer_model(settings, facts, gateway) for facts, gateway in sources]
    if settings.kind == "agent":  # It chooses checkpoints with its tools, so it needs no adviser.
        discard = connector.ledger.call_cache.discard
        agent = AgentProposer(models, settings.repairs, settings.max_steps, store.warn, discard)
        return Proposing(agent, models=models)
    return Proposing(
        LlmProposer(models, settings.repairs, store.warn),
        adviser=models[0] if settings.choose_checkpoints else None,
        models=models,
    )


def _hidden(campaign: Campaign, run: Path, store: Store) -> list[Path] | None:
    """Return the paths to hide from a command, or warn and return None if it is unconfined."""
    reason = missing_isolation() if campaign.proposer.confine else "proposer.confine is off"
    if reason:
        store.warn(f"The proposer could have read the dev and test data: {reason}.")
        return None
    return hidden_paths(campaign, run)


def _screened(proposer: Proposer, campaign: Campaign, store: Store) -> Proposer:
    """Wrap the proposer, telling it which files of the stored seeds are now ignored."""
    attempts = store.attempts.all()
    stored = [store.harnesses[a.child.harness] for a in attempts if a.pairing and not a.parents]
    listings = seed_listings(campaign).values()
    ignored = {
        name
        for seed in stored
        for name in seed.files
        if any(listing.rule_for(name) for listing in listings)
        if not any(name in listing.kept for listing in listings)
    }
    return ScreenedProposer(proposer, stored, ignored)


def build_proposer(
    campaign: Campaign, suite: Suite, run: Path, store: Store, connector: Connector, server: Worker
) -> Proposing:
    settings = campaign.proposer
    if settings.kind in ("llm", "agent"):
        proposing = _with_models(settings, store, connector, server)
        return replace(proposing, proposer=_screened(proposing.proposer, campaign, store))
    proposer: Proposer = BuiltinProposer()
    if settings.kind == "command":
        timeout_s, hidden = settings.timeout_s or _TIMEOUT_S, _hidden(campaign, run, store)
        command = CommandProposer(
            settings.command,
            timeout_s,
            hidden,
            settings.context_tokens,
            settings.env,
            suite.opened_files,
        )
        if conflict := sandbox_conflict(settings.command, confined=hidden is not None):
            store.warn(conflict)
        return Proposing(_screened(command, campaign, store), command=command)
    if settings.kind == "inbox":
        proposer = InboxProposer(
            folder=settings.folder or run / "inbox",
            repairs=settings.repairs,
            context_tokens=settings.context_tokens,
            timeout_s=settings.timeout_s,
            say=connector.say,
        )
    return Proposing(_screened(proposer, campaign, store))
