"""Reads JSON and JSON Lines. Either may be saved under the other's extension."""

import json
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from archive.errors import InputError
from evaluators.rows.grid import columns_found
from evaluators.rows.limits import check_file, too_deep
from evaluators.rows.row import Row, WrittenNumber
from evaluators.rows.text import decode, read_text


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


def zipped_json_rows(path: Path, wanted: Sequence[str]) -> Iterator[Row]:
    try:
        with zipfile.ZipFile(path) as archive:
            members = [
                member
                for member in archive.infolist()
                if member.filename.lower().endswith((".json", ".jsonl"))
                if not Path(member.filename).name.startswith(".")  # macOS adds a ._ twin of each
            ]
            if len(members) != 1:
                raise InputError(
                    f"{path} holds {len(members)} .json or .jsonl files, not one. Unpack it, and "
                    "name the file."
                )
            check_file(path, members[0].file_size)
            data = archive.read(members[0])
    except (OSError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path} cannot be unpacked ({error}). Download it again.") from error
    inside = path / members[0].filename.lstrip("/")
    return _rows(inside, decode(inside, data), wanted)


def json_rows(path: Path, wanted: Sequence[str]) -> Iterator[Row]:
    return _rows(path, read_text(path), wanted)


def read_json(path: Path) -> Any:
    """Read a JSON file that need not be a table."""
    documents = [value for _, value in _documents(path, read_text(path))]
    return documents[0] if len(documents) == 1 else documents


def _rows(path: Path, text: str, wanted: Sequence[str]) -> Iterator[Row]:
    items = list(_documents(path, text))
    if len(items) == 1:
        whole = items[0][1]
        whole = _unwrapped(path, whole, wanted) if path.suffix.lower() == ".json" else whole
        if isinstance(whole, list):
            items = [(f"{path} item {number}", item) for number, item in enumerate(whole, start=1)]
    for place, values in items:
        if not isinstance(values, dict):
            raise InputError(f"{place}: not a JSON object. Write each row as {{...}}.")
        yield Row(place, values)
