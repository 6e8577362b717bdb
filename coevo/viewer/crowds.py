"""Redraws a figure's long traces as a few shapes.

Plotly makes an element of every marker and edge, which takes seconds once there are thousands.
"""

from collections import defaultdict
from itertools import groupby
from typing import Any

Figure = dict[str, Any]
CROWD = 600  # points in a trace
# Viridis. A crowd's dots are each given the nearest of these.
SCALE = ["#440154", "#472d7b", "#3b528b", "#2c728e", "#21918c"]
SCALE += ["#28ae80", "#5ec962", "#addc30", "#fde725"]


def _shape(steps: list[str], line: dict[str, Any]) -> Figure:
    return {"type": "path", "path": "".join(steps), "line": line, "layer": "between"}


def _edges(trace: Figure) -> Figure:
    """Gaps part the edges. One of three points curves through the second."""
    steps = []
    places = zip(trace["x"], trace["y"], strict=True)
    for gap, edge in groupby(places, lambda place: place[0] is None):
        if not gap:
            (x0, y0), *middle, (x1, y1) = edge
            bend = "".join(f"Q{x:g},{2 * y - (y0 + y1) / 2:g} " for x, y in middle)
            steps.append(f"M{x0},{y0}{bend or 'L'}{x1},{y1}")
    return _shape(steps, {key: value for key, value in trace["line"].items() if key != "shape"})


def _dots(trace: Figure) -> list[Figure]:
    """A dot is a line of no length, whose ends the style sheet rounds."""
    marker, steps = trace["marker"], defaultdict(list)
    colours = [marker["color"]] * len(trace["x"])
    if "colorscale" in marker:
        low, span = marker["cmin"], marker["cmax"] - marker["cmin"] or 1
        colours = [SCALE[round((v - low) / span * (len(SCALE) - 1))] for v in marker["color"]]
    for x, y, colour in zip(trace["x"], trace["y"], colours, strict=True):
        steps[colour].append(f"M{x:.4f},{y:.4f}L{x:.4f},{y:.4f}")
    return [_shape(some, {"color": key, "width": marker["size"]}) for key, some in steps.items()]


def lighten(figure: Figure) -> Figure:
    """An empty trace stays for the legend, and an unseen one for the pointer and the keyboard."""
    traces, shapes = [], []
    for trace in figure["data"]:
        if len(trace["x"]) < CROWD or ("marker" not in trace and None not in trace["x"]):
            traces.append(trace)
            continue
        key = {name: value for name, value in trace.items() if name != "customdata"}
        key |= {"x": [None], "y": [None]}
        if "marker" in trace:
            shapes += _dots(trace)
            key["marker"] = trace["marker"] | {"symbol": "circle"}
            unseen = {name: trace[name] for name in ("x", "y", "customdata")}
            traces.append(unseen | {"mode": "none", "showlegend": False})
        else:
            shapes.append(_edges(trace))
        traces.append(key)
    return {"data": traces, "layout": figure["layout"] | {"shapes": shapes}}
