"""Decides whether a run can be resumed under a campaign, and whether it has already finished."""

import os
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from archive.database import Database
from archive.errors import InputError
from archive.records import Harness, content_id
from archive.results import Setup
from archive.secrets import may_be_a_credential
from archive.store import Store
from coevo.inspection.reader import Reader
from coevo.running.inputs import Inputs
from coevo.running.policy import Policy
from coevo.settings.campaign import Campaign
from coevo.settings.sections import TEMPLATE_PREFIX
from coevo.settings.stored import relocated
from coevo.settings.thinking import IDENTITIES, THINKING
from evaluators.episodes.limits import Limits
from model_ops.checkpoints.hub import lasting_name


def check_unchanged(database: Database, run: Path, identity: dict[str, str]) -> None:
    """Refuse to resume if something that scores rest on has changed. With none, start over."""
    store = Store(database)
    before = store.setup.identity if store.setup else identity
    if changed := [name for name in identity if before.get(name, "") != identity[name]]:
        if store.has_scores:
            raise InputError(
                f"{run} cannot be resumed, because these have changed since it started: "
                f"{', '.join(changed)}. Restore them, or start a new run with another --out."
            )
        database.start_over()


def identity_of(
    campaign: Campaign, inputs: Inputs, policy: Policy, limits: Limits
) -> dict[str, str]:
    """Return a fingerprint of each thing that may not change when a run is resumed, by name."""
    in_force = limits.in_force
    models = [in_force.pop(name, None) for name in ("pinned", "policy_names")]
    # A credential may be rotated. Of the others, too little is kept to confirm a guess at one.
    variables = {
        f"the variable {name}": content_id(os.environ[name])[:4]
        for name in limits.env
        if not may_be_a_credential(name)
    }
    return (
        inputs.identity
        | variables
        | {
            "seed": str(campaign.seed),
            "the policy model": policy.start.id,
            THINKING: IDENTITIES[policy.template_mode],
            "search.embedder": lasting_name(campaign.search.embedder),
            "harness.examples": campaign.harness.examples,
            "the limits in [harness]": content_id(in_force),
            "[models] or policy.names": content_id(models) if any(models) else "",
        }
    )


# These are paths, which change when a project is moved. What they hold is compared by content.
_PATHS = {"suite", "harness.seeds", "policy.checkpoint", "mcp.command"}
# `RunState.ended_under` holds this from when a run is extended until its search starts again.
OTHER_SETTINGS = "other/other"


def _written_id(campaign: Campaign) -> str:
    """Hash only the keys that the user wrote, so that a release may add or change defaults."""
    return content_id(campaign.model_dump(mode="json", exclude_unset=True))


def end_stamp(setup: Setup, campaign: Campaign) -> str:
    """Return hashes of the campaign as stored and as written, for `RunState.ended_under`.

    The engine stores a changed campaign before the search starts again. If it is killed in between,
    the stamp shows that the search ended under another campaign than the stored one.
    """
    return f"{content_id(setup.campaign)}/{_written_id(campaign)}"


# Format 1 stored these defaults of [sft] as if the user had written them.
_FORMER_DEFAULTS = {"max_tasks": 512, "epochs": 1}


def _differences(settings: BaseModel, stored: dict[str, Any]) -> set[str]:
    """Name the keys that differ. A key that was not stored counts as today's default."""
    names, values = set(), settings.model_dump(mode="json")
    for key, value in values.items():
        current = getattr(settings, key)
        if key not in stored:
            if current != type(settings).model_fields[key].get_default(call_default_factory=True):
                names.add(key)
        elif isinstance(current, BaseModel) and isinstance(stored[key], dict):
            names |= {f"{key}.{inner}" for inner in _differences(current, stored[key])}
        elif value != stored[key]:
            names.add(key)
    return names


def as_stored(campaign: Campaign, inputs: Inputs, usual_max_tokens: int) -> Campaign:
    """Return the campaign with the limits that are in force, even where its file left them out."""
    harness = campaign.harness.changed(
        max_tokens=campaign.harness.max_tokens or usual_max_tokens,
        max_calls=campaign.harness.max_calls or inputs.suite.max_calls,
    )
    return campaign.changed(harness=harness)


def changed_settings(run: Reader, campaign: Campaign, inputs: Inputs) -> set[str]:
    """Name the keys, such as `budget.usd`, in which a campaign differs from a run's stored one."""
    setup = run.setup
    campaign = as_stored(campaign, inputs, setup.campaign["harness"]["max_tokens"])
    moved = relocated(setup.campaign, Path(setup.folder), run.path.resolve())
    changed = _differences(campaign, setup.campaign) & _differences(campaign, moved)
    return changed - {
        f"sft.{key}"
        for key, former in _FORMER_DEFAULTS.items()
        if key not in campaign.sft.model_fields_set and setup.campaign["sft"].get(key) == former
    }


def _ended_under_these_settings(run: Reader, campaign: Campaign, inputs: Inputs) -> bool:
    stamp = run.store.state.ended_under
    if stamp is None:
        return False
    stored_id, separator, written_id = stamp.partition("/")
    if written_id == _written_id(campaign):
        return True
    # Format 1 has a single hash, which cannot be recomputed and so is trusted.
    if separator and stored_id != content_id(run.setup.campaign):
        return False
    changed = changed_settings(run, campaign, inputs)
    return all(key in _PATHS or key.partition(".")[0] in _PATHS for key in changed)


def _is_known_template(name: str, store: Store) -> bool:
    seeds = [attempt.hypothesis for attempt in store.attempts.all() if attempt.operator == "seed"]
    return name.startswith(TEMPLATE_PREFIX) and name in seeds  # a seed's hypothesis is its name


def _has_new_seed(store: Store, campaign: Campaign, seeds: dict[str, Harness]) -> bool:
    """Return whether the campaign has a seed that the run has not tried.

    Templates are compared by name, because a release may reword them, and other seeds by content.
    """
    assert store.setup is not None
    if not campaign.harness.seeds and not store.setup.campaign["harness"]["seeds"]:
        return False
    untrained = {checkpoint.id for checkpoint in store.checkpoints.all() if not checkpoint.parents}
    pairings = [attempt.pairing for attempt in store.attempts.all() if attempt.pairing]
    tried = {pairing.harness for pairing in pairings if pairing.checkpoint in untrained}
    untried = [name for name, harness in seeds.items() if harness.id not in tried]
    return any(not _is_known_template(name, store) for name in untried)


def search_has_ended(
    run: Reader, campaign: Campaign, inputs: Inputs, seeds: dict[str, Harness]
) -> bool:
    """Return whether the search has ended, and neither a setting nor a seed has changed since."""
    if not _ended_under_these_settings(run, campaign, inputs):
        return False
    return not _has_new_seed(run.store, campaign, seeds)
