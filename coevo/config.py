"""campaign.toml: its keys, and reading it."""

import shutil
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeFloat,
    ValidationError,
    ValidationInfo,
    create_model,
    field_validator,
    model_validator,
)

from archive.errors import InputError
from archive.ledger import Caps
from archive.records import Record
from coevo.config_errors import explain
from evaluators.rows import read_text
from evaluators.settings import OneOrMore, SuiteSettings, beside_campaign, existing
from evaluators.suites import SUITES
from harness_gen.templates import TEMPLATES
from meta_agent.operators import OPERATORS
from meta_agent.search import Sampling
from model_ops.jobs import SftSettings


def _not_boolean(value: Any) -> Any:
    return str(value) if isinstance(value, bool) else value  # which would pass for 1 or 0


TEMPLATE_PREFIX = "template:"
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False, strict=True)]
Count = Annotated[int, Field(gt=0), BeforeValidator(_not_boolean)]


def _folder_or_hub_id(source: str, info: ValidationInfo) -> str:
    is_path = source.startswith((".", "/", "~")) or beside_campaign(source, info).is_dir()
    return str(existing(source, info)) if is_path else source


class PolicySettings(Record):
    checkpoint: str | None = None
    model: str | None = None
    api_base: str | None = None
    usd_per_million_tokens: tuple[NonNegativeFloat, NonNegativeFloat] | None = None
    concurrency: Count | None = None

    _located = field_validator("checkpoint")(lambda v, info: v and _folder_or_hub_id(v, info))

    @model_validator(mode="after")
    def _one_policy(self) -> Self:
        if bool(self.checkpoint) == bool(self.model):
            raise ValueError("set either checkpoint (a hub id or folder) or model (a hosted one)")
        if self.checkpoint and (self.api_base or self.usd_per_million_tokens):
            raise ValueError(
                "api_base and prices are for a hosted model. Set model, or remove them"
            )
        return self

    @property
    def name(self) -> str:
        return self.checkpoint or self.model or ""


class ProposerSettings(Record):
    kind: Literal["builtin", "command"] = "builtin"
    command: list[str] = []
    timeout_s: Positive = 900

    @field_validator("command")
    @classmethod
    def _from_anywhere(cls, command: list[str], info: ValidationInfo) -> list[str]:
        """It starts in a scratch folder, so files beside the campaign are named in full."""
        folder = Path(info.context or ".").absolute()
        command = [str(folder / word) if _is_file(folder, word) else word for word in command]
        if command and not shutil.which(command[0]):
            raise ValueError(f'there is no program "{command[0]}". Install it, or give its path')
        return command

    @model_validator(mode="after")
    def _command_if_needed(self) -> Self:
        if (self.kind == "command") != bool(self.command):
            raise ValueError('set kind = "command" and command = ["program", ...] together')
        return self


def _is_file(folder: Path, word: str) -> bool:
    try:
        return word != "harness.py" and (folder / word).is_file()  # that one is the file to edit
    except (OSError, ValueError):  # a prompt, far too long to be a file's name
        return False


class HarnessSettings(Record):
    seeds: Annotated[list[str], OneOrMore] = []
    examples: Literal["labelled", "own", "none"] = "labelled"
    timeout_s: Positive = 120
    max_calls: Count = 50
    max_tokens: Count | None = None
    memory_mb: Annotated[int, Field(ge=256)] = 2048
    allow_unsandboxed: bool = False

    @field_validator("seeds")
    @classmethod
    def _located(cls, seeds: list[str], info: ValidationInfo) -> list[str]:
        known = [TEMPLATE_PREFIX + name for name in TEMPLATES]
        for seed in seeds:
            if seed.startswith(TEMPLATE_PREFIX) and seed not in known:
                raise ValueError(f'there is no "{seed}". Use one of {", ".join(known)}')
        return [seed if seed in known else str(existing(seed, info)) for seed in seeds]


class SearchSettings(Record):
    operators: list[str] = list(OPERATORS)
    embedder: str = "sentence-transformers/all-MiniLM-L6-v2"

    _located = field_validator("embedder")(_folder_or_hub_id)

    @field_validator("operators")
    @classmethod
    def _known(cls, names: list[str]) -> list[str]:
        if unknown := [name for name in names if name not in OPERATORS]:
            raise ValueError(f'there is no operator "{unknown[0]}". Use {", ".join(OPERATORS)}')
        return names


class TrainingSettings(Sampling, SftSettings):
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
        caps = self.model_dump(exclude_none=True, exclude={"minutes"})
        return caps | ({"seconds": 60 * self.minutes} if self.minutes else {})


class Campaign(Record):
    seed: Annotated[int, Field(ge=0, lt=2**31)] = 0
    suite: SuiteSettings
    policy: PolicySettings
    proposer: ProposerSettings = ProposerSettings()
    harness: HarnessSettings = HarnessSettings()
    search: SearchSettings = SearchSettings()
    sft: TrainingSettings = TrainingSettings()
    budget: BudgetSettings

    @property
    def max_tokens(self) -> int:
        return self.harness.max_tokens or (4096 if self.policy.model else 512)

    @model_validator(mode="after")
    def _can_end(self) -> Self:
        free = self.policy.checkpoint or self.policy.usd_per_million_tokens == (0, 0)
        if free and set(self.budget.caps) == {"usd"}:
            raise ValueError(
                "this policy costs no dollars, so budget.usd would never end the search. "
                "Add episodes, tokens or minutes"
            )
        return self


def parse_campaign(values: dict[str, Any], file: Path, text: str = "") -> Campaign:
    suite = values.get("suite")
    name = suite.get("name") if isinstance(suite, dict) else None
    if not isinstance(name, str) or name not in SUITES:
        error = {"type": "choice", "loc": ("suite", "name"), "input": name, "choices": [*SUITES]}
        raise InputError(explain([error], Campaign, file, text))
    # The suite's name decides which keys its section has.
    model = create_model("Campaign", __base__=Campaign, suite=(SUITES[name].settings_type, ...))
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
