"""Makes a suite from one .py file of the user's, which defines its tasks, scorer and tools."""

from pathlib import Path
from random import Random
from typing import Self

from pydantic import ValidationInfo, field_validator, model_validator

from archive.episodes import Task
from archive.errors import InputError
from evaluators.data.task_fields import read_task
from evaluators.rows.hub import is_hub_id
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
    allow_guessed_calls: bool = False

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


class OwnSuite(Suite):
    settings_type = OwnSettings
    is_built_in = False

    def __init__(self, settings: OwnSettings) -> None:
        self._file = Path(settings.name)
        self._processes = Processes(self._file, "score", settings.timeout_s, settings.processes)
        contents = self._processes.contents
        self.version = f"own/1/{contents.digest}"
        self.instruction = contents.instruction or "Carry out the request."
        self.scoring = contents.scoring or "The user's own function scores an answer."
        self.needs_judge, self.scores_state = not contents.scores, contents.scores_state
        self.generates = contents.generates
        self.allows_guessed_calls = settings.allow_guessed_calls

    @staticmethod
    def write_sample(folder: Path) -> dict[str, str]:
        source = sources(__package__, "sample")["sample.py"]
        (folder / "suite.py").write_text(source, encoding="utf-8")
        return {"name": "suite.py"}

    def read(self, path: Path) -> list[Task]:
        contents, alone = self._processes.contents, path == self._file
        if not contents.lists_tasks:
            raise InputError(f"{self._file} has no function tasks. Add `def tasks():`.")
        if is_hub_id(path):
            raise InputError(f"{path} is a hub id. Load it in tasks(), and remove it from [suite].")
        if not alone and not contents.reads_files:
            raise InputError(f"{self._file} is given {path}, so write `def tasks(path):`.")
        process, given = self._processes.borrow(), None if alone else str(path)
        self._processes.listed.append(given)
        try:
            listed = process.call("tasks()", LOADING_S, "tasks", given)
        except SuiteError as error:
            advice = " Name its file in suite.data." if alone and contents.reads_files else ""
            raise InputError(f"{path}: {error}.{advice}") from None
        finally:
            self._processes.give_back(process)
        if not listed:
            raise InputError(f"{path}: tasks() gave no tasks. Return or yield some.")
        return [
            read_task(f"{path}: task {number}", fields)
            for number, fields in enumerate(listed, start=1)
        ]

    def opened_files(self) -> list[Path]:
        return list(self._processes.opened.copy())

    def generate(self, like: Task, random: Random) -> Task:
        process, timeout_s = self._processes.borrow(), self._processes.timeout_s
        try:
            given = like.model_dump(mode="json", exclude={"made_by"}), random.getrandbits(32)
            fields = process.call("generate()", timeout_s, "generate", *given)
        finally:
            self._processes.give_back(process)
        return read_task("The task from generate()", fields)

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
