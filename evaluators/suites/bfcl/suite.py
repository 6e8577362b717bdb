"""Defines BFCL's tasks and metrics."""

from dataclasses import asdict, replace
from pathlib import Path

from networkx.utils import UnionFind

from archive.episodes import Metrics, Task
from archive.errors import InputError
from evaluators.scoring.calls import (
    Call,
    api_name,
    calls_made,
    calls_text,
    unordered_text,
    unreadable,
)
from evaluators.settings import SuiteSettings
from evaluators.suite import Grade, Suite, Toolbox
from evaluators.suites.bfcl.formats import (
    ANSWERS_FOLDER,
    CATEGORIES,
    Entry,
    category_of,
    read_entries,
)
from evaluators.suites.bfcl.generator import generate
from evaluators.suites.bfcl.matching import Expected, calls_problem
from evaluators.suites.left_out import LeftOut

REFUSAL = "None of the available functions can do that."


class BfclSettings(SuiteSettings):
    @property
    def secrets(self) -> list[Path]:
        """Add the answers, which are outside the named paths if those are files."""
        beside = {path.parent / ANSWERS_FOLDER for path in super().secrets if path.is_file()}
        return [*super().secrets, *sorted(folder for folder in beside if folder.is_dir())]


def _offered(task: Task) -> list[str]:
    return [tool["function"]["name"] for tool in task.inputs["tools"]]


def _group_names(task: Task) -> list[str]:
    return [api_name(name) for name in _offered(task)] or [task.prompt]


def _with_offered_names(calls: list[Call], task: Task) -> list[Call]:
    """Restore the dots that a harness has to replace with underscores for a hosted API."""
    names = {api_name(name): name for name in _offered(task)} | {n: n for n in _offered(task)}
    return [call | {"name": names.get(call["name"], call["name"])} for call in calls]


def _metrics(expected: list[Expected], given: list[Call] | None, is_right: bool) -> Metrics:
    """`given` is None if the answer is empty or its call cannot be read."""
    if not expected:
        return {"irrelevance": (is_right, 1), "irrelevance_official": (not given, 1)}
    names = sorted(call["name"] for call in given or [])
    return {
        "call_accuracy": (is_right, 1),
        "right_functions": (names == sorted(call.name for call in expected), 1),
    }


class Bfcl(Suite):
    settings_type = BfclSettings
    version = "bfcl/1"
    instruction = (
        "Call the function or functions that fulfil the user's request. If none of them can, "
        "call nothing and say so in one sentence."
    )
    scoring = (
        'An answer is a JSON list of {"name": ..., "arguments": {...}}. It scores 1 if it makes '
        "the right calls, in any order, and every argument has the declared type and an accepted "
        "value. If no function suits the request, it scores 1 by saying so and making no call."
    )
    templates = ("function_call",)
    needs_inputs = True

    def __init__(self, settings: BfclSettings) -> None:
        self._encoding = settings.encoding
        self._files_left_out, self._rows_left_out = LeftOut("Files"), LeftOut("Rows")

    @staticmethod
    def write_sample(folder: Path) -> dict[str, str]:
        generate(folder / "data", 0)
        return {"data": "data"}

    def gather(self, settings: BfclSettings, seed: int) -> dict[str, list[Task]]:
        """Put tasks that offer the same function in one group, across all of the files."""
        splits = super().gather(settings, seed)
        joined: UnionFind[str] = UnionFind()
        for tasks in splits.values():
            for task in tasks:
                joined.union(*_group_names(task))
        first = {name: min(names) for names in joined.to_sets() for name in names}
        return {
            split: [task.changed(group=first[task.group]) for task in tasks]
            for split, tasks in splits.items()
        }

    def read(self, path: Path) -> list[Task]:
        """Read one category's file, or those of a folder that are in a supported category."""
        supported = f"The suite reads these categories: {', '.join(CATEGORIES)}."
        if not path.is_dir():
            if category_of(path) not in CATEGORIES:
                raise InputError(
                    f'{path} is in the category "{category_of(path)}", going by its name. '
                    f"{supported} Name a file such as BFCL_v4_multiple.json."
                )
            return self._tasks(path)
        files = sorted(path.glob("BFCL_v*.json"))
        usable = [file for file in files if category_of(file) in CATEGORIES]
        if not usable:
            raise InputError(f"{path} has no file such as BFCL_v4_multiple.json. {supported}")
        for file in (file for file in files if file not in usable):
            self._files_left_out.add("their category is not supported", category_of(file))
        return [task for file in usable for task in self._tasks(file)]

    def _tasks(self, file: Path) -> list[Task]:
        tasks, category = [], category_of(file)
        for entry in read_entries(file, self._encoding):
            if not entry.messages or entry.messages[-1]["role"] != "user":
                self._rows_left_out.add("they do not end with a user's request", category)
                continue
            task = self._task(entry, category)
            if self.score(task, task.answer, Toolbox()).score == 1:
                tasks.append(task)
            else:
                self._rows_left_out.add("their own answer fails BFCL's rules", category)
        return tasks

    def _task(self, entry: Entry, category: str) -> Task:
        *history, request = entry.messages
        calls = [expected.reference(request["content"]) for expected in entry.expected]
        task = Task(
            prompt=request["content"],
            inputs={"tools": entry.functions} | ({"history": history} if history else {}),
            answer=calls_text(calls) if calls else REFUSAL,
            group="",
            subset=category,
            private={"calls": [asdict(expected) for expected in entry.expected]},
        )
        return task.changed(group=_group_names(task)[0])

    def notes(self) -> list[str]:
        return [*self._files_left_out.notes(), *self._rows_left_out.notes()]

    def score(self, task: Task, answer: str, tools: Toolbox) -> Grade:
        expected = [Expected(**call) for call in task.private["calls"]]
        given = calls_made(answer)
        if given is None:
            grade = unreadable(task, answer)
            return replace(grade, metrics=_metrics(expected, None, is_right=False))
        given = _with_offered_names(given, task)
        problem = calls_problem(given, expected)
        return Grade(
            score=float(problem is None),
            feedback=f"{problem} Expected: {task.answer}" if problem else "",
            read_as=unordered_text(given),
            metrics=_metrics(expected, given, is_right=problem is None),
        )

    def unanswered(self, task: Task) -> Metrics:
        return self.score(task, "", Toolbox()).metrics
