"""What a campaign learned from and with: admitted episodes, made tasks, and a harness's parts."""

import re
from collections import Counter
from collections.abc import Mapping
from typing import Any

from archive.episode_log import EpisodeLog
from archive.records import EnvironmentKind, Harness, Record, Verifier
from archive.store import Store
from archive.training_data import Flaw, Refusal, Regime, ReviewStatus


class AdmissionResult(Record):
    """Over all rounds of training. RL's failures count in everything but `verified`."""

    decided: int
    verified: int
    admitted: int
    refused: dict[Refusal, int]
    masked_turns: int
    regimes: dict[Regime, int]
    passed_over: int
    rows: dict[EnvironmentKind, dict[Verifier, int]]


class FlywheelResult(Record):
    batches: int
    tasks: dict[ReviewStatus, int]
    model_written: int
    trained_on: int
    dropped: dict[Flaw, int]


class Parts(Record):
    skills: int
    own_tools: int
    memory: bool

    @property
    def text(self) -> str:
        counts = {"skills": self.skills, "tools of its own": self.own_tools}
        had = [f"{count} {name}" for name, count in counts.items() if count]
        return ", ".join(had + ["a memory across turns"] * self.memory)


def parts_of(harness: Harness) -> Parts:
    code = (text for name, text in harness.files.items() if name.endswith(".py"))
    return Parts(
        skills=sum(name.startswith("skills/") for name in harness.files),
        own_tools=len(re.findall(r"(?m)^def [^\W_]", harness.files.get("own_tools.py", ""))),
        memory=any("tools.memory" in text for text in code),
    )


def admission_result(store: Store) -> AdmissionResult | None:
    if not (decided := [one for intake in store.intakes.all() for one in intake.admissions]):
        return None
    rows: dict[EnvironmentKind, Counter[Verifier]] = {}
    admitted = {one.episode for one in decided if not one.refused}
    for checkpoint in store.checkpoints.all():
        for row in checkpoint.training.rows if checkpoint.training else []:
            if row.episode in admitted:  # an inherited checkpoint's are another run's
                rows.setdefault(row.environment, Counter())[row.verifier] += 1
    return AdmissionResult(
        decided=len(decided),
        verified=sum(one.verified for one in decided),
        admitted=sum(not one.refused for one in decided),
        refused=Counter(one.refused for one in decided if one.refused),
        masked_turns=sum(one.masked for one in decided if not one.passed_over),
        regimes=Counter(one.regime for one in decided if one.regime),
        passed_over=sum(one.passed_over for one in decided),
        rows={kind: dict(counts) for kind, counts in rows.items()},
    )


def flywheel_result(store: Store, log: EpisodeLog) -> FlywheelResult | None:
    if not (batches := store.task_batches.all()):
        return None
    made = log.made.all()
    trainings = filter(None, (checkpoint.training for checkpoint in store.checkpoints.all()))
    taught = log.tasks_of([episode for training in trainings for episode in training.episodes])
    return FlywheelResult(
        batches=len(batches),
        tasks=Counter(one.status for one in made),
        model_written=sum(one.task.made_by == "model" for one in made),
        trained_on=sum(one.task.id in taught for one in made),
        dropped=sum((Counter(batch.dropped) for batch in batches), Counter()),
    )


def _listed(counts: Mapping[Any, int]) -> str:
    return ", ".join(f"{count:,} {name.replace('_', ' ')}" for name, count in counts.items())


def _admission_facts(found: AdmissionResult) -> list[tuple[str, str]]:
    text = f"{found.admitted:,} of {found.decided:,} episodes"
    text += f" ({found.verified:,} verified)" if found.verified < found.decided else " verified"
    text += f"; refused {_listed(found.refused)}" * bool(found.refused)
    text += f"; {found.masked_turns:,} turns with errors masked" * bool(found.masked_turns)
    facts = [("Admitted", text)]
    sources = {f"{kind} ({by})": n for kind, some in found.rows.items() for by, n in some.items()}
    if set(sources) - {"programmatic (program)"}:
        facts.append(("Rows", f"by environment and verifier: {_listed(sources)}"))
    if found.passed_over or (found.verified < found.decided and found.regimes):
        cheaper = f"; dearer successes left out: {found.passed_over:,}" * bool(found.passed_over)
        facts.append(("CARE", f"episodes by their task's state: {_listed(found.regimes)}{cheaper}"))
    return facts


def learning_facts(
    admission: AdmissionResult | None, flywheel: FlywheelResult | None
) -> list[tuple[str, str]]:
    facts = _admission_facts(admission) if admission else []
    if flywheel:
        text = f"new train tasks: {_listed(flywheel.tasks) or 'none'}"
        text += f" ({flywheel.model_written:,} model-written)" * bool(flywheel.model_written)
        text += f"; {flywheel.trained_on:,} trained on" * bool(admission)
        text += f"; dropped {_listed(flywheel.dropped)}" * bool(flywheel.dropped)
        facts.append(("Flywheel", text + "; see `coevo review`" * ("held" in flywheel.tasks)))
    return facts
