"""`coevo review`: a person's decision on the tasks that the flywheel holds back."""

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
    found = [one for one in made if one.task.id.startswith(prefix)]
    if len(found) != 1 or not prefix:
        problem = "several made tasks" if found else "no made task"
        raise InputError(f'{run} has {problem} starting with "{prefix}". See `coevo review`.')
    if found[0].status == "accepted":  # and may have been trained on by now
        raise InputError(f"Task {found[0].task.id} has been accepted, which cannot be undone.")
    return found[0]


def decide(run: Path, accept: list[str], reject: list[str]) -> list[MadeTask]:
    """All of it or nothing. `all` means those that are held, and not named."""
    made, verdicts = made_tasks(run), dict[str, ReviewStatus]()
    asked: dict[ReviewStatus, list[str]] = {"accepted": accept, "rejected": reject}
    if "all" in accept and "all" in reject:
        raise InputError("Give all to --accept or to --reject, not to both.")
    for status, names in asked.items():
        for key in (_named(name, made, run).task.id for name in names if name != "all"):
            if verdicts.setdefault(key, status) != status:
                raise InputError(f"Task {key} is given to both --accept and --reject.")
    for status in (status for status, names in asked.items() if "all" in names):
        verdicts = {one.task.id: status for one in made if one.status == "held"} | verdicts
    decided = [one.changed(status=verdicts[one.task.id]) for one in made if one.task.id in verdicts]
    if decided and not (os.access(run, os.W_OK) and os.access(run / FILE_NAME, os.W_OK)):
        raise InputError(f"{run} cannot be written, so no decision can be stored.")
    if decided:
        refuse_links([run / FILE_NAME])
        with closing(Database(run, writable=True)) as database, database.transaction():
            for one in decided:
                EpisodeLog(database).made.put(one.task.id, one)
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
        ("Private", one_line(json.dumps(task.private), _LONGEST_CHECK) * bool(task.private)),
        ("Solution", calls),
    ]
    return fact_lines([(name, text) for name, text in facts if text])


def review_text(made: list[MadeTask], *, decided: bool) -> str:
    if not made:
        return "No task is held for review."
    if decided:
        accepted = sum(one.status == "accepted" for one in made)
        return f"Accepted {accepted} and rejected {len(made) - accepted}."
    advice = "Decide with --accept ID and --reject ID, or with all in place of an id."
    return "\n\n".join([*map(_task_text, made), *[advice] * any(m.status == "held" for m in made)])
