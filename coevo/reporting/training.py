"""Summarises the episodes kept for training, the flywheel's tasks and a harness's parts."""

import re
from collections import Counter
from collections.abc import Mapping
from typing import Any

from archive.episode_log import EpisodeLog
from archive.records import EnvironmentKind, Harness, Record, ReplySource, Verifier
from archive.store import Store
from archive.training_data import Flaw, Refusal, Regime, ReviewStatus

_REFUSALS: dict[Refusal, str] = {
    "untrusted_verifier": "had a verifier that is not trusted",
    "skipped_prerequisite": "skipped a prerequisite",
    "cut_off": "had a reply cut off",
    "answer_in_prompt": "showed their own answer as an example",
    "no_target": "needed no reply from the model, or had none to train on",
    "duplicate": "repeated another",
}
_SOURCES: dict[ReplySource, str] = {
    "own": "of the model's own replies",
    "reference": "reference answers",
    "teacher": "corrections by the teacher",
}
_FLAWS: dict[Flaw, str] = {
    "unreadable": "could not be read",
    "duplicate": "repeated another",
    "overlaps_held_out": "overlapped dev or test",
    "not_passable": "could not be passed",
    "already_true": "passed without any action",
}


class AdmissionResult(Record):
    """Counts the rollouts and replays that were kept for training or left out, over all rounds.

    RL also learns from failed rollouts, which count in every field but `verified`.
    """

    decided: int
    verified: int
    admitted: int
    refused: dict[Refusal, int]
    masked_turns: int
    regimes: dict[Regime, int]
    passed_over: int
    rows: dict[EnvironmentKind, dict[Verifier, int]]
    sources: dict[ReplySource, int]  # the rows that were trained on, by who wrote their replies


class FlywheelResult(Record):
    """Counts the new train tasks that the flywheel made."""

    batches: int
    tasks: dict[ReviewStatus, int]
    model_written: int
    trained_on: int
    dropped: dict[Flaw, int]


class Parts(Record):
    """Says what a harness has besides its main code."""

    skills: int
    own_tools: int
    memory: bool

    @property
    def text(self) -> str:
        counts = {"skills": self.skills, "tools of its own": self.own_tools}
        parts = [f"{count} {name}" for name, count in counts.items() if count]
        if self.memory:
            parts.append("a memory across turns")
        return ", ".join(parts)


def parts_of(harness: Harness) -> Parts:
    code = (text for name, text in harness.files.items() if name.endswith(".py"))
    return Parts(
        skills=sum(name.startswith("skills/") for name in harness.files),
        own_tools=len(re.findall(r"(?m)^def [^\W_]", harness.files.get("own_tools.py", ""))),
        memory=any("tools.memory" in text for text in code),
    )


def admission_result(store: Store) -> AdmissionResult | None:
    decisions = [decision for intake in store.intakes.all() for decision in intake.admissions]
    if not decisions:
        return None
    rows: dict[EnvironmentKind, Counter[Verifier]] = {}
    kept = {decision.episode for decision in decisions if not decision.refused}
    sources = Counter[ReplySource]()
    for checkpoint in store.checkpoints.all():
        for row in checkpoint.training.rows if checkpoint.training else []:
            if row.episode in kept:  # An inherited checkpoint's rows belong to another run.
                sources[row.source] += 1
                rows.setdefault(row.environment, Counter())[row.verifier] += 1
    return AdmissionResult(
        decided=len(decisions),
        verified=sum(decision.verified for decision in decisions),
        admitted=sum(not decision.refused for decision in decisions),
        refused=Counter(decision.refused for decision in decisions if decision.refused),
        masked_turns=sum(decision.masked for decision in decisions if not decision.passed_over),
        regimes=Counter(decision.regime for decision in decisions if decision.regime),
        passed_over=sum(decision.passed_over for decision in decisions),
        rows={kind: dict(counts) for kind, counts in rows.items()},
        sources=dict(sources.most_common()),
    )


def flywheel_result(store: Store, log: EpisodeLog) -> FlywheelResult | None:
    if not (batches := store.task_batches.all()):
        return None
    made = log.made.all()
    trainings = filter(None, (checkpoint.training for checkpoint in store.checkpoints.all()))
    trained_on = log.tasks_of([episode for training in trainings for episode in training.episodes])
    return FlywheelResult(
        batches=len(batches),
        tasks=Counter(new_task.status for new_task in made),
        model_written=sum(new_task.task.made_by == "model" for new_task in made),
        trained_on=sum(new_task.task.id in trained_on for new_task in made),
        dropped=sum((Counter(batch.dropped) for batch in batches), Counter()),
    )


def _listed(counts: Mapping[Any, int]) -> str:
    return ", ".join(f"{count:,} {name.replace('_', ' ')}" for name, count in counts.items())


def _kept_for_training(result: AdmissionResult) -> str:
    text = f"{result.admitted:,} of {result.decided:,}"
    if result.verified < result.decided:
        text += f" episodes ({result.verified:,} successful) were kept for training"
    else:
        text += " successful episodes were kept for training"
    clauses = [text, *(f"{count:,} {_REFUSALS[why]}" for why, count in result.refused.items())]
    if result.masked_turns:
        clauses.append(f"{result.masked_turns:,} calls with errors were left out of the loss")
    text = "; ".join(clauses) + "."
    if result.sources:
        by_source = (f"{count:,} {_SOURCES[name]}" for name, count in result.sources.items())
        text += f" The rows trained on were {', '.join(by_source)}."
    return text


def _admission_facts(result: AdmissionResult) -> list[tuple[str, str]]:
    facts = [("Training", _kept_for_training(result))]
    sources = {
        f"{environment} (scored by the {verifier})": count
        for environment, by_verifier in result.rows.items()
        for verifier, count in by_verifier.items()
    }
    kinds = {(kind, verifier) for kind, counts in result.rows.items() for verifier in counts}
    if kinds - {("programmatic", "program")}:
        facts.append(("Rows", f"training rows by environment: {_listed(sources)}"))
    if result.passed_over or (result.verified < result.decided and result.regimes):
        text = f"episodes by how well their task is learned: {_listed(result.regimes)}"
        if result.passed_over:
            text += f"; {result.passed_over:,} successes were left out in favour of cheaper ones"
        facts.append(("CARE", text))
    return facts


def _flywheel_text(flywheel: FlywheelResult, has_trained: bool) -> str:
    text = f"new train tasks like those that the agent failed: {_listed(flywheel.tasks) or 'none'}"
    if flywheel.model_written:
        text += f" ({flywheel.model_written:,} model-written)"
    if has_trained:
        text += f"; {flywheel.trained_on:,} trained on"
    if flywheel.dropped:
        flaws = (f"{count:,} that {_FLAWS[flaw]}" for flaw, count in flywheel.dropped.items())
        text += f"; dropped {', '.join(flaws)}"
    if "held" in flywheel.tasks:
        text += "; see `coevo review`"
    return text


def learning_facts(
    admission: AdmissionResult | None, flywheel: FlywheelResult | None
) -> list[tuple[str, str]]:
    """Return the report's lines on the training data and the flywheel."""
    facts = _admission_facts(admission) if admission else []
    if flywheel:
        facts.append(("Flywheel", _flywheel_text(flywheel, has_trained=admission is not None)))
    return facts
