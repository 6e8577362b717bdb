"""Reads Excel workbooks. A cell is read as the text that it shows."""

import datetime
import itertools
import re
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import closing
from decimal import ROUND_HALF_UP, Decimal
from pathlib import Path
from typing import Any

from archive.errors import InputError
from evaluators.rows.grid import TOP_LINES, Line, columns_found, header_at, is_filled, rows_under
from evaluators.rows.limits import check_file
from evaluators.rows.row import Row, Unreadable

_PADDED = re.compile(r"(0+)(?:\.(0+))?")  # as for 007 and 1.10


def _number(value: float, style: str) -> str | Unreadable:
    exact = Decimal(f"{value:.15g}")  # all that Excel keeps
    if style.casefold() in ("general", "@"):
        return f"{exact:f}"
    if padded := _PADDED.fullmatch(style):
        shown = exact.quantize(Decimal(f"1e-{len(padded[2] or '')}"), ROUND_HALF_UP)
        if shown == exact:
            return f"{shown:0{len(style) + (shown < 0)}f}"
    return Unreadable(
        f"it holds {exact:f} but is shown in the format {style}, so either could be meant. Format "
        "the column as General, or as text."
    )


def _text(cell: Any, as_typed: Any) -> str | Unreadable:
    value = cell.value
    if value is None and cell.data_type == "n" and as_typed.data_type == "f":
        return Unreadable("its formula has no saved value. Open the file and save it again.")
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float):
        return _number(value, cell.number_format)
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


def _sheet_rows(path: Path, book: Any, formulas: Any, wanted: Sequence[str]) -> Iterator[Row]:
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


def workbook_rows(path: Path, wanted: Sequence[str]) -> Iterator[Row]:
    from openpyxl import load_workbook

    check_file(path)
    try:
        with zipfile.ZipFile(path) as packed:
            check_file(path, sum(entry.file_size for entry in packed.infolist()))
        # openpyxl warns of each style and extension that it drops.
        with (
            warnings.catch_warnings(action="ignore"),
            closing(load_workbook(path, read_only=True, data_only=True)) as book,
            closing(load_workbook(path, read_only=True)) as formulas,
        ):
            rows = list(_sheet_rows(path, book, formulas, wanted))
    except InputError:
        raise
    except Exception as error:  # the zip, XML and openpyxl layers each raise their own
        raise InputError(
            f"{path} cannot be read as a workbook ({str(error)[:200]}). Save it again as .xlsx, "
            "with no password."
        ) from error
    yield from rows
