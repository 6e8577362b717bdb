"""What is read and checked before any process starts or any folder is made."""

import re
from dataclasses import dataclass
from pathlib import Path

from archive.errors import InputError
from archive.keys import without_keys
from archive.records import Harness, content_id
from coevo.running.environments import with_environments
from coevo.settings.campaign import Campaign
from coevo.settings.sections import TEMPLATE_PREFIX
from evaluators.sandbox.confine import missing_isolation
from evaluators.splits import Splits, make_splits
from evaluators.suite import Suite
from evaluators.suites import suite_type
from harness_gen.checks.protection import marker_problem, protected_files
from harness_gen.checks.static import static_problem
from harness_gen.files import read_harness
from harness_gen.templates import build_template, default_templates
from meta_agent.budget import test_episodes
from model_ops.weights import lasting_name

OWN_EXAMPLE_TASKS = 100
_LIKE_A_KEY = re.compile(r"\b(sk-|hf_|AIza|gsk_)(?=[\w-]*\d)(?=[\w-]*[A-Z])[\w-]{30,}")


@dataclass(frozen=True)
class Inputs:
    suite: Suite
    splits: Splits

    @property
    def identity(self) -> dict[str, str]:
        fingerprints = {
            f"the {name} tasks": content_id(sorted((task.id, task.group) for task in tasks))
            for name, tasks in self.splits.by_name.items()
        }
        return fingerprints | {"the scorer": self.suite.version}


def _check_judge(campaign: Campaign, suite: Suite) -> None:
    name = campaign.suite.name
    if suite.needs_judge and not campaign.judge:
        own = f"{name} has no `def score(task, answer):`. Add one, or have a model judge: add"
        start = own if name.endswith(".py") else 'suite.scorer is "judge", so add'
        raise InputError(f'{start} a [judge] section with model = "NAME".')
    if campaign.judge and not suite.needs_judge:
        raise InputError(
            "[judge] would not be used, since the suite has a scorer. Remove the section; or set "
            'scorer = "judge" for a table, or remove `score` from a suite of your own.'
        )


def read_inputs(campaign: Campaign) -> Inputs:
    needs_sandbox = campaign.proposer.kind != "builtin" or campaign.search.start_from
    if needs_sandbox and not campaign.harness.allow_unsandboxed and (reason := missing_isolation()):
        raise InputError(
            f"This system cannot sandbox a harness ({reason}), and not all of them are yours. "
            "Set harness.allow_unsandboxed = true to run that code with your own rights."
        )
    kind = suite_type(campaign.suite.name)
    assert kind is not None
    suite = kind(campaign.suite)
    splits = with_environments(campaign, suite, make_splits(suite, campaign.suite, campaign.seed))
    _check_judge(campaign, suite)
    suite.fit(splits.train)
    if judge := campaign.judge:
        suite.version += f"/judge/{content_id(lasting_name(judge.name), judge.rubric)}"
    return Inputs(suite, splits)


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


def check_budget(campaign: Campaign, file: Path, splits: Splits, seeds: int, test: bool) -> None:
    search = campaign.search
    trains = bool(campaign.policy.checkpoint and ("sft" in search.operators or search.start_from))
    for_test = test_episodes(len(splits.test), trains) if test else 0
    for_seeds = seeds * (len(splits.dev) + 2)
    if campaign.harness.examples == "own":
        for_seeds += min(len(splits.train), OWN_EXAMPLE_TASKS)
    if campaign.budget.episodes and campaign.budget.episodes < for_test + for_seeds:
        raise InputError(
            f"{file}: budget.episodes = {campaign.budget.episodes} is too small: the test needs "
            f"{for_test} and scoring the seeds on dev {for_seeds}, before any search. Raise it, "
            "or lower suite.test_size and suite.dev_size."
        )
