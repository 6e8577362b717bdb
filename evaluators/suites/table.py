"""Tasks from a table: input columns, a target column and a scorer."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from pydantic import Field, ValidationInfo, field_validator

from archive.episodes import Task
from archive.errors import InputError
from evaluators.labels import closed_set
from evaluators.rows import Row, read_rows
from evaluators.scorers import SCORERS, SCORING, load_scorer, numbers_in, split_reference
from evaluators.settings import OneOrMore, SuiteSettings, existing
from evaluators.suite import Grade, Suite
from evaluators.suites.tickets import write_tickets


class TableSettings(SuiteSettings):
    input: Annotated[list[str], OneOrMore, Field(min_length=1)]
    target: str
    scorer: str = "exact"
    context: Annotated[list[str], OneOrMore] = []
    group: str | None = None
    subset: str | None = None
    instruction: str | None = None

    @field_validator("scorer")
    @classmethod
    def _known_scorer(cls, scorer: str, info: ValidationInfo) -> str:
        if scorer in SCORERS:
            return scorer
        file, function = split_reference(scorer)
        if not file.endswith(".py"):
            raise ValueError(
                f'"{scorer}" is not a scorer. Use {", ".join(SCORERS)}, or "FILE.py:FUNCTION"'
            )
        return f"{existing(file, info)}:{function}"

    @field_validator("target", "context")
    @classmethod
    def _hidden_target(cls, value: str | list[str], info: ValidationInfo) -> str | list[str]:
        shown = info.data.get("input", []) + (value if isinstance(value, list) else [])
        if (target := info.data.get("target", value)) in shown:
            raise ValueError(f'the harness would see the target "{target}". Name another column')
        return value


class Table(Suite):
    settings_type = TableSettings

    def __init__(self, settings: TableSettings) -> None:
        self._settings = settings
        self._labels: list[str] | None = None
        if settings.scorer in SCORERS:
            self._scorer, name = SCORERS[settings.scorer], settings.scorer
        else:
            self._scorer, name = load_scorer(settings.scorer)
        self.scoring = SCORING.get(settings.scorer, "The user's own function scores an answer.")
        self.version = f"table/1/{name}"

    @staticmethod
    def write_sample(folder: Path) -> dict[str, str]:
        write_tickets(folder / "data" / "tickets.csv")
        return {"data": "data/tickets.csv", "input": "text", "target": "team", "group": "request"}

    def read(self, path: Path) -> list[Task]:
        return [self._task(row) for row in read_rows(path)]

    def _task(self, row: Row) -> Task:
        settings = self._settings
        parts = {column: row.text(column) for column in settings.input}
        lines = [f"{column}: {text}" for column, text in parts.items()]
        prompt = "\n".join(lines if len(parts) > 1 else parts.values())
        answer = row.text(settings.target)
        if settings.scorer == "numeric" and len(numbers_in(answer)) != 1:
            raise InputError(
                f'{row.place}: "{answer}" in column "{settings.target}" is not one number. '
                "Write it like 1234.5, or use another scorer."
            )
        return Task(
            prompt=prompt,
            inputs={column: row.value(column) for column in settings.context},
            answer=answer,
            group=row.text(settings.group) if settings.group else prompt,
            subset=row.text(settings.subset) if settings.subset else None,
        )

    def fit(self, train: Sequence[Task]) -> None:
        settings = self._settings
        numeric = settings.scorer == "numeric"
        self._labels = None if numeric else closed_set([task.answer for task in train])
        sentences = [
            settings.instruction
            or f"Read the {' and '.join(settings.input)} and give the {settings.target}."
        ]
        if self._labels:
            sentences.append(f"It is one of: {', '.join(self._labels)}.")
        sentences.append("End with the number." if numeric else "Reply with the answer only.")
        self.instruction = " ".join(sentences)

    def score(self, task: Task, answer: str) -> Grade:
        grade = self._scorer(task, answer)
        if self._labels and grade.score == 0 and self._settings.scorer == "exact":
            return replace(grade, malformed=answer.strip() not in self._labels)
        return grade
