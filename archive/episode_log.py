"""Stored tasks and episodes of all three splits. The search never imports this module."""

import json
from collections.abc import Iterable

from archive.database import Database
from archive.episodes import Episode, Mark, Split, Task
from archive.records import Pairing


class EpisodeLog:
    def __init__(self, database: Database) -> None:
        self._database = database

    def add_tasks(self, split: Split, tasks: Iterable[Task]) -> None:
        self._database.write(
            "INSERT OR IGNORE INTO tasks VALUES (?, ?, ?)",
            ((task.id, split, task.model_dump_json()) for task in tasks),
        )

    def task(self, key: str) -> Task:
        rows = self._database.rows("SELECT record FROM tasks WHERE id = ?", key)
        return Task.model_validate_json(rows[0][0])

    def tasks(self, split: Split) -> list[Task]:
        rows = self._database.rows("SELECT record FROM tasks WHERE split = ? ORDER BY rowid", split)
        return [Task.model_validate_json(row[0]) for row in rows]

    def add(self, episode: Episode) -> None:
        self._database.write(
            "INSERT OR REPLACE INTO episodes VALUES (?, ?, ?, ?)",
            [(episode.id, episode.pairing.id, episode.split, episode.model_dump_json())],
        )

    def remove(self, pairing: Pairing) -> None:
        self._database.write("DELETE FROM episodes WHERE pairing = ?", [(pairing.id,)])

    def get(self, key: str) -> Episode | None:
        return next(iter(self._where("id = ?", key)), None)

    def of(self, pairing: Pairing, split: Split) -> list[Episode]:
        return self._where("pairing = ? AND split = ? ORDER BY rowid", pairing.id, split)

    def solved_by(self, pairing: Pairing, split: Split) -> dict[str, bool]:
        """By task, at the first try."""
        rows = self._database.rows(
            "SELECT json_extract(record, '$.task'), json_extract(record, '$.score') FROM episodes "
            "WHERE pairing = ? AND split = ? AND json_extract(record, '$.repeat') = 0",
            pairing.id,
            split,
        )
        return {task: score == 1 for task, score in rows if score is not None}

    def marks(self, pairing: Pairing, split: Split) -> dict[str, Mark]:
        """By task, for those that were scored. No transcript is loaded."""
        rows = self._database.rows(
            "SELECT json_remove(record, '$.steps', '$.judgement'), EXISTS (SELECT 1 FROM "
            "json_each(record, '$.steps') WHERE json_extract(value, '$.kind') = 'model') "
            "FROM episodes WHERE pairing = ? AND split = ?",
            pairing.id,
            split,
        )
        episodes = ((Episode.model_validate_json(record), called) for record, called in rows)
        return {
            episode.task: Mark(
                score=episode.score,
                metrics=episode.metrics,
                answer=episode.read_as or episode.answer,
                answered=episode.outcome == "answered",
                called_model=called,
            )
            for episode, called in episodes
            if episode.score is not None
        }

    def placings(self, split: Split) -> dict[str, tuple[str, str | None]]:
        """Each task's group and subset."""
        rows = self._database.rows(
            "SELECT id, json_extract(record, '$.group', '$.subset') FROM tasks WHERE split = ?",
            split,
        )
        return {key: tuple(json.loads(pair)) for key, pair in rows}

    def count_unscored(self) -> int:
        sql = "SELECT count(*) FROM episodes WHERE json_extract(record, '$.score') IS NULL"
        return self._database.rows(sql)[0][0]

    def _where(self, condition: str, *values: object) -> list[Episode]:
        rows = self._database.rows(f"SELECT record FROM episodes WHERE {condition}", *values)
        return [Episode.model_validate_json(row[0]) for row in rows]
