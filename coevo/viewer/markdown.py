"""Renders the report as Markdown."""

import re
from collections.abc import Iterable, Sequence

from archive.index import harness_diff
from archive.store import ancestry, by_id
from coevo.inspection.reader import Reader
from coevo.reporting import wording
from coevo.reporting.fields import Report
from coevo.text import dev_score, duration, gain_with_interval, percent, points, printable
from harness_gen.briefs.quoting import quoted

# These characters are Markdown syntax, or would turn an address into a link or a name into a ping.
_MARKUP = re.compile(r"[\\`*_\[\]<>|&~$#@!]|:(?=//)|(?<=www)\.", re.IGNORECASE)


def _plain(text: object) -> str:
    """Escape text, so that Markdown shows it literally and on one line."""
    return _MARKUP.sub(r"\\\g<0>", " ".join(printable(str(text)).split()))


def _table(heading: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [heading, ["---"] * len(heading), *([_plain(cell) for cell in row] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _evidence(report: Report) -> list[str]:
    rows = [
        (name, percent(score.value), f"{100 * score.low:.1f} to {100 * score.high:.1f}")
        for name, score, _ in wording.explained_scores(report)
    ]
    split = "test" if report.test else "dev"
    parts = [_table([f"on {split}", "score", "95% interval"], rows)] if rows else []
    if report.test and wording.changed_both_halves(report):
        parts.append(f"Interaction: {gain_with_interval(report.test.interaction)}.")
    subsets = report.breakdown.subsets if report.breakdown else {}
    if len(subsets) > 1:
        slices = [
            (
                name,
                subset.n,
                percent(subset.baseline.score),
                percent(subset.best.score),
                gain_with_interval(subset.gain),
            )
            for name, subset in subsets.items()
        ]
        parts.append(_table(["subset", "n", "baseline", "winner", "gain"], slices))
    facts = [f"- **{name}:** {_plain(text)}" for name, text in wording.facts(report)]
    return [*parts, "\n".join(facts)]


def _changes(run: Reader) -> list[str]:
    steps = [
        (step.id, step.operator, dev_score(step), points(step.dev_gain), step.hypothesis)
        for step in ancestry(by_id(run.attempts()), run.attempt("best"))
    ]
    code = printable(harness_diff(run.harness("baseline"), run.harness("best")))
    table = _table(["attempt", "operator", "dev", "gain", "hypothesis"], steps)
    parts = ["## What changed, and why", table]
    if code:
        parts.append(quoted(code, language="diff"))
    return parts


def report_markdown(run: Reader) -> str:
    report = run.report()
    costs = [
        (
            name,
            f"{cost.episodes:,}",
            f"{cost.tokens:,}",
            f"{cost.usd:,.2f}" if report.priced else "unknown",
            duration(cost.seconds),
        )
        for name, cost in report.costs.items()
    ]
    parts = [
        f"# {_plain(run.path.resolve().name)}",
        f"**{_plain(wording.verdict(report))}**",
        *filter(None, [_plain(wording.headline_figures(report))]),
        *([_plain(wording.judged(report.judged_by))] if report.judged_by else []),
        *(f"> Warning: {_plain(warning)}" for warning in report.warnings),
        *_evidence(report),
        "## What it cost",
        _table(["spent on", "episodes", "tokens", "dollars", "time"], costs),
        *(_changes(run) if report.best and report.baseline else []),
    ]
    return "\n\n".join(parts) + "\n"
