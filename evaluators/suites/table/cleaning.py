"""Leaves out the rows of a table that are not tasks, and gives each label one spelling."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from archive.errors import InputError
from evaluators.rows.row import Row, is_blank
from evaluators.suites.table.label_variants import spellings, visible
from evaluators.suites.table.spreadsheet_rows import is_error, total_rows

_LISTED = 8
_PLACE = re.compile(r"(.*) (line|row|item) (\d+)", re.DOTALL)


@dataclass(frozen=True)
class Cleaned:
    """Holds the rows that are tasks, in their order, and at most one note on how they were read."""

    rows: list[Row]
    notes: list[str]


def require_columns(rows: Sequence[Row], columns: Sequence[str]) -> None:
    """Raise InputError for a column that is in no row."""
    for column in columns:
        if rows and not any(row.has(column) for row in rows):
            rows[0].value(column)  # It raises an error that lists the columns there are.


def clean_rows(
    rows: list[Row], inputs: Sequence[str], target: str | None, *, merge_labels: bool
) -> Cleaned:
    """Leave out total rows and rows without an input or a target, and merge variants of labels.

    Raise InputError if a column is in no row, or if most rows would be left out.
    """
    require_columns(rows, [*inputs, *filter(None, [target])])
    totals = total_rows(rows, inputs, target)
    kept: list[Row] = []
    left_out: dict[str, list[str]] = defaultdict(list)
    for index, row in enumerate(rows):
        reason = "with a total" if index in totals else _reason_to_leave_out(row, inputs, target)
        if reason:
            left_out[reason].append(row.place)
        else:
            kept.append(row)
    sentences = [note for row in rows for note in row.notes]
    if left_out:
        count = f"{len(rows) - len(kept):,} of {len(rows):,} rows"
        causes = "; ".join(
            f"{len(places):,} {reason} ({_abbreviated(places)})"
            for reason, places in left_out.items()
        )
        if len(kept) * 2 < len(rows):
            raise InputError(
                f"{count} cannot be used: {causes}. Check that these are the right columns. If "
                "they are, fill in those rows or remove them."
            )
        sentences.append(f"Left out {count}: {causes}.")
    if merge_labels and target:
        kept, merged = _with_merged_labels(kept, target)
        sentences += merged
    return Cleaned(kept, [" ".join(sentences)] if sentences else [])


def _cell(row: Row, column: str) -> Any:
    return row.value(column) if row.has(column) else None


def _is_empty(value: Any) -> bool:
    if isinstance(value, str) and not value.strip()[:1].isalnum():
        value = visible(value)
    return is_blank(value)


def _reason_to_leave_out(row: Row, inputs: Sequence[str], target: str | None) -> str | None:
    if target:
        answer = _cell(row, target)
        if _is_empty(answer) or answer == "NaN":  # as programs write a missing number in a CSV
            return f'with no value in column "{target}"'
        if is_error(answer):
            return f'with the spreadsheet error {answer.strip()} in column "{target}"'
    cells = [_cell(row, column) for column in inputs]
    if cells and all(_is_empty(cell) or is_error(cell) for cell in cells):
        problem = "a spreadsheet error" if any(map(is_error, cells)) else "no value"
        names = ", ".join(f'"{column}"' for column in inputs)
        return f"with {problem} in {'columns' if len(inputs) > 1 else 'column'} {names}"
    return None


def _abbreviated(places: list[str]) -> str:
    """Return places in a short form, such as `a.csv lines 4, 9-12 and 30 more`."""
    runs: list[tuple[str, str, list[int]]] = []
    shown = 0
    for place in places:
        parts = _PLACE.fullmatch(place)
        file, unit, number = (parts[1], parts[2], int(parts[3])) if parts else (place, "", 0)
        if runs and runs[-1][:2] == (file, unit) and runs[-1][2][-1] == number - 1:
            runs[-1][2].append(number)
        elif len(runs) == _LISTED:
            break
        else:
            runs.append((file, unit, [number]))
        shown += 1
    by_file: dict[tuple[str, str], list[str]] = defaultdict(list)
    for file, unit, numbers in runs:
        span = f"{numbers[0]}-{numbers[-1]}" if len(numbers) > 1 else str(numbers[0])
        by_file[file, unit].append(span)
    texts = []
    for (file, unit), spans in by_file.items():
        listed = ", ".join(spans)
        plural = "" if listed.isdigit() else "s"
        texts.append(f"{file} {unit}{plural} {listed}" if unit else file)
    more = f" and {len(places) - shown:,} more" if shown < len(places) else ""
    return ", ".join(texts) + more


def _with_merged_labels(rows: list[Row], target: str) -> tuple[list[Row], list[str]]:
    """Return the rows with one spelling for each label, and sentences on what was merged."""
    if not rows or any(isinstance(row.value(target), list | dict) for row in rows):
        return rows, []
    labels = [row.text(target) for row in rows]
    found = spellings(labels)
    merged = [
        row.with_value(target, found.usual[label]) if label in found.usual else row
        for row, label in zip(rows, labels, strict=True)
    ]
    variants: dict[str, list[str]] = defaultdict(list)
    for label, count in Counter(filter(found.usual.__contains__, labels)).most_common():
        variants[found.usual[label]].append(f"{_quoted(label)} ({count:,})")
    merges = [f"{', '.join(listed)} as {_quoted(label)}" for label, listed in variants.items()]
    apart = [" and ".join(map(_quoted, group)) for group in found.kept_apart]
    lists = {
        f'Merged the variants of labels in column "{target}"': merges,
        "Kept apart as symbols, although only their case differs": apart,
    }
    return merged, [f"{start}: {_first_few(items)}." for start, items in lists.items() if items]


def _first_few(items: list[str]) -> str:
    more = f"; and {len(items) - _LISTED} more" if len(items) > _LISTED else ""
    return "; ".join(items[:_LISTED]) + more


def _quoted(label: str) -> str:
    """Return a label in quotes, with any invisible character written as an escape."""
    return '"' + "".join(c if c.isprintable() else ascii(c)[1:-1] for c in label) + '"'
