"""Connects to one process of an MCP server, from any thread, with a time limit on each call."""

import contextlib
import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from anyio.from_thread import start_blocking_portal
from mcp import Client, MCPError, StdioServerParameters, stdio_client

from archive.concurrency import Check, wait_for
from archive.errors import CoevoError
from archive.secrets import without_keys
from evaluators.runtime.tool_calls import parsed
from evaluators.suite import SuiteError, SuiteHung

_INVALID_PARAMETERS = -32602


def _cause(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return without_keys(str(error) or type(error).__name__).rstrip(".")


def _value(result: Any) -> Any:
    texts = [part.text for part in result.content if part.type == "text"]
    if result.is_error:
        return {"error": " ".join(texts) or "The tool failed."}
    if (value := result.structured_content) is not None:
        return value["result"] if isinstance(value, dict) and [*value] == ["result"] else value
    values = [parsed(text) for text in texts]
    return values[0] if len(values) == 1 else values


class Connection:
    def __init__(self, command: Sequence[str], timeout_s: float, log: Path, check: Check) -> None:
        self._timeout_s, self._check = timeout_s, check
        start = StdioServerParameters(command=command[0], args=[*command[1:]], env={**os.environ})
        with contextlib.ExitStack() as stack:
            self._portal = stack.enter_context(start_blocking_portal())
            transport = stdio_client(start, stack.enter_context(log.open("a")))
            client = Client(transport, read_timeout_seconds=timeout_s)
            try:
                self._client = stack.enter_context(self._portal.wrap_async_context_manager(client))
            except Exception as error:
                raise SuiteError(f"The server did not start: {_cause(error)}. See {log}") from None
            self._stack = stack.pop_all()

    def _wait(self, what: str, method: Any, *arguments: Any) -> Any:
        future = self._portal.start_task_soon(method, *arguments)
        try:
            return wait_for(future, self._check, self._timeout_s)
        except TimeoutError:
            raise SuiteHung(f"{what} did not return within {self._timeout_s:g} s") from None
        except CoevoError:
            raise
        except Exception as error:
            raise SuiteError(f"{what} failed: {_cause(error)}") from error
        finally:
            future.cancel()

    def tools(self) -> list[dict[str, Any]]:
        tools, cursor = [], None
        while True:
            page = self._wait("Listing its tools", partial(self._client.list_tools, cursor=cursor))
            tools += [
                {
                    "name": tool.name,
                    "description": tool.description or "",
                    "parameters": tool.input_schema,
                }
                for tool in page.tools
            ]
            if not (cursor := page.next_cursor):
                return tools

    def call(self, name: str, arguments: dict[str, Any]) -> Any:
        try:
            what = f"The server's {name}"
            return _value(self._wait(what, self._client.call_tool, name, arguments))
        except SuiteError as error:
            if (
                isinstance(error.__cause__, MCPError)
                and error.__cause__.code == _INVALID_PARAMETERS
            ):
                return {"error": _cause(error.__cause__)}
            raise

    def close(self) -> None:
        with contextlib.suppress(Exception):  # it may have died, which has been reported already
            self._stack.close()
