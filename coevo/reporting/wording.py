"""What is said about a run, in the same words in the terminal, the viewer and the report files."""

from archive.episodes import Episode, Task
from archive.finish_reasons import is_cut_off
from archive.records import Attempt, Checkpoint, Spend, Turn
from archive.results import Estimate, Objection
from coevo.reporting.breakdown import Breakdown, Slice
from coevo.reporting.conduct import conduct_facts
from coevo.reporting.fields import AttemptSummary, Report
from coevo.reporting.training import learning_facts
from coevo.text import duration, gain_with_interval, percent, points

_VERDICTS = {
    "gain": "The evolved agent beats the seed",
    "no_demonstrated_gain": "The evolved agent is not shown to beat the seed",
    "regression": "The evolved agent is worse than the seed",
}
_OBJECTIONS: dict[Objection, str] = {
    "unscored_tasks": "it does not hold once the winner's unscored tasks count as failures",
    "one_answer": "it comes from giving one answer to nearly everything",
    "ignores_input": "the winner's answers are not shown to depend on the task",
    "does_nothing": "it comes from doing nothing",
    "only_in_simulation": "it is shown only in simulation",
    "leaked_tasks": "it rests on test tasks that had leaked",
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
    "reset_failed": "the server's reset kept failing",
    "refused": "a provider refused its key, credit or model name",
    "disk_full": "the disk was full",
    "error": "of an error",
}


def judged(judge: str) -> str:
    return f"Every score is model-judged, by {judge}. A search can learn to please a judge."


def why_it_stopped(reason: str) -> str:
    budget = f"the search used its share of {reason.replace('_', '.')}"
    return f"because {_STOP_REASONS.get(reason, budget)}"


def spend(spent: Spend, priced: bool = True) -> str:
    dollars = f"${spent.usd:,.2f}" if priced else "price unknown"
    counts = f"{spent.episodes:,} episodes, {spent.tokens:,} tokens"
    return f"{counts}, {dollars}, {duration(spent.seconds)}"


def share_of_budget(spent: Spend, unit: str, cap: float) -> str:
    used = getattr(spent, unit)
    if unit == "seconds":
        return f"{duration(used)} of {duration(cap)}"
    return f"${used:,.2f} of ${cap:,.2f}" if unit == "usd" else f"{used:,} of {cap:,.0f} {unit}"


def setting(task: Task, episode: Episode) -> str:
    origin = {"model": "; a model-written task", "generator": "; made by the flywheel", None: ""}
    subset = f", in the subset {task.subset}" * bool(task.subset)
    return f"{task.environment}, verified by the {episode.verifier}{subset}{origin[task.made_by]}"


def episode_cost(episode: Episode) -> str:
    calls, usd = len(episode.model_calls), episode.cost.usd
    text = f"{calls} model call{'s' * (calls != 1)}, {episode.tokens:,} tokens"
    return text + f", ${usd:.4f}" * bool(usd)


def verdict(report: Report) -> str:
    if report.test and report.verdict:
        gain = gain_with_interval(report.test.gain)
        verdict = f"{_VERDICTS[report.verdict]} on {report.test.n} unseen tasks"
        if reasons := [_OBJECTIONS[name] for name in report.test.objections]:
            return f"{verdict}. Its lead of {gain} does not count: {', and '.join(reasons)}."
        return f"{verdict}: {gain}."
    if report.phase == "done":
        return "No verdict yet. `coevo test` opens the frozen test for the best pairing."
    return f"No verdict yet: the run is {report.phase}."


def scores(report: Report) -> list[tuple[str, Estimate]]:
    """The four cells, if the test has been opened, and then the controls."""
    test, controls = report.test, report.controls
    rows = [(name.replace("_", " "), cell) for name, cell in test.cells] if test else []
    if controls:
        rows.append(("best constant", controls.constant))
        rows += [("nearest train answer", controls.nearest)] if controls.nearest else []
    if test and test.voting:
        part = f", on {test.voting.n}" * (test.voting.n < test.n)
        rows.append((f"seed, {test.voting.votes} votes{part}", test.voting.score))
    return rows


def slices(breakdown: Breakdown, most_subsets: int | None = None) -> list[tuple[str, Slice]]:
    subsets, environments = breakdown.subsets, breakdown.environments
    largest = set(sorted(subsets, key=lambda name: -subsets[name].n)[:most_subsets])
    shown = [(name, subsets[name]) for name in subsets if name in largest and len(subsets) > 1]
    if set(environments) - {"programmatic"}:
        shown[:0] = [(f"{name} environment", part) for name, part in environments.items()]
    return [("all", breakdown.overall), *shown]


def figures(part: Slice, metric: str | None = None) -> list[str]:
    """The baseline's, the best pairing's and the best constant's."""
    values = [
        None if one is None else one.metrics.get(metric) if metric else one.score
        for one in (part.baseline, part.best, part.constant)
    ]
    shares = all(0 <= value <= 1 for value in values if value is not None)
    form = "{:.1%}" if shares else "{:.4g}"
    return ["-" if value is None else form.format(value) for value in values]


