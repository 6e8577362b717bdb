"""Defines the sections of campaign.toml, except [suite] and [proposer]."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    Field,
    ValidationInfo,
    field_validator,
    model_validator,
)

from archive.ledger import Caps, caps_of
from archive.records import Precision, Record
from coevo.settings.device import DeviceName
from coevo.settings.hosting import Host, HostSettings, VariableName
from coevo.settings.proposer import Command, LocatedSettings
from evaluators.environments.placing import Placing
from evaluators.settings import (
    Count,
    ModelSource,
    OneOrMore,
    Positive,
    beside_campaign,
    existing,
)
from harness_gen.ignoring import parse_rule
from harness_gen.templates import TEMPLATES
from meta_agent.operators.table import OPERATORS, USUAL_OPERATORS
from meta_agent.training.settings import FlywheelSettings, SamplingSettings
from model_ops.jobs import ChatRequest, SftSettings

TEMPLATE_PREFIX = "template:"


class ModelSettings(HostSettings):
    """Names one model: either a local checkpoint or a hosted model."""

    checkpoint: ModelSource | None = None
    model: str | None = None

    @model_validator(mode="after")
    def _one_model(self) -> Self:
        if bool(self.checkpoint) == bool(self.model):
            raise ValueError("set either checkpoint (a hub id or folder) or model (a hosted one)")
        hosting = self.usd_per_million_tokens or (
            not self.served and (self.api_base or self.timeout_s)
        )
        if self.checkpoint and hosting:
            named = "prices" if self.served else "api_base, prices and timeout_s"
            raise ValueError(f"{named} are for a hosted model. Set model, or remove them")
        if self.checkpoint:
            self.refuse_provider_keys()
        return self

    @property
    def name(self) -> str:
        return self.checkpoint or self.model or ""

    @property
    def served(self) -> bool:
        """Return whether the model is a checkpoint behind a model server."""
        return False


class PinnedSettings(HostSettings):
    """Names a further hosted model of the agent's, which is metered and never trained."""

    model: Annotated[str, Field(min_length=1)]


class PolicySettings(ModelSettings):
    names: Annotated[list[str], OneOrMore] = []
    concurrency: Count | None = None
    command: Command = []
    servers: Count = 1
    precision: Precision | None = None  # None chooses the faster.
    thinking: bool = False  # for a checkpoint whose chat template has such a switch
    device: DeviceName | None = None  # None chooses the best that there is.

    @model_validator(mode="after")
    def _one_way_of_serving(self) -> Self:
        if self.command and (self.model or self.api_base):
            raise ValueError("command starts servers for a checkpoint. Remove model and api_base")
        for placeholder in ("{model}", "{port}") if self.command else ():
            if not any(placeholder in word for word in self.command):
                raise ValueError(
                    f"command has no {placeholder}. Add it where coevo should fill it in"
                )
        if self.servers > 1 and not self.command:
            raise ValueError("servers is how many copies of command may run. Set command too")
        if self.precision and (self.model or self.served):
            raise ValueError("precision is for a checkpoint that coevo serves itself. Remove it")
        if self.thinking and self.model:
            raise ValueError(
                "thinking is a switch in a checkpoint's chat template. For a hosted model, set "
                "reasoning_effort in the agent's requests, and remove it here"
            )
        return self

    @property
    def served(self) -> bool:
        return bool(self.checkpoint and (self.api_base or self.command))


class HelperSettings(ModelSettings):
    """Configures a model whose weights never change, such as a judge or a simulator."""

    max_tokens: Count | None = None


class JudgeSettings(HelperSettings):
    rubric: str | None = None


class SimulatorSettings(HelperSettings, Placing):
    pass


class FlywheelSection(FlywheelSettings, HelperSettings):
    @model_validator(mode="after")
    def _one_model(self) -> Self:
        if self.checkpoint and self.model:
            raise ValueError("set checkpoint or model, or neither to use the suite's generator")
        return self


class HarnessSettings(LocatedSettings):
    seeds: Annotated[list[str], OneOrMore] = []
    protect: Annotated[list[str], OneOrMore] = []
    ignore: Annotated[list[str], OneOrMore] = []
    examples: Literal["labelled", "own", "none"] = "labelled"
    timeout_s: Positive = 120
    max_calls: Count | None = None
    max_tokens: Count | None = None
    memory_mb: Annotated[int, Field(ge=256)] = 2048
    allow_unsandboxed: bool = False
    allow_hosts: Annotated[list[Host], OneOrMore] = []
    allow_fields: Annotated[list[str], OneOrMore] = []
    allow_processes: bool = False
    env: Annotated[list[VariableName], OneOrMore] = []
    ignore_blocked: Annotated[list[Annotated[str, Field(min_length=1)]], OneOrMore] = []

    @field_validator("allow_fields")
    @classmethod
    def _not_checked_by_the_broker(cls, names: list[str]) -> list[str]:
        checked = {*ChatRequest.model_fields, "model", "n", "max_completion_tokens", "stream"}
        for name in names:
            if name in checked:
                raise ValueError(f'"{name}" is always checked and passed on. Remove it')
        return names

    @field_validator("ignore")
    @classmethod
    def _well_formed(cls, lines: list[str]) -> list[str]:
        for line in lines:
            parse_rule(line, Path(), "harness.ignore")
        return lines

    @field_validator("seeds")
    @classmethod
    def _located(cls, seeds: list[str], info: ValidationInfo) -> list[str]:
        known = [TEMPLATE_PREFIX + name for name in TEMPLATES]
        for seed in seeds:
            if seed.startswith(TEMPLATE_PREFIX) and seed not in known:
                raise ValueError(f'there is no "{seed}". Use one of {", ".join(known)}')
        return [seed if seed in known else str(existing(seed, info)) for seed in seeds]


class SearchSettings(Record):
    operators: list[str] = USUAL_OPERATORS
    parallel: Annotated[int, Field(ge=1, le=256)] | None = None
    racing: bool = True
    max_tokens_per_task: Count | None = None
    max_seconds_per_task: Positive | None = None
    patience: Count | None = None
    target_score: Annotated[float, Field(gt=0, le=1, strict=True)] | None = None
    embedder: ModelSource = "sentence-transformers/all-MiniLM-L6-v2"
    start_from: Annotated[Path, AfterValidator(beside_campaign)] | None = None

    @field_validator("operators")
    @classmethod
    def _known(cls, names: list[str]) -> list[str]:
        if unknown := [name for name in names if name not in OPERATORS]:
            raise ValueError(f'there is no operator "{unknown[0]}". Use {", ".join(OPERATORS)}')
        return names


class TrainingSettings(SamplingSettings, SftSettings):
    pass


class BudgetSettings(Record):
    episodes: Count | None = None
    tokens: Count | None = None
    usd: Positive | None = None
    minutes: Positive | None = None

    @model_validator(mode="after")
    def _some_cap(self) -> Self:
        if not self.caps:
            raise ValueError("set at least one of episodes, tokens, usd and minutes")
        return self

    @property
    def caps(self) -> Caps:
        return caps_of(dict(self))
