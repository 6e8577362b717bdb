"""Runs a query on a read-only SQLite file, under a role's grants and within limits.

This file is copied into exports, and so imports only what is copied with it.
"""

import re
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from .grants import Grants, quoted

Fault = Literal["forbidden", "broken", "over_limit"]
_LIMITS = {
    sqlite3.SQLITE_LIMIT_ATTACHED: 0,
    # The clock is read between instructions, so no single one may have much to do.
    sqlite3.SQLITE_LIMIT_LENGTH: 200_000,
    sqlite3.SQLITE_LIMIT_LIKE_PATTERN_LENGTH: 1000,
}
_MOST_RESULT_CHARACTERS = 50_000_000
_CLOCK_EVERY = 100  # instructions
_HARMLESS = (sqlite3.SQLITE_SELECT, sqlite3.SQLITE_RECURSIVE)
_NOT_A_QUERY = "Only SELECT is allowed."


@dataclass
class Result:
    columns: list[str] = field(default_factory=list)
    rows: list[tuple[Any, ...]] = field(default_factory=list)
    more: bool = False  # it has rows beyond those asked for
    reads: set[tuple[str, str]] = field(default_factory=set)  # the column is "" for a bare count
    fault: Fault | None = None
    problem: str = ""

    @property
    def tables(self) -> set[str]:
        return {table for table, _ in self.reads}

    def fail(self, fault: Fault, problem: str) -> None:
        if self.fault is None:
            self.fault, self.problem = fault, problem


def find_database(folder: Path, name: str) -> Path | None:
    if Path(name).name != name or name.startswith(".") or len(name) > 200:
        return None
    places = (
        place / f"{name}{end}" for place in (folder / name, folder) for end in (".sqlite", ".db")
    )
    return next((path for path in places if path.is_file()), None)


