"""What a suite provides: tasks, a scorer and tools."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from importlib.resources import files
from pathlib import Path
from typing import Any, ClassVar, Self

from archive.episodes import Judgement, Metrics, Task, ToolCall
from archive.errors import CoevoError
from evaluators.settings import SuiteSettings
from evaluators.tool_calls import call_problem


class SuiteError(Exception):
    """A scorer or tool broke. That is never a score."""


class SuiteHung(SuiteError):
    """It did not return in time, and every further try would cost as long."""


@dataclass(frozen=True)
class Grade:
    score: float
    feedback: str = ""
    malformed: bool = False  # the answer is not even of the right form
    read_as: str | None = None
    metrics: Metrics = field(default_factory=dict)
    judgement: Judgement | None = None


class Toolbox:
    """One episode's tools: OpenAI function schemas, and the functions by name."""

    def __init__(
        self,
        schemas: Sequence[dict[str, Any]] = (),
        functions: dict[str, Callable[..., Any]] | None = None,
    ) -> None:
        self.schemas = list(schemas)
        self._functions = functions or {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """Free whatever holds the episode's state."""

    def call(self, name: str, arguments: Any) -> ToolCall:
        """A bad call gets an error as its result, which a model can read and recover from."""
        if problem := call_problem(self.schemas, name, arguments):
            return ToolCall(name=name, arguments=arguments, result={"error": problem}, error=True)
        try:
            result = self._functions[name](**arguments)
        except (SuiteError, CoevoError):
            raise
        except Exception as error:
            raise SuiteError(f"The tool {name} raised {error!r}") from error
        return ToolCall(name=name, arguments=arguments, result=result)

    def call_once(self, name: str, arguments: Any) -> ToolCall:
        """For a look at a tool outside any episode."""
        with self:
            return self.call(name, arguments)


def sources(package: str, *modules: str) -> dict[str, str]:
    return {f"{name}.py": (files(package) / f"{name}.py").read_text("utf-8") for name in modules}


class Suite(ABC):
    settings_type: ClassVar[type[SuiteSettings]]
    version: str  # changes whenever a score could
    instruction = ""  # what a seed harness tells the model
    scoring = ""  # how an answer is scored, in a sentence for proposers
    templates: tuple[str, ...] = ()  # the default seeds, where the usual ones would not do
    needs_inputs = False  # whether templates must show them, however long they are
    scores_state = False  # whether what an episode did counts, and not just its answer
    max_calls: ClassVar[int] = 50  # the default for an episode
    needs_judge = False
    judge: Callable[[Task, str], Grade] | None = None  # given by the engine, which pays for it

    @abstractmethod
    def __init__(self, settings: Any) -> None: ...

    @abstractmethod
    def read(self, path: Path) -> list[Task]: ...

    @abstractmethod
    def score(self, task: Task, answer: str, tools: Toolbox) -> Grade:
        """`tools` are as the episode left them."""

    @staticmethod
    @abstractmethod
    def write_sample(folder: Path) -> dict[str, str]:
        """Generate tasks in the folder, and return the [suite] keys that read them."""

    def notes(self) -> list[str]:
        """What the user should know of all that has been read, such as the rows left out."""
        return []

    def fit(self, train: Sequence[Task]) -> None:  # noqa: B027
        """Learn what the instruction and scorer need, from train alone."""

    def tools(self, task: Task) -> Toolbox:
        return Toolbox()

    def tool_files(self) -> dict[str, str]:
        """For exports: modules that stand alone. `tools.py` has SCHEMAS and functions(task)."""
        return {}

    def unanswered(self, task: Task) -> Metrics:
        """What an episode whose harness failed adds to the metrics."""
        return {}

    def close(self) -> None:  # noqa: B027
        """End any process that the suite has started."""

    def grade(self, task: Task, answer: str, tools: Toolbox | None = None) -> Grade:
        if self.judge:
            return self.judge(task, answer)
        try:
            grade = self.score(task, answer, tools or Toolbox())
        except (SuiteError, CoevoError):
            raise
        except Exception as error:
            raise SuiteError(f"The scorer raised {error!r}") from error
        if math.isnan(grade.score) or not 0 <= grade.score <= 1:
            raise SuiteError(f"The scorer returned {grade.score}, not a number from 0 to 1")
        return grade
