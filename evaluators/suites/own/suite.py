"""A suite that is one .py file of the user's: its tasks, scorer and tools."""

import difflib
import json
from pathlib import Path
from typing import Any, Self

from pydantic import ValidationError, ValidationInfo, field_validator, model_validator

from archive.episodes import Task
from archive.errors import InputError
from evaluators.rows.limits import check_row
from evaluators.settings import Count, Positive, SuiteSettings, existing
from evaluators.suite import Grade, Suite, SuiteError, Toolbox, sources
from evaluators.suites.own.processes import LOADING_S, Processes
from evaluators.suites.own.tools import OwnTools

_EXPORTED_TOOLS = """\
from pathlib import Path

from .loading import functions_of, load, make, schemas

_kind = load(Path(__file__).parent / "own" / {name!r}).Tools
SCHEMAS = schemas(_kind)


def functions(task):
    return functions_of(make(_kind, task))
"""


class OwnSettings(SuiteSettings):
    timeout_s: Positive = 60
    processes: Count = 8

    @field_validator("name")
    @classmethod
    def _located(cls, name: str, info: ValidationInfo) -> str:
        return str(existing(name, info))

    @model_validator(mode="after")
    def _all_files_or_none(self) -> Self:
        if (self.dev or self.test) and not (self.data or self.train):
            raise ValueError("dev or test is set, and train is not. Set train too")
        return self

    @property
    def sources(self) -> dict[str, list[Path]]:
        return super().sources | {"train": self.data or self.train or [Path(self.name)]}

    @property
    def secrets(self) -> list[Path]:
        return [*super().secrets, Path(self.name)]


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _task(place: str, fields: Any) -> Task:
    if not isinstance(fields, dict):
        raise InputError(f'{place} is not a dict. Write it as {{"prompt": ..., "answer": ...}}.')
    check_row(place, fields)
    for key in fields.keys() - Task.model_fields.keys():
        close = difflib.get_close_matches(key, Task.model_fields, n=1)
        advice = f'Did you mean "{close[0]}"?' if close else 'Put it under "inputs" or "private".'
        raise InputError(f'{place} has the unknown key "{key}". {advice}')
    if not isinstance(prompt := fields.get("prompt"), str) or not prompt.strip():
        raise InputError(f'{place} has no "prompt". Give each task one, as text.')
    given = {key: value for key, value in fields.items() if value is not None}
    texts = {key: _as_text(given[key]) for key in ("answer", "group", "subset") if key in given}
    try:
        return Task.model_validate({"answer": "", "group": prompt} | given | texts)
    except ValidationError as error:
        key = error.errors()[0]["loc"][0]
        form = "programmatic, simulated or real" if key == "environment" else "a dict"
        raise InputError(f'{place}: "{key}" must be {form}.') from None


class OwnSuite(Suite):
    settings_type = OwnSettings

    def __init__(self, settings: OwnSettings) -> None:
        self._file = Path(settings.name)
        self._processes = Processes(self._file, "score", settings.timeout_s, settings.processes)
        contents = self._processes.contents
        self.version = f"own/1/{contents.digest}"
        self.instruction = contents.instruction or "Carry out the request."
        self.scoring = contents.scoring or "The user's own function scores an answer."
        self.needs_judge, self.scores_state = not contents.scores, contents.scores_state

    @staticmethod
    def write_sample(folder: Path) -> dict[str, str]:
        source = sources(__package__, "sample")["sample.py"]
        (folder / "suite.py").write_text(source, encoding="utf-8")
        return {"name": "suite.py"}

    def read(self, path: Path) -> list[Task]:
        contents, alone = self._processes.contents, path == self._file
        if not contents.lists_tasks:
            raise InputError(f"{self._file} has no function tasks. Add `def tasks():`.")
        if not alone and not contents.reads_files:
            raise InputError(f"{self._file} is given {path}, so write `def tasks(path):`.")
        process, given = self._processes.borrow(), None if alone else str(path)
        self._processes.listed.append(given)
        try:
            found = process.call("tasks()", LOADING_S, "tasks", given)
        except SuiteError as error:
            advice = " Name its file in suite.data." * (alone and contents.reads_files)
            raise InputError(f"{path}: {error}.{advice}") from None
        finally:
            self._processes.give_back(process)
        if not found:
            raise InputError(f"{path}: tasks() gave no tasks. Return or yield some.")
        return [_task(f"{path}: task {number}", one) for number, one in enumerate(found, start=1)]

    def tools(self, task: Task) -> Toolbox:
        return OwnTools(self._processes, task)

    def score(self, task: Task, answer: str, tools: Toolbox) -> Grade:
        if isinstance(tools, OwnTools):
            return tools.score(answer)
        with OwnTools(self._processes, task) as unused:
            return unused.score(answer)

    def tool_files(self) -> dict[str, str]:
        contents = self._processes.contents
        if not contents.schemas:
            return {}
        own = {f"own/{name}": source for name, source in contents.files.items()}
        entry = {"tools.py": _EXPORTED_TOOLS.format(name=self._file.name)}
        return own | entry | sources(__package__, "loading")

    def close(self) -> None:
        self._processes.close()
