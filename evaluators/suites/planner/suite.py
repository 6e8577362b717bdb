"""Defines the planner suite. Its test has later dates, and apps that train and dev lack."""

from pathlib import Path
from random import Random
from typing import Annotated, Any, Self

from pydantic import field_validator, model_validator

from archive.episodes import ABANDONED, PROGRESS, Metrics, Task
from evaluators.settings import Count, OneOrMore, SuiteSettings
from evaluators.suite import Grade, Suite, Toolbox, sources
from evaluators.suites.planner.checking import Scenario, grade_state, with_conduct
from evaluators.suites.planner.generator import SUBSETS, TEST_ONLY, generate
from evaluators.suites.planner.tools import Phone, functions_of, schemas_for

_WORLD = ("phone", "locked", "flaky", "changes")
_TRIES = 50  # for each task, to find a wording that is new


class PlannerSettings(SuiteSettings):
    train_size: Count = 400
    dev_size: Count = 100
    test_size: Count = 200
    subsets: Annotated[list[str], OneOrMore] = list(SUBSETS)

    @field_validator("subsets")
    @classmethod
    def _known(cls, names: list[str]) -> list[str]:
        if unknown := [name for name in names if name not in SUBSETS]:
            raise ValueError(f'there is no subset "{unknown[0]}". Use {", ".join(SUBSETS)}')
        if not set(names) - {TEST_ONLY}:
            raise ValueError(f"name one besides {TEST_ONLY}, which only the test has")
        return names

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if self.secrets:
            raise ValueError("the planner generates its tasks. Remove data, train, dev and test")
        return self


class _PhoneTools(Toolbox):
    def __init__(self, task: Task) -> None:
        self.phone = Phone(task.private)
        super().__init__(schemas_for(task), functions_of(self.phone))

    def next_turn(self) -> None:
        super().next_turn()
        self.phone.next_turn()


class Planner(Suite):
    settings_type = PlannerSettings
    version = "planner/1"
    instruction = (
        "You operate the user's phone. Do what is asked and nothing else. Look a thing up before "
        "you move or delete it."
    )
    scoring = (
        "An episode scores 1 if the phone ends with all that was asked for and no other change. "
        "Skipped look-ups, and what memory holds in the end, are measured apart from that."
    )
    templates = ("text_tools", "tool_loop")
    scores_state = generates = True

    def __init__(self, settings: PlannerSettings) -> None:
        pass

    @staticmethod
    def write_sample(folder: Path) -> dict[str, str]:
        return {}

    def gather(self, settings: PlannerSettings, seed: int) -> dict[str, list[Task]]:
        sizes = {"test": settings.test_size, "dev": settings.dev_size, "train": settings.train_size}
        tasks: dict[str, list[Task]] = {split: [] for split in sizes}
        texts: set[str] = set()
        for split, size in sizes.items():
            random = Random(f"{seed}/planner/{split}")
            names = [name for name in settings.subsets if name != TEST_ONLY or split == "test"]
            for name in random.choices(names, [SUBSETS[name][0] for name in names], k=size):
                drafts = (generate(name, random, later=split == "test") for _ in range(_TRIES))
                if task := next((draft for draft in drafts if draft.text not in texts), None):
                    texts.add(task.text)
                    tasks[split].append(task)
        return tasks

    def generate(self, like: Task, random: Random) -> Task:
        return generate(like.subset or "", random)

    def tools(self, task: Task) -> Toolbox:
        return _PhoneTools(task)

    def world(self, task: Task) -> Any:
        return {key: task.private[key] for key in _WORLD if key in task.private}

    def score(self, task: Task, answer: str, tools: Toolbox) -> Grade:
        assert isinstance(tools, _PhoneTools)
        return grade_state(Scenario.model_validate(task.private), tools.phone)

    def observe(self, task: Task, tools: Toolbox, grade: Grade) -> Grade:
        return with_conduct(Scenario.model_validate(task.private), tools, grade)

    def unanswered(self, task: Task) -> Metrics:
        return {PROGRESS: (0, 1), ABANDONED: (1, 1)}

    def tool_files(self) -> dict[str, str]:
        return sources(__package__, "tools")
