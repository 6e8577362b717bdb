"""Speeds up charts with many points, by redrawing each long trace as a few SVG paths.

Plotly makes a DOM element for every marker and edge, which takes seconds once there are thousands.
"""

from collections import defaultdict
from itertools import groupby
from typing import Any

Figure = dict[str, Any]
CROWD = 600  # A trace with this many points is redrawn.
# This is the Viridis scale. Each redrawn dot gets the nearest of these colours.
SCALE = ["#440154", "#472d7b", "#3b528b", "#2c728e", "#21918c"]
SCALE += ["#28ae80", "#5ec962", "#addc30", "#fde725"]


def _shape(steps: list[str], line: dict[str, Any]) -> Figure:
    return {"type": "path", "path": "".join(steps), "line": line, "layer": "between"}


def _edges(trace: Figure) -> Figure:
    """Draw edges as one path. None separates them, and an edge of three points is a curve."""
    steps = []
    places = zip(trace["x"], trace["y"], strict=True)
    for gap, edge in groupby(places, lambda place: place[0] is None):
        if not gap:
            (x0, y0), *middle, (x1, y1) = edge
            bend = "".join(f"Q{x:g},{2 * y - (y0 + y1) / 2:g} " for x, y in middle)
            steps.append(f"M{x0},{y0}{bend or 'L'}{x1},{y1}")
    return _shape(steps, {key: value for key, value in trace["line"].items() if key != "shape"})


def _dots(trace: Figure) -> list[Figure]:
    """Draw dots as one path for each colour. A dot is a line of zero length with round ends."""
    marker, steps = trace["marker"], defaultdict(list)
    colours = [marker["color"]] * len(trace["x"])
    if "colorscale" in marker:
        low, span = marker["cmin"], marker["cmax"] - marker["cmin"] or 1
        colours = [
            SCALE[round((value - low) / span * (len(SCALE) - 1))] for value in marker["color"]
        ]
    for x, y, colour in zip(trace["x"], trace["y"], colours, strict=True):
        steps[colour].append(f"M{x:.4f},{y:.4f}L{x:.4f},{y:.4f}")
    return [
        _shape(path, {"color": colour, "width": marker["size"]}) for colour, path in steps.items()
    ]


def lighten(figure: Figure) -> Figure:
    """Replace the figure's long traces with shapes.

    An empty trace stays for the legend, and an invisible one for the pointer and the keyboard.
    """
    traces, shapes = [], []
    for trace in figure["data"]:
        if len(trace["x"]) < CROWD or ("marker" not in trace and None not in trace["x"]):
            traces.append(trace)
            continue
        legend = {name: value for name, value in trace.items() if name != "customdata"}
        legend |= {"x": [None], "y": [None]}
        if "marker" in trace:
            shapes += _dots(trace)
            legend["marker"] = trace["marker"] | {"symbol": "circle"}
            invisible = {name: trace[name] for name in ("x", "y", "customdata")}
            traces.append(invisible | {"mode": "none", "showlegend": False})
        else:
            shapes.append(_edges(trace))
        traces.append(legend)
    return {"data": traces, "layout": figure["layout"] | {"shapes": shapes}}
