"""The text of `report`, `ls` and `show`."""

from archive.designs import harness_diff
from archive.records import Attempt, Checkpoint, Harness, Spend, Turn
from coevo.report import Report
from coevo.run_folder import Run
from coevo.tables import breakdown_lines
from coevo.text import (
    dev_score,
    duration,
    fact_lines,
    gain_with_interval,
    one_line,
    percent,
    points,
    score_with_interval,
)

_VERDICTS = {
    "gain": "The evolved agent beats the seed",
    "no_demonstrated_gain": "The evolved agent is not shown to beat the seed",
    "regression": "The evolved agent is worse than the seed",
}
_STOP_REASONS = {
    "barren": "ten attempts in a row produced nothing to score",
    "perfect_dev_score": "a pairing solved all of dev",
    "no_operator_applies": "no operator had anything left to try",
    "interrupted": "it was interrupted",
    "patience": "search.patience attempts in a row brought no new favourite",
    "target_score": "a pairing reached search.target_score on dev",
    "killed": "its process was killed",
    "outage": "a model could not be reached",
    "refused": "a provider refused its key, credit or model name",
    "disk_full": "the disk was full",
    "error": "of an error",
}


def judged_text(judge: str) -> str:
    return f"Every score is model-judged, by {judge}. A search can learn to please a judge."


def _spend(spent: Spend, priced: bool = True) -> str:
    dollars = f"${spent.usd:,.2f}" if priced else "price unknown"
    counts = f"{spent.episodes:,} episodes, {spent.tokens:,} tokens"
    return f"{counts}, {dollars}, {duration(spent.seconds)}"


def _scores(report: Report) -> list[str]:
    test, controls = report.test, report.controls
    rows = [(name.replace("_", " "), cell) for name, cell in test.cells] if test else []
    if controls:
        rows.append(("best constant", controls.constant))
        rows += [("nearest train answer", controls.nearest)] if controls.nearest else []
    if test and test.voting:
        part = f", on {test.voting.n}" * (test.voting.n < test.n)
        rows.append((f"seed, {test.voting.votes} votes{part}", test.voting.score))
    heading = "On test" if test else "On dev"
    lines = [f"  {heading:<22} score  95% interval"] if rows else []
    lines += [f"  {name:<22}{score_with_interval(score)}" for name, score in rows]
    if test and "weights" in report.evolves:
        lines.append(f"  interaction            {gain_with_interval(test.interaction)}")
    return lines + (breakdown_lines(report.breakdown) if report.breakdown else [])


def _evidence(report: Report) -> list[tuple[str, str]]:
    facts, test = [], report.test
    if report.breakdown:
        before, after = report.breakdown.overall.baseline, report.breakdown.overall.best
        usage = f"{after.tokens:,.0f} tokens and {after.calls:.1f} model calls"
        facts.append(("Per task", f"{usage} (seed {before.tokens:,.0f} and {before.calls:.1f})"))
    if test is None:
        return facts
    opened = "once" if test.opened == 1 else f"{test.opened} times"
    gaps = f"dev less test is {points(test.dev_gap)} points (seed {points(test.baseline_dev_gap)})"
    twice = "; pairings that sample ran each task twice" * (test.repeats > 1)
    facts.append(("Test", f"opened {opened}; {gaps}{twice}"))
    for move in test.transfer:
        other = "checkpoint" if move.part == "harness" else "harness"
        name = getattr(move.pairing, other)
        is_seeds = report.baseline and name == getattr(report.baseline, other)
        partner = f"the seed's {other}" if is_seeds else f"{other} {name[:8]}, on {move.n} tasks"
        facts.append(
            ("Transfer", f"its {move.part} with {partner}: {gain_with_interval(move.gain)}")
        )
    if general := test.off_task:
        scores = f"{percent(general.winner)} (base {percent(general.base)})"
        facts.append(("Off task", f"{scores} on {general.n} general questions"))
    return facts


def _facts(report: Report) -> list[tuple[str, str]]:
    evolved = " and ".join(report.evolves) or "nothing"
    if report.evolves == ["harness"]:
        evolved = "the harness alone; the model's weights were not changed"
    elif report.best and report.baseline and report.best.checkpoint == report.baseline.checkpoint:
        evolved += ", but the best pairing keeps the seed's weights"
    facts = [
        ("Policy", report.policy),
        ("Evolved", evolved),
        ("Tasks", f"{report.suite}: " + ", ".join(f"{n:,} {s}" for s, n in report.tasks.items())),
    ]
    if report.best and report.baseline:
        scores = (
            f"{percent(report.best.dev_score)} on dev (seed {percent(report.baseline.dev_score)})"
        )
        facts.append(("Best", f"{report.best.id}, {scores}, of {report.attempts} attempts"))
    facts += _evidence(report)
    if (proposer := report.proposer).kind != "builtin":
        made = sum(proposer.outcomes.values())
        text = f"{proposer.kind} ({', '.join(proposer.authors) or 'none yet'}): {made} proposals"
        text += f", {proposer.outcomes.get('improved', 0)} improved"
        if proposer.tokens:
            text += f", {proposer.tokens:,} tokens" + f", ${proposer.usd:,.2f}" * report.priced
        facts.append(("Proposer", text))
    facts.append(("Spent", _spend(report.spent, report.priced)))
    if (lost := report.unconfirmed).tokens:
        cost = f"{lost.tokens:,} tokens" + f" and ${lost.usd:,.2f}" * bool(lost.usd)
        facts.append(("Cut off", f"calls that may have cost about {cost} more"))
    if "test" in report.costs:
        facts.append(("Search", _spend(report.spent - report.costs["test"], report.priced)))
    if reason := report.stop_reason:
        why = _STOP_REASONS.get(reason, f"the search used its share of {reason.replace('_', '.')}")
        facts.append(("Stopped", f"because {why}"))
    facts += [("Note", note) for note in report.notes]
    return facts + [("Warning", warning) for warning in report.warnings]


