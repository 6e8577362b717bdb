"""What a suite provides: tasks, a scorer and tools."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from archive.episodes import Task, ToolCall
from evaluators.settings import SuiteSettings
from evaluators.tool_calls import call_problem


class SuiteError(Exception):
    """A scorer or tool broke. That is never a score."""


@dataclass(frozen=True)
class Grade:
    score: float
    feedback: str = ""
    malformed: bool = False  # the answer is not even of the right form


class Toolbox:
    """One episode's tools: OpenAI function schemas, and the functions by name."""

    def __init__(
        self,
        schemas: Sequence[dict[str, Any]] = (),
        functions: dict[str, Callable[..., Any]] | None = None,
    ) -> None:
        self.schemas = list(schemas)
        self._functions = functions or {}

    def call(self, name: str, arguments: Any) -> ToolCall:
        """A bad call gets an error as its result, which a model can read and recover from."""
        if problem := call_problem(self.schemas, name, arguments):
            return ToolCall(name=name, arguments=arguments, result={"error": problem}, error=True)
        try:
            result = self._functions[name](**arguments)
        except Exception as error:
            raise SuiteError(f"The tool {name} raised {error!r}") from error
        return ToolCall(name=name, arguments=arguments, result=result)


class Suite(ABC):
    settings_type: ClassVar[type[SuiteSettings]]
    version: str  # changes whenever a score could
    instruction = ""  # what a seed harness tells the model
    scoring = ""  # how an answer is scored, in a sentence for proposers

    @abstractmethod
    def __init__(self, settings: Any) -> None: ...

    @abstractmethod
    def read(self, path: Path) -> list[Task]: ...

    @abstractmethod
    def score(self, task: Task, answer: str) -> Grade: ...

    @staticmethod
    @abstractmethod
    def write_sample(folder: Path) -> dict[str, str]:
        """Generate tasks under the folder's `data`, and return the [suite] keys that read them."""

    def fit(self, train: Sequence[Task]) -> None:  # noqa: B027
        """Learn what the instruction and scorer need, from train alone."""

    def tools(self, task: Task) -> Toolbox:
        return Toolbox()

    def tools_source(self) -> str | None:
        """For exports: a module that stands alone, with SCHEMAS and functions(inputs)."""
        return None

    def grade(self, task: Task, answer: str) -> Grade:
        try:
            grade = self.score(task, answer)
        except Exception as error:
            raise SuiteError(f"The scorer raised {error!r}") from error
        if math.isnan(grade.score) or not 0 <= grade.score <= 1:
            raise SuiteError(f"The scorer returned {grade.score}, not a number from 0 to 1")
        return grade
