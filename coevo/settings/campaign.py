"""Reads campaign.toml, and refuses settings that conflict across its sections."""

import re
import tomllib
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    Field,
    ValidationError,
    create_model,
    field_validator,
    model_validator,
)

from archive.errors import InputError
from archive.records import EnvironmentKind, Record
from coevo.settings.errors import explain
from coevo.settings.mcp import McpSettings
from coevo.settings.proposer import ProposerSettings
from coevo.settings.sections import (
    BudgetSettings,
    FlywheelSection,
    HarnessSettings,
    HelperSettings,
    JudgeSettings,
    ModelSettings,
    PinnedSettings,
    PolicySettings,
    SearchSettings,
    SimulatorSettings,
    TrainingSettings,
)
from evaluators.environments.placing import Placing
from evaluators.episodes.limits import POLICY
from evaluators.rows import read_text
from evaluators.settings import (
    SuiteSettings,
)
from evaluators.suites.registry import SUITES, suite_type
from meta_agent.training.care import Care
from meta_agent.training.settings import RlSettings


def _ray_address(address: str) -> str:
    if not re.fullmatch(r"auto|[\w.\[\]:-]+:\d{1,5}", address):
        raise ValueError('give "auto", or the HOST:PORT that `ray start --head` printed')
    return address


class Campaign(Record):
    """Holds all the settings of campaign.toml."""

    seed: Annotated[int, Field(ge=0, lt=2**31)] = 0
    ray: Annotated[str, AfterValidator(_ray_address)] | None = None
    suite: SuiteSettings
    policy: PolicySettings
    models: dict[str, PinnedSettings] = {}
    judge: JudgeSettings | None = None
    simulator: SimulatorSettings | None = None
    teacher: HelperSettings | None = None
    mcp: McpSettings | None = None
    proposer: ProposerSettings = ProposerSettings()
    harness: HarnessSettings = HarnessSettings()
    search: SearchSettings = SearchSettings()
    sft: TrainingSettings = TrainingSettings()
    rl: RlSettings = RlSettings()
    care: Care = Care()
    flywheel: FlywheelSection = FlywheelSection()
    budget: BudgetSettings

    @property
    def placings(self) -> dict[EnvironmentKind, Placing]:
        """Return the settings that assign tasks to environments. The MCP server picks first."""
        sections: dict[EnvironmentKind, Placing | None] = {
            "real": self.mcp,
            "simulated": self.simulator,
        }
        return {kind: section for kind, section in sections.items() if section}

    def secrets(self, run: Path) -> list[Path]:
        """Return the paths that hold dev and test tasks."""
        return [*self.suite.secrets, run.resolve(), *filter(None, [self.search.start_from])]

    @field_validator("models", mode="before")
    @classmethod
    def _one_section_each(cls, models: Any) -> Any:
        for name, section in models.items() if isinstance(models, dict) else ():
            if not isinstance(section, dict):
                raise ValueError("give each model a section, [models.NAME], with the key model")
            for key, value in section.items():
                if isinstance(value, dict):
                    raise ValueError(f'a name with a dot needs quotes: [models."{name}.{key}"]')
        return models

    @model_validator(mode="after")
    def _names_one_model_each(self) -> Self:
        for name in self.models:
            if name in (POLICY, *self.policy.names):
                raise ValueError(
                    f'"{name}" is a name of the policy, so it cannot be in [models] too'
                )
        return self

    @model_validator(mode="after")
    def _can_serve_what_it_trains(self) -> Self:
        if self.sft.full and self.policy.checkpoint and self.policy.api_base:
            raise ValueError(
                "a running server can load only adapters. Remove sft.full, or set policy.command "
                "in place of policy.api_base"
            )
        return self

    @model_validator(mode="after")
    def _uses_its_teacher(self) -> Self:
        sources = self.sft.sources
        if sources == ["teacher"] and not self.teacher:
            raise ValueError('sft.sources has only "teacher". Add a [teacher] section')
        if not self.teacher:
            return self
        if self.policy.model:
            raise ValueError(
                "[teacher] gives rows to train on. Set policy.checkpoint, or remove it"
            )
        return self

    @model_validator(mode="after")
    def _can_reinforce(self) -> Self:
        if "rl" not in self.search.operators:
            return self
        if self.policy.model:
            raise ValueError('the operator "rl" changes weights. Set policy.checkpoint')
        if "sft" not in self.search.operators and not self.search.start_from:
            raise ValueError(
                '"rl" starts from weights that have had SFT. Add "sft" to the operators'
            )
        if self.sft.full:
            raise ValueError(
                '"rl" keeps every step\'s weights, so it needs a LoRA. Remove sft.full'
            )
        return self

    @model_validator(mode="after")
    def _can_end(self) -> Self:
        payers: list[ModelSettings | PinnedSettings | ProposerSettings] = [
            self.policy,
            *self.models.values(),
            *filter(None, [self.judge, self.simulator]),
        ]
        if "mutate" in self.search.operators:
            payers.append(self.proposer)
        free = all(not payer.model or payer.usd_per_million_tokens == (0, 0) for payer in payers)
        if free and set(self.budget.caps) == {"usd"}:
            raise ValueError(
                "this campaign costs no dollars, so budget.usd would never end the search. "
                "Add episodes, tokens or minutes"
            )
        return self


def parse_campaign(values: dict[str, Any], file: Path, text: str = "") -> Campaign:
    """Validate the settings. Paths are relative to `file`, and `text` gives errors their line."""
    suite = values.get("suite")
    name = suite.get("name") if isinstance(suite, dict) else None
    if (kind := suite_type(name)) is None:
        choices = [*SUITES, "FILE.py"]
        error = {"type": "choice", "loc": ("suite", "name"), "input": name, "choices": choices}
        raise InputError(explain([error], Campaign, file, text))
    # The suite's name decides which keys its section has.
    model = create_model("Campaign", __base__=Campaign, suite=(kind.settings_type, ...))
    try:
        return model.model_validate(values, context=file.parent)
    except ValidationError as error:
        raise InputError(explain([dict(e) for e in error.errors()], model, file, text)) from None


def load_campaign(file: Path) -> Campaign:
    text = read_text(file)
    try:
        values = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise InputError(
            f"{file}: not valid TOML: {error}. Text needs quotes, and Windows paths single ones."
        ) from error
    return parse_campaign(values, file, text)
