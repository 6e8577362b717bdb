"""Describes a run, in the same words for the terminal, the viewer and the report files."""

import json
from contextlib import suppress

from archive.episodes import Episode, Task
from archive.finish_reasons import is_cut_off
from archive.records import Attempt, Checkpoint, Spend, Training, Turn
from archive.results import Estimate, Objection, Transfer
from coevo.reporting.breakdown import Breakdown, Slice
from coevo.reporting.conduct import conduct_facts
from coevo.reporting.fields import AttemptSummary, FrozenTestResult, Report
from coevo.reporting.models import model_facts
from coevo.reporting.stops import stop_sentence, why_it_stopped
from coevo.reporting.training import learning_facts
from coevo.text import duration, gain_with_interval, one_line, percent, points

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
STEPS = {
    "diagnose": "studying the parent's failures",
    "recall": "recalling past attempts",
    "apply": "making the change",
    "check": "checking that it runs",
    "race": "scoring on dev",
}
_MANY_TIMES = 1.5  # From this ratio on, the winner's cost is given as a multiple of the seed's.
_CELLS = {
    "baseline": "the seed: the agent that the run started from",
    "model_only": "the seed's harness with the winner's weights",
    "harness_only": "the winner's harness with the seed's weights",
    "both": "the winner: the evolved agent",
}


def counted(number: int, noun: str) -> str:
    """Return the number with its noun, as in "1 token" or "1,200 tokens"."""
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"


def judged(judge: str) -> str:
    return f"Every score is model-judged, by {judge}. A search can learn to please a judge."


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
    """Describe where an episode ran, what scored it, and where its task came from."""
    origin = {"model": "; a model-written task", "generator": "; made by the flywheel", None: ""}
    subset = f", in the subset {task.subset}" if task.subset else ""
    return f"{task.environment}, verified by the {episode.verifier}{subset}{origin[task.made_by]}"


def episode_cost(episode: Episode) -> str:
    calls, usd = len(episode.model_calls), episode.cost.usd
    text = f"{counted(calls, 'model call')}, {episode.tokens:,} tokens"
    return f"{text}, ${usd:.4f}" if usd else text


def verdict(report: Report) -> str:
    if report.test and report.verdict:
        gain = gain_with_interval(report.test.gain)
        verdict = f"{_VERDICTS[report.verdict]} on {report.test.n} unseen tasks"
        if reasons := [_OBJECTIONS[name] for name in report.test.objections]:
            return f"{verdict}. Its lead of {gain} does not count: {', and '.join(reasons)}."
        return f"{verdict}: {gain}."
    if report.phase == "done":
        return "No verdict yet. `coevo test` scores the best candidate on the held-out test."
    if report.phase == "stopped":
        return f"{stop_sentence(report)} It has no verdict yet."
    return f"No verdict yet: the run is {report.phase}."


def _relative_cost(winner: float, seed: float, split: str) -> str:
    """Compare the tokens that the winner and the seed use for a task."""
    figures = f"{winner:,.0f} per {split} task, against {seed:,.0f}"
    if round(winner) == round(seed):
        return f"Both use {counted(round(seed), 'token')} per {split} task."
    if seed and winner >= _MANY_TIMES * seed:
        return f"The winner uses {winner / seed:.1f} times the seed's tokens: {figures}."
    return (
        f"The winner uses {'more' if winner > seed else 'fewer'} tokens than the seed: {figures}."
    )


def headline_figures(report: Report) -> str:
    """Give the two scores that the verdict rests on, and what the winner costs to run."""
    best, seed, test = report.best, report.baseline, report.test
    if not best or not seed:
        return ""
    if best.id == seed.id and test:
        return f"The seed won the search, and scores {percent(test.cells.both.value)} on the test."
    if best.id == seed.id:
        return f"The seed is still the best, and scores {percent(seed.dev_score)} on dev."
    if test:
        scores = (
            f"On the test, the winner scores {percent(test.cells.both.value)} and the seed "
            f"{percent(test.cells.baseline.value)}."
        )
    else:
        scores = (
            f"So far the winner scores {percent(best.dev_score)} on dev, and the seed "
            f"{percent(seed.dev_score)}. It was chosen on dev, so that lead is optimistic."
        )
    if not report.breakdown:
        return scores
    overall, split = report.breakdown.overall, report.breakdown.split
    return f"{scores} {_relative_cost(overall.best.tokens, overall.baseline.tokens, split)}"


