"""Reads a task that a user's code, or a model, has written as a dict."""

import difflib
import json
from typing import Any

from pydantic import ValidationError

from archive.episodes import Task
from archive.errors import InputError
from evaluators.rows.limits import check_row

_KEYS = Task.model_fields.keys() - {"made_by"}
_FORMS = {
    "environment": "programmatic, simulated or real",
    "later_turns": "a list of texts",
    "solution": 'a list of {"name": ..., "arguments": {...}}, with a "turn" if it is not the first',
}


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def read_task(place: str, fields: Any) -> Task:
    if not isinstance(fields, dict):
        raise InputError(f'{place} is not a dict. Write it as {{"prompt": ..., "answer": ...}}.')
    check_row(place, fields)
    if unknown := [key for key in fields if key not in _KEYS]:
        key = unknown[0]
        close = difflib.get_close_matches(key, _KEYS, n=1)
        advice = f'Did you mean "{close[0]}"?' if close else 'Put it under "inputs" or "private".'
        raise InputError(f'{place} has the unknown key "{key}". {advice}')
    if not isinstance(prompt := fields.get("prompt"), str) or not prompt.strip():
        raise InputError(f'{place} has no "prompt". Give each task one, as text.')
    given = {key: value for key, value in fields.items() if value is not None}
    texts = {key: _as_text(given[key]) for key in ("answer", "group", "subset") if key in given}
    try:
        task = Task.model_validate({"answer": "", "group": ""} | given | texts)
    except ValidationError as error:
        key = error.errors()[0]["loc"][0]
        raise InputError(f'{place}: "{key}" must be {_FORMS.get(str(key), "a dict")}.') from None
    if any(action.turn > len(task.later_turns) for action in task.solution):
        raise InputError(
            f'{place}: "solution" names a turn that the task does not have. Turns count from 0.'
        )
    return task if "group" in given else task.changed(group=task.text)
