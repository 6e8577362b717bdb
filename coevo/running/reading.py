"""Reads a campaign with its tasks and seeds, which is the first step of a run and of a check."""

from pathlib import Path
from typing import NamedTuple

from archive.records import Harness
from coevo.in_memory.campaign import CampaignSource, opened_campaign
from coevo.running.inputs import Inputs, read_inputs
from coevo.running.seeds import read_seeds
from coevo.settings.campaign import Campaign


class ReadCampaign(NamedTuple):
    """Holds a campaign and all that it names."""

    name: Path  # for messages
    campaign: Campaign
    inputs: Inputs
    seeds: dict[str, Harness]


def read_campaign(source: CampaignSource, run: Path | None = None) -> ReadCampaign:
    """Read a campaign's file or dict. Rows from memory are off the disk again when it returns."""
    with opened_campaign(source) as given:
        inputs = read_inputs(given.settings, run)
    inputs.splits.notes[:] = map(given.in_users_terms, inputs.splits.notes)
    campaign = given.lasting_settings
    for name, seed in given.seeds.items():
        seed.refuse_held_out_tasks(name, inputs.splits)
    harnesses = {name: seed.harness for name, seed in given.seeds.items()}
    return ReadCampaign(given.name, campaign, inputs, read_seeds(campaign, inputs, harnesses))