def changed_both_halves(report: Report) -> bool:
    """Return whether the winner's harness and weights both differ from the seed's."""
    best, seed = report.best, report.baseline
    return bool(
        best and seed and best.harness != seed.harness and best.checkpoint != seed.checkpoint
    )


def _cell_rows(report: Report, test: FrozenTestResult) -> list[tuple[str, Estimate, str]]:
    """Return the test's cells. The mixed ones repeat the others unless both halves changed."""
    best, seed = report.best, report.baseline
    assert best and seed
    if changed_both_halves(report):
        part = f", on {test.mixed_n}" if test.mixed_n else ""
        return [
            (name.replace("_", " "), cell, _CELLS[name] + (part if name.endswith("_only") else ""))
            for name, cell in test.cells
        ]
    rows = [("baseline", test.cells.baseline, _CELLS["baseline"])]
    if best.harness != seed.harness:
        rows.append(("winner", test.cells.both, "the evolved agent: only its harness is new"))
    elif best.checkpoint != seed.checkpoint:
        rows.append(("winner", test.cells.both, "the evolved agent: only its weights are new"))
    return rows


def explained_scores(report: Report) -> list[tuple[str, Estimate, str]]:
    """Return a name, score and meaning for each test cell, if any, and then for each control."""
    test, controls = report.test, report.controls
    rows = _cell_rows(report, test) if test else []
    if controls:
        rows.append(("best constant", controls.constant, "control: one fixed answer to every task"))
        if controls.nearest:
            meaning = "control: copies the most similar train task"
            rows.append(("nearest train answer", controls.nearest, meaning))
    if test and test.voting:
        voting, meaning = test.voting, "control: the seed's majority vote, at similar cost"
        part = f", on {voting.n}" if voting.n < test.n else ""
        rows.append((f"seed, {voting.votes} votes{part}", voting.score, meaning))
    return rows


def slices(breakdown: Breakdown, most_subsets: int | None = None) -> list[tuple[str, Slice]]:
    """Return the named rows of the breakdown: all tasks, the environments, the largest subsets."""
    subsets, environments = breakdown.subsets, breakdown.environments
    largest = set(sorted(subsets, key=lambda name: -subsets[name].n)[:most_subsets])
    shown = [(name, subsets[name]) for name in subsets if name in largest and len(subsets) > 1]
    if set(environments) - {"programmatic"}:
        shown[:0] = [(f"{name} environment", part) for name, part in environments.items()]
    return [("all", breakdown.overall), *shown]


def figures(part: Slice, metric: str | None = None) -> list[str]:
    """Format the score, or a metric, of the baseline, the best pairing and the best constant."""
    values: list[float | None] = []
    for column in (part.baseline, part.best, part.constant):
        if column is None:
            values.append(None)
        else:
            values.append(column.metrics.get(metric) if metric else column.score)
    are_rates = all(0 <= value <= 1 for value in values if value is not None)
    form = "{:.1%}" if are_rates else "{:.4g}"
    return ["-" if value is None else form.format(value) for value in values]


def _test_text(test: FrozenTestResult) -> str:
    used = "once" if test.opened == 1 else f"{test.opened} times"
    text = (
        f"The test set has been used {used}. Dev score minus test score: {points(test.dev_gap)} "
        f"points for the winner, and {points(test.baseline_dev_gap)} for the seed."
    )
    if test.repeats > 1:
        text += " Harnesses that sample ran each task twice."
    return text


