"""Reads CSV and TSV files."""

import contextlib
import csv
import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from archive.errors import InputError
from evaluators.rows.grid import TOP_LINES, Line, columns_found, header_at, is_filled, rows_under
from evaluators.rows.limits import LONGEST_ROW, too_long
from evaluators.rows.packed import format_suffix
from evaluators.rows.row import Rows
from evaluators.rows.source import Source
from evaluators.rows.stray_quotes import QuoteError, check_quotes
from evaluators.rows.text import source_text

_DELIMITERS = ",;\t|"
_DECLARED = re.compile(r'"?sep=(.)"?[,;\t]*$', re.IGNORECASE | re.MULTILINE)  # Excel's first line
_LINE = re.compile(r".*\n|.+")
_MEMORY_PER_CELL = 20  # bytes, before a line's cells can be counted


def _physical_lines(path: Path, text: str) -> Iterator[str]:
    for number, line in enumerate(_LINE.finditer(text), start=1):
        if line.end() - line.start() > 2 * LONGEST_ROW:  # Quoting can double a row's length.
            raise too_long(f"{path} line {number}")
        yield line[0]


def _lines(path: Path, text: str, delimiter: str, quoted: bool = True) -> Iterator[Line]:
    csv.field_size_limit(LONGEST_ROW)
    reader = csv.reader(
        _physical_lines(path, text),
        delimiter=delimiter,
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
        strict=True,
        skipinitialspace=True,
    )
    number = 1
    try:
        for cells in reader:
            if any(map(is_filled, cells)):
                yield f"{path} line {number}", cells
            number = reader.line_num + 1
    except csv.Error as error:
        if "field limit" in str(error):
            raise too_long(f"{path} line {number}") from error
        raise QuoteError(f"{path} line {number}", f"broken quoting ({error})") from error


def _fit(lines: Iterator[Line], wanted: Sequence[str]) -> tuple[int, int]:
    """Rate a delimiter by the wanted columns it finds, then by the lines that fit the header."""
    top: list[Line] = []
    with contextlib.suppress(InputError):  # under the wrong delimiter, quotes are in odd places
        top.extend(itertools.islice(lines, TOP_LINES))
    if not top:
        return 0, 0
    header = top[header_at(top, wanted)][1]
    return columns_found(header, wanted), sum(len(cells) == len(header) > 1 for _, cells in top)


def _from_header(lines: Iterator[Line], wanted: Sequence[str]) -> Iterator[Line]:
    """Yield the header, and the lines below it."""
    if top := list(itertools.islice(lines, TOP_LINES)):
        yield from top[header_at(top, wanted) :]
        yield from lines


def _is_quoted(source: Source, text: str, delimiter: str) -> bool:
    """Return whether quotes enclose cells. In many TSV files they are just characters."""
    try:
        lines = _lines(source.path, text, delimiter)
        source.notes.extend(check_quotes(_from_header(lines, source.wanted), delimiter))
    except QuoteError as error:
        if delimiter != "\t":
            raise
        lines = _from_header(_lines(source.path, text, delimiter, quoted=False), source.wanted)
        widths = {len(cells) for _, cells in lines}
        if len(widths) > 1 or widths == {1}:
            raise
        source.notes.append(
            f"{error.place} has a quote that does not enclose a cell, so each line of the file "
            "was read as one row, with its quotes as part of the text."
        )
        return False
    return True


def delimited_rows(source: Source) -> Rows:
    path, text = source_text(source)
    if declared := _DECLARED.match(text):
        text, delimiter = text[declared.end() :], declared[1]
    else:
        start = text[:LONGEST_ROW]
        choices = "\t" + _DELIMITERS if format_suffix(path) == ".tsv" else _DELIMITERS
        delimiter = max(choices, key=lambda c: _fit(_lines(path, start, c), source.wanted))
    source.reserve(_MEMORY_PER_CELL * text.count(delimiter))
    quoted = '"' not in text or _is_quoted(source, text, delimiter)
    lines = _from_header(_lines(path, text, delimiter, quoted), source.wanted)
    if header := next(lines, None):
        yield from rows_under(header, lines)
