"""Defines the table suite, whose tasks are the rows of the user's own data."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Self

from archive.episodes import Metrics, Task
from evaluators.data.labels import closed_set
from evaluators.rows import read_rows
from evaluators.scoring import calls
from evaluators.scoring.numeric import DECIMAL_MARK, has_a_formula
from evaluators.scoring.scorers import ACCEPTED, SCORERS, SCORING, best_grade, names_one_label
from evaluators.scoring.structured import NO_ITEMS, items_in, json_values_in
from evaluators.scoring.text import composed
from evaluators.suite import Grade, Suite, Toolbox
from evaluators.suites.table.cleaning import clean_rows
from evaluators.suites.table.own_scorer import OwnScorer
from evaluators.suites.table.settings import TableSettings
from evaluators.suites.table.targets import NO_ANSWER, is_solution, with_gathered_targets
from evaluators.suites.table.tasks import IS_CALL, tasks_from
from evaluators.suites.table.tickets import write_tickets

_TEXT_SCORERS = ("exact", "contains", "token_f1")
_MOST_KEYS = 40  # of JSON answers, for the instruction to list them
_SAMPLE = 200
_FORMS = {
    "numeric": "End with the number.",
    "json": "Reply with JSON only.",
    "set": "Reply only with all that apply, separated by commas.",
    "choice": "Reply with the letter of the right choice only.",
}


class Table(Suite):
    settings_type = TableSettings

    def __init__(self, settings: TableSettings) -> None:
        self._settings = settings
        self._labels: list[str] | None = None
        self._own: OwnScorer | None = None
        self._notes: list[str] = []
        self.needs_judge = settings.scorer == "judge"
        if settings.scorer not in SCORERS and not self.needs_judge:
            self._own = OwnScorer(settings.scorer, settings.timeout_s)
        self.is_built_in = self._own is None
        self.scoring = SCORING.get(settings.scorer, "The user's own function scores an answer.")
        self.version = f"table/1/{self._own.version if self._own else settings.scorer}"

    @staticmethod
    def write_sample(folder: Path) -> dict[str, str]:
        write_tickets(folder / "data" / "tickets.csv")
        return {"data": "data/tickets.csv", "input": "text", "target": "team", "group": "request"}

    def read(self, path: Path) -> list[Task]:
        return self._read({"train": [path]})["train"]

    def gather(self, settings: TableSettings, seed: int) -> dict[str, list[Task]]:
        return self._read(settings.sources)

    def _read(self, sources: Mapping[str, Sequence[Path]]) -> dict[str, list[Task]]:
        """Read all the files as one table, so that a label or a number means the same in each."""
        settings = self._settings
        rows, splits_of = [], dict[str, list[str]]()
        for split, paths in sources.items():
            for path in paths:
                for row in read_rows(path, settings.columns, settings.encoding):
                    rows.append(row)
                    splits_of.setdefault(row.place, []).append(split)
        if isinstance(settings.target, list) and (name := settings.answer_column):
            rows = with_gathered_targets(rows, settings.target, name, settings.scorer)
        has_labels = settings.scorer not in ("numeric", "json", "choice") and not settings.choices
        cleaned = clean_rows(rows, settings.input, settings.answer_column, merge_labels=has_labels)
        tasks = tasks_from(cleaned.rows, settings)
        self._notes[:] = cleaned.notes + _notes_on(tasks, settings)
        by_split: dict[str, list[Task]] = {split: [] for split in sources}
        for row, task in zip(cleaned.rows, tasks, strict=True):
            by_split[splits_of[row.place].pop(0)].append(task)
        return by_split

    def notes(self) -> list[str]:
        return list(self._notes)

    def fitted(self, train: Sequence[Task]) -> Self:
        settings = self._settings
        if any(IS_CALL in task.private or calls.offers_functions(task) for task in train):
            usual = "Call the functions that the request needs, if it needs any."
            scoring = calls.SCORING if self.is_built_in else self.scoring
            if self.is_built_in and not all(IS_CALL in task.private for task in train):
                scoring += f" Its text is then scored by {settings.scorer}."
            return self.changed(
                instruction=settings.instruction or usual,
                templates=("function_call",),
                scoring=scoring,
            )
        answers = [task.answer for task in train if task.answer]
        labels = None if settings.scorer in _FORMS else closed_set(answers)
        sentences, scoring = [settings.instruction or _usual_instruction(settings)], self.scoring
        if labels:
            sentences.append(f"It is one of: {', '.join(labels)}.")
        elif NO_ANSWER in answers:
            sentences.append(f"If there is no answer, reply: {NO_ANSWER}.")
        if any(ACCEPTED in task.private for task in train):
            scoring += " A task may accept several answers, and the best match counts."
        sentences.append(_FORMS.get(settings.scorer, "Reply with the answer only."))
        sentences += _vocabulary(settings.scorer, answers)
        return self.changed(_labels=labels, instruction=" ".join(sentences), scoring=scoring)

    def score(self, task: Task, answer: str, tools: Toolbox) -> Grade:
        return best_grade(self._own or self._built_in, task, answer)

    def _built_in(self, task: Task, answer: str) -> Grade:
        scorer = self._settings.scorer
        if IS_CALL in task.private or (calls.offers_functions(task) and calls.calls_in(answer)):
            return calls.same_calls(task, answer)
        if self._labels and scorer == "contains":
            return names_one_label(task, answer, self._labels)
        grade = SCORERS[scorer](task, answer)
        if self._labels and grade.score == 0 and scorer == "exact":
            return replace(grade, malformed=composed(answer.strip()) not in self._labels)
        return grade

    def unanswered(self, task: Task) -> Metrics:
        return self._built_in(task, "").metrics if self._settings.scorer in SCORERS else {}

    def opened_files(self) -> list[Path]:
        return self._own.opened_files() if self._own else []

    def close(self) -> None:
        if self._own:
            self._own.close()


def _usual_instruction(settings: TableSettings) -> str:
    if not settings.answer_column:
        return "Answer the request."
    wanted = settings.answer_column
    if "." in wanted or isinstance(settings.target, list):  # A path would only puzzle a model.
        wanted = "answer"
    return f"Read the {' and '.join(settings.input)} and give the {wanted}."


def _vocabulary(scorer: str, answers: list[str]) -> list[str]:
    """Return the sentences that name a set's labels, an object's keys, or how to give a formula."""
    if scorer == "numeric" and any(map(has_a_formula, answers[:_SAMPLE])):
        return ["Put it, or the formula, in \\boxed{}."]
    if scorer == "set":
        labels = closed_set([item for answer in answers for item in items_in(answer)])
        sentences = [f"Choose from: {', '.join(labels)}."] if labels else []
        return sentences + ([f"If none does, reply: {NO_ITEMS}."] if NO_ITEMS in answers else [])
    if scorer == "json":
        values = [value for answer in answers[:_SAMPLE] for value in json_values_in(answer)[-1:]]
        keys = list({key: None for value in values if isinstance(value, dict) for key in value})
        if 0 < len(keys) <= _MOST_KEYS:
            return [f"Its keys are among: {json.dumps(keys, ensure_ascii=False)[1:-1]}."]
    return []


def _notes_on(tasks: list[Task], settings: TableSettings) -> list[str]:
    """Say how the targets were read, where that is not plain to see."""
    notes, sample = [], [task.answer for task in tasks[:_SAMPLE]]
    if DECIMAL_MARK in tasks[0].private:
        notes.append("The numbers have decimal commas, so 1,5 is one and a half.")
    if count := sum(IS_CALL in task.private for task in tasks):
        notes.append(
            f"In {count:,} of {len(tasks):,} rows, the target is the tool calls that answer the "
            "last request. Calls are compared and never run, so later messages are not used."
        )
    are_solutions = all(map(is_solution, sample))
    if settings.scorer in _TEXT_SCORERS and are_solutions:
        notes.append(
            f"The targets are worked solutions, and {settings.scorer} compares their wording. To "
            'score the final number, set suite.scorer = "numeric".'
        )
    return notes
