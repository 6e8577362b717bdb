"""Formats the output of `report` and `status`."""

from coevo.inspection.status import Status
from coevo.reporting import wording
from coevo.reporting.breakdown import Breakdown
from coevo.reporting.fields import Report
from coevo.reporting.stops import stop_facts, why_it_stopped
from coevo.terminal.attempts import attempts_text
from coevo.text import fact_lines, gain_with_interval, one_line, score_with_interval

_MOST_SUBSETS = 12
_MOST_METRICS_BY_SUBSET = 4
_NAME = 26


def _row(name: str, n: object, cells: list[str], indent: int = 0) -> str:
    start = f"  {' ' * indent + one_line(name, _NAME - indent):<{_NAME}}{n:>5}"
    return start + "".join(f"{cell:>10}" for cell in cells)


def breakdown_lines(breakdown: Breakdown) -> list[str]:
    """Return the table of scores by subset, or nothing if there are no subsets or metrics."""
    whole, slices = breakdown.overall, wording.slices(breakdown, _MOST_SUBSETS)
    metrics = list(whole.best.metrics | whole.baseline.metrics)
    if not metrics and len(slices) < 2:
        return []
    heading = _row(f"By subset, on {breakdown.split}", "n", ["baseline", "winner", "constant"])
    lines = ["", f"{heading}  gain"]
    for name, part in slices:
        gain = gain_with_interval(part.gain).replace(" points", "")
        lines.append(f"{_row(name, part.n, wording.figures(part))}  {gain}")
        if part is whole or len(metrics) <= _MOST_METRICS_BY_SUBSET:
            figures = {metric: wording.figures(part, metric) for metric in metrics}
            lines += [
                _row(metric, "", cells, indent=2)
                for metric, cells in figures.items()
                if set(cells) != {"-"}
            ]
    if metrics:
        lines.append("  The indented rows are further metrics. They play no part in the verdict.")
    if (more := len(breakdown.subsets) - _MOST_SUBSETS) > 0:
        lines.append(f"  {more} smaller subsets are in `report --json`.")
    return lines


def _scores(report: Report) -> list[str]:
    rows, heading = wording.explained_scores(report), "On test" if report.test else "On dev"
    lines = [f"  {heading:<22} score  95% interval"] if rows else []
    for name, score, meaning in rows:
        lines.append(f"  {name:<22}{score_with_interval(score):<25}{meaning}")
    if report.test and wording.changed_both_halves(report):
        interaction = gain_with_interval(report.test.interaction)
        lines.append(
            f"  {'interaction':<22} {interaction}: joint gain minus the two separate gains"
        )
    if report.breakdown:
        lines += breakdown_lines(report.breakdown)
    return lines


def report_text(report: Report) -> str:
    lines = [f"Verdict: {report.verdict.replace('_', ' ')}"] if report.verdict else []
    lines += filter(None, [wording.verdict(report), wording.headline_figures(report)])
    if advice := stop_facts(report):
        lines.append(fact_lines(advice))
    if report.judged_by:
        lines.append(wording.judged(report.judged_by))
    facts = wording.facts(report) + [("Warning", warning) for warning in report.warnings]
    return "\n".join([*lines, "", *_scores(report), "", fact_lines(facts)])


def status_text(status: Status) -> str:
    state = f"{status.phase} ({status.doing})" if status.doing else status.phase
    if status.stop_reason and not status.running:
        state += f", {why_it_stopped(status.stop_reason)}"
    facts = [("Running" if status.running else "State", state), *stop_facts(status)]
    if status.verdict and status.gain:
        verdict = status.verdict.replace("_", " ")
        facts.append(("Verdict", f"{verdict}, {gain_with_interval(status.gain)} on the test"))
    if status.best and status.baseline:
        facts.append(("Best", wording.best_so_far(status.best, status.baseline)))
    if status.judged_by:
        facts.append(("Scoring", wording.judged(status.judged_by)))
    outcomes = ", ".join(f"{n} {name.replace('_', ' ')}" for name, n in status.outcomes.items())
    facts.append(("Attempts", f"{status.attempts}: {outcomes}" if outcomes else "none yet"))
    facts.append(("Spent", wording.spend(status.spent, status.priced)))
    for unit, cap in status.budget.items():
        facts.append(("Budget", f"{wording.share_of_budget(status.spent, unit, cap)} used"))
    facts += [("Warning", warning) for warning in status.warnings]
    if not status.latest:
        return fact_lines(facts)
    latest = attempts_text(status.latest, status.best.id if status.best else None)
    return f"{fact_lines(facts)}\n\n{latest}"
