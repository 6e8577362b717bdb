"""Defines a role's tools. They know the database and the grants, but not the right answer.

This file is copied into exports, and so imports only what is copied with it.
"""

import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from evaluators.runtime.tool_calls import tool_schema

from .database import Database, find_database
from .grants import parse_grants

SCHEMAS = [
    tool_schema("get_schema", "Show the database's tables and columns."),
    tool_schema("get_grants", "Show the tables and columns that your role may read."),
    tool_schema(
        "try_query",
        "Run a query as your role, and see its first rows or why it is refused.",
        sql="One SQLite SELECT statement.",
    ),
]
_ROWS = 10
_LONGEST_VALUE = 200
_EPISODE_S = 20.0  # for all of an episode's queries: the harness's own clock stops for a tool


def _shown(value: Any) -> Any:
    if isinstance(value, bytes):
        return f"<{len(value)} bytes>"
    if isinstance(value, float) and abs(value) == float("inf"):
        return str(value)
    return value[:_LONGEST_VALUE] if isinstance(value, str) else value


class Role:
    def __init__(self, database: Database, inputs: dict[str, Any], timeout_s: float) -> None:
        self._database, self._inputs, self._timeout_s = database, inputs, timeout_s
        self._left_s = max(_EPISODE_S, timeout_s)

    def get_schema(self) -> str:
        return self._database.schema

    def get_grants(self) -> str:
        return self._inputs["grants"]

    def try_query(self, sql: str) -> dict[str, Any]:
        if self._left_s <= 0:
            return {"error": "This task's time for queries is used up."}
        grants, started = parse_grants(self._inputs["grants"]).get("", {}), time.thread_time()
        result = self._database.run(sql, grants, _ROWS, min(self._timeout_s, self._left_s))
        self._left_s -= time.thread_time() - started
        if result.fault:
            return {"error": result.problem}
        rows = [[_shown(value) for value in row] for row in result.rows]
        return {"columns": result.columns, "rows": rows} | ({"more": True} if result.more else {})

    def functions(self) -> dict[str, Callable[..., Any]]:
        return {s["function"]["name"]: getattr(self, s["function"]["name"]) for s in SCHEMAS}


def functions(task: Any) -> dict[str, Callable[..., Any]]:
    """Return the tools for an export, which finds the databases through SQL_DATABASES."""
    name, folder = task.inputs["database"], Path(os.environ.get("SQL_DATABASES", "database"))
    if (path := find_database(folder, name)) is None:
        raise SystemExit(f"{folder} has no {name}.sqlite. Set SQL_DATABASES to the right folder.")
    return Role(Database(path), task.inputs, _EPISODE_S).functions()