def _transfer_text(transfer: Transfer, seed: AttemptSummary | None) -> str:
    other = "checkpoint" if transfer.part == "harness" else "harness"
    name = getattr(transfer.pairing, other)
    if seed and name == getattr(seed, other):
        partner = f"the seed's {other}"
    else:
        partner = f"another {other} from the search ({name[:8]}, on {transfer.n} tasks)"
    gain = gain_with_interval(transfer.gain)
    return f"The winner's {transfer.part} adds {gain} over the seed's, when both use {partner}."


def _evidence(report: Report) -> list[tuple[str, str]]:
    lines, test = [], report.test
    if report.breakdown:
        seed, best = report.breakdown.overall.baseline, report.breakdown.overall.best
        usage = f"{counted(round(best.tokens), 'token')} and {best.calls:.1f} model calls"
        text = f"The winner uses {usage}, and the seed {seed.tokens:,.0f} and {seed.calls:.1f}."
        lines.append(("Per task", text))
        lines += conduct_facts(seed, best)
    lines += model_facts(report.models, report.priced)
    if test is None:
        return lines
    lines.append(("Test", _test_text(test)))
    lines += [("Transfer", _transfer_text(transfer, report.baseline)) for transfer in test.transfer]
    if off_task := test.off_task:
        text = (
            f"On {off_task.n} general questions, which check for forgetting, the winner's model "
            f"scores {percent(off_task.winner)} and the base model {percent(off_task.base)}: "
            f"{gain_with_interval(off_task.change)}."
        )
        lines.append(("General", text))
    return lines


def best_so_far(best: AttemptSummary, seed: AttemptSummary) -> str:
    return f"{best.id}, {percent(best.dev_score)} on dev (the seed: {percent(seed.dev_score)})"


def _what_evolved(report: Report) -> str:
    if report.evolves == ["harness"]:
        return "the harness alone; the model's weights were not changed"
    evolved, best, seed = " and ".join(report.evolves), report.best, report.baseline
    if evolved and best and seed and best.checkpoint == seed.checkpoint:
        return f"{evolved}, but the winner keeps the seed's weights"
    return evolved or "nothing"


def _proposer_text(report: Report) -> str:
    proposer = report.proposer
    authors, proposals = ", ".join(proposer.authors) or "none yet", sum(proposer.outcomes.values())
    text = f"{proposer.kind} ({authors}): {counted(proposals, 'proposal')}"
    text += f", {proposer.outcomes.get('improved', 0)} improved"
    if proposer.tokens:
        text += f", {proposer.tokens:,} tokens"
        if report.priced:
            text += f", ${proposer.usd:,.2f}"
    return text


def _cost_facts(report: Report) -> list[tuple[str, str]]:
    lines, unconfirmed = [("Spent", spend(report.spent, report.priced))], report.unconfirmed
    if unconfirmed.tokens:
        cost = f"{unconfirmed.tokens:,} tokens"
        if unconfirmed.usd:
            cost += f" and ${unconfirmed.usd:,.2f}"
        lines.append(("Cut off", f"calls that got no reply may have cost up to {cost} more"))
    if "test" in report.costs:
        search = spend(report.spent - report.costs["test"], report.priced)
        lines.append(("Search", f"{search} (all but the test)"))
    return lines


def facts(report: Report) -> list[tuple[str, str]]:
    """Return the labelled lines that follow the report's scores."""
    sizes = ", ".join(f"{count:,} {split}" for split, count in report.tasks.items())
    lines = [
        ("Policy", report.policy),
        ("Evolved", _what_evolved(report)),
        ("Tasks", f"{report.suite}: {sizes}"),
    ]
    if set(report.environments) - {"programmatic"}:
        kinds = (
            f"{kind} {'/'.join(map(str, counts.values()))}"
            for kind, counts in report.environments.items()
        )
        lines.append(("By kind", ", ".join(kinds) + " (train/dev/test tasks in each environment)"))
    if report.best and report.baseline:
        among = f", out of {report.attempts:,} attempts" if report.attempts > 1 else ""
        lines.append(("Best", best_so_far(report.best, report.baseline) + among))
    if report.parts and report.parts.text:
        lines.append(("Parts", f"the best harness has {report.parts.text}"))
    lines += _evidence(report) + learning_facts(report.admission, report.flywheel)
    if report.proposer.kind != "builtin":
        lines.append(("Proposer", _proposer_text(report)))
    lines += _cost_facts(report)
    if report.stop_reason:
        lines.append(("Stopped", why_it_stopped(report.stop_reason)))
    return lines + [("Note", note) for note in report.notes]


