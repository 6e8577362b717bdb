"""Assigns tasks to a campaign's simulator and MCP server, and refuses either if it gets none."""

from dataclasses import replace
from pathlib import Path

from archive.errors import InputError
from archive.records import content_id
from coevo.settings.campaign import Campaign
from coevo.settings.mcp import McpSettings
from evaluators.data.splits import Splits
from evaluators.environments.placing import placed
from evaluators.suite import Suite
from model_ops.checkpoints.hub import lasting_name

_SCRIPTS = (".py", ".js", ".mjs", ".ts", ".sh")
_SECTIONS = {"real": "mcp", "simulated": "simulator"}


def _server_id(settings: McpSettings) -> str:
    """Identify the server by its first URL, or by its scripts' content, so a project can move."""
    words = [
        path.read_bytes().hex() if path.suffix in _SCRIPTS and path.is_file() else path.name
        for path in map(Path, settings.command)
    ]
    return content_id(settings.url[:1] or words, settings.reset, settings.check)


def with_environments(campaign: Campaign, suite: Suite, splits: Splits) -> tuple[Suite, Splits]:
    """Assign tasks to environments, and add the simulator and server to the suite's version."""
    if not (placings := campaign.placings):
        return suite, splits
    train, dev, test = (
        [placed(task, placings, campaign.seed) for task in tasks]
        for tasks in splits.by_name.values()
    )
    # A task's id depends on its environment, so the leaked tasks now have new ids.
    moved = zip(splits.test, test, strict=True)
    leaked = frozenset(after.id for before, after in moved if before.id in splits.leaked_test)
    splits = replace(splits, train=train, dev=dev, test=test, leaked_test=leaked)
    subsets = {task.subset for task in train + dev + test}
    for kind, placing in placings.items():
        if unknown := [name for name in placing.subsets if name not in subsets]:
            known = ", ".join(sorted(filter(None, subsets))[:20]) or "none"
            raise InputError(
                f'{_SECTIONS[kind]}.subsets: no task is in "{unknown[0]}". There are: {known}.'
            )
        if kind not in splits.environments:
            raise InputError(
                f"[{_SECTIONS[kind]}] would not be used, since no task is {kind}. Set its share, "
                "such as 1.0 for every task, or its subsets."
            )
    if campaign.simulator:
        simulated = next(task for task in train + dev + test if task.environment == "simulated")
        if not suite.tools(simulated).schemas:
            raise InputError("[simulator] simulates the suite's tools, and this suite has none.")
        simulator = content_id(lasting_name(campaign.simulator.name))
        suite = suite.changed(version=f"{suite.version}/simulator/{simulator}")
    if campaign.mcp:
        suite = suite.changed(version=f"{suite.version}/server/{_server_id(campaign.mcp)}")
        if set(splits.environments) == {"real"}:
            suite = suite.changed(scores_state=True, needs_judge=False)
    return suite, splits
