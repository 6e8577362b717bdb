"""Reads and checks a campaign's suite and splits, before any process starts or folder is made."""

from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from archive.database import Database
from archive.errors import InputError
from archive.records import Harness, content_id
from archive.results import Setup
from archive.store import Store
from coevo.running.environments import with_environments
from coevo.settings.campaign import Campaign
from evaluators.data.splits import Splits, make_splits
from evaluators.sandbox.confine import missing_isolation, readable_folders
from evaluators.suite import Suite
from evaluators.suites.registry import suite_type
from harness_gen.checks.pasting import answered_in
from meta_agent.budget import test_episodes
from model_ops.checkpoints.hub import lasting_name

OWN_EXAMPLE_TASKS = 100
_TEST = "the test tasks"  # a key of `Inputs.identity`


@dataclass(frozen=True)
class Inputs:
    """Holds a campaign's suite and its train, dev and test tasks."""

    suite: Suite
    splits: Splits

    @property
    def identity(self) -> dict[str, str]:
        """Return the fingerprints of what may not change when a run resumes."""
        return self.splits.fingerprints | {"the scorer": self.suite.version}

    def leaked_test(self, winner: Harness) -> set[str]:
        """Return the ids of the test tasks that the search or the winner may have seen."""
        pasted = answered_in(winner, self.splits.test, self.splits.train)
        return {*self.splits.leaked_test, *(task.id for task in pasted)}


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


def _stored_setup(run: Path | None) -> Setup | None:
    if run is None:
        return None
    try:
        with closing(Database(run)) as database:
            return Store(database).setup
    except InputError:  # The run has not begun, or whatever opens it next will say what is wrong.
        return None


def _split(campaign: Campaign, kind: type[Suite], *, grouped: bool) -> Inputs:
    suite = kind(campaign.suite)
    splits = make_splits(suite, campaign.suite, campaign.seed, group_near_duplicates=grouped)
    return Inputs(*with_environments(campaign, suite, splits))


def _split_as_before(campaign: Campaign, kind: type[Suite], run: Path | None) -> Inputs:
    """Split the data, grouping near-duplicates unless an earlier run has settled the splits.

    A resumed run keeps its own splits. A warm start from a run that did not group them keeps that
    run's test, if the data still gives it, because any other test would hold tasks that it has
    seen.
    """
    if setup := _stored_setup(run):
        return _split(campaign, kind, grouped=setup.near_duplicates_grouped)
    source = _stored_setup(campaign.search.start_from)
    if source and not source.near_duplicates_grouped:
        inputs = _split(campaign, kind, grouped=False)
        if inputs.identity[_TEST] == source.identity.get(_TEST):
            return inputs
        inputs.suite.close()
    return _split(campaign, kind, grouped=True)


def _refuse_readable_data(campaign: Campaign, run: Path | None) -> None:
    """Refuse data or a run in a folder of Python libraries, which harnesses can read."""
    for path in campaign.secrets(run) if run else campaign.suite.secrets:
        for folder in readable_folders():
            if path.is_relative_to(Path(folder).resolve()):
                raise InputError(
                    f"{path} is inside {folder}, which harnesses can read, so they could look up "
                    "the answers. Keep the data and the run somewhere else."
                )


def read_inputs(campaign: Campaign, run: Path | None = None) -> Inputs:
    needs_sandbox = campaign.proposer.kind != "builtin" or campaign.search.start_from
    if needs_sandbox and not campaign.harness.allow_unsandboxed and (reason := missing_isolation()):
        raise InputError(
            f"This system cannot sandbox a harness ({reason}), and not all of them are yours. "
            "Set harness.allow_unsandboxed = true to run that code with your own rights."
        )
    _refuse_readable_data(campaign, run)
    kind = suite_type(campaign.suite.name)
    assert kind is not None
    inputs = _split_as_before(campaign, kind, run)
    suite, splits = inputs.suite, inputs.splits
    _check_judge(campaign, suite)
    suite = suite.fitted(splits.train)
    if judge := campaign.judge:
        judged_by = content_id(lasting_name(judge.name), judge.rubric)
        suite = suite.changed(version=f"{suite.version}/judge/{judged_by}")
    return Inputs(suite, splits)


def check_budget(campaign: Campaign, file: Path, splits: Splits, seeds: int, test: bool) -> None:
    """Raise InputError if budget.episodes cannot pay for scoring the seeds and for the test."""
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
