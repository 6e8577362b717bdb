"""Opens the run's SQLite file, through one connection that threads share."""

import os
import sqlite3
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from archive.errors import InputError, Stopped
from archive.formats import MIGRATIONS, migrate, version_of
from archive.secrets import keys, without_keys

FILE_NAME = "archive.sqlite"
_TABLES_KEPT = {"ledger", "unconfirmed", "vectors", "openings"}  # by `start_over`
_IN_EVERY_FORMAT = {"meta", "harnesses", "attempts", "episodes", "ledger"}
_SMALLEST_DATABASE = 512  # bytes. SQLite would take a file of one byte for an empty database.


def _connect(path: Path, writable: bool) -> sqlite3.Connection:
    options = "mode=rwc" if writable else "mode=ro"
    # Even a reader makes files beside the store, unless it is told that nothing will change.
    if not (writable or os.access(path.parent, os.W_OK) or Path(f"{path}-wal").exists()):
        options += "&immutable=1"
    uri = f"{path.resolve().as_uri()}?{options}"
    connection = sqlite3.connect(uri, uri=True, check_same_thread=False, timeout=30)
    connection.execute("PRAGMA trusted_schema = OFF")  # the file may be someone else's
    return connection


def _table_names(connection: sqlite3.Connection) -> set[str]:
    rows = connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'")
    return {name for (name,) in rows}


def _own_tables() -> set[str]:
    with closing(sqlite3.connect(":memory:")) as empty:
        migrate(empty)
        return _table_names(empty)


def holds_a_store(run: Path) -> bool:
    """Return whether the folder has coevo's store. A kill during the start may leave it empty.

    Raises InputError, having changed nothing, if its archive.sqlite is some other file.
    """
    path = run / FILE_NAME
    if not path.exists():
        return False
    refusal = f"{path} is not coevo's store, and is left as it is. Choose another folder."
    if not path.is_file() or 0 < path.stat().st_size < _SMALLEST_DATABASE:
        raise InputError(refusal)
    # Without a log to read, `immutable` keeps SQLite from making files beside the database.
    options = "mode=ro" if Path(f"{path}-wal").exists() else "immutable=1"
    uri = f"{path.resolve().as_uri()}?{options}"
    try:
        with closing(sqlite3.connect(uri, uri=True, timeout=30)) as probe:
            probe.execute("BEGIN")  # so that both are read from one state of a run that is starting
            version, tables = version_of(probe), _table_names(probe)
    except sqlite3.DatabaseError as error:
        raise InputError(f"{path} cannot be opened: {error}.") from error
    if version == 0 and not tables:
        return False
    if version == 0 or not tables >= _IN_EVERY_FORMAT:
        raise InputError(refusal)
    return True


def _open(path: Path, writable: bool) -> sqlite3.Connection:
    if not holds_a_store(path.parent) and not writable:
        raise InputError(f"{path} holds no run yet. Start one with `coevo run`.")
    connection = _connect(path, writable)
    version, newest = version_of(connection), len(MIGRATIONS)
    if version > newest:
        raise InputError(
            f"{path} has format {version}, and this coevo reads up to {newest}. Upgrade coevo."
        )
    if writable:
        connection.execute("PRAGMA journal_mode = WAL")
        connection.execute("PRAGMA synchronous = NORMAL")
    elif version < newest:  # a reader migrates a temporary copy
        with closing(connection) as original:
            original.backup(connection := sqlite3.connect("", check_same_thread=False))
    if version < newest:
        migrate(connection)
    return connection


def _stamp(path: Path, *, with_contents: bool) -> tuple[int, ...] | None:
    """Return values that change when the file is replaced, or also when it is written to."""
    try:
        status = path.stat()
    except OSError:
        return None
    if not with_contents:
        return status.st_dev, status.st_ino
    return status.st_dev, status.st_ino, status.st_mtime_ns, os.path.lexists(f"{path}-wal")


class Database:
    """Holds the connection to a run's store, and keeps API keys out of everything written to it."""

    def __init__(self, run: Path, *, writable: bool = False) -> None:
        self.path = path = run / FILE_NAME
        if not writable and not path.is_file():
            raise InputError(
                f"{run} is not a run folder: it has no {FILE_NAME}. "
                "Give the folder that `coevo run` wrote with --out."
            )
        self.writable = writable
        self._lock, self._depth, self._keys = threading.RLock(), 0, keys()
        file_before_opening = _stamp(path, with_contents=False)
        try:
            self._connection = _open(path, writable)
        except sqlite3.DatabaseError as error:
            raise InputError(f"{path} cannot be opened: {error}.") from error
        # A migrated copy and an immutable file see no later write. Only a live log passes them on.
        self._is_snapshot = self.rows("PRAGMA journal_mode") != [("wal",)]
        self._opened = file_before_opening
        if self._is_snapshot:
            self._opened = _stamp(path, with_contents=True)

    def is_stale(self) -> bool:
        """Return whether the folder's store is no longer the one that this reads."""
        return _stamp(self.path, with_contents=self._is_snapshot) != self._opened

    def rows(self, sql: str, *values: Any) -> list[Any]:
        with self._lock:
            try:
                return self._connection.execute(sql, values).fetchall()
            except sqlite3.DatabaseError as error:
                if getattr(error, "sqlite_errorcode", 0) & 0xFF != sqlite3.SQLITE_CORRUPT:
                    raise
                raise InputError(f"{self.path} is damaged: {error}.") from error

    def revision(self) -> int:
        """Return a number that changes whenever another process has written."""
        return self.rows("PRAGMA data_version")[0][0]

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Commit everything that is written inside the block together, or not at all."""
        with self._lock:
            depth = self._depth
            try:
                self._depth = depth + 1
                if depth:
                    yield
                else:
                    with self._connection:
                        yield
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode & 0xFF not in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR):
                    raise
                message = f"{self.path} cannot be written: {error}. Make room on its disk."
                raise Stopped(message, "disk_full") from error
            finally:
                self._depth = depth

    def write(self, sql: str, rows: Iterable[Sequence[Any]]) -> None:
        """Run the statement once for each row, with any API key removed from the values."""
        clean = (
            [without_keys(value, self._keys) if isinstance(value, str) else value for value in row]
            for row in rows
        )
        with self.transaction():
            self._connection.executemany(sql, clean)

    def start_over(self) -> None:
        """Empty the store after a failed start. Its cost stays billed, and a user's tables stay."""
        with self.transaction():
            for table in _own_tables() - _TABLES_KEPT:
                self._connection.execute(f"DELETE FROM {table}")

    def close(self) -> None:
        with self._lock:
            self._connection.close()
