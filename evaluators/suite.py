"""Defines what a suite provides: tasks, a scorer and tools."""

import copy
import math
from abc import ABCMeta, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from importlib.resources import files
from pathlib import Path
from random import Random
from typing import Any, ClassVar, Protocol, Self

from archive.episodes import Judgement, Metrics, Task, ToolCall
from archive.errors import CoevoError, InputError
from archive.records import EnvironmentKind, Spend, Verifier
from evaluators.runtime.memory import Memory
from evaluators.runtime.tool_calls import call_problem
from evaluators.settings import SuiteSettings
from evaluators.thinking import after_thinking, has_thinking
from model_ops.gateway.gateway import Outage


class SuiteError(Exception):
    """Signals that a scorer or a tool failed. The episode is left unscored."""


class SuiteHung(SuiteError):
    """Signals that a scorer or a tool timed out, so that every retry would take as long."""


class ResetFailed(SuiteError):
    """Signals that the environment could not be reset for the task, so no harness was started."""


@dataclass(frozen=True)
class Grade:
    """Holds an answer's score, from 0 to 1, and what the scorer says about it."""

    score: float
    feedback: str = ""
    malformed: bool = False  # the answer is not even of the right form
    read_as: str | None = None  # the answer as the scorer parsed it
    metrics: Metrics = field(default_factory=dict)
    judgement: Judgement | None = None


class Toolbox:
    """Holds one episode's environment: its tools' OpenAI schemas, and their functions by name.

    Entering it as a context manager resets it.
    """

    def __init__(
        self,
        schemas: Sequence[dict[str, Any]] = (),
        functions: dict[str, Callable[..., Any]] | None = None,
    ) -> None:
        self.schemas = list(schemas)
        self._functions = functions or {}
        self.memory, self.spent = Memory(), Spend()
        self.done: list[tuple[int, str]] = []  # the turn and name of each call that succeeded

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """Free whatever holds the episode's state."""

    def next_turn(self) -> None:
        self.memory.next_turn()

    def check(self, answer: str) -> Grade:
        """Score the episode, in an environment that replaces the suite's scorer."""
        raise NotImplementedError

    def call(self, name: str, arguments: Any) -> ToolCall:
        """Call a tool. A bad call returns an error, which a model can read and recover from."""
        if problem := call_problem(self.schemas, name, arguments):
            return ToolCall(name=name, arguments=arguments, result={"error": problem}, error=True)
        try:
            result = self._functions[name](**arguments)
        except (SuiteError, CoevoError, Outage):
            raise
        except Exception as error:
            raise SuiteError(f"The tool {name} raised {error!r}") from error
        call = ToolCall(name=name, arguments=arguments, result=result)
        if not call.failed:
            self.done.append((self.memory.turn, name))
        return call

    def call_once(self, name: str, arguments: Any) -> ToolCall:
        """Reset the environment and call one tool, outside any episode."""
        with self:
            return self.call(name, arguments)


class StandIn(Protocol):
    """Takes the place of a suite's own tools, as a simulator or a real server does."""

    @property
    def verifier(self) -> Verifier | None:
        """Return who scores the episode if `Toolbox.check` does, or None if the suite does."""

    def __call__(self, task: Task) -> Toolbox: ...


def sources(package: str, *modules: str) -> dict[str, str]:
    """Return the source code of a package's modules, by file name."""
    return {f"{name}.py": (files(package) / f"{name}.py").read_text("utf-8") for name in modules}


class _FrozenOnceMade(ABCMeta):
    def __call__(cls, *arguments: Any, **options: Any) -> Any:
        made = super().__call__(*arguments, **options)
        vars(made)["_frozen"] = True
        return made


