"""Writes to standard output, with colour only for a terminal that wants it."""

import contextlib
import json
import os
import shutil
import sys
from collections.abc import Callable, Sequence

import typer
from pydantic import BaseModel

from archive.errors import InputError
from coevo.text import one_line, printable
from model_ops.process.streams import TolerantStream

Colouring = Callable[[str], str | None]  # a line's colour
_PIPE_WIDTH, _LEAST_NOTE = 200, 30


class OutputLost(InputError):
    """Standard output has a destination, which did not take all that was written."""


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


def announce(text: str) -> None:
    """Say what a command has done. That has succeeded even if this cannot be printed."""
    with contextlib.suppress(OutputLost):
        show(text)


def show(text: str, colouring: Colouring | None = None) -> None:
    lines = printable(text).split("\n")
    if colouring and _wants_colour():
        lines = [typer.style(line, fg=c) if (c := colouring(line)) else line for line in lines]
    write("\n".join(lines))


def show_json(value: object) -> None:
    write(json.dumps(value, indent=2, default=BaseModel.model_dump))


def by_prefix(**prefixes: str | tuple[str, ...]) -> Colouring:
    return lambda line: next((c for c, start in prefixes.items() if line.startswith(start)), None)


def with_note(start: str, note: str) -> str:
    """The note takes what is left of the line."""
    return (start + one_line(note, max(width() - len(start), _LEAST_NOTE))).rstrip()


def table(rows: Sequence[Sequence[str]], figures: range) -> str:
    """The columns of `figures` align to the right, and the last is a note."""
    widths = [max(map(len, column)) for column in list(zip(*rows, strict=True))[:-1]]
    lines = []
    for row in rows:
        cells = [
            (str.rjust if at in figures else str.ljust)(row[at], w) for at, w in enumerate(widths)
        ]
        lines.append(with_note(" ".join(cells) + "  ", row[-1]))
    return "\n".join(lines)
