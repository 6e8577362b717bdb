"""What a suite provides: tasks, a scorer and tools."""

import copy
import math
from abc import ABCMeta, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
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
from model_ops.gateway.gateway import Outage


class SuiteError(Exception):
    """A scorer or tool broke. That is never a score."""


class SuiteHung(SuiteError):
    """It did not return in time, and every further try would cost as long."""


class ResetFailed(SuiteError):
    """The environment could not be put in the task's first state, so no harness was started."""


@dataclass(frozen=True)
class Grade:
    score: float
    feedback: str = ""
    malformed: bool = False  # the answer is not even of the right form
    read_as: str | None = None
    metrics: Metrics = field(default_factory=dict)
    judgement: Judgement | None = None


class Toolbox:
    """One episode's environment, of whichever kind: OpenAI function schemas, and the functions by
    name. Entering it resets it."""

    def __init__(
        self,
        schemas: Sequence[dict[str, Any]] = (),
        functions: dict[str, Callable[..., Any]] | None = None,
    ) -> None:
        self.schemas = list(schemas)
        self._functions = functions or {}
        self.memory, self.spent = Memory(), Spend()
        self.done: list[tuple[int, str]] = []  # the calls that went through, each with its turn

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """Free whatever holds the episode's state."""

    def next_turn(self) -> None:
        self.memory.next_turn()

    def check(self, answer: str) -> Grade:
        raise NotImplementedError

    def call(self, name: str, arguments: Any) -> ToolCall:
        """A bad call gets an error as its result, which a model can read and recover from."""
        if problem := call_problem(self.schemas, name, arguments):
            return ToolCall(name=name, arguments=arguments, result={"error": problem}, error=True)
        try:
            result = self._functions[name](**arguments)
        except (SuiteError, CoevoError, Outage):
            raise
        except Exception as error:
            raise SuiteError(f"The tool {name} raised {error!r}") from error
        call = ToolCall(name=name, arguments=arguments, result=result)
        self.done += [] if call.failed else [(self.memory.turn, name)]
        return call

    def call_once(self, name: str, arguments: Any) -> ToolCall:
        """For a look at a tool outside any episode."""
        with self:
            return self.call(name, arguments)


class StandIn(Protocol):
    """An environment that takes the place of a suite's own tools."""

    @property
    def verifier(self) -> Verifier | None:
        """None unless its toolboxes' `check` takes the place of the suite's scorer too."""

    def __call__(self, task: Task) -> Toolbox: ...


def sources(package: str, *modules: str) -> dict[str, str]:
    return {f"{name}.py": (files(package) / f"{name}.py").read_text("utf-8") for name in modules}


class _FrozenOnceMade(ABCMeta):
    def __call__(cls, *arguments: Any, **options: Any) -> Any:
        made = super().__call__(*arguments, **options)
        vars(made)["_frozen"] = True
        return made


class Suite(metaclass=_FrozenOnceMade):
    """A source of tasks, with their tools and their scorer.

    Its attributes cannot be set once it is made, since episodes are cached by its `version`. Use
    `changed` for a variant.
    """

    settings_type: ClassVar[type[SuiteSettings]]
    version: str  # changes with whatever the user can set that changes a score
    instruction = ""  # what a seed harness tells the model
    scoring = ""  # how an answer is scored, in a sentence for proposers
    templates: tuple[str, ...] = ()  # the default seeds, where the usual ones would not do
    needs_inputs = False  # whether templates must show them, however long they are
    scores_state = False  # whether what an episode did counts, and not just its answer
    max_calls: ClassVar[int] = 50  # the default for an episode
    needs_judge = False
    is_built_in = True  # whether its scorer is coevo's code, and not the user's
    generates = False  # whether it has a `generate`
    # Given by the engine, which pays for them.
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
        """By split. Dev and test are drawn from train if they have nothing."""
        paths = settings.sources
        return {name: [task for path in paths[name] for task in self.read(path)] for name in paths}

    def generate(self, like: Task, random: Random) -> Task:
        """A new train task of the same sort."""
        raise NotImplementedError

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

    def opened_files(self) -> list[Path]:
        """Return the files that the user's suite or scorer has opened, which may hold answers."""
        return []

    def fitted(self, train: Sequence[Task]) -> Self:
        """Return the suite with whatever its instruction and scorer have to learn from train."""
        return self

    def tools(self, task: Task) -> Toolbox:
        return Toolbox()

    def environment(self, task: Task) -> Toolbox:
        stand_in = self.stand_ins.get(task.environment)
        return stand_in(task) if stand_in else self.tools(task)

    def verifier(self, task: Task) -> Verifier:
        stand_in = self.stand_ins.get(task.environment)
        return (stand_in and stand_in.verifier) or ("judge" if self.judge else "program")

    def scores_actions(self, task: Task) -> bool:
        return self.scores_state or self.verifier(task) == "server"

    def world(self, task: Task) -> Any:
        """What a simulator is told of the state that the tools act on."""
        return task.inputs | task.private

    def tool_files(self) -> dict[str, str]:
        """For exports: modules that stand alone. `tools.py` has functions(task), and SCHEMAS or
        schemas_for(task). A function named `_next_turn` is called between turns."""
        return {}

    def observe(self, task: Task, tools: Toolbox, grade: Grade) -> Grade:
        """Add what the calls and the memory show, whoever gave the grade and however it ended."""
        return grade

    def unanswered(self, task: Task) -> Metrics:
        """What an episode whose harness failed adds to the metrics."""
        return {}

    def close(self) -> None:
        """End any process that the suite has started."""

    def grade(self, task: Task, answer: str, tools: Toolbox | None = None) -> Grade:
        """Without tools, as if the answer had been given and nothing done."""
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
