"""Runs one episode's tool calls, and then its scoring, in the user's code."""

from functools import partial
from typing import Any

from archive.episodes import Task
from evaluators.suite import Grade, Toolbox
from evaluators.suites.own.processes import Process, Processes


class OwnTools(Toolbox):
    """Borrows a process at its first call and keeps it, since that holds the episode's state."""

    def __init__(self, processes: Processes, task: Task) -> None:
        schemas = processes.contents.schemas
        names = [schema["function"]["name"] for schema in schemas]
        super().__init__(schemas, {name: partial(self._tool, name) for name in names})
        self._processes, self._task = processes, task
        self._process: Process | None = None

    def _ask(self, who: str, request: str, *arguments: Any) -> Any:
        timeout_s = self._processes.timeout_s
        if self._process is None:
            self._process = self._processes.borrow()
            self._process.call(who, timeout_s, "begin", self._task.model_dump(mode="json"))
        return self._process.call(who, timeout_s, request, *arguments)

    def _tool(self, name: str, /, **arguments: Any) -> Any:
        return self._ask(f"The tool {name}", "tool", name, arguments)

    def score(self, answer: str) -> Grade:
        result = self._ask("The scorer", "score", answer, self.memory.entries)
        return Grade(
            result["score"],
            result["feedback"],
            malformed=not answer.strip() and not result["score"],
            metrics={name: (value, 1) for name, value in result["metrics"].items()},
        )

    def __exit__(self, *_: object) -> None:
        if self._process is not None:
            self._processes.give_back(self._process)
            self._process = None
