"""Reads a campaign's seed harnesses, and refuses those that would leak data or secrets."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from archive.database import FILE_NAME
from archive.errors import InputError
from archive.records import Harness
from coevo.running.inputs import Inputs
from coevo.settings.campaign import Campaign
from coevo.settings.sections import TEMPLATE_PREFIX
from evaluators.sandbox import mounts
from harness_gen.checks.needed_files import ignored_import_problem
from harness_gen.checks.protection import marker_problem, protected_files
from harness_gen.checks.secrets import ALLOW_PRAGMA, secret_problem
from harness_gen.checks.static import static_problem
from harness_gen.files import ENTRY, Listing, list_seed, read_seed
from harness_gen.templates import build_template, default_templates
from model_ops.checkpoints.facts import ModelFacts


def seed_listings(campaign: Campaign) -> dict[Path, Listing]:
    """Return what is kept and left out of each seed that is a folder."""
    settings = campaign.harness
    paths = (Path(seed) for seed in settings.seeds if not seed.startswith(TEMPLATE_PREFIX))
    return {
        path: list_seed(path, settings.ignore, settings.campaign_folder)
        for path in paths
        if path.is_dir()
    }


def left_out_of(seeds: Iterable[Harness], campaign: Campaign) -> dict[str, list[str]]:
    """Return the paths that each seed's folder has and its harness lacks, by the harness's id."""
    listings = seed_listings(campaign).values()
    return {
        seed.id: listing.left_out
        for seed in seeds
        for listing in listings
        if seed.files.keys() - {mounts.MANIFEST} <= listing.kept.keys()
        if seed.files[ENTRY] == listing.kept[ENTRY].read_bytes().decode("utf-8-sig", "replace")
    }


@contextmanager
def explaining_ignored_files(campaign: Campaign) -> Iterator[None]:
    """Add the cause to a seed's failure, if its error quotes the name of an ignored file."""
    try:
        yield
    except InputError as error:
        for listing in seed_listings(campaign).values():
            for name, rule in listing.ignored.items():
                if re.search(rf"""['"/]{re.escape(name.removesuffix(".py"))}['"/]""", str(error)):
                    raise InputError(
                        f"{error} {name} is left out of the seed because of {rule.source}. If "
                        f'the agent needs it and it holds no secret, add "!{name}" to '
                        "harness.ignore."
                    ) from error
        raise


def _refuse_data_inside(seed: Path, files: list[Path], campaign: Campaign) -> None:
    for data in campaign.suite.secrets:
        if data.is_relative_to(seed) and any(file.is_relative_to(data) for file in files):
            raise InputError(
                f"{data} is inside the seed harness {seed}, so the harness could read the "
                "answers. Add it to harness.ignore, or keep the harness in a folder of its own."
            )
    for file in files:
        if file.name == FILE_NAME:
            raise InputError(
                f"{file.parent} is a run folder inside the seed harness {seed}, so the harness "
                "could read the answers. Add it to harness.ignore, or keep the harness in a folder "
                "of its own."
            )


def _read_seed(seed: Path, listing: Listing | None, campaign: Campaign) -> Harness:
    _refuse_data_inside(seed, list(listing.kept.values()) if listing else [seed], campaign)
    harness = read_seed(seed, listing)
    _refuse_faults(str(seed), harness, "add its file to .gitignore or harness.ignore")
    if listing and (problem := ignored_import_problem(harness, seed, listing)):
        raise InputError(f"{seed}: {problem}")
    return harness


def _refuse_faults(seed: str, harness: Harness, other_fix: str) -> None:
    # This comes first because a syntax error's message quotes its line.
    if problem := secret_problem(harness):
        raise InputError(
            f"{seed}: {problem} A seed is stored, shown to the proposer and exported, and its "
            f"clients need no key. Remove the secret, or {other_fix}. If it is no secret, put "
            f'"# {ALLOW_PRAGMA}" on its line.'
        )
    if problem := static_problem(harness) or marker_problem(harness):
        raise InputError(f"{seed}: {problem}")


