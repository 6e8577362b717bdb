"""Finds the header in a grid of cells, below any title, and makes rows of what follows it."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from archive.errors import InputError
from evaluators.rows.paths import splits_of
from evaluators.rows.row import Row, Unreadable, column_key

Line = tuple[str, list[Any]]  # its place, and its cells as text or Unreadable
TOP_LINES = 30  # The header is looked for in this many lines.


def is_filled(cell: Any) -> bool:
    return not isinstance(cell, str) or bool(cell.strip())


def _names(cells: list[Any]) -> set[str]:
    return {column_key(cell) for cell in cells if isinstance(cell, str)} - {""}


def columns_found(cells: list[Any], wanted: Sequence[str]) -> int:
    """Count the wanted columns that the cells name. A path counts if its column is there."""
    names = _names(cells)
    keys = set(map(column_key, wanted))
    return sum(any(name in names for name, _ in splits_of(key)) for key in keys)


def header_at(top: list[Line], wanted: Sequence[str]) -> int:
    """Return the index of the header: the first line with the most wanted columns.

    If no line has any, it is the first line that is too wide to be a title.
    """
    matches = [columns_found(cells, wanted) for _, cells in top]
    if max(matches):
        return matches.index(max(matches))
    widths = [sum(map(is_filled, cells)) for _, cells in top]
    usual = Counter(widths).most_common(1)[0][0]
    return next(index for index, width in enumerate(widths) if width >= min(usual, 2))


def rows_under(header: Line, lines: Iterable[Line]) -> Iterator[Row]:
    names = [cell if isinstance(cell, str) else "" for cell in header[1]]
    duplicates = {
        name: Unreadable(f'two columns are named "{name}". Rename one.')
        for name, count in Counter(names).items()
        if count > 1 and name.strip()
    }
    for place, cells in lines:
        if any(map(is_filled, cells[len(names) :])):
            raise InputError(
                f"{place}: {len(cells)} values under a header of {len(names)}. Quote values that "
                "hold the separator, and give every column a name."
            )
        if cells == header[1]:
            raise InputError(f"{place}: the header again, as where files were joined. Remove it.")
        yield Row(place, dict(zip(names, cells + [""] * len(names), strict=False)) | duplicates)
