"""Stores the tasks and episodes of all three splits. The search never imports this module."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from statistics import fmean

from archive.database import Database
from archive.episodes import Episode, Split, Task, TaskResult
from archive.records import Pairing
from archive.store import Table
from archive.training_data import MadeTask


def _task_result(
    episodes: Sequence[Episode], calls: Sequence[int], tokens: Sequence[float]
) -> TaskResult:
    names = dict.fromkeys(name for episode in episodes for name in episode.metrics)
    ratios = {name: [episode.metrics.get(name, (0, 0)) for episode in episodes] for name in names}
    return TaskResult(
        score=fmean(episode.score or 0.0 for episode in episodes),
        metrics={
            name: (fmean(pair[0] for pair in pairs), fmean(pair[1] for pair in pairs))
            for name, pairs in ratios.items()
        },
        answer=episodes[0].read_as or episodes[0].answer,
        answered=all(episode.outcome == "answered" for episode in episodes),
        calls=fmean(calls),
        tokens=fmean(tokens),
    )


def _filed_under(episode: Episode) -> str:
    """Keep replays out of every query by split, since their scores are not the pairing's."""
    return "replay" if episode.replayed else episode.split


class EpisodeLog:
    """Reads and writes a run's tasks and episodes."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self.made = Table(database, "made_tasks", MadeTask)

    def add_tasks(self, split: Split, tasks: Iterable[Task]) -> None:
        self._database.write(
            "INSERT OR IGNORE INTO tasks VALUES (?, ?, ?)",
            ((task.id, split, task.model_dump_json()) for task in tasks),
        )

    def add_made(self, made: Sequence[MadeTask], together: Callable[[], None]) -> None:
        """Store the flywheel's new train tasks, and call `together` in the same transaction."""
        with self._database.transaction():
            self.add_tasks("train", [new_task.task for new_task in made])
            for new_task in made:
                self.made.put(new_task.task.id, new_task)
            together()

    def find_task(self, key: str) -> Task | None:
        rows = self._database.rows("SELECT record FROM tasks WHERE id = ?", key)
        return Task.model_validate_json(rows[0][0]) if rows else None

    def task(self, key: str) -> Task:
        if (task := self.find_task(key)) is None:
            raise KeyError(f"{key} is not in tasks")
        return task

    def tasks(self, split: Split) -> list[Task]:
        rows = self._database.rows("SELECT record FROM tasks WHERE split = ? ORDER BY rowid", split)
        return [Task.model_validate_json(row[0]) for row in rows]

    def tasks_of(self, episodes: Sequence[str]) -> set[str]:
        """Return the ids of the tasks that these episodes ran."""
        sql = "SELECT task FROM episodes WHERE id IN (SELECT value FROM json_each(?))"
        return {task for (task,) in self._database.rows(sql, json.dumps(episodes))}

    def add(self, *episodes: Episode) -> None:
        self._database.write(
            "INSERT OR REPLACE INTO episodes VALUES (?, ?, ?, ?, ?, ?)",
            [
                (e.id, e.pairing.id, _filed_under(e), e.task, e.score, e.model_dump_json())
                for e in episodes
            ],
        )

    def remove(self, pairing: Pairing) -> None:
        self._database.write("DELETE FROM episodes WHERE pairing = ?", [(pairing.id,)])

    def get(self, key: str) -> Episode | None:
        return next(iter(self._where("id = ?", key)), None)

    def of(self, pairing: Pairing, split: Split) -> list[Episode]:
        return self._where("pairing = ? AND split = ? ORDER BY rowid", pairing.id, split)

    def every_episode(self) -> Iterator[Episode]:
        """Yield episodes one at a time, since a long run's transcripts may not fit in memory."""
        for (key,) in self._database.rows("SELECT id FROM episodes ORDER BY rowid"):
            yield from self._where("id = ?", key)

    def distinct_answers(self, split: Split) -> list[str]:
        """Return one scored episode's id for each different task, answer and score."""
        sql = (
            "SELECT min(id) FROM episodes WHERE split = ? AND score NOT NULL "
            "GROUP BY task, score, json_extract(record, '$.answer') ORDER BY 1"
        )
        return [key for (key,) in self._database.rows(sql, split)]

    def starting_with(self, prefix: str, most: int) -> list[Episode]:
        return self._where("id >= ?1 AND id < ?1 || '~' LIMIT ?2", prefix, most)

    def ids(self, pairing: Pairing, split: Split) -> list[str]:
        sql = "SELECT id FROM episodes WHERE pairing = ? AND split = ? ORDER BY rowid"
        return [key for (key,) in self._database.rows(sql, pairing.id, split)]

    def counts(self, pairing: Pairing) -> dict[Split, int]:
        sql = (
            "SELECT split, count(*) FROM episodes "
            "WHERE pairing = ? AND split != 'replay' GROUP BY split"
        )
        return dict(self._database.rows(sql, pairing.id))

    def first_episodes(self, pairing: Pairing, split: Split) -> dict[str, str]:
        """Return the id of the pairing's first episode on each task, leaving out rollouts."""
        rows = self._database.rows(
            "SELECT task, id FROM episodes WHERE pairing = ? AND split = ? "
            "AND json_extract(record, '$.temperature') IS NULL ORDER BY rowid DESC",
            pairing.id,
            split,
        )
        return dict(rows)

    def tries(self, pairing: Pairing, split: Split) -> dict[str, list[tuple[str, float | None]]]:
        """Return the id and score of the pairing's episodes on each task, leaving out rollouts."""
        rows = self._database.rows(
            "SELECT task, id, score FROM episodes WHERE pairing = ? AND split = ? "
            "AND json_extract(record, '$.temperature') IS NULL ORDER BY rowid",
            pairing.id,
            split,
        )
        by_task = defaultdict(list)
        for task, key, score in rows:
            by_task[task].append((key, score))
        return dict(by_task)

    def mean_scores(self, split: Split) -> dict[Pairing, tuple[float | None, int]]:
        """Return the mean score and number of tasks of each pairing that has run the split."""
        rows = self._database.rows(
            "SELECT json_extract(record, '$.pairing'), avg(score), count(DISTINCT task) "
            "FROM episodes WHERE split = ? AND json_extract(record, '$.temperature') IS NULL "
            "GROUP BY pairing",
            split,
        )
        return {Pairing.model_validate_json(pairing): (mean, n) for pairing, mean, n in rows}

    def on_task(self, split: Split, task: str) -> list[tuple[str, str, float | None]]:
        """Return each episode's id, pairing and score, oldest first, leaving out rollouts."""
        sql = (
            "SELECT id, pairing, score FROM episodes WHERE split = ? AND task = ? "
            "AND json_extract(record, '$.temperature') IS NULL ORDER BY rowid"
        )
        return self._database.rows(sql, split, task)

    def solved_by(self, pairing: Pairing, split: Split) -> dict[str, bool]:
        """Return whether the pairing solved each task at the first try."""
        rows = self._database.rows(
            "SELECT task, score FROM episodes "
            "WHERE pairing = ? AND split = ? AND json_extract(record, '$.repeat') = 0 "
            "ORDER BY task",  # not by when they ended, which would keep a seed from replaying
            pairing.id,
            split,
        )
        return {task: score == 1 for task, score in rows if score is not None}

    def task_results(self, pairing: Pairing, split: Split) -> dict[str, TaskResult]:
        """Return the result on each task that was scored every time. No transcript is loaded."""
        rows = self._database.rows(
            "SELECT json_remove(record, '$.steps', '$.judgement'), (SELECT json_array(count(*), "
            "total(json_extract(value, '$.prompt_tokens') + "
            "json_extract(value, '$.completion_tokens'))) FROM "
            "json_each(record, '$.steps') WHERE json_extract(value, '$.kind') = 'model') "
            "FROM episodes WHERE pairing = ? AND split = ? "
            "AND json_extract(record, '$.temperature') IS NULL ORDER BY rowid",
            pairing.id,
            split,
        )
        by_task = defaultdict(list)
        for record, usage in rows:
            episode = Episode.model_validate_json(record)
            by_task[episode.task].append((episode, *json.loads(usage)))
        return {
            task: _task_result(*zip(*repeats, strict=True))
            for task, repeats in by_task.items()
            if all(episode.score is not None for episode, *_ in repeats)
        }

    def usage_by_model(
        self, pairing: Pairing | None = None
    ) -> tuple[int, dict[str | None, tuple[int, float, float]]]:
        """Return a number of episodes, and each model's calls, tokens and dollars in them.

        They are the pairing's on dev, or else all of the run's. The policy's name is None.
        """
        where, values = ("pairing = ? AND split = 'dev'", [pairing.id]) if pairing else ("true", [])
        ((episodes,),) = self._database.rows(
            f"SELECT count(*) FROM episodes WHERE {where}", *values
        )
        rows = self._database.rows(
            "SELECT name, count(*), total(json_extract(call, '$.prompt_tokens') + "
            "json_extract(call, '$.completion_tokens')), total(json_extract(call, '$.usd')) FROM "
            "(SELECT json_extract(value, '$.model') AS name, "
            "coalesce(json_extract(value, '$.call'), value) AS call "
            f"FROM episodes, json_each(record, '$.steps') WHERE {where} "
            "AND json_extract(value, '$.kind') IN ('model', 'pinned')) GROUP BY name",
            *values,
        )
        return episodes, {name: (calls, tokens, usd) for name, calls, tokens, usd in rows}

    def placings(self, split: Split) -> dict[str, tuple[str, str | None, str]]:
        """Return each task's group, subset and environment."""
        rows = self._database.rows(
            "SELECT id, json_extract(record, '$.group', '$.subset', '$.environment') FROM tasks "
            "WHERE split = ?",
            split,
        )
        return {key: tuple(json.loads(placing)) for key, placing in rows}

    def solve_rates(self, split: Split) -> dict[str, tuple[float, int]]:
        """Return each task's solve rate and number of scored episodes, if it has any."""
        rows = self._database.rows(
            "SELECT task, avg(score = 1), count(*) FROM episodes "
            "WHERE split = ? AND score NOT NULL GROUP BY task",
            split,
        )
        return {task: (rate, count) for task, rate, count in rows}

    def count_unscored(self) -> dict[str, int]:
        """Count the episodes that have no score, by outcome."""
        sql = (
            "SELECT json_extract(record, '$.outcome'), count(*) FROM episodes "
            "WHERE score IS NULL AND split != 'replay' GROUP BY 1"
        )
        return dict(self._database.rows(sql))

    def _where(self, condition: str, *values: object) -> list[Episode]:
        rows = self._database.rows(f"SELECT record FROM episodes WHERE {condition}", *values)
        return [Episode.model_validate_json(row[0]) for row in rows]
