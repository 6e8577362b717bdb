"""The run's SQLite file: its schema, its format version and one connection shared by threads."""

import sqlite3
import threading
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from archive.errors import InputError

FORMAT_VERSION = 1
FILE_NAME = "archive.sqlite"

_SCHEMA = f"""
BEGIN;
CREATE TABLE meta (id TEXT PRIMARY KEY, record TEXT NOT NULL);
CREATE TABLE harnesses (id TEXT PRIMARY KEY, record TEXT NOT NULL);
CREATE TABLE checkpoints (id TEXT PRIMARY KEY, record TEXT NOT NULL);
CREATE TABLE attempts (id TEXT PRIMARY KEY, record TEXT NOT NULL);
CREATE TABLE plans (id TEXT PRIMARY KEY, record TEXT NOT NULL);
CREATE TABLE turns (id TEXT PRIMARY KEY, record TEXT NOT NULL);
CREATE TABLE inherited_designs (id TEXT PRIMARY KEY, record TEXT NOT NULL);
CREATE TABLE notes (id TEXT PRIMARY KEY, record TEXT NOT NULL);
CREATE TABLE openings (id TEXT PRIMARY KEY, record TEXT NOT NULL);
CREATE TABLE tasks (id TEXT PRIMARY KEY, split TEXT NOT NULL, record TEXT NOT NULL);
CREATE TABLE episodes (
    id TEXT PRIMARY KEY, pairing TEXT NOT NULL, split TEXT NOT NULL, record TEXT NOT NULL
);
CREATE INDEX episodes_by_pairing ON episodes (pairing, split);
CREATE TABLE vectors (id TEXT PRIMARY KEY, vector BLOB NOT NULL);
CREATE TABLE ledger (
    account TEXT PRIMARY KEY, episodes INTEGER NOT NULL, tokens INTEGER NOT NULL,
    usd REAL NOT NULL, seconds REAL NOT NULL
);
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""


class Database:
    def __init__(self, run: Path, *, writable: bool = False) -> None:
        path = run / FILE_NAME
        if not writable and not path.is_file():
            raise InputError(
                f"{run} is not a run folder: it has no {FILE_NAME}. "
                "Give the folder that `coevo run` wrote with --out."
            )
        self._lock = threading.Lock()
        uri = f"{path.resolve().as_uri()}?mode={'rwc' if writable else 'ro'}"
        try:
            self._connection = sqlite3.connect(uri, uri=True, check_same_thread=False, timeout=30)
            version = self.rows("PRAGMA user_version")[0][0]
        except sqlite3.DatabaseError as error:
            raise InputError(f"{path} cannot be opened: {error}.") from error
        if version > FORMAT_VERSION:
            raise InputError(
                f"{path} has format {version}, and this coevo reads up to {FORMAT_VERSION}. "
                "Upgrade coevo."
            )
        if writable:
            self.rows("PRAGMA journal_mode = WAL")
            self.rows("PRAGMA synchronous = NORMAL")
            if version == 0:
                self._connection.executescript(_SCHEMA)
        elif version == 0:
            raise InputError(f"{path} holds no run yet. Start one with `coevo run`.")

    def rows(self, sql: str, *values: Any) -> list[Any]:
        with self._lock:
            return self._connection.execute(sql, values).fetchall()

    def write(self, sql: str, rows: Iterable[Sequence[Any]]) -> None:
        """Run one statement for each row, and commit them together."""
        with self._lock, self._connection:
            self._connection.executemany(sql, rows)

    def start_over(self) -> None:
        """Forget a false start. What it cost stays on the bill."""
        tables = [
            row[0] for row in self.rows("SELECT name FROM sqlite_master WHERE type = 'table'")
        ]
        with self._lock, self._connection:
            for table in set(tables) - {"ledger", "vectors", "openings"}:
                self._connection.execute(f"DELETE FROM {table}")

    def close(self) -> None:
        with self._lock:
            self._connection.close()
