"""Makes tasks from a table, given its input columns, a target column and a scorer."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, ValidationInfo, field_validator

from archive.episodes import Task
from archive.errors import InputError
from evaluators.data.labels import closed_set
from evaluators.rows import Row, read_rows
from evaluators.rows.row import column_key
from evaluators.scoring.numbers import numbers_in
from evaluators.scoring.scorers import (
    SCORERS,
    SCORING,
    names_one_label,
    split_reference,
)
from evaluators.scoring.text import composed
from evaluators.settings import OneOrMore, Positive, SuiteSettings, existing
from evaluators.suite import Grade, Suite, Toolbox
from evaluators.suites.table.chats import Message, last_said, messages_in
from evaluators.suites.table.own_scorer import OwnScorer
from evaluators.suites.table.tickets import write_tickets


class TableSettings(SuiteSettings):
    input: Annotated[list[str], OneOrMore, Field(min_length=1)]
    target: str | None = None  # without it, the input is a chat that ends with the answer
    scorer: str = "exact"
    timeout_s: Positive = 60  # for the user's own scorer
    context: Annotated[list[str], OneOrMore] = []
    group: str | None = None
    subset: str | None = None
    instruction: str | None = None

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

    @field_validator("target", "context")
    @classmethod
    def _hidden_target(cls, value: str | list[str] | None, info: ValidationInfo) -> Any:
        inputs = info.data.get("input", [])
        if isinstance(value, list):
            target, shown = info.data.get("target") or next(iter(inputs), ""), value
        else:  # a lone input that is also the target can be a chat, which its rows will show
            target, shown = value or "", inputs if len(inputs) > 1 else []
        if column_key(target) in map(column_key, shown):
            raise ValueError(f'the harness would see the target "{target}". Name another column')
        return value

    @property
    def columns(self) -> list[str]:
        return [*self.input, *self.context, *filter(None, [self.target, self.group, self.subset])]


class Table(Suite):
    settings_type = TableSettings

    def __init__(self, settings: TableSettings) -> None:
        self._settings = settings
        self._labels: list[str] | None = None
        self._own: OwnScorer | None = None
        self.needs_judge = settings.scorer == "judge"
        name = settings.scorer
        if name not in SCORERS and not self.needs_judge:
            self._own = OwnScorer(settings.scorer, settings.timeout_s)
            name = self._own.version
        self.is_built_in = self._own is None
        self.scoring = SCORING.get(settings.scorer, "The user's own function scores an answer.")
        self.version = f"table/1/{name}"

    @staticmethod
    def write_sample(folder: Path) -> dict[str, str]:
        write_tickets(folder / "data" / "tickets.csv")
        return {"data": "data/tickets.csv", "input": "text", "target": "team", "group": "request"}

    def read(self, path: Path) -> list[Task]:
        return [self._task(row) for row in read_rows(path, self._settings.columns)]

    def _read_row(self, row: Row) -> tuple[str, list[Message], str]:
        """Return the row's prompt, any chat messages that come before it, and the answer."""
        inputs, target = self._settings.input, self._settings.target
        chat = messages_in(row, inputs[0]) if len(inputs) == 1 else None
        if target and column_key(target) != column_key(inputs[0]):
            replies = messages_in(row, target)
            answer = last_said(row, target, replies, "assistant") if replies else row.text(target)
        elif chat:
            answer, chat = last_said(row, inputs[0], chat, "assistant"), chat[:-1]
        elif self.needs_judge and not target:
            answer = ""
        else:
            raise InputError(
                f'{row.place}: column "{inputs[0]}" is not a chat that ends with its answer. Set '
                "suite.target to another column, which holds the answers."
            )
        if chat is not None:
            return last_said(row, inputs[0], chat, "user"), chat[:-1], answer
        lines = [f"{column}: {row.text(column)}" for column in inputs]
        return "\n".join(lines) if len(inputs) > 1 else row.text(inputs[0]), [], answer

    def _task(self, row: Row) -> Task:
        settings = self._settings
        prompt, history, answer = self._read_row(row)
        inputs = {column: row.value(column) for column in settings.context}
        if settings.scorer == "numeric" and len(numbers_in(answer)) != 1:
            raise InputError(
                f'{row.place}: the target "{answer[:80]}" is not one number. '
                "Write it like 1234.5, or use another scorer."
            )
        return Task(
            prompt=prompt,
            inputs=inputs | ({"history": history} if history else {}),
            answer=composed(answer),
            group=row.text(settings.group) if settings.group else prompt,
            subset=row.text(settings.subset) if settings.subset else None,
        )

    def fitted(self, train: Sequence[Task]) -> Self:
        settings = self._settings
        numeric = settings.scorer == "numeric"
        labels = None if numeric else closed_set([t.answer for t in train if t.answer])
        usual = "Answer the request."
        if settings.target and settings.target not in settings.input:
            usual = f"Read the {' and '.join(settings.input)} and give the {settings.target}."
        sentences = [settings.instruction or usual]
        if labels:
            sentences.append(f"It is one of: {', '.join(labels)}.")
        sentences.append("End with the number." if numeric else "Reply with the answer only.")
        return self.changed(_labels=labels, instruction=" ".join(sentences))

    def score(self, task: Task, answer: str, tools: Toolbox) -> Grade:
        if self._own:
            return self._own(task, answer)
        if self._labels and self._settings.scorer == "contains":
            return names_one_label(task, answer, self._labels)
        grade = SCORERS[self._settings.scorer](task, answer)
        if self._labels and grade.score == 0 and self._settings.scorer == "exact":
            return replace(grade, malformed=composed(answer.strip()) not in self._labels)
        return grade

    def opened_files(self) -> list[Path]:
        return self._own.opened_files() if self._own else []

    def close(self) -> None:
        if self._own:
            self._own.close()