def note(attempt: Attempt | AttemptSummary) -> str:
    """Return the attempt's hypothesis or, if it was never scored, the reason why."""
    flag = f"(like {attempt.resembles}) " if attempt.resembles else ""
    return flag + (attempt.hypothesis if attempt.dev_n else attempt.detail or attempt.hypothesis)


def provenance(checkpoint: Checkpoint) -> str:
    """Describe how a checkpoint was made, and from which parents."""
    parents = " and ".join(checkpoint.parents)
    if training := checkpoint.training:
        losses = f"loss {training.losses[0]:.3f} to {training.losses[-1]:.3f}"
        how_much = f"{training.method.upper()} on {training.rows_text}, {losses}"
        how = "a LoRA trained" if checkpoint.applies_to else "fine-tuned in full"
        return f"{checkpoint.id}, {how} from {parents} by {how_much}"
    if recipe := checkpoint.recipe:
        return f"{checkpoint.id}, a {recipe.method} merge of {parents}, weights {recipe.weights}"
    return f"{checkpoint.id}, {checkpoint.source}"


def training_facts(training: Training) -> list[tuple[str, str]]:
    """Return the settings that a checkpoint was trained with, as labelled lines."""
    settings, steps = training.settings, ("Steps", f"{len(training.losses):,}")
    if settings is None:
        return [steps, ("Settings", "not recorded by the release that trained it")]
    weights = "all of them"
    if settings.rank and settings.top_layers:
        weights = f"a LoRA of rank {settings.rank}, on the top {settings.top_layers:.0%} of layers"
    lines = [
        ("Weights", weights),
        ("Learning rate", f"{settings.learning_rate:.3g}"),
        ("Epochs", str(settings.epochs)),
        ("Batch size", str(settings.batch_size)),
        steps,
    ]
    if settings.rehearsal:
        lines.append(("Rehearsal", f"{settings.rehearsal:g} general exchanges for each row"))
    return [*lines, ("Random seed", str(settings.seed))]


def _arguments_text(arguments: str) -> str:
    """Write a tool's arguments out one by one, so that code in them reads as code."""
    with suppress(ValueError, AttributeError):
        return "\n".join(f"{name}: {value}" for name, value in json.loads(arguments).items())
    return arguments


def exchanges(dialogue: list[Turn]) -> list[tuple[str, str]]:
    """Return a dialogue as titled texts: the brief once, and then what each exchange added."""
    parts, brief = [], None
    for exchange in dialogue:
        first, last = exchange.sent[0]["content"], exchange.sent[-1]["content"]
        for text in dict.fromkeys([last] if first == brief else [first, last]):
            parts.append((f"To {exchange.author}", text))
        brief = first
        for number, step in enumerate(exchange.steps, start=1):
            if step.text.strip():
                parts.append((f"Step {number}: {exchange.author} wrote", step.text))
            for call in step.calls:
                result = "(no result yet)" if call.result is None else call.result
                title = f"Step {number}: {one_line(f'{call.name} {call.arguments}', 90)}"
                parts.append((title, f"{_arguments_text(call.arguments)}\n\n-> {result}"))
        cut = ", cut off" if is_cut_off(exchange.finish_reason) else ""
        reply = "(no reply yet)" if exchange.reply is None else exchange.reply
        parts.append((f"From {exchange.author}{cut}", reply))
    if dialogue and dialogue[-1].problem:
        parts.append(("Not used", dialogue[-1].problem))
    return parts
