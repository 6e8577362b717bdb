"""Reads JSON and JSON Lines. Either may be saved under the other's extension."""

import itertools
import json
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from archive.errors import InputError
from evaluators.rows.grid import columns_found
from evaluators.rows.limits import too_deep
from evaluators.rows.packed import format_suffix
from evaluators.rows.row import Row, Rows, WrittenNumber
from evaluators.rows.source import Source
from evaluators.rows.text import source_text

_MEMORY_PER_VALUE = 150  # bytes


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(values := dict(pairs)) < len(pairs):
        keys = [key for key, _ in pairs]
        raise ValueError(f'the key "{max(keys, key=keys.count)}" is there twice')
    return values


_DECODER = json.JSONDecoder(parse_float=WrittenNumber, object_pairs_hook=_object)


def _documents(path: Path, text: str) -> Iterator[tuple[str, Any]]:
    """Yield each top-level value with its place, however the values are spread over lines."""
    offset, line = 0, 1
    while True:
        start = json.decoder.WHITESPACE.match(text, offset).end()  # type: ignore[attr-defined]
        if start == len(text):
            return
        line += text.count("\n", offset, start)
        place = f"{path} line {line}"
        try:
            value, offset = _DECODER.raw_decode(text, start)
        except RecursionError:
            raise too_deep(place) from None
        except json.JSONDecodeError as error:
            # Where a line of JSON Lines is cut short, the decoder only notices on a later one.
            one_a_line = text.startswith("{", start) and not text.startswith("{\n", start)
            place = place if one_a_line else f"{path} line {error.lineno}"
            raise InputError(f"{place}: not valid JSON ({error.msg}). Correct it.") from error
        except ValueError as error:
            raise InputError(f"{place}: {error}. Correct it.") from error
        yield place, value
        line += text.count("\n", start, offset)


def _unwrapped(path: Path, document: Any, wanted: Sequence[str]) -> Any:
    """Return the list of rows from a document such as {"version": 2, "data": [...]}."""
    if not isinstance(document, dict) or columns_found(list(document), wanted):
        return document
    lists = [k for k, v in document.items() if isinstance(v, list) and v and isinstance(v[0], dict)]
    if len(lists) > 1:
        raise InputError(
            f'{path} has rows under both "{lists[0]}" and "{lists[1]}". Save each in its own file.'
        )
    return document[lists[0]] if lists else document


def _parsed(source: Source) -> tuple[Path, Iterator[tuple[str, Any]]]:
    name, text = source_text(source, is_unicode=True)
    # One document is parsed in one call, so its values are paid for beforehand.
    source.reserve(_MEMORY_PER_VALUE * sum(map(text.count, ",[{")))
    return name, _documents(name, text)


def read_json(path: Path, encoding: str | None = None) -> Any:
    """Read a JSON file that need not be a table."""
    _, items = _parsed(Source(path, encoding=encoding))
    documents = [value for _, value in items]
    return documents[0] if len(documents) == 1 else documents


def json_rows(source: Source) -> Rows:
    path, documents = _parsed(source)
    first_two = list(itertools.islice(documents, 2))
    items: Iterable[tuple[str, Any]] = itertools.chain(first_two, documents)
    if len(first_two) == 1:
        whole = first_two[0][1]
        if format_suffix(path) == ".json":
            whole = _unwrapped(path, whole, source.wanted)
        if isinstance(whole, list):
            items = ((f"{path} item {number}", item) for number, item in enumerate(whole, start=1))
    for place, values in items:
        if not isinstance(values, dict):
            raise InputError(f"{place}: not a JSON object. Write each row as {{...}}.")
        yield Row(place, values)
