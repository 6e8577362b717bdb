"""Reads a campaign back out of a run folder, which may have moved, or be someone else's."""

import os
from pathlib import Path
from typing import Any

from archive.errors import InputError
from archive.results import Setup
from coevo.settings.campaign import Campaign, parse_campaign
from coevo.settings.proposer import ProposerSettings
from evaluators.suites.table.own_scorer import FUNCTION_PREFIX

ROWS_IN_MEMORY = "<rows in memory>"  # is stored in place of a data file's path


def _file(text: str) -> Path:
    return Path(text.rpartition(":")[0] if ".py:" in text else text)  # FILE.py:FUNCTION


def relocated(value: Any, old: Path, new: Path) -> Any:
    """Update the absolute paths in stored settings, after a run has moved from `old` to `new`.

    Files inside the run have moved with it. Files beside it may have.
    """
    if isinstance(value, dict):
        return {key: relocated(item, old, new) for key, item in value.items()}
    if isinstance(value, list):
        return [relocated(item, old, new) for item in value]
    if not isinstance(value, str) or not value.startswith("/"):
        return value
    moved = os.path.normpath(new / os.path.relpath(value, old))
    gone = Path(value).is_relative_to(old) or not os.path.exists(_file(value))  # noqa: PTH110
    return moved if gone and os.path.exists(_file(moved)) else value  # noqa: PTH110


def _refuse_objects_in_memory(suite: dict[str, Any], run: Path) -> None:
    keys = [
        key for key, value in suite.items() if isinstance(value, list) and ROWS_IN_MEMORY in value
    ]
    if str(suite.get("scorer")).startswith(FUNCTION_PREFIX):
        keys.append("scorer")
    if keys:
        names = " and ".join(f"suite.{key}" for key in keys)
        raise InputError(
            f"{run} was started from Python with {names} in memory, which a run folder does not "
            "keep. Repeat that `coevo.run` call without test=False, and it runs the test."
        )


def stored_campaign(setup: Setup, run: Path) -> Campaign:
    """Read enough of the stored campaign to score pairings, and refuse what is unsafe to start.

    The seeds are in the store already, and nothing will be proposed.
    """
    _refuse_objects_in_memory(setup.campaign["suite"], run)
    here = run.resolve()
    values = relocated(setup.campaign, Path(setup.folder), here)
    values["harness"] |= {"seeds": [], "protect": []}
    values["ray"] = None  # a cluster can run code on whatever joins it
    for section in ("policy", "mcp"):
        if (values.get(section) or {}).get("command"):
            raise InputError(
                f"{run} names a {section}.command, and nothing that a run folder names is started. "
                "Use `coevo run` with its campaign file, which opens the test after the search."
            )
    if (values.get("mcp") or {}).get("url"):
        raise InputError(
            f"{run} names an mcp.url, and no MCP server that a run folder names is contacted. "
            "Use `coevo run` with its campaign file, which opens the test after the search."
        )
    values["flywheel"], values["teacher"] = {}, None
    values["sft"].pop("sources", None)
    # A hosted proposer is read, since it may be all that gives `budget.usd` a meaning.
    if not values["proposer"].get("model"):
        values["proposer"] = {}
    for name in (values["suite"]["name"], values["suite"].get("scorer") or ""):
        if (code := (here / _file(name)).resolve()).suffix == ".py" and code.is_relative_to(here):
            raise InputError(
                f"{code} is inside the run folder, from which nothing is run. If you trust it, "
                "name it in a campaign file of your own, and use `coevo run` with that."
            )
    campaign = parse_campaign(values, run / "campaign.toml")
    # An inbox starts and contacts nothing. Unlike the builtin proposer, it demands a sandbox.
    return campaign.changed(proposer=ProposerSettings(kind="inbox"))
