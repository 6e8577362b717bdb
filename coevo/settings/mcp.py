"""Defines the [mcp] section of campaign.toml."""

from typing import Annotated

from pydantic import Field

from coevo.settings.proposer import Command
from evaluators.environments.placing import Placing
from evaluators.settings import Count, Positive


class McpSettings(Placing):
    command: Annotated[Command, Field(min_length=1)]
    reset: str = "reset"
    check: str = "check"
    processes: Count = 1
    timeout_s: Positive = 60
