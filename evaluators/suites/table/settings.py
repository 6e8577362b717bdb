"""Defines the keys of a table's [suite] section."""

from typing import Annotated, Any, Literal

from pydantic import Field, ValidationInfo, field_validator

from evaluators.rows.row import column_key
from evaluators.scoring.numbers import DecimalMark
from evaluators.scoring.scorers import SCORERS, split_reference
from evaluators.settings import OneOrMore, Positive, SuiteSettings, existing


def is_within(path: str, column: str) -> bool:
    """Return whether a path is this column, or a field inside it."""
    path, column = column_key(path), column_key(column)
    return path == column or path.startswith((f"{column}.", f"{column}["))


def _listed(columns: str | list[str] | None) -> list[str]:
    return [columns] if isinstance(columns, str) else columns or []


def _is_the_input(target: str | list[str] | None, inputs: list[str]) -> bool:
    return isinstance(target, str) and [column_key(target)] == [*map(column_key, inputs)]


class TableSettings(SuiteSettings):
    input: Annotated[list[str], OneOrMore, Field(min_length=1)]
    target: str | list[str] | None = None  # without it, the input is a chat with its answer
    scorer: str = "exact"
    timeout_s: Positive = 60  # for the user's own scorer
    context: Annotated[list[str], OneOrMore] = []
    choices: Annotated[list[str], OneOrMore] = []
    tools: str | None = None
    group: str | None = None
    subset: str | None = None
    instruction: str | None = None
    # The target column decides these three, unless they are set.
    any_of: bool | None = None
    decimal_mark: DecimalMark | None = None
    first_index: Literal[0, 1] | None = None

    @field_validator("scorer")
    @classmethod
    def _known_scorer(cls, scorer: str, info: ValidationInfo) -> str:
        if scorer in (*SCORERS, "judge"):
            return scorer
        file, function = split_reference(scorer)
        if not file.endswith(".py"):
            raise ValueError(
                f'"{scorer}" is not a scorer. Use {", ".join(SCORERS)}, judge, or '
                '"FILE.py:FUNCTION"'
            )
        return f"{existing(file, info)}:{function}"

    @field_validator("target", "context", "choices", "tools")
    @classmethod
    def _hidden_target(cls, value: str | list[str] | None, info: ValidationInfo) -> Any:
        inputs = info.data.get("input", [])
        if info.field_name == "target":
            # A lone input that is also the target can be a chat, which its rows will show.
            targets, shown = _listed(value), [] if _is_the_input(value, inputs) else inputs
        else:
            targets, shown = _listed(info.data.get("target")) or inputs[:1], _listed(value)
        for target in targets:
            if any(is_within(target, column) for column in shown):
                raise ValueError(
                    f'the harness would see the target "{target}". Name another column'
                )
        return value

    @property
    def answer_column(self) -> str | None:
        """Return the target's column, or None if the answer is part of a chat or there is none.

        Several columns are gathered into one of this name before the rows are read.
        """
        if _is_the_input(self.target, self.input):
            return None
        return ", ".join(_listed(self.target)) or None

    @property
    def columns(self) -> list[str]:
        named = [self.input, self.context, self.choices, self.target, self.tools]
        return [column for key in (*named, self.group, self.subset) for column in _listed(key)]