class Database:
    def __init__(self, path: Path) -> None:
        """Read the database's schema. Raises sqlite3.Error if the file is not a database."""
        self._uri = f"{path.resolve().as_uri()}?mode=ro&immutable=1"
        with closing(self._connect()) as connection:
            listed = connection.execute(
                "SELECT name FROM sqlite_master WHERE type IN ('table', 'view') "
                "AND substr(name, 1, 7) != 'sqlite_'"
            ).fetchall()
            described = {name: _describe(connection, name) for (name,) in listed}
        self.schema = "\n".join(statement for _, statement in described.values())
        self.columns = {name.lower(): columns for name, (columns, _) in described.items()}

    def _connect(self) -> sqlite3.Connection:
        connection = sqlite3.connect(self._uri, uri=True, isolation_level=None)
        connection.text_factory = lambda data: data.decode(errors="replace")
        return connection

    def _refusal(self, table: str, column: str, grants: Grants | None) -> str | None:
        if table not in self.columns:  # SQLite's own, or else one that the query made
            internal = table.startswith(("sqlite_", "pragma_")) or table == "dbstat"
            return f"Permission denied for {table}." if internal else None
        if grants is None:
            return None
        if table not in grants:
            return f"Permission denied for table {table}."
        if column and not {column, "*"} & set(grants[table]):
            return f"Permission denied for column {table}.{column}."
        return None

    def _joined_on(self, sql: str) -> Iterator[tuple[str, str]]:
        """Yield the columns that USING and NATURAL may compare, which the authorizer never sees."""
        if not re.search("using|natural", sql, re.IGNORECASE):
            return
        from sqlglot import TokenType, tokenize
        from sqlglot.errors import TokenError

        try:
            tokens = tokenize(f"{sql}\n/* */", read="sqlite")  # SQLite lets a comment stay open
        except TokenError:
            yield from ((table, column) for table in self.columns for column in self.columns[table])
            return
        names = [token.text.lower() for token in tokens]
        tables = [table for table in self.columns if table in names]
        compared: set[str] = set()
        listing = False
        for token, name in zip(tokens, names, strict=True):
            kind = token.token_type
            listing = kind == TokenType.USING or (listing and kind != TokenType.R_PAREN)
            if listing:
                compared.add(name)
            if kind == TokenType.NATURAL:
                every = [column for table in tables for column in self.columns[table]]
                twice = [table for table in tables if names.count(table) > 1]
                compared.update(names, (column for column in every if every.count(column) > 1))
                compared.update(column for table in twice for column in self.columns[table])
        yield from ((t, column) for t in tables for column in self.columns[t] if column in compared)

    def run(self, sql: str, grants: Grants | None, most_rows: int, timeout_s: float) -> Result:
        """Run a query, or only compile it if `most_rows` is 0. `grants=None` allows all tables."""
        result = Result()

        def authorize(action: int, first: str | None, second: str | None, *_: Any) -> int:
            first, second = (first or "").lower(), (second or "").lower()
            problem: str | None = _NOT_A_QUERY
            if action == sqlite3.SQLITE_READ:
                if first in self.columns:
                    result.reads.add((first, second))
                problem = self._refusal(first, second, grants)
            elif action in _HARMLESS or (
                action == sqlite3.SQLITE_FUNCTION and second != "load_extension"
            ):
                problem = None
            if problem:
                result.fail("forbidden", problem)
            return sqlite3.SQLITE_DENY if problem else sqlite3.SQLITE_OK

        # The limit is on CPU time, so that a busy machine gives the same scores.
        deadline = time.thread_time() + timeout_s
        with closing(self._connect()) as connection:
            # The schema is read before the limits are set.
            connection.execute("SELECT 1 FROM sqlite_master")
            for limit, value in _LIMITS.items():
                connection.setlimit(limit, value)
            for name in ("printf", "format"):
                connection.create_function(name, -1, _printf)
            connection.set_authorizer(authorize)
            connection.set_progress_handler(lambda: time.thread_time() > deadline, _CLOCK_EVERY)
            try:
                cursor = connection.execute(sql if most_rows else f"EXPLAIN {sql}")
                for table, column in self._joined_on(sql):
                    authorize(sqlite3.SQLITE_READ, table, column)
                if cursor.description is None:
                    result.fail("broken", "That is not a query.")
                if most_rows and not result.fault:
                    _fetch(cursor, most_rows, result)
            except (sqlite3.Error, ValueError, MemoryError) as error:
                if time.thread_time() > deadline:
                    result.fail("over_limit", f"The query ran for over {timeout_s:.3g} s.")
                result.fail("broken", f"The query failed: {error}."[:500])
        return result


def _printf(*values: Any) -> Any:
    """Replace SQLite's printf, which pads to any width in one uninterruptible step."""
    if values and re.search(r"%[^a-zA-Z%]{0,20}(\*|\d{4})|%[^a-zA-Z%]{20}", str(values[0])):
        raise ValueError("too wide")
    with closing(sqlite3.connect(":memory:")) as plain:
        return plain.execute(f"SELECT printf({', '.join('?' * len(values))})", values).fetchone()[0]


def _fetch(cursor: sqlite3.Cursor, most_rows: int, result: Result) -> None:
    result.columns, size = [column[0] for column in cursor.description], 0
    for row in cursor:
        if len(result.rows) == most_rows:
            result.more = True
            return
        result.rows.append(row)
        size += sum(len(value) if isinstance(value, str | bytes) else 8 for value in row)
        if size > _MOST_RESULT_CHARACTERS:
            result.fail("over_limit", "The query's result is too large.")
            return


def _describe(connection: sqlite3.Connection, table: str) -> tuple[list[str], str]:
    """Return the table's columns in lower case, and a one-line CREATE statement for it."""
    keys = connection.execute(
        'SELECT "from", "table", "to" FROM pragma_foreign_key_list(?)', [table]
    )
    references = {
        column.lower(): f"REFERENCES {quoted(other)}" + (f"({quoted(key)})" if key else "")
        for column, other, key in keys
    }
    columns = connection.execute("SELECT name, type FROM pragma_table_info(?)", [table]).fetchall()
    parts = [
        " ".join(filter(None, [quoted(name), kind.lower(), references.get(name.lower())]))
        for name, kind in columns
    ]
    statement = f"CREATE TABLE {quoted(table)} ({', '.join(parts)});"
    return [name.lower() for name, _ in columns], statement
