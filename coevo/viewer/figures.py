"""Builds the charts as Plotly figures. The page fills in each `--colour` from its theme.

Plotly interprets HTML tags in the text that it draws, so stored text goes only in `customdata`. The
page shows that as plain text in a tooltip. It holds a heading, a line of text and a link's address.
"""

from typing import Any, NamedTuple

from archive.records import Attempt, Spend
from archive.store import leader
from coevo.inspection.family import Member
from coevo.text import dev_score, one_line, points
from coevo.viewer.crowds import CROWD, SCALE, Figure, lighten
from coevo.viewer.layout import lay_out

Place = tuple[int, int]
UNITS = {"episodes": "Episodes", "tokens": "Tokens", "usd": "Dollars", "seconds": "Minutes"}
_SCORE_AXIS: Figure = {"title": {"text": "Dev score"}, "tickformat": ".0%"}
_COLOUR_BAR = {"tickformat": ".0%", "thickness": 10, "len": 0.7, "outlinewidth": 0}
_SYMBOLS = {
    "seed": "square",
    "base": "square",
    "sft": "triangle-up",
    "adapt": "triangle-up",
    "select": "hexagon",
    "rl": "triangle-up",
    "merge": "diamond",
    "crossover": "diamond",
    "join": "diamond",
}
# Labels would overlap in a larger tree. In a bushier one, only the path to the best has them.
_MOST_LABELLED, _MOST_ROWS_LABELLED = 40, 9


class Point(NamedTuple):
    """A point places an attempt on a chart, whose y axis is the dev score."""

    x: float
    attempt: Attempt


def _tip(attempt: Attempt) -> list[str]:
    gain = "" if attempt.dev_gain is None else f" ({points(attempt.dev_gain)})"
    heading = f"{attempt.id} · {attempt.operator} · {dev_score(attempt)}{gain}"
    return [heading, one_line(attempt.hypothesis, 160), f"/attempts/{attempt.id}"]


def _places(shown: list[Point]) -> Figure:
    return {"x": [point.x for point in shown], "y": [point.attempt.dev_score for point in shown]}


def _dots(name: str, shown: list[Point], **marker: Any) -> Figure:
    tips = [_tip(point.attempt) for point in shown]
    return {"name": name, "mode": "markers", "marker": marker, "customdata": tips} | _places(shown)


def _steps(shown: list[Point]) -> Figure:
    line = {"shape": "hv", "color": "--accent", "width": 2}
    trace = {"mode": "lines", "line": line, "hoverinfo": "skip", "showlegend": False}
    return trace | _places(shown)


def _scatter(shown: list[Point], line: Figure, x_title: str) -> Figure:
    best = leader([point.attempt for point in shown])
    size = 9 if len(shown) < 300 else 5
    estimated = [point for point in shown if not point.attempt.complete]
    complete = [point for point in shown if point.attempt.complete and point.attempt != best]
    winner = [point for point in shown if point.attempt == best]
    traces = [
        line,
        _dots("estimated", estimated, color="--faint", symbol="circle-open", size=size),
        _dots("all of dev", complete, color="--accent", size=size + 1),
        _dots("best", winner, color="--path", symbol="star", size=17),
    ]
    axis = {"title": {"text": x_title}, "rangemode": "tozero"}
    # Plotly would spread a single score over 200 points.
    is_flat = len({point.attempt.dev_score for point in shown}) < 2
    scores = _SCORE_AXIS | ({"range": [-0.05, 1.05]} if is_flat else {})
    return lighten({"data": traces, "layout": {"xaxis": axis, "yaxis": scores}})


def pareto_front(shown: list[Point]) -> list[Point]:
    """Return the points that ran all of dev and score higher than every cheaper one that did."""
    kept: list[Point] = []
    for point in sorted(shown, key=lambda point: (point.x, -(point.attempt.dev_score or 0))):
        score = point.attempt.dev_score or 0.0
        if point.attempt.contends and (not kept or score > (kept[-1].attempt.dev_score or 0.0)):
            kept.append(point)
    return kept


def by_cost(
    attempts: list[Attempt], costs: dict[str, Spend], unit: str
) -> tuple[list[Point], list[Point]]:
    """Place each scored attempt by what the run had spent by then, and trace the best so far.

    Running the rest of dev for the leading candidates is billed as one sum, "confirming", which is
    shared evenly among them here.
    """
    scale = 60 if unit == "seconds" else 1
    total = getattr(costs.get("setup", Spend()), unit)
    confirming = getattr(costs.get("confirming", Spend()), unit)
    confirmed = {attempt.id for attempt in attempts if attempt.complete and attempt.parents}
    shown = []
    for attempt in attempts:
        total += getattr(attempt.spent, unit)
        total += confirming / len(confirmed) if attempt.id in confirmed else 0
        if attempt.dev_score is not None and attempt.outcome != "unfinished":
            shown.append(Point(total / scale, attempt))
    line = pareto_front(shown)
    line += [Point(total / scale, point.attempt) for point in line[-1:]]
    return shown, line


def score_against_cost(attempts: list[Attempt], costs: dict[str, Spend], unit: str) -> Figure:
    shown, line = by_cost(attempts, costs, unit)
    return _scatter(shown, _steps(line), f"{UNITS[unit]} spent")


