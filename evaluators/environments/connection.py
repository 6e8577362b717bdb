"""Connects to one copy of an MCP server, from any thread, with a time limit on each call."""

import contextlib
import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import httpx2
from anyio.from_thread import start_blocking_portal
from mcp import Client, MCPError, StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client

from archive.concurrency import Check, wait_for
from archive.errors import CoevoError, Stopped
from archive.secrets import without_keys, without_private_values
from evaluators.runtime.tool_calls import parsed
from evaluators.suite import SuiteError, SuiteHung

_INVALID_PARAMETERS = -32602
_REFUSALS = (401, 403)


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
    """Lists and calls a server's tools. Each subclass opens one kind of transport."""

    def __init__(self, timeout_s: float, check: Check) -> None:
        self._timeout_s, self._check = timeout_s, check
        with contextlib.ExitStack() as stack:
            self._portal = stack.enter_context(start_blocking_portal())
            self._client = self._open(stack)
            self._stack = stack.pop_all()

    def _open(self, stack: contextlib.ExitStack) -> Client:
        raise NotImplementedError

    def _enter(self, stack: contextlib.ExitStack, resource: Any) -> Any:
        return stack.enter_context(self._portal.wrap_async_context_manager(resource))

    def _explain(self, error: Exception) -> str:
        return _cause(error)

    def _wait(self, what: str, method: Any, *arguments: Any) -> Any:
        future = self._portal.start_task_soon(method, *arguments)
        try:
            return wait_for(future, self._check, self._timeout_s)
        except TimeoutError:
            raise SuiteHung(f"{what} did not return within {self._timeout_s:g} s") from None
        except CoevoError:
            raise
        except Exception as error:
            raise SuiteError(f"{what} failed: {self._explain(error)}") from error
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


class StdioConnection(Connection):
    """Starts a process of the server, which ends when the connection is closed."""

    def __init__(self, command: Sequence[str], log: Path, timeout_s: float, check: Check) -> None:
        self._command, self._log = command, log
        super().__init__(timeout_s, check)

    def _open(self, stack: contextlib.ExitStack) -> Client:
        program, *arguments = self._command
        start = StdioServerParameters(command=program, args=arguments, env={**os.environ})
        transport = stdio_client(start, stack.enter_context(self._log.open("a")))
        try:
            return self._enter(stack, Client(transport, read_timeout_seconds=self._timeout_s))
        except Exception as error:
            cause = _cause(error)
            raise SuiteError(f"The server did not start: {cause}. See {self._log}") from None


class HttpConnection(Connection):
    """Talks to a running server over streamable HTTP."""

    def __init__(
        self, url: str, token_variable: str | None, timeout_s: float, check: Check
    ) -> None:
        self._url, self._token_variable = url, token_variable
        self._status = 0  # of the response to the latest request, or 0 if there was none
        super().__init__(timeout_s, check)

    def _open(self, stack: contextlib.ExitStack) -> Client:
        headers = {}
        if self._token_variable:
            headers["Authorization"] = f"Bearer {os.environ[self._token_variable].strip()}"
        hooks: dict[str, Any] = {"request": [self._clear_status], "response": [self._note_status]}
        http = httpx2.AsyncClient(headers=headers, timeout=self._timeout_s, event_hooks=hooks)
        self._enter(stack, http)
        # The older protocol is tried first, because it has sessions. A server that restarts in the
        # middle of an episode then refuses the next call, and its lost state is never scored.
        for mode in ("legacy", "auto"):
            transport = streamable_http_client(
                self._url, http_client=http, keep_open_on_network_error=True
            )
            client = Client(transport, read_timeout_seconds=self._timeout_s, mode=mode)
            try:
                return self._enter(stack, client)
            except Exception as error:
                problem = self._explain(error)
            if not 0 < self._status < 500:
                break  # The server is down, whichever protocol it speaks.
        raise SuiteError(f"No MCP server answered at {self._url}: {problem}")

    async def _clear_status(self, request: httpx2.Request) -> None:
        if request.method == "POST":
            self._status = 0

    async def _note_status(self, response: httpx2.Response) -> None:
        if response.request.method == "POST":
            self._status = response.status_code

    def _explain(self, error: Exception) -> str:
        """Describe the failure, or raise Stopped if the server refused access, as it will again."""
        if self._status in _REFUSALS:
            raise Stopped(
                f"The MCP server at {self._url} refused access, with status {self._status}. Check "
                "that mcp.api_key_env names a variable that holds its bearer token.",
                "refused",
            ) from None
        cause = self._without_token(_cause(error))
        return f"{cause} (status {self._status})" if self._status >= 400 else cause

    def _without_token(self, value: Any) -> Any:
        return without_private_values(value, [self._token_variable] if self._token_variable else [])

    def call(self, name: str, arguments: dict[str, Any]) -> Any:
        return self._without_token(super().call(name, arguments))
