"""Builds the family tree of a run's attempts, of its harnesses, or of its checkpoints."""

from collections import defaultdict
from typing import Literal, get_args

from archive.records import Attempt, Record
from archive.store import leader
from coevo.inspection.listing import one_of
from coevo.inspection.reader import Reader

Kind = Literal["attempts", "harnesses", "checkpoints"]
KINDS: tuple[str, ...] = get_args(Kind)


class Member(Record):
    """A member is one node of the tree: an attempt, a harness or a checkpoint."""

    id: str
    parents: list[str]
    operator: str  # the operator that made it
    attempt: str | None  # the attempt that made it; None for a checkpoint from another run
    outcome: str | None
    hypothesis: str
    dev_score: float | None  # for a harness or a checkpoint, its best pairing's
    complete: bool
    best: bool = False
    leads_to_best: bool = False


def _member(key: str, parents: list[str], uses: list[Attempt]) -> Member:
    """Describe a member by the first attempt that used it, and score it by the best."""
    first = uses[0]
    best = max(uses, key=lambda use: (use.dev_score is not None, use.dev_score, use.complete))
    return Member(
        id=key,
        parents=list(dict.fromkeys(parent for parent in parents if parent != key)),
        operator=first.operator,
        attempt=first.id,
        outcome=first.outcome,
        hypothesis=first.hypothesis if first.dev_n else first.detail or first.hypothesis,
        dev_score=best.dev_score,
        complete=best.complete,
    )


def _uses(attempts: list[Attempt], part: str) -> dict[str, list[Attempt]]:
    uses = defaultdict(list)
    for attempt in attempts:
        if attempt.pairing:
            uses[getattr(attempt.pairing, part)].append(attempt)
    return uses


def _harnesses(attempts: list[Attempt]) -> list[Member]:
    harness_of = {attempt.id: attempt.pairing.harness for attempt in attempts if attempt.pairing}
    return [
        _member(key, [harness_of[parent] for parent in uses[0].parents], uses)
        for key, uses in _uses(attempts, "harness").items()
    ]


def _checkpoints(run: Reader, attempts: list[Attempt]) -> list[Member]:
    uses, members = _uses(attempts, "checkpoint"), []
    for checkpoint in run.store.checkpoints.all():
        member = Member(
            id=checkpoint.id,
            parents=checkpoint.parents,
            operator=checkpoint.operator,
            attempt=None,
            outcome=None,
            hypothesis=checkpoint.source or "",
            dev_score=None,
            complete=False,
        )
        if checkpoint.id in uses:
            member = _member(checkpoint.id, checkpoint.parents, uses[checkpoint.id]).changed(
                operator=checkpoint.operator
            )
        if checkpoint.source:
            member = member.changed(hypothesis=checkpoint.source)
        members.append(member)
    return members


def family(run: Reader, kind: str = "attempts") -> list[Member]:
    """Return the members of one kind, with parents before their children."""
    attempts = run.attempts()
    winner = leader(attempts)
    if one_of("lineage of", kind, KINDS) == "attempts":
        members = [_member(attempt.id, attempt.parents, [attempt]) for attempt in attempts]
        best = winner and winner.id
    elif kind == "harnesses":
        members, best = _harnesses(attempts), winner and winner.child.harness
    else:
        members, best = _checkpoints(run, attempts), winner and winner.child.checkpoint
    path: set[object] = {best}
    for member in reversed(members):
        if member.id in path:
            path.update(member.parents)
    return [
        member.changed(best=member.id == best, leads_to_best=True) if member.id in path else member
        for member in members
    ]


def trunk(members: list[Member]) -> set[str]:
    """Return the ids of the best member, its first parent, and so on back to a seed."""
    line = {member.id for member in members if member.best}
    for member in reversed(members):
        if member.id in line:
            line.update(member.parents[:1])
    return line
