"""Reads a campaign's seed harnesses, and refuses those that would leak data or secrets."""

import re
from pathlib import Path

from archive.errors import InputError
from archive.keys import without_keys
from archive.records import Harness
from coevo.running.preflight import Inputs
from coevo.settings.campaign import Campaign
from coevo.settings.sections import TEMPLATE_PREFIX
from harness_gen.checks.protection import marker_problem, protected_files
from harness_gen.checks.static import static_problem
from harness_gen.files import read_harness
from harness_gen.templates import build_template, default_templates

_LIKE_A_KEY = re.compile(r"\b(sk-|hf_|AIza|gsk_)(?=[\w-]*\d)(?=[\w-]*[A-Z])[\w-]{30,}")


def _refuse_data_inside(seed: Path, campaign: Campaign) -> None:
    for data in campaign.suite.secrets:
        if data.is_relative_to(seed):
            raise InputError(
                f"{data} is inside the seed harness {seed}, so the harness could read the "
                "answers. Keep the harness in a folder of its own."
            )


def _refuse_keys(harness: Harness, seed: str) -> None:
    for name, text in harness.files.items():
        if without_keys(text) != text or _LIKE_A_KEY.search(text):
            raise InputError(
                f"{seed}: {name} holds a key, which would be stored and shown to the proposer. "
                "Remove it: a harness's clients need none."
            )


def read_seeds(campaign: Campaign, inputs: Inputs) -> dict[str, Harness]:
    train, hosted = inputs.splits.train, campaign.policy.model is not None
    defaults = [TEMPLATE_PREFIX + name for name in default_templates(inputs.suite, train, hosted)]
    seeds = {}
    for seed in campaign.harness.seeds or defaults:
        if seed.startswith(TEMPLATE_PREFIX):
            name = seed.removeprefix(TEMPLATE_PREFIX)
            seeds[seed] = build_template(name, inputs.suite, train, hosted)
        else:
            _refuse_data_inside(Path(seed), campaign)
            seeds[seed] = read_harness(Path(seed))
            _refuse_keys(seeds[seed], seed)
            if problem := static_problem(seeds[seed]) or marker_problem(seeds[seed]):
                raise InputError(f"{seed}: {problem}")
    for pattern in campaign.harness.protect:
        if not any(protected_files(harness, [pattern]) for harness in seeds.values()):
            raise InputError(
                f'harness.protect: no file of a seed matches "{pattern}". Give a path inside the '
                "harness, where a single-file seed is harness.py."
            )
    return {_short_name(seed, list(seeds)): harness for seed, harness in seeds.items()}


def _short_name(seed: str, seeds: list[str]) -> str:
    """Reports show it, and are passed around, so it has no more of the path than tells it apart."""
    parts, others = Path(seed).parts, [Path(other).parts for other in seeds if other != seed]
    unique = (n for n in range(1, len(parts)) if all(parts[-n:] != o[-n:] for o in others))
    return Path(*parts[-next(unique, len(parts)) :]).as_posix()
