"""Writes to standard output, with colour only for a terminal that wants it."""

import contextlib
import json
import os
import shutil
import sys
from collections.abc import Callable, Sequence

import typer

from archive.errors import InputError
from coevo.report_views import public_fields
from coevo.text import one_line, printable
from model_ops.process.streams import TolerantStream

Colouring = Callable[[str], str | None]  # a line's colour
_PIPE_WIDTH, _LEAST_NOTE = 200, 30


class OutputLost(InputError):
    """Standard output could not take all that was written, as when it goes to a full disk."""


def width() -> int:
    return shutil.get_terminal_size((_PIPE_WIDTH, 0)).columns


def _wants_colour() -> bool:
    return (
        sys.stdout.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    )


def write(text: str) -> None:
    """Print a line. A reader may leave early, as `head` does, but a full disk is an error."""
    print(text, flush=True)
    if isinstance(sys.stdout, TolerantStream) and (error := sys.stdout.lost_output):
        raise OutputLost(f"Standard output cannot be written: {error.strerror}. Send it elsewhere.")


def write_file(text: str) -> None:
    """Print a file's contents exactly. A terminal is not sent their control characters."""
    if sys.stdout.isatty():
        text = printable(text)
    else:
        sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
    write(text.removesuffix("\n"))


def announce(text: str) -> None:
    """Say what a command has done. The command still succeeds if this cannot be printed."""
    with contextlib.suppress(OutputLost):
        show(text)


def show(text: str, colouring: Colouring | None = None) -> None:
    """Print text without its control characters, and in colour if the terminal wants that."""
    lines = printable(text).split("\n")
    if colouring and _wants_colour():
        for index, line in enumerate(lines):
            if colour := colouring(line):
                lines[index] = typer.style(line, fg=colour)
    write("\n".join(lines))


def show_json(value: object) -> None:
    write(json.dumps(value, indent=2, default=public_fields))


def by_prefix(**prefixes: str | tuple[str, ...]) -> Colouring:
    """Colour lines by how they start. Each keyword is the name of a colour."""

    def colour_of(line: str) -> str | None:
        return next((name for name, start in prefixes.items() if line.startswith(start)), None)

    return colour_of


def with_note(start: str, note: str) -> str:
    """Append a note, shortened to fit the rest of the line."""
    return (start + one_line(note, max(width() - len(start), _LEAST_NOTE))).rstrip()


def table(rows: Sequence[Sequence[str]], figures: range) -> str:
    """Lay out a table. The columns in `figures` are right-aligned, and the last is cut to fit."""
    widths = [max(map(len, column)) for column in list(zip(*rows, strict=True))[:-1]]
    lines = []
    for row in rows:
        cells = [
            row[column].rjust(size) if column in figures else row[column].ljust(size)
            for column, size in enumerate(widths)
        ]
        lines.append(with_note(" ".join(cells) + "  ", row[-1]))
    return "\n".join(lines)
