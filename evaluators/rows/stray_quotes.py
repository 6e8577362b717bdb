"""Tells a cell of several lines from rows that two stray quotes have joined into one."""

from collections.abc import Iterator

from archive.errors import InputError
from evaluators.rows.grid import Line

_FITTING_SHARE = 0.8  # of a joined row's lines, since a few may be ragged
_REMEMBERED = 10_000  # values, which is enough to know the labels


class QuoteError(InputError):
    """Signals that a file's quotes do not enclose its cells."""

    def __init__(self, place: str, problem: str) -> None:
        super().__init__(
            f'{place}: {problem}. Close the quote, and write "" for a quote inside one.'
        )
        self.place = place


def _as_rows(cells: list[str], delimiter: str, width: int) -> list[list[str]]:
    """Return the rows that a record of several lines would be without quotes, if they fit."""
    # The text holds no NUL, so one can stand for each border between cells.
    joined = "\0".join(cell.replace(delimiter, "\0") if "\n" in cell else cell for cell in cells)
    rows = [line.split("\0") for line in joined.split("\n") if line.strip()]

    def fits(row: list[str]) -> bool:
        is_prose = delimiter != "\t" and any(cell.startswith(" ") for cell in row[1:])
        return len(row) == width and sum(map(bool, row)) > 1 and not is_prose

    fitting = sum(map(fits, rows))
    return rows if fitting > 1 and fitting >= _FITTING_SHARE * len(rows) else []


def check_quotes(lines: Iterator[Line], delimiter: str) -> list[str]:
    """Raise QuoteError if quotes have joined rows, and return a note if they may have.

    The lines start with the header. A record is suspect if its lines each have the header's width.
    That can be chance, above all with two columns and a comma, so it takes more to be sure.
    """
    _, header = next(lines, ("", []))
    suspects: list[tuple[str, list[list[str]]]] = []
    known: set[tuple[int, str]] = set()
    has_real_line_breaks = False
    for place, cells in lines:
        if not any("\n" in cell for cell in cells):
            if len(known) < _REMEMBERED:
                known.update(enumerate(cells))
        elif not (rows := _as_rows(cells, delimiter, len(header))):
            has_real_line_breaks = True
        elif len(suspects) < _REMEMBERED:
            suspects.append((place, rows))
    for place, rows in suspects:
        # The last cell of the first line, and the first of the last, are always inside the quotes.
        enclosed = ((len(header) - 1, rows[0][-1]), (0, rows[-1][0]))
        holds_a_label = any(cell in known and any(map(str.isalpha, cell[1])) for cell in enclosed)
        too_regular = not has_real_line_breaks and (delimiter == "\t" or len(rows) > 2)
        if holds_a_label or too_regular:
            raise QuoteError(
                place, f"a stray quote opens here, and joins {len(rows):,} rows into one"
            )
    return [
        f"{place}: a pair of quotes makes one row of {len(rows):,} lines that could each be a row. "
        "If they are, remove the quotes."
        for place, rows in suspects[:1]
    ]
