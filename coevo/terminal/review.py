"""Implements `coevo review`, where a person accepts or rejects the flywheel's held tasks."""

import json
import os
from contextlib import closing
from pathlib import Path

from archive.database import FILE_NAME, Database
from archive.episode_log import EpisodeLog
from archive.errors import InputError
from archive.training_data import MadeTask, ReviewStatus
from coevo.run_lock import refuse_links
from coevo.text import fact_lines, one_line

_LONGEST_CHECK = 500  # characters


def made_tasks(run: Path) -> list[MadeTask]:
    with closing(Database(run)) as database:
        return EpisodeLog(database).made.all()


def _named(prefix: str, made: list[MadeTask], run: Path) -> MadeTask:
    matches = [candidate for candidate in made if candidate.task.id.startswith(prefix)]
    if len(matches) != 1 or not prefix:
        problem = "several flywheel tasks" if matches else "no flywheel task"
        raise InputError(f'{run} has {problem} starting with "{prefix}". See `coevo review`.')
    if matches[0].status == "accepted":  # It may have been trained on by now.
        raise InputError(f"Task {matches[0].task.id} has been accepted, which cannot be undone.")
    return matches[0]


def decide(run: Path, accept: list[str], reject: list[str]) -> list[MadeTask]:
    """Store all of the decisions, or none. The name `all` means every other task that is held."""
    made, statuses = made_tasks(run), dict[str, ReviewStatus]()
    asked: dict[ReviewStatus, list[str]] = {"accepted": accept, "rejected": reject}
    if "all" in accept and "all" in reject:
        raise InputError("Give all to --accept or to --reject, not to both.")
    for status, names in asked.items():
        for key in (_named(name, made, run).task.id for name in names if name != "all"):
            if statuses.setdefault(key, status) != status:
                raise InputError(f"Task {key} is given to both --accept and --reject.")
    for status in (status for status, names in asked.items() if "all" in names):
        statuses = {item.task.id: status for item in made if item.status == "held"} | statuses
    decided = [
        item.changed(status=statuses[item.task.id]) for item in made if item.task.id in statuses
    ]
    if decided and not (os.access(run, os.W_OK) and os.access(run / FILE_NAME, os.W_OK)):
        raise InputError(f"{run} cannot be written, so no decision can be stored.")
    if decided:
        refuse_links([run / FILE_NAME])
        with closing(Database(run, writable=True)) as database, database.transaction():
            for item in decided:
                EpisodeLog(database).made.put(item.task.id, item)
    return decided


def _task_text(made: MadeTask) -> str:
    task = made.task
    written = f"model-written, by {made.author}" if task.made_by == "model" else f"by {made.author}"
    calls = "; ".join(
        f"{a.name}({json.dumps(a.arguments, ensure_ascii=False)})" for a in task.solution
    )
    facts = [
        ("Task", f"{task.id[:8]}, {made.status}, {written}"),
        *(("Request", request) for request in task.requests),
        ("Answer", task.answer),
        ("Private", one_line(json.dumps(task.private), _LONGEST_CHECK) if task.private else ""),
        ("Solution", calls),
    ]
    return fact_lines([(name, text) for name, text in facts if text])


def review_text(made: list[MadeTask], *, decided: bool) -> str:
    if not made:
        return "No task is held for review."
    if decided:
        accepted = sum(item.status == "accepted" for item in made)
        return f"Accepted {accepted} and rejected {len(made) - accepted}."
    paragraphs = [_task_text(item) for item in made]
    if any(item.status == "held" for item in made):
        paragraphs.append("Decide with --accept ID and --reject ID, or with all in place of an id.")
    return "\n\n".join(paragraphs)
