"""Runs episodes against a user's MCP server, which has a reset and a check of its own."""

import contextlib
import json
import logging
import queue
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Self

from archive.clock import active_time
from archive.concurrency import POLL_S, Check
from archive.episodes import Task, ToolCall
from archive.errors import InputError, Stopped
from archive.records import Verifier
from evaluators.environments.connection import Connection, HttpConnection, StdioConnection
from evaluators.environments.endpoints import Endpoints
from evaluators.environments.tool_names import safe_names
from evaluators.scoring.user_scores import Unusable, read_reported
from evaluators.suite import Grade, ResetFailed, SuiteError, Toolbox

logger = logging.getLogger(__name__)

_RESET_TRIES = 3
_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.25, 15.0


@dataclass(eq=False)
class _Copy:
    """Represents one process or one URL of the server."""

    open: Callable[[], Connection]
    connection: Connection | None = None

    def connected(self) -> Connection:
        self.connection = self.connection or self.open()
        return self.connection

    def disconnect(self) -> None:
        connection, self.connection = self.connection, None
        if connection:
            connection.close()


class McpServers:
    """Keeps a pool of a server's copies. Each serves one episode at a time, from reset to check."""

    verifier: Verifier = "server"

    def __init__(
        self,
        server: Sequence[str] | Endpoints,  # a command to start, or the copies that are running
        names: dict[str, str],  # the server's names for its "reset" and "check" tools
        processes: int,
        timeout_s: float,
        log: Path,
        check: Check,
    ) -> None:
        self.names, self._check = names, check
        self._endpoints = server if isinstance(server, Endpoints) else None
        if isinstance(server, Endpoints):
            self._copies = [
                _Copy(partial(HttpConnection, url, server.token_variable, timeout_s, check))
                for url in server.urls
            ]
        else:
            start = partial(StdioConnection, server, log, timeout_s, check)
            self._copies = [_Copy(start) for _ in range(processes)]
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(self.close)
            tools = self._list_tools()
            on_failure.pop_all()
        self.takes = {
            key: tools[name]["parameters"].get("properties", {}) for key, name in names.items()
        }
        public = {name: tool for name, tool in tools.items() if name not in names.values()}
        self.safe_names = safe_names(public)
        for name, tool in public.items():
            tool["name"] = self.safe_names[name]
            tool["parameters"] = {"properties": {}, "required": []} | tool["parameters"]
        self.schemas: list[dict[str, Any]] = [
            {"type": "function", "function": tool} for tool in public.values()
        ]
        self._idle: queue.LifoQueue[_Copy] = queue.LifoQueue()
        for copy in reversed(self._copies):
            self._idle.put(copy)

    def __call__(self, task: Task) -> Toolbox:
        return _ServerTools(self, task)

    def _list_tools(self) -> dict[str, dict[str, Any]]:
        """Return the server's tools by name. Every URL is tried, but only one process started."""
        setting = "mcp.url" if self._endpoints else "mcp.command"
        tried = self._copies if self._endpoints else self._copies[:1]
        try:
            first, *others = (
                {tool["name"]: tool for tool in copy.connected().tools()} for copy in tried
            )
        except SuiteError as error:
            raise InputError(f"{setting}: {error}.") from None
        if any(other != first for other in others):
            raise InputError(f"{setting}: the servers' tools differ. List copies of one server.")
        for key, name in self.names.items():
            if name not in first:
                raise InputError(
                    f'mcp.{key}: the server has no tool "{name}". It has: '
                    f"{', '.join(first) or 'none'}."
                )
        return first

    def _connect(self, copy: _Copy) -> Connection:
        """Return the copy's connection. If its URL is down, wait for it, and at last stop."""
        if self._endpoints is None:
            return copy.connected()
        deadline, pause_s = active_time() + self._endpoints.outage_s, _FIRST_PAUSE_S
        while True:
            try:
                return copy.connected()
            except SuiteError as error:
                if active_time() >= deadline:
                    raise Stopped(f"{error}. Start it, and resume the run.", "outage") from None
                logger.info("%s. Trying again in %g s.", error, pause_s)
            next_try = min(active_time() + pause_s, deadline)
            while active_time() < next_try:
                self._check()
                time.sleep(POLL_S)
            pause_s = min(2 * pause_s, _LONGEST_PAUSE_S)

    def ask(self, connection: Connection, key: str, **offered: Any) -> Any:
        """Call the server's reset or check tool with those offered arguments that it accepts."""
        given = {name: value for name, value in offered.items() if name in self.takes[key]}
        result = connection.call(self.names[key], given)
        if isinstance(result, dict) and result.get("error"):
            raise SuiteError(f"The server's {self.names[key]} failed: {result['error']}")
        return result

    def _idle_copy(self) -> _Copy:
        while True:
            with contextlib.suppress(queue.Empty):
                return self._idle.get(timeout=POLL_S)
            self._check()

    def reset_for(self, task: dict[str, Any]) -> _Copy:
        """Return a copy that has been reset for the task. Each retry uses a new connection."""
        copy, problem = self._idle_copy(), ""
        try:
            for _ in range(_RESET_TRIES):
                try:
                    if self.ask(self._connect(copy), "reset", task=task) is not False:
                        return copy
                    problem = "It returned false"
                except SuiteError as error:
                    problem = str(error)
                copy.disconnect()
            raise ResetFailed(f"The reset failed {_RESET_TRIES} times. {problem}")
        except BaseException:
            self.give_back(copy, healthy=False)
            raise

    def give_back(self, copy: _Copy, *, healthy: bool) -> None:
        if not healthy:
            copy.disconnect()
        self._idle.put(copy)

    def close(self) -> None:
        for copy in self._copies:
            copy.disconnect()


class _ServerTools(Toolbox):
    def __init__(self, servers: McpServers, task: Task) -> None:
        functions: dict[str, Callable[..., Any]] = {
            safe: partial(self._tool, name) for name, safe in servers.safe_names.items()
        }
        super().__init__(servers.schemas, functions)
        self._servers, self._task = servers, json.loads(task.model_dump_json())

    def __enter__(self) -> Self:
        self._copy = self._servers.reset_for(self._task)
        self._connection = self._copy.connected()
        return self

    def __exit__(self, *error: object) -> None:
        self._servers.give_back(self._copy, healthy=not any(error))

    def call(self, name: str, arguments: Any) -> ToolCall:
        """Call a tool by its safe name, or by the server's, which a seed or a task may use."""
        return super().call(self._servers.safe_names.get(name, name), arguments)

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
