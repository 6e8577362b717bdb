"""Reads Excel workbooks. A cell is read as its value, whatever its formatting."""

import datetime
import itertools
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from archive.errors import InputError
from evaluators.rows.grid import TOP_LINES, Line, columns_found, header_at, is_filled, rows_under
from evaluators.rows.limits import check_file
from evaluators.rows.number_formats import StoredNumber, number_text
from evaluators.rows.row import Row, Rows, Unreadable, column_key
from evaluators.rows.source import Source

_CHUNK = 1 << 16  # bytes
# Both figures allow for loading the workbook twice, for its values and for its formulas.
_MEMORY_PER_STRING_BYTE = 12
_MEMORY_PER_XML_BYTE = 60


def _text(cell: Any, as_typed: Any) -> str | Unreadable:
    value = cell.value
    if value is None and cell.data_type == "n" and as_typed.data_type == "f":
        return Unreadable("its formula has no saved value. Open the file and save it again.")
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float):
        return number_text(value, cell.number_format)
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        value = value.date()
    # Excel writes a carriage return as this escape, which openpyxl leaves in.
    return "" if value is None else str(value).replace("_x000D_", "").replace("\r\n", "\n")


def _lines(path: Path, sheet: Any, formulas: Any) -> Iterator[Line]:
    views = (sheet, formulas[sheet.title])
    for view in views:
        view.reset_dimensions()  # some programs state them wrongly, and rows would be lost
    rows = zip(*(view.iter_rows() for view in views), strict=True)
    for number, (cells, typed) in enumerate(rows, start=1):
        texts = list(map(_text, cells, typed))
        if any(map(is_filled, texts)):
            yield f'{path} sheet "{sheet.title}" row {number}', texts


def _sheet_rows(source: Source, book: Any, formulas: Any) -> Iterator[Row]:
    path, wanted = source.path, source.wanted
    headers = {}
    for sheet in book.worksheets:
        if sheet.sheet_state != "visible":
            continue
        if top := list(itertools.islice(_lines(path, sheet, formulas), TOP_LINES)):
            headers[sheet] = top[header_at(top, wanted)]
    matches = {sheet: columns_found(header[1], wanted) for sheet, header in headers.items()}
    best = [sheet for sheet in matches if matches[sheet] == max(matches.values())]
    if len(best) > 1 and matches[best[0]] == len(set(wanted)):
        raise InputError(
            f'{path}: the tasks could be on sheet "{best[0].title}" or "{best[1].title}". Keep one '
            "in the file, or hide the others."
        )
    for sheet in best[:1]:
        lines = itertools.dropwhile(headers[sheet].__ne__, _lines(path, sheet, formulas))
        header = next(lines)
        # A note beside the table is no sign of a misread row, as it would be in a CSV.
        inside = ((place, cells[: len(header[1])]) for place, cells in lines)
        yield from rows_under(header, (line for line in inside if any(map(is_filled, line[1]))))


def _noting_formats(source: Source, rows: Iterator[Row]) -> Iterator[Row]:
    """Yield the rows, and note each wanted column that shows other numbers than are read."""
    wanted, noted = set(map(column_key, source.wanted)), set()
    for row in rows:
        for name, cell in row.values.items():
            if not isinstance(cell, StoredNumber):
                continue
            row.values[name] = str(cell)
            if name not in noted and (not wanted or column_key(name) in wanted):
                noted.add(name)
                source.notes.append(
                    f'Column "{name}" shows its numbers {cell.shown}, and they were read as they '
                    f"are stored, such as {cell} in {row.place}. If you mean what is shown, save "
                    "the sheet as CSV."
                )
        yield row


def _memory_to_parse(packed: zipfile.ZipFile) -> int:
    """Estimate the bytes for what openpyxl holds whole: shared strings, styles and one row."""
    strings = longest = 0
    for entry in packed.infolist():
        if entry.filename.endswith("Strings.xml"):
            strings += entry.file_size
        elif entry.filename.endswith("styles.xml"):
            longest = max(longest, entry.file_size)
        elif "worksheets/" in entry.filename:
            with packed.open(entry) as sheet:
                stretch = 0
                while chunk := sheet.read(_CHUNK):
                    stretch = len(chunk) + (0 if b"row>" in chunk else stretch)
                    longest = max(longest, stretch)
    return strings * _MEMORY_PER_STRING_BYTE + longest * _MEMORY_PER_XML_BYTE


def workbook_rows(source: Source) -> Rows:
    from openpyxl import load_workbook

    path = source.path
    check_file(path)
    try:
        with zipfile.ZipFile(path) as packed:
            check_file(path, sum(entry.file_size for entry in packed.infolist()))
            source.reserve(_memory_to_parse(packed))
        # openpyxl warns of each style and extension that it drops.
        with (
            warnings.catch_warnings(action="ignore"),
            closing(load_workbook(path, read_only=True, data_only=True)) as book,
            closing(load_workbook(path, read_only=True)) as formulas,
        ):
            yield from _noting_formats(source, _sheet_rows(source, book, formulas))
    except (InputError, MemoryError):
        raise
    except Exception as error:  # the zip, XML and openpyxl layers each raise their own
        raise InputError(
            f"{path} cannot be read as a workbook ({str(error)[:200]}). Save it again as .xlsx, "
            "with no password."
        ) from error
