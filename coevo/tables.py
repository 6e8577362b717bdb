"""The report's tables of metrics and of subsets."""

from coevo.breakdown import Breakdown, Slice
from coevo.text import gain_with_interval, one_line

_MOST_SUBSETS = 12
_MOST_METRICS_BY_SUBSET = 4
_NAME = 26


def _cells(part: Slice, metric: str | None) -> str:
    values = [
        None if figures is None else figures.metrics.get(metric) if metric else figures.score
        for figures in (part.baseline, part.best, part.constant)
    ]
    shares = all(0 <= value <= 1 for value in values if value is not None)
    form = "{:.1%}" if shares else "{:.4g}"
    return "".join(f"{'-' if value is None else form.format(value):>10}" for value in values)


def _row(name: str, n: object, cells: str, indent: int = 0) -> str:
    return f"  {' ' * indent + one_line(name, _NAME - indent):<{_NAME}}{n:>5}{cells}"


def breakdown_lines(breakdown: Breakdown) -> list[str]:
    whole, subsets = breakdown.overall, breakdown.subsets
    metrics = list(whole.best.metrics | whole.baseline.metrics)
    if not metrics and len(subsets) < 2 and len(breakdown.environments) < 2:
        return []
    heading = "".join(f"{name:>10}" for name in ("baseline", "best", "constant"))
    largest = sorted(subsets, key=lambda name: -subsets[name].n)[:_MOST_SUBSETS]
    shown = [(name, subsets[name]) for name in subsets if name in largest and len(subsets) > 1]
    if len(breakdown.environments) > 1:
        shown += [(f"{name} environment", part) for name, part in breakdown.environments.items()]
    lines = ["", _row(f"By subset, on {breakdown.split}", "n", heading + "  gain")]
    for name, part in [("all", whole), *shown]:
        gain = gain_with_interval(part.gain).replace(" points", "")
        lines.append(_row(name, part.n, f"{_cells(part, None)}  {gain}"))
        if part is whole or len(metrics) <= _MOST_METRICS_BY_SUBSET:
            lines += [_row(metric, "", _cells(part, metric), indent=2) for metric in metrics]
    if len(subsets) > _MOST_SUBSETS:
        lines.append(f"  {len(subsets) - _MOST_SUBSETS} smaller subsets are in `report --json`.")
    return lines
