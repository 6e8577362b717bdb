"""Defines the store's schema, and the migrations that bring an older store up to it."""

import sqlite3
from collections.abc import Callable

_RECORDS = (
    "meta harnesses checkpoints attempts plans turns inherited_designs notes openings "
    "intakes task_batches made_tasks"
)
_FIRST = [
    *(f"TABLE {name} (id TEXT PRIMARY KEY, record TEXT NOT NULL)" for name in _RECORDS.split()),
    "TABLE tasks (id TEXT PRIMARY KEY, split TEXT NOT NULL, record TEXT NOT NULL)",
    "TABLE episodes (id TEXT PRIMARY KEY, pairing TEXT NOT NULL, split TEXT NOT NULL, "
    "task TEXT NOT NULL, score REAL, record TEXT NOT NULL)",
    "INDEX episodes_by_pairing ON episodes (pairing, split)",
    "INDEX episodes_by_task ON episodes (split, task, score)",
    "TABLE vectors (id TEXT PRIMARY KEY, vector BLOB NOT NULL)",
    "TABLE ledger (account TEXT PRIMARY KEY, episodes INTEGER NOT NULL, tokens INTEGER NOT NULL, "
    "usd REAL NOT NULL, seconds REAL NOT NULL)",
    "TABLE unconfirmed (id TEXT PRIMARY KEY, tokens INTEGER NOT NULL, usd REAL NOT NULL)",
    "TABLE receipts (owner TEXT NOT NULL, id TEXT NOT NULL, record TEXT NOT NULL, "
    "PRIMARY KEY (owner, id))",
]


def _create(connection: sqlite3.Connection) -> None:
    for part in _FIRST:
        connection.execute(f"CREATE {part}")


def _to_format_2(connection: sqlite3.Connection) -> None:
    connection.execute(
        "UPDATE meta SET record = json_set(record, '$.near_duplicates_grouped', json('false')) "
        "WHERE id = 'setup'"
    )
    connection.execute(
        "UPDATE meta SET record = json_set(record, '$.under_way', json(iif("
        "json_type(record, '$.under_way') = 'object', "
        "json_array(json_extract(record, '$.under_way')), '[]'))) WHERE id = 'state'"
    )
    connection.execute(
        "UPDATE openings SET record = "
        "json_set(record, '$.result.objections', json_array('unscored_tasks')) "
        "WHERE json_extract(record, '$.result.gain.low') > 0 "
        "AND json_extract(record, '$.result.worst_gain.low') <= 0"
    )


# The step at position N turns format N into N + 1. Once released, a step is never changed. Records
# refuse fields that they do not know, so even a new field needs a step, which may do nothing.
MIGRATIONS: list[Callable[[sqlite3.Connection], None]] = [_create, _to_format_2]


def version_of(connection: sqlite3.Connection) -> int:
    return connection.execute("PRAGMA user_version").fetchone()[0]


def migrate(connection: sqlite3.Connection) -> None:
    """Bring the store to the newest format, or change nothing if a step fails."""
    with connection:
        connection.execute("BEGIN IMMEDIATE")
        for step in MIGRATIONS[version_of(connection) :]:
            step(connection)
        connection.execute(f"PRAGMA user_version = {len(MIGRATIONS)}")
