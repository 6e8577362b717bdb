"""Decides which tasks run in which kind of environment."""

from collections.abc import Mapping
from random import Random
from typing import Annotated

from pydantic import Field

from archive.episodes import Task
from archive.records import EnvironmentKind, Record
from evaluators.settings import OneOrMore


class Placing(Record):
    subsets: Annotated[list[str], OneOrMore] = []
    share: Annotated[float, Field(gt=0, le=1, strict=True)] | None = None

    def takes(self, task: Task, random: Random) -> bool:
        """Return whether the task should run in this kind of environment.

        With neither `subsets` nor `share` set, no task is moved here. The environment then serves
        only the tasks that name its kind themselves.
        """
        if self.subsets and task.subset not in self.subsets:
            return False
        share = self.share or (1.0 if self.subsets else 0.0)
        return random.random() < share


def placed(task: Task, placings: Mapping[EnvironmentKind, Placing], seed: int) -> Task:
    """Return the task, moved to the first kind of environment that takes it, if any does."""
    for kind, placing in placings.items():
        random = Random(f"{seed}/{kind}/{task.id}")
        if task.environment == "programmatic" and placing.takes(task, random):
            return task.changed(environment=kind)
    return task