def by_tokens(attempts: list[Attempt]) -> list[Point]:
    """Place each scored attempt by its tokens per task."""
    return [
        Point(attempt.tokens_per_task, attempt)
        for attempt in attempts
        if attempt.dev_score is not None and attempt.tokens_per_task is not None
    ]


def front(attempts: list[Attempt]) -> Figure:
    """Plot dev score against tokens per task, with the Pareto front as a line."""
    shown = by_tokens(attempts)
    return _scatter(shown, _steps(pareto_front(shown)), "Tokens per task")


def loss_curve(losses: list[float]) -> Figure:
    steps = list(range(1, len(losses) + 1))
    tips = [[f"Step {step}", f"loss {loss:.4f}", ""] for step, loss in enumerate(losses, 1)]
    trace = {"x": steps, "y": losses, "customdata": tips, "line": {"color": "--accent"}}
    axes = {"xaxis": {"title": {"text": "Step"}}, "yaxis": {"title": {"text": "Loss"}}}
    return {"data": [trace | {"mode": "lines+markers"}], "layout": axes | {"showlegend": False}}


def _edges(pairs: list[tuple[Place, Place]], name: str, **line: Any) -> Figure:
    """Draw edges. One that skips a generation is curved, to miss the nodes in between."""
    x: list[float | None] = []
    y: list[float | None] = []
    for (x0, y0), (x1, y1) in pairs:
        x.append(x0)
        y.append(y0)
        if x1 - x0 > 1:
            x.append((x0 + x1) / 2)
            y.append((y0 + y1) / 2 + (0.45 if y0 + y1 > 0 else -0.45))
        x += [x1, None]
        y += [y1, None]
    line |= {"shape": "spline"}
    return {"x": x, "y": y, "name": name, "mode": "lines", "line": line, "hoverinfo": "skip"}


def address(member: Member, kind: str) -> str:
    """Return the address of the member's page."""
    return f"/checkpoints/{member.id}" if kind == "checkpoints" else f"/attempts/{member.attempt}"


def _is_roomy(places: dict[str, Place]) -> bool:
    rows = [row for _, row in places.values()] or [0]
    return len(places) <= _MOST_LABELLED and max(rows) - min(rows) < _MOST_ROWS_LABELLED


def _nodes(
    members: list[Member], places: dict[str, Place], kind: str, name: str, **marker: Any
) -> Figure:
    tips = [
        [
            " · ".join(
                filter(None, [member.id[:8], member.operator, dev_score(member), member.outcome])
            ),
            one_line(member.hypothesis, 160),
            address(member, kind),
        ]
        for member in members
    ]
    trace = {"name": name, "mode": "markers", "marker": marker, "customdata": tips}
    if len(places) <= _MOST_LABELLED:
        is_roomy = _is_roomy(places)
        labels = [
            dev_score(one) if one.dev_score is not None and (is_roomy or one.leads_to_best) else ""
            for one in members
        ]
        trace |= {"mode": "markers+text", "text": labels, "textposition": "top center"}
    return trace | {
        "x": [places[member.id][0] for member in members],
        "y": [places[member.id][1] for member in members],
    }


def family_tree(members: list[Member], kind: str) -> Figure:
    places = lay_out(members)
    path, plain, joined = (list[tuple[Place, Place]]() for _ in range(3))
    for member in members:
        for order, parent in enumerate(key for key in member.parents if key in places):
            if member.leads_to_best:
                edges = path
            elif order == 0:
                edges = plain
            else:
                edges = joined
            edges.append((places[parent], places[member.id]))
    size = 20 if _is_roomy(places) else 12 if len(members) < CROWD else 6
    scores = [member.dev_score for member in members if member.dev_score is not None] or [0.0]

    def scored(group: list[Member], size: int, bar: bool) -> Figure:
        marker = {
            "color": [member.dev_score for member in group],
            "colorscale": [[n / (len(SCALE) - 1), colour] for n, colour in enumerate(SCALE)],
            "cmin": min(scores),
            "cmax": max(scores),
            "symbol": [
                "star" if member.best else _SYMBOLS.get(member.operator, "circle")
                for member in group
            ],
            "line": {"width": int(size > 6), "color": "--faint"},
        } | ({"colorbar": _COLOUR_BAR} if bar else {})
        return _nodes(group, places, kind, "scored", size=size, **marker) | {"showlegend": False}

    others = [member for member in members if member.dev_score is not None and not member.best]
    failed = [member for member in members if member.dev_score is None]
    traces = [
        _edges(plain, "parent", color="--rule-strong", width=1),
        _edges(joined, "second parent", color="--faint", width=1, dash="dot"),
        _edges(path, "leads to the best", color="--path", width=3),
        _nodes(failed, places, kind, "no score", color="--bad", symbol="x", size=0.7 * size),
        scored(others, size, bar=True),
        scored([member for member in members if member.best], size + 8, bar=False),
    ]
    columns, rows = ([place[axis] for place in places.values()] or [0] for axis in (0, 1))
    x_axis = {"title": {"text": "Generation"}, "showgrid": False, "zeroline": False}
    room = max(0.5, max(columns) / 80)
    x_axis |= {"range": [-room, max(columns) + room]} | ({"dtick": 1} if max(columns) < 12 else {})
    y_axis = {"visible": False, "range": [min(rows) - 1, max(rows) + 1]}
    return lighten(
        {"data": traces, "layout": {"xaxis": x_axis, "yaxis": y_axis, "margin": {"l": 8}}}
    )
