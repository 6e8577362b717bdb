"""Reads BFCL's files: its categories, its questions and its function schemas."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from archive.errors import InputError
from evaluators.rows import Row, read_rows
from evaluators.suites.bfcl.matching import TYPES, Expected

ANSWERS_FOLDER = "possible_answer"
WITHOUT_CALLS = ("irrelevance", "live_irrelevance")
CATEGORIES = (
    "simple_python",
    "multiple",
    "parallel",
    "parallel_multiple",
    "live_simple",
    "live_multiple",
    "live_parallel",
    "live_parallel_multiple",
    *WITHOUT_CALLS,
)
_JSON_TYPES = {"dict": "object", "float": "number", "tuple": "array", "any": "string"}


@dataclass(frozen=True)
class Entry:
    """Holds one of BFCL's questions, with the calls that it expects."""

    messages: list[dict[str, Any]]
    functions: list[dict[str, Any]]  # as OpenAI tools
    expected: list[Expected]


def category_of(file: Path) -> str:
    name = re.sub(r"^BFCL_v\d+_", "", file.stem)
    return "simple_python" if name == "simple" else name  # It had that name before version 4.


def _json_schema(schema: dict[str, Any]) -> dict[str, Any]:
    converted = {key: value for key, value in schema.items() if key != "optional"}
    if "type" in schema:
        converted["type"] = _JSON_TYPES.get(schema["type"], schema["type"])
    if "items" in schema:
        converted["items"] = _json_schema(schema["items"])
    if "properties" in schema:
        converted["properties"] = {k: _json_schema(v) for k, v in schema["properties"].items()}
    return converted


def as_tool(function: dict[str, Any]) -> dict[str, Any]:
    """Return a function as an OpenAI tool, with JSON Schema's names for its types."""
    described = {key: function[key] for key in ("name", "description") if key in function}
    parameters = _json_schema(function["parameters"])
    return {"type": "function", "function": described | {"parameters": parameters}}


def _plain(row: Row, column: str) -> Any:
    """Return a value in Python's own types, since the matching rules compare types exactly."""
    return json.loads(json.dumps(row.value(column)))


def _expected(answer: Row, functions: list[dict[str, Any]]) -> Iterator[Expected]:
    offered = {function["name"]: function["parameters"] for function in reversed(functions)}
    for call in _plain(answer, "ground_truth"):
        ((name, accepted),) = call.items()
        if name not in offered:
            raise ValueError(f"its answer calls {name}, which it does not offer")
        if not all(isinstance(values, list) for values in accepted.values()):
            raise ValueError("its answer does not list the accepted values of each argument")
        for schema in offered[name]["properties"].values():
            if schema["type"] not in TYPES:
                raise ValueError(f'"{schema["type"]}" is not one of BFCL\'s types for Python')
        yield Expected(name, offered[name], accepted)


def _entry(row: Row, answer: Row | None) -> Entry:
    try:
        (messages,), functions = _plain(row, "question"), _plain(row, "function")
        messages = [{"role": one["role"], "content": one["content"] + ""} for one in messages]
        expected = list(_expected(answer, functions)) if answer else []
        return Entry(messages, [as_tool(function) for function in functions], expected)
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"{row.place} is not a single-turn BFCL question ({type(error).__name__}: {error}). "
            "Download the file and its answers again, or remove the row."
        ) from error


def read_entries(file: Path, encoding: str | None) -> Iterator[Entry]:
    """Read a category's questions, with the answers from the folder next to them."""
    rows = read_rows(file, ("question", "function"), encoding)
    if category_of(file) in WITHOUT_CALLS:
        yield from (_entry(row, None) for row in rows)
        return
    path = file.parent / ANSWERS_FOLDER / file.name
    if not path.is_file():
        raise InputError(f"{file} has no answers in {path}. Download that file too.")
    answers = {row.text("id"): row for row in read_rows(path, ("id", "ground_truth"), encoding)}
    for row in rows:
        if row.text("id") not in answers:
            raise InputError(
                f"{row.place}: {path} has no answer for {row.text('id')}. Take both files from "
                "the same release."
            )
        yield _entry(row, answers[row.text("id")])
