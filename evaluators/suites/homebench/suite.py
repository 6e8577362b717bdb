"""Defines HomeBench's tasks and metrics."""

import re
from collections import Counter
from functools import cache
from pathlib import Path

from archive.episodes import Metrics, Task
from archive.errors import InputError
from evaluators.rows import Row, read_rows
from evaluators.settings import ExistingPath, SuiteSettings
from evaluators.suite import Grade, Suite, Toolbox, sources
from evaluators.suites.homebench import tools
from evaluators.suites.homebench.generator import generate
from evaluators.suites.homebench.homes import HOMES_FILE, REFUSAL, read_homes

_SAMPLE_TASKS = 500
_WELL_FORMED = re.compile(rf"{REFUSAL}|\w+(\.\w+){{1,2}}\(.*")


class HomeBenchSettings(SuiteSettings):
    homes: ExistingPath | None = None


def _items(text: str) -> list[str]:
    return [item for item in text.replace(" ", "").replace("\n", "").split(",") if item]


def calls_in(answer: str) -> list[str]:
    """Parse an answer as the official scorer does: split what is inside braces on commas."""
    return _items(",".join(re.findall(r"\{([^}]*)\}", answer[: answer.rfind("}") + 1])))


def _subset(row: Row) -> str:
    kind = row.text("type")
    if kind.endswith("mix"):
        return "MM"
    return ("V" if kind.endswith("normal") else "I") + ("M" if kind.startswith("multi") else "S")


class HomeBench(Suite):
    settings_type = HomeBenchSettings
    version = "homebench/1"
    instruction = (
        "You control a smart home. Turn the user's request into calls of the form "
        "room.device.method(argument), one for each action, separated by commas and enclosed in "
        f"braces. Write {REFUSAL} for an action whose device or setting the home does not have. "
        "Reply with the calls only."
    )
    scoring = (
        "An answer scores 1 if the items inside its braces are exactly the reference's, in any "
        "order and ignoring spaces, and otherwise 0."
    )

    def __init__(self, settings: HomeBenchSettings) -> None:
        self._homes_file, self._encoding = settings.homes, settings.encoding
        self._read_homes = cache(read_homes)

    @staticmethod
    def write_sample(folder: Path) -> dict[str, str]:
        generate(folder / "data", _SAMPLE_TASKS, 0)
        return {"data": "data"}

    def read(self, path: Path) -> list[Task]:
        """Read a file, or a folder's train and valid files. The test file is read only if named."""
        if path.is_dir():
            files = sorted([*path.glob("train*.jsonl"), *path.glob("valid*.jsonl")])
            if not files:
                raise InputError(f"{path} has no train*.jsonl or valid*.jsonl. Name the files.")
            return [task for file in files for task in self.read(file)]
        homes = self._read_homes(self._homes_file or path.with_name(HOMES_FILE), self._encoding)
        return [self._task(row, homes) for row in read_rows(path, encoding=self._encoding)]

    def notes(self) -> list[str]:
        return [
            "The subsets are VS (one valid instruction), IS (one invalid), VM (several valid), "
            "IM (several invalid) and MM (a mix)."
        ]

    def _task(self, row: Row, homes: dict[str, str]) -> Task:
        if (home := row.text("home_id")) not in homes:
            raise InputError(f"{row.place}: home {home} is not in the homes file. Add it there.")
        return Task(
            prompt=row.text("input"),
            inputs={"home": homes[home]},
            answer="{" + ",".join(_items(row.text("output").replace("'''", ""))) + "}",
            group=row.text("input"),
            subset=_subset(row),
        )

    def score(self, task: Task, answer: str, tools: Toolbox) -> Grade:
        calls = calls_in(answer)
        given, wanted = Counter(calls), Counter(calls_in(task.answer))
        return Grade(
            score=float(given == wanted),
            feedback="" if given == wanted else f"Expected: {task.answer}",
            malformed=given != wanted and not (calls and all(map(_WELL_FORMED.match, calls))),
            read_as="{" + ",".join(sorted(calls)) + "}" if calls else None,
            metrics={"f1": (2 * (given & wanted).total(), given.total() + wanted.total())},
        )

    def unanswered(self, task: Task) -> Metrics:
        return self.score(task, "", Toolbox()).metrics

    def tools(self, task: Task) -> Toolbox:
        return Toolbox(tools.SCHEMAS, tools.functions(task))

    def tool_files(self) -> dict[str, str]:
        return sources(__package__, "tools")
