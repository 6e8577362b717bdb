"""Reads traces as Who&When and TraceElephant store them, each with its own step numbers."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from archive.errors import InputError
from evaluators.rows import Row, read_json, read_rows

_METADATA, _STEPS = "trace_metadata.json", "step_records.json"
_TABLES = (".json", ".jsonl", ".parquet")


@dataclass(frozen=True)
class LabelledTrace:
    name: str
    subset: str
    question: str
    group: str
    right_answer: str
    steps: list[dict[str, Any]]  # each with its step, agent and text
    agent: str
    step: str  # as it is written, which is not always a number


def _text(value: Any) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return "" if value is None else text.encode(errors="replace").decode()


def _optional(row: Row, *columns: str) -> str:
    return next((_text(row.value(column)).strip() for column in columns if row.has(column)), "")


def _records(place: str, value: Any) -> list[Row]:
    if not isinstance(value, list) or not value or not all(isinstance(v, dict) for v in value):
        raise InputError(
            f"{place}: the steps are not a list of objects. Restore or remove the trace."
        )
    # A step's input repeats all that went before it, screenshots included, and is not used.
    return [
        Row(f"{place}, step {n + 1} of {len(value)}", v | {"input": None})
        for n, v in enumerate(value)
    ]


def _who_and_when(row: Row, name: str, subset: str) -> LabelledTrace:
    steps = [
        {
            "step": number,
            "agent": _optional(message, "name") or message.text("role"),
            "text": _optional(message, "content"),
        }
        for number, message in enumerate(_records(row.place, row.value("history")))
    ]
    question = row.text("question")
    return LabelledTrace(
        name=name,
        subset=subset,
        question=question,
        group=_optional(row, "question_ID") or question,
        right_answer=_optional(row, "ground_truth", "groundtruth"),
        steps=steps,
        agent=_text(row.value("mistake_agent")).strip(),
        step=_text(row.value("mistake_step")).strip(),
    )


def _whole_calls(made: Any, logged: Any) -> Any:
    """Return the calls in a reply, and any others in the step's log, which may cut a call short."""
    if not (made and isinstance(made, list) and isinstance(logged, list)):
        return made or logged
    known = [None, *(call.get("id") for call in made if isinstance(call, dict))]
    return made + [one for one in logged if isinstance(one, dict) and one.get("id") not in known]


def _step_text(record: Row) -> str:
    """Return a step's reply followed by its tool calls, which may be all that it has."""
    output, calls = record.values.get("output"), record.values.get("tool_logs")
    try:
        message = output["choices"][0]["message"]  # type: ignore[index]
        output, calls = message.get("content"), _whole_calls(message.get("tool_calls"), calls)
    except (LookupError, TypeError, AttributeError):
        pass  # not a chat completion, so it is shown as it is
    return "\n".join(filter(None, [_text(output), calls and f"Tool calls: {_text(calls)}"]))


def _trace_elephant(folder: Path, encoding: str | None) -> LabelledTrace:
    if not isinstance(values := read_json(folder / _METADATA, encoding), dict):
        raise InputError(f"{folder / _METADATA}: not a JSON object. Restore or remove the trace.")
    row, steps = Row(str(folder / _METADATA), values), []
    for number, record in enumerate(
        _records(str(folder / _STEPS), read_json(folder / _STEPS, encoding)), 1
    ):
        steps.append(
            {"step": number, "agent": record.text("agent_name"), "text": _step_text(record)}
        )
    question = row.text("task_instruction")
    return LabelledTrace(
        name=f"{folder.parent.name}/{folder.name}",
        subset=folder.parent.name,
        question=question,
        group=_optional(row, "task_id") or question,
        right_answer=_optional(row, "ground_truth"),
        steps=steps,
        agent=_text(row.value("mistake_agent")).strip(),
        step=_text(row.value("mistake_step")).strip(),
    )


def read_traces(path: Path, encoding: str | None = None) -> Iterator[LabelledTrace]:
    if path.name in (_METADATA, _STEPS):
        path = path.parent
    if not path.is_dir():
        rows = read_rows(path, ["history"], encoding)
        for number, row in enumerate(rows, start=1):
            if len(rows) == 1:
                yield _who_and_when(row, f"{path.parent.name}/{path.name}", path.parent.name)
            else:
                yield _who_and_when(row, f"{path.name} row {number}", path.stem)
    elif (path / _METADATA).exists() or (path / _STEPS).exists():
        yield _trace_elephant(path, encoding)
    else:
        for inside in sorted(path.iterdir()):
            is_folder = inside.is_dir() and not path.resolve().is_relative_to(inside.resolve())
            if (is_folder or inside.suffix.lower() in _TABLES) and not inside.name.startswith("."):
                yield from read_traces(inside, encoding)
