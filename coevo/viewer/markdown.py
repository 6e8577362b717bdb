"""The report in Markdown."""

import re
from collections.abc import Iterable, Sequence

from archive.index import harness_diff
from archive.store import ancestry, by_id
from coevo.inspection.reader import Reader
from coevo.reporting import wording
from coevo.reporting.fields import Report
from coevo.text import dev_score, duration, gain_with_interval, percent, points, printable
from harness_gen.briefs.quoting import quoted

# With the marks that would make a link of an address, or a mention of a name.
_MARKUP = re.compile(r"[\\`*_\[\]<>|&~$#@!]|:(?=//)|(?<=www)\.", re.IGNORECASE)


def _plain(text: object) -> str:
    return _MARKUP.sub(r"\\\g<0>", " ".join(printable(str(text)).split()))


def _table(heading: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [heading, ["---"] * len(heading), *([_plain(cell) for cell in row] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _evidence(report: Report) -> list[str]:
    rows = [
        (name, percent(score.value), f"{100 * score.low:.1f} to {100 * score.high:.1f}")
        for name, score in wording.scores(report)
    ]
    split = "test" if report.test else "dev"
    parts = [_table([f"on {split}", "score", "95% interval"], rows)] * bool(rows)
    if report.test and "weights" in report.evolves:
        parts.append(f"Interaction: {gain_with_interval(report.test.interaction)}.")
    if report.breakdown and len(subsets := report.breakdown.subsets) > 1:
        slices = [
            (
                name,
                s.n,
                percent(s.baseline.score),
                percent(s.best.score),
                gain_with_interval(s.gain),
            )
            for name, s in subsets.items()
        ]
        parts.append(_table(["subset", "n", "baseline", "best", "gain"], slices))
    return [*parts, "\n".join(f"- **{n}:** {_plain(text)}" for n, text in wording.facts(report))]


def _changes(run: Reader) -> list[str]:
    steps = [
        (a.id, a.operator, dev_score(a), points(a.dev_gain), a.hypothesis)
        for a in ancestry(by_id(run.attempts()), run.attempt("best"))
    ]
    code = printable(harness_diff(run.harness("baseline"), run.harness("best")))
    table = _table(["attempt", "operator", "dev", "gain", "hypothesis"], steps)
    return ["## What changed, and why", table, *[quoted(code, language="diff")] * bool(code)]


def report_markdown(run: Reader) -> str:
    report = run.report()
    costs = [
        (
            name,
            f"{c.episodes:,}",
            f"{c.tokens:,}",
            f"{c.usd:,.2f}" if report.priced else "unknown",
            duration(c.seconds),
        )
        for name, c in report.costs.items()
    ]
    parts = [
        f"# {_plain(run.path.resolve().name)}",
        f"**{_plain(wording.verdict(report))}**",
        *[_plain(wording.judged(report.judged_by or ""))] * bool(report.judged_by),
        *(f"> Warning: {_plain(warning)}" for warning in report.warnings),
        *_evidence(report),
        "## What it cost",
        _table(["spent on", "episodes", "tokens", "dollars", "time"], costs),
        *(_changes(run) if report.best and report.baseline else []),
    ]
    return "\n\n".join(parts) + "\n"