def report_text(report: Report) -> str:
    if report.test and report.verdict:
        verdict = (
            f"Verdict: {report.verdict.replace('_', ' ')}\n{_VERDICTS[report.verdict]} on "
            f"{report.test.n} unseen tasks: {gain_with_interval(report.test.gain)}."
        )
    elif report.phase == "done":
        verdict = "No verdict yet. `coevo test` opens the frozen test for the best pairing."
    else:
        verdict = f"No verdict yet: the run is {report.phase}."
    if report.judged_by:
        verdict += f"\n{judged_text(report.judged_by)}"
    return "\n".join([verdict, "", *_scores(report), "", fact_lines(_facts(report))])


def _note(attempt: Attempt) -> str:
    flag = f"(like {attempt.resembles}) " if attempt.resembles else ""
    return flag + (attempt.hypothesis if attempt.dev_n else attempt.detail or attempt.hypothesis)


def attempts_text(attempts: list[Attempt], best: str | None, width: int) -> str:
    rows = [["", "id", "operator", "parents", "outcome", "dev", "gain", "n"]]
    rows += [
        [
            "*" * (a.id == best),
            a.id,
            a.operator,
            ",".join(a.parents) or "-",
            a.outcome,
            dev_score(a),
            points(a.dev_gain),
            str(a.dev_n),
        ]
        for a in attempts
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    notes = [
        "hypothesis",
        *map(_note, attempts),
    ]
    lines = []
    for row, note in zip(rows, notes, strict=True):
        cells = [
            c.rjust(w) if at > 4 else c.ljust(w)
            for at, (c, w) in enumerate(zip(row, widths, strict=True))
        ]
        start = " ".join(cells) + "  "
        lines.append((start + one_line(note, max(width - len(start), 30))).rstrip())
    return "\n".join(lines)


def checkpoint_text(checkpoint: Checkpoint) -> str:
    parents = " and ".join(checkpoint.parents)
    if training := checkpoint.training:
        losses = f"loss {training.losses[0]:.3f} to {training.losses[-1]:.3f}"
        return (
            f"{checkpoint.id}, a LoRA trained from {parents} on {training.rows} replies, {losses}"
        )
    if recipe := checkpoint.recipe:
        return f"{checkpoint.id}, a {recipe.method} merge of {parents}, weights {recipe.weights}"
    return f"{checkpoint.id}, {checkpoint.source}"


def dialogue_text(turns: list[Turn]) -> str:
    """The brief once, and after it what each turn added."""
    parts, brief = [], None
    for turn in turns:
        first, last = turn.sent[0]["content"], turn.sent[-1]["content"]
        for text in dict.fromkeys([last] if first == brief else [first, last]):
            parts.append(f"======== To {turn.author}\n{text}")
        brief = first
        cut = ", cut off" * (turn.finish_reason == "length")
        reply = "(no reply yet)" if turn.reply is None else turn.reply
        parts.append(f"======== From {turn.author}{cut}\n{reply}")
    if turns and turns[-1].problem:
        parts.append(f"======== Not used\n{turns[-1].problem}")
    return "\n\n".join(parts) or "No proposer took part in this attempt."


def attempt_text(run: Run, attempt: Attempt) -> str:
    gain = (
        f", {points(attempt.dev_gain)} points on its parent" if attempt.dev_gain is not None else ""
    )
    facts = {
        "Attempt": f"{attempt.id}, {attempt.operator}, {attempt.outcome.replace('_', ' ')}",
        "Parents": ", ".join(attempt.parents),
        "Hypothesis": attempt.hypothesis,
        "Author": attempt.author,
        "Detail": attempt.detail,
        "Resembles": attempt.resembles,
        "Dev": attempt.dev_n and f"{dev_score(attempt)}, from {attempt.dev_n} tasks{gain}",
        "Scoring": run.judged_by and f"model-judged, by {run.judged_by}",
        "Mismatch": attempt.mismatch_rate is not None
        and f"{attempt.mismatch_rate:.1%} of model turns",
        "Spent": _spend(attempt.spent),
    }
    code = ""
    if attempt.pairing:
        harness = run.harness(attempt.id)
        facts["Harness"] = f"{harness.id}: {', '.join(harness.files)}"
        facts["Checkpoint"] = checkpoint_text(run.checkpoint(attempt.id))
        before = run.harness(attempt.parents[0]) if attempt.parents else Harness(files={})
        code = harness_diff(before, harness)
    lines = [f"{name:<12}{text}" for name, text in facts.items() if text]
    return "\n".join([*lines, "", code]).rstrip()
