"""Finds the dev tasks, and the agent's answers to them, that `run.py --verify` compares with."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path
from typing import Any

RECORDED = "recorded.jsonl"
_TASK_FIELDS = ("prompt", "later_turns", "inputs", "private")
_QUERY = (
    "SELECT tasks.record, json_extract(episodes.record, '$.answer') FROM episodes "
    "JOIN tasks ON tasks.id = episodes.task WHERE episodes.id = ? AND episodes.split = 'dev'"
)


def recorded_row(task: dict[str, Any], answer: str) -> dict[str, Any]:
    return {name: task[name] for name in _TASK_FIELDS} | {"answer": answer}


def rows_in_run(run: Path, episodes: list[str]) -> dict[str, Any]:
    """Read the episodes from the run's store, since an export holds dev tasks only on request."""
    store = run.resolve() / "archive.sqlite"
    # Without a log to read, `immutable` keeps SQLite from making files beside the database.
    options = "mode=ro" if Path(f"{store}-wal").exists() else "immutable=1"
    rows = {}
    try:
        with closing(sqlite3.connect(f"{store.as_uri()}?{options}", uri=True)) as connection:
            for key in episodes:
                ((task, answer),) = connection.execute(_QUERY, [key])
                rows[f"episode {key}"] = recorded_row(json.loads(task), answer)
    except (sqlite3.Error, ValueError):
        raise ValueError(
            f"this export holds no dev tasks, and the run that it came from is not at {run}. Give "
            "its folder with --run, or export again with `coevo export --with-dev`"
        ) from None
    return rows
