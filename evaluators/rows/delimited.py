"""Reads CSV and TSV files."""

import contextlib
import csv
import io
import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from archive.errors import InputError
from evaluators.rows.grid import TOP_LINES, Line, columns_found, header_at, is_filled, rows_under
from evaluators.rows.limits import LONGEST_ROW, too_long
from evaluators.rows.row import Row
from evaluators.rows.text import read_text

_DELIMITERS = ",;\t|"
_DECLARED = re.compile(r'"?sep=(.)"?[,;\t]*$', re.IGNORECASE | re.MULTILINE)  # Excel's first line


def _lines(path: Path, text: str, delimiter: str) -> Iterator[Line]:
    csv.field_size_limit(LONGEST_ROW)
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, strict=True, skipinitialspace=True)
    number = 1
    try:
        for cells in reader:
            if any(map(is_filled, cells)):
                yield f"{path} line {number}", cells
            number = reader.line_num + 1
    except csv.Error as error:
        if "field limit" in str(error):
            raise too_long(f"{path} line {number}") from error
        raise InputError(
            f'{path} line {number}: broken quoting ({error}). Close the quote, and write "" for a '
            "quote inside one."
        ) from error


def _fit(lines: Iterator[Line], wanted: Sequence[str]) -> tuple[int, int]:
    """Rate a delimiter by the wanted columns it finds, then by the lines that fit the header."""
    top: list[Line] = []
    with contextlib.suppress(InputError):  # under the wrong delimiter, quotes are in odd places
        top.extend(itertools.islice(lines, TOP_LINES))
    if not top:
        return 0, 0
    header = top[header_at(top, wanted)][1]
    return columns_found(header, wanted), sum(len(cells) == len(header) > 1 for _, cells in top)


def delimited_rows(path: Path, wanted: Sequence[str]) -> Iterator[Row]:
    text = read_text(path)
    if declared := _DECLARED.match(text):
        text, delimiter = text[declared.end() :], declared[1]
    else:
        start = text[:LONGEST_ROW]
        choices = "\t" + _DELIMITERS if path.suffix.lower() == ".tsv" else _DELIMITERS
        delimiter = max(choices, key=lambda choice: _fit(_lines(path, start, choice), wanted))
    lines = _lines(path, text, delimiter)
    if top := list(itertools.islice(lines, TOP_LINES)):
        index = header_at(top, wanted)
        yield from rows_under(top[index], itertools.chain(top[index + 1 :], lines))