class Suite(metaclass=_FrozenOnceMade):
    """Provides tasks, with their tools and their scorer.

    Its attributes cannot be set once it is made, since episodes are cached by its `version`. Use
    `changed` for a variant.
    """

    settings_type: ClassVar[type[SuiteSettings]]
    version: str  # changes with whatever the user can set that changes a score
    instruction = ""  # what a seed harness tells the model
    scoring = ""  # how an answer is scored, in a sentence for proposers
    templates: tuple[str, ...] = ()  # the default seed harnesses, if the usual ones do not suit
    needs_inputs = False  # whether templates must show a task's inputs, however long
    scores_state = False  # whether what an episode did counts, and not just its answer
    max_calls: ClassVar[int] = 50  # the default limit on an episode's model calls
    needs_judge = False
    is_built_in = True  # whether its scorer is coevo's code, and not the user's
    allows_guessed_calls = True  # whether coevo may call its tools with arguments of its own
    generates = False  # whether it has a `generate`
    # The engine sets these, since it pays for their calls.
    judge: Callable[[Task, str], Grade] | None = None
    stand_ins: Mapping[EnvironmentKind, StandIn] = {}

    @abstractmethod
    def __init__(self, settings: Any) -> None: ...

    def __setattr__(self, name: str, value: Any) -> None:
        if vars(self).get("_frozen"):
            raise AttributeError(f"A suite cannot be changed. Use suite.changed({name}=...).")
        super().__setattr__(name, value)

    def changed(self, **attributes: Any) -> Self:
        """Return a copy with these attributes. It shares this suite's processes and open files."""
        variant = copy.copy(self)
        vars(variant).update(attributes)
        return variant

    def read(self, path: Path) -> list[Task]:
        raise InputError(f"{path}: this suite reads no files.")

    def gather(self, settings: Any, seed: int) -> dict[str, list[Task]]:
        """Return the tasks of each split. Dev and test are later drawn from train if empty."""
        paths = settings.sources
        return {name: [task for path in paths[name] for task in self.read(path)] for name in paths}

    def generate(self, like: Task, random: Random) -> Task:
        """Generate a new train task of the same kind as `like`."""
        raise NotImplementedError

    @abstractmethod
    def score(self, task: Task, answer: str, tools: Toolbox) -> Grade:
        """Score an answer. `tools` is in the state that the episode left it in."""

    @staticmethod
    @abstractmethod
    def write_sample(folder: Path) -> dict[str, str]:
        """Generate tasks in the folder, and return the [suite] keys that read them."""

    def notes(self) -> list[str]:
        """Return notes for the user on the data that was read, such as the rows left out."""
        return []

    def opened_files(self) -> list[Path]:
        """Return the files that the user's suite or scorer has opened, which may hold answers."""
        return []

    def fitted(self, train: Sequence[Task]) -> Self:
        """Return the suite with whatever its instruction and scorer have to learn from train."""
        return self

    def tools(self, task: Task) -> Toolbox:
        """Return the suite's own tools for one episode on the task."""
        return Toolbox()

    def environment(self, task: Task) -> Toolbox:
        """Return the tools that an episode on the task uses: a stand-in, or the suite's own."""
        stand_in = self.stand_ins.get(task.environment)
        return stand_in(task) if stand_in else self.tools(task)

    def verifier(self, task: Task) -> Verifier:
        """Return what scores the task: a program, a judge, the simulator or a server."""
        stand_in = self.stand_ins.get(task.environment)
        return (stand_in and stand_in.verifier) or ("judge" if self.judge else "program")

    def scores_actions(self, task: Task) -> bool:
        """Return whether the task's score depends on the tool calls, and not just the answer."""
        return self.scores_state or self.verifier(task) == "server"

    def world(self, task: Task) -> Any:
        """Return what a simulator is told about the state that the tools act on."""
        return task.inputs | task.private

    def tool_files(self) -> dict[str, str]:
        """Return the tools as standalone modules for an export, by file name.

        `tools.py` defines `functions(task)`, and either `SCHEMAS` or `schemas_for(task)`. A
        function named `_next_turn` is called between turns.
        """
        return {}

    def observe(self, task: Task, tools: Toolbox, grade: Grade) -> Grade:
        """Add what the tool calls and memory show to a grade, whatever the verifier or outcome."""
        return grade

    def unanswered(self, task: Task) -> Metrics:
        """Return the metrics of an episode whose harness failed to answer."""
        return {}

    def close(self) -> None:
        """End any process that the suite has started."""

    def grade(self, task: Task, answer: str, tools: Toolbox | None = None) -> Grade:
        """Score an answer with the task's verifier, and raise SuiteError if the scorer fails.

        Without `tools`, the answer is scored as if no tool had been called. No verifier sees a
        model's thinking, unless the reference has such tags itself.
        """
        if has_thinking(answer) and not has_thinking(task.answer):
            grade = self.grade(task, said := after_thinking(answer), tools)
            if said or grade.score == 1:
                return grade
            feedback = f"The reply has only thinking, and no answer. {grade.feedback}".strip()
            return replace(grade, feedback=feedback, malformed=True)
        if tools is None:
            with self.environment(task) if self.scores_actions(task) else Toolbox() as untouched:
                return self.grade(task, answer, untouched)
        if (verifier := self.verifier(task)) == "judge" and self.judge:
            return self.judge(task, answer)
        try:
            grade = (
                self.score(task, answer, tools) if verifier == "program" else tools.check(answer)
            )
        except (SuiteError, CoevoError, Outage):
            raise
        except Exception as error:
            raise SuiteError(f"The scorer raised {error!r}") from error
        if math.isnan(grade.score) or not 0 <= grade.score <= 1:
            raise SuiteError(f"The scorer returned {grade.score}, not a number from 0 to 1")
        return self.observe(task, tools, grade)
