"""Runs episodes against a user's MCP server, which has a reset and a check of its own."""

import contextlib
import json
import queue
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, Self

from archive.concurrency import POLL_S, Check
from archive.episodes import Task
from archive.errors import InputError
from archive.records import Verifier
from evaluators.environments.connection import Connection
from evaluators.scoring.user_scores import Unusable, read_reported
from evaluators.suite import Grade, ResetFailed, SuiteError, Toolbox

_RESET_TRIES = 3


class McpServers:
    """Keeps a pool of server processes. Each serves one episode at a time, from reset to check."""

    verifier: Verifier = "server"

    def __init__(
        self,
        command: Sequence[str],
        names: dict[str, str],  # the server's names for its "reset" and "check" tools
        processes: int,
        timeout_s: float,
        log: Path,
        check: Check,
    ) -> None:
        self.names, self._check = names, check
        self._start = partial(Connection, command, timeout_s, log, check)
        self._open: set[Connection] = set()
        try:
            first = self._connect()
            tools = {tool["name"]: tool for tool in first.tools()}
        except SuiteError as error:
            self.close()
            raise InputError(f"mcp.command: {error}.") from None
        if missing := [key for key, name in names.items() if name not in tools]:
            self.close()
            raise InputError(
                f'mcp.{missing[0]}: the server has no tool "{names[missing[0]]}". It has: '
                f"{', '.join(tools) or 'none'}."
            )
        self.takes = {
            key: tools[name]["parameters"].get("properties", {}) for key, name in names.items()
        }
        for tool in tools.values():
            tool["parameters"] = {"properties": {}, "required": []} | tool["parameters"]
        public = (tool for name, tool in tools.items() if name not in names.values())
        self.schemas: list[dict[str, Any]] = [
            {"type": "function", "function": tool} for tool in public
        ]
        self._idle: queue.LifoQueue[Connection | None] = queue.LifoQueue()
        for slot in [None] * (processes - 1) + [first]:
            self._idle.put(slot)

    def __call__(self, task: Task) -> Toolbox:
        return _ServerTools(self, task)

    def _connect(self) -> Connection:
        self._open.add(connection := self._start())
        return connection

    def _end(self, connection: Connection | None) -> None:
        if connection:
            self._open.discard(connection)
            connection.close()

    def ask(self, connection: Connection, key: str, **offered: Any) -> Any:
        """Call the server's reset or check tool with those offered arguments that it accepts."""
        given = {name: value for name, value in offered.items() if name in self.takes[key]}
        result = connection.call(self.names[key], given)
        if isinstance(result, dict) and result.get("error"):
            raise SuiteError(f"The server's {self.names[key]} failed: {result['error']}")
        return result

    def _free_slot(self) -> Connection | None:
        while True:
            with contextlib.suppress(queue.Empty):
                return self._idle.get(timeout=POLL_S)
            self._check()

    def reset_for(self, task: dict[str, Any]) -> Connection:
        """Return a process that has been reset for the task. Each retry uses a new process."""
        connection, problem = self._free_slot(), ""
        try:
            for _ in range(_RESET_TRIES):
                try:
                    connection = connection or self._connect()
                    if self.ask(connection, "reset", task=task) is not False:
                        return connection
                    problem = "It returned false"
                except SuiteError as error:
                    problem = str(error)
                self._end(connection)
                connection = None
            raise ResetFailed(f"The reset failed {_RESET_TRIES} times. {problem}")
        except BaseException:
            self.give_back(connection, healthy=False)
            raise

    def give_back(self, connection: Connection | None, *, healthy: bool) -> None:
        if not healthy:
            self._end(connection)
        self._idle.put(connection if healthy else None)

    def close(self) -> None:
        for connection in list(self._open):
            self._end(connection)


class _ServerTools(Toolbox):
    def __init__(self, servers: McpServers, task: Task) -> None:
        names = [schema["function"]["name"] for schema in servers.schemas]
        super().__init__(servers.schemas, {name: partial(self._tool, name) for name in names})
        self._servers, self._task = servers, json.loads(task.model_dump_json())

    def __enter__(self) -> Self:
        self._connection = self._servers.reset_for(self._task)
        return self

    def __exit__(self, *error: object) -> None:
        self._servers.give_back(self._connection, healthy=not any(error))

    def _tool(self, name: str, /, **arguments: Any) -> Any:
        return self._connection.call(name, arguments)

    def check(self, answer: str) -> Grade:
        offered = {"task": self._task, "answer": answer, "memory": self.memory.entries}
        result = self._servers.ask(self._connection, "check", **offered)
        try:
            score, feedback, metrics = read_reported(result)
        except Unusable as error:
            raise SuiteError(f"The server's {self._servers.names['check']} {error}") from None
        return Grade(score, feedback, metrics={name: (value, 1) for name, value in metrics.items()})