def _templates(campaign: Campaign, inputs: Inputs, policy: ModelFacts) -> dict[str, Harness]:
    """Build the templates that are among the seeds, or the default ones if no seed is given."""
    suite, train, given = inputs.suite, inputs.splits.train, campaign.harness.seeds
    names = [one.removeprefix(TEMPLATE_PREFIX) for one in given if one.startswith(TEMPLATE_PREFIX)]
    return {
        TEMPLATE_PREFIX + name: build_template(name, suite, train, policy)
        for name in (names if given else default_templates(suite, train, policy))
    }


def fitted_to_policy(
    seeds: dict[str, Harness], campaign: Campaign, inputs: Inputs, policy: ModelFacts
) -> dict[str, Harness]:
    """Return the seeds, with the templates built for this model on the device that it has."""
    if policy.hosted:
        return seeds
    templates = _templates(campaign, inputs, policy)
    return seeds | templates if campaign.harness.seeds else templates


def read_seeds(
    campaign: Campaign, inputs: Inputs, made: Mapping[str, Harness] = {}
) -> dict[str, Harness]:
    """Return the seed harnesses by short name, using the suite's templates if none is given.

    `made` holds those that were made from functions and modules. No checkpoint has been loaded yet,
    so templates are built for a small one on a CPU, until `fitted_to_policy` builds them again.
    """
    assumed = ModelFacts(campaign.policy.name, hosted=campaign.policy.model is not None)
    templates = _templates(campaign, inputs, assumed)
    seeds, listings = {}, seed_listings(campaign)
    for seed in campaign.harness.seeds or templates:
        if seed in templates:
            seeds[seed] = templates[seed]
        elif seed in made:
            _refuse_faults(seed, made[seed], "read it from a variable that harness.env names")
            seeds[seed] = made[seed]
        else:
            seeds[seed] = _read_seed(Path(seed), listings.get(Path(seed)), campaign)
    for pattern in campaign.harness.protect:
        if not any(protected_files(harness, [pattern]) for harness in seeds.values()):
            raise InputError(
                f'harness.protect: no file of a seed matches "{pattern}". Give a path inside the '
                "harness that is not ignored. A single-file seed is called harness.py."
            )
    return {_short_name(seed, list(seeds)): harness for seed, harness in seeds.items()}


def store_mounted_files(campaign: Campaign, seeds: Iterable[Harness], run: Path) -> None:
    """Copy the seeds' mounted files into the run, so that they cannot change under it."""
    target = run / mounts.MOUNTS_FOLDER
    if earlier_run := campaign.search.start_from:
        for folder in (earlier_run / mounts.MOUNTS_FOLDER).glob("[!.]*"):
            if not (target / folder.name).exists():
                mounts.store(mounts.files_in(folder), target / folder.name)
    for manifest in filter(None, (mounts.manifest_in(seed.files) for seed in seeds)):
        if (folder := target / manifest.folder).exists():
            continue
        candidates = (
            {name: path for name, path in listing.kept.items() if manifest.covers(name)}
            for listing in seed_listings(campaign).values()
        )
        if not any(mounts.store(files, folder) for files in candidates):
            raise InputError(
                f"{folder} is missing, and no seed holds its files any more: "
                f"{', '.join(list(manifest.sizes)[:3])}. Restore it, or them."
            )


def _short_name(seed: str, seeds: list[str]) -> str:
    """Return the shortest ending of the seed's path that is unique, since reports get shared."""
    parts, others = Path(seed).parts, [Path(other).parts for other in seeds if other != seed]
    for length in range(1, len(parts)):
        if all(parts[-length:] != other[-length:] for other in others):
            return Path(*parts[-length:]).as_posix()
    return Path(*parts).as_posix()