def _evidence(report: Report) -> list[tuple[str, str]]:
    found, test = [], report.test
    if report.breakdown:
        before, after = report.breakdown.overall.baseline, report.breakdown.overall.best
        tokens = f"{after.tokens:,.0f} token{'s' * (round(after.tokens) != 1)}"
        usage = f"{tokens} and {after.calls:.1f} model calls"
        found.append(("Per task", f"{usage} (seed {before.tokens:,.0f} and {before.calls:.1f})"))
        found += conduct_facts(before, after)
    if test is None:
        return found
    opened = "once" if test.opened == 1 else f"{test.opened} times"
    gaps = f"dev less test is {points(test.dev_gap)} points (seed {points(test.baseline_dev_gap)})"
    twice = "; pairings that sample ran each task twice" * (test.repeats > 1)
    found.append(("Test", f"opened {opened}; {gaps}{twice}"))
    for move in test.transfer:
        other = "checkpoint" if move.part == "harness" else "harness"
        name = getattr(move.pairing, other)
        is_seeds = report.baseline and name == getattr(report.baseline, other)
        partner = f"the seed's {other}" if is_seeds else f"{other} {name[:8]}, on {move.n} tasks"
        found.append(
            ("Transfer", f"its {move.part} with {partner}: {gain_with_interval(move.gain)}")
        )
    if general := test.off_task:
        scores = f"{percent(general.winner)} (base {percent(general.base)})"
        found.append(("Off task", f"{scores} on {general.n} general questions"))
    return found


def best_so_far(best: AttemptSummary, start: AttemptSummary) -> str:
    return f"{best.id}, {percent(best.dev_score)} on dev (seed {percent(start.dev_score)})"


def facts(report: Report) -> list[tuple[str, str]]:
    evolved, best, start = " and ".join(report.evolves) or "nothing", report.best, report.baseline
    if report.evolves == ["harness"]:
        evolved = "the harness alone; the model's weights were not changed"
    elif report.evolves and best and start and best.checkpoint == start.checkpoint:
        evolved += ", but the best pairing keeps the seed's weights"
    found = [
        ("Policy", report.policy),
        ("Evolved", evolved),
        ("Tasks", f"{report.suite}: " + ", ".join(f"{n:,} {s}" for s, n in report.tasks.items())),
    ]
    if set(report.environments) - {"programmatic"}:
        kinds = (
            f"{kind} {'/'.join(map(str, n.values()))}" for kind, n in report.environments.items()
        )
        found.append(("By kind", ", ".join(kinds) + " (train/dev/test)"))
    if best and start:
        among = f", of {report.attempts:,} attempts" * (report.attempts > 1)
        found.append(("Best", best_so_far(best, start) + among))
    if report.parts and (parts := report.parts.text):
        found.append(("Parts", parts))
    found += _evidence(report) + learning_facts(report.admission, report.flywheel)
    if (proposer := report.proposer).kind != "builtin":
        made = sum(proposer.outcomes.values())
        text = f"{proposer.kind} ({', '.join(proposer.authors) or 'none yet'}): {made} proposals"
        text += f", {proposer.outcomes.get('improved', 0)} improved"
        if proposer.tokens:
            text += f", {proposer.tokens:,} tokens" + f", ${proposer.usd:,.2f}" * report.priced
        found.append(("Proposer", text))
    found.append(("Spent", spend(report.spent, report.priced)))
    if (lost := report.unconfirmed).tokens:
        cost = f"{lost.tokens:,} tokens" + f" and ${lost.usd:,.2f}" * bool(lost.usd)
        found.append(("Cut off", f"calls that may have cost up to {cost} more"))
    if "test" in report.costs:
        found.append(("Search", spend(report.spent - report.costs["test"], report.priced)))
    if reason := report.stop_reason:
        found.append(("Stopped", why_it_stopped(reason)))
    return found + [("Note", note) for note in report.notes]


def note(attempt: Attempt | AttemptSummary) -> str:
    flag = f"(like {attempt.resembles}) " if attempt.resembles else ""
    return flag + (attempt.hypothesis if attempt.dev_n else attempt.detail or attempt.hypothesis)


def provenance(checkpoint: Checkpoint) -> str:
    parents = " and ".join(checkpoint.parents)
    if training := checkpoint.training:
        losses = f"loss {training.losses[0]:.3f} to {training.losses[-1]:.3f}"
        how_much = f"{training.method.upper()} on {len(training.rows)} replies, {losses}"
        how = "a LoRA trained" if checkpoint.applies_to else "fine-tuned in full"
        return f"{checkpoint.id}, {how} from {parents} by {how_much}"
    if recipe := checkpoint.recipe:
        return f"{checkpoint.id}, a {recipe.method} merge of {parents}, weights {recipe.weights}"
    return f"{checkpoint.id}, {checkpoint.source}"


def exchanges(turns: list[Turn]) -> list[tuple[str, str]]:
    """The brief once, and after it what each turn added, each with a title."""
    parts, brief = [], None
    for turn in turns:
        first, last = turn.sent[0]["content"], turn.sent[-1]["content"]
        for text in dict.fromkeys([last] if first == brief else [first, last]):
            parts.append((f"To {turn.author}", text))
        brief = first
        cut = ", cut off" if is_cut_off(turn.finish_reason) else ""
        reply = "(no reply yet)" if turn.reply is None else turn.reply
        parts.append((f"From {turn.author}{cut}", reply))
    if turns and turns[-1].problem:
        parts.append(("Not used", turns[-1].problem))
    return parts
