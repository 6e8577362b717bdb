"""Renders the report as one small HTML file, which has no scripts and can be sent to someone."""

import math
from typing import NamedTuple

from markupsafe import Markup

from coevo.inspection.reader import Reader
from coevo.viewer import code, figures, pages
from coevo.viewer.paging import Values
from coevo.viewer.rendering import STATIC, render

# With these limits, the file stays under 1 MB however large the run is.
_CODE_BYTES, _MARKUP_BYTES_A_SPAN = 300_000, 40
_DOT_GRID = (60, 30)  # Dots of one kind that share a cell of this grid are drawn as one.
_MOST_WARNINGS = 20


class Dot(NamedTuple):
    """A dot is placed in percent of the chart's width and height, from its top left."""

    kind: str
    x: float
    y: float


def _round_ceiling(value: float) -> float:
    """Return a number of at least this value, whose quarters are round too."""
    unit = 10 ** math.floor(math.log10(max(value, 4) / 4))
    return 4 * unit * math.ceil(max(value, 4) / (4 * unit))


def _chart(run: Reader, values: Values) -> Values:
    """Place the chart of score against cost, for the template to draw as SVG."""
    points, line = figures.by_cost(run.attempts(), values["report"].costs, values["unit"])
    width = _round_ceiling(max((point.x for point in points + line), default=0))
    best, columns, rows = values["report"].best, *_DOT_GRID

    def dot(point: figures.Point) -> Dot:
        attempt = point.attempt
        kind = "complete" if attempt.complete else "estimated"
        x, y = 100 * point.x / width, 100 - 100 * (attempt.dev_score or 0.0)
        return Dot("best" if best and attempt.id == best.id else kind, round(x, 1), round(y, 1))

    cells = {
        (one.kind, round(one.x * columns / 100), round(one.y * rows / 100)): one
        for one in map(dot, points)
    }
    dots = sorted(cells.values(), key=lambda one: one.kind == "best")  # so that it is on top
    return {"dots": dots, "line": list(dict.fromkeys(map(dot, line))), "width": width}


def _size(change: code.FileChange) -> int:
    texts = [text for line in change.lines for _, text in line.spans]
    markup = _MARKUP_BYTES_A_SPAN * (len(texts) + 2 * len(change.lines) + 10)
    return markup + len(Markup.escape("".join(texts) + change.name).encode())


def _changes(run: Reader) -> Values:
    """Return the changed files that fit in the report, and the number that do not."""
    changes = code.changes(run.harness("baseline"), run.harness("best"))
    shown, room = [], _CODE_BYTES
    for change in changes:
        if (size := _size(change)) <= room:
            shown.append(change)
            room -= size
    return {"changes": shown, "files_left_out": len(changes) - len(shown)}


def report_html(run: Reader) -> str:
    values: Values = pages.overview(run) | {
        "root": "",
        "run_name": run.path.resolve().name,
        "alone": True,
        "running": False,
        "style": Markup((STATIC / "style.css").read_text(encoding="utf-8")),
        # A train task, because the file may be sent to anyone, or read by a later run's proposer.
        "example": next(iter(run.log.tasks("train")), None),
        "most_warnings": _MOST_WARNINGS,
    }
    # The overview can do without a report, but this file cannot. `run.report` then says why.
    report = values["report"] or run.report()
    values["chart"] = _chart(run, values)
    if report.best and report.baseline:
        values |= _changes(run)
    return render(run, "report", values)
