"""What may not change when a run is continued."""

from pathlib import Path

from archive.database import Database
from archive.errors import InputError
from archive.records import content_id
from archive.store import Store
from coevo.running.policy import Policy
from coevo.running.preflight import Inputs
from coevo.settings.campaign import Campaign
from evaluators.broker import Limits
from model_ops.weights import lasting_name


def check_unchanged(database: Database, run: Path, identity: dict[str, str]) -> None:
    store = Store(database)
    before = store.setup.identity if store.setup else identity
    if changed := [name for name in identity if before.get(name) != identity[name]]:
        if any(attempt.dev_n for attempt in store.attempts.all()):
            raise InputError(
                f"{run} cannot be continued, because these have changed since it started: "
                f"{', '.join(changed)}. Restore them, or start a new run with another --out."
            )
        database.start_over()


def identity_of(
    campaign: Campaign, inputs: Inputs, policy: Policy, limits: Limits
) -> dict[str, str]:
    return inputs.identity | {
        "seed": str(campaign.seed),
        "the policy model": policy.start.id,
        "search.embedder": lasting_name(campaign.search.embedder),
        "harness.examples": campaign.harness.examples,
        "the limits in [harness]": content_id(limits.model_dump()),
    }
