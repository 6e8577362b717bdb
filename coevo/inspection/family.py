"""The ancestry of a run's attempts, of its harnesses, or of its checkpoints."""

from collections import defaultdict
from typing import Literal, get_args

from archive.records import Attempt, Record
from archive.store import leader
from coevo.inspection.listing import one_of
from coevo.inspection.reader import Reader

Kind = Literal["attempts", "harnesses", "checkpoints"]
KINDS: tuple[str, ...] = get_args(Kind)


class Member(Record):
    id: str
    parents: list[str]
    operator: str  # that made it
    attempt: str | None  # that made it; None for a checkpoint from another run
    outcome: str | None
    hypothesis: str
    dev_score: float | None  # for a harness or a checkpoint, in its best pairing
    complete: bool
    best: bool = False
    leads_to_best: bool = False


def _member(key: str, parents: list[str], uses: list[Attempt]) -> Member:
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
    for one in run.store.checkpoints.all():
        member = Member(
            id=one.id,
            parents=one.parents,
            operator=one.operator,
            attempt=None,
            outcome=None,
            hypothesis=one.source or "",
            dev_score=None,
            complete=False,
        )
        if one.id in uses:
            member = _member(one.id, one.parents, uses[one.id]).changed(operator=one.operator)
        members.append(member.changed(hypothesis=one.source) if one.source else member)
    return members


def family(run: Reader, kind: str = "attempts") -> list[Member]:
    """Parents come before their children."""
    attempts = run.attempts()
    winner = leader(attempts)
    if one_of("lineage of", kind, KINDS) == "attempts":
        members, best = [_member(a.id, a.parents, [a]) for a in attempts], winner and winner.id
    elif kind == "harnesses":
        members, best = _harnesses(attempts), winner and winner.child.harness
    else:
        members, best = _checkpoints(run, attempts), winner and winner.child.checkpoint
    path: set[object] = {best}
    for member in reversed(members):
        if member.id in path:
            path.update(member.parents)
    return [
        m.changed(best=m.id == best, leads_to_best=True) if m.id in path else m for m in members
    ]


def trunk(members: list[Member]) -> set[str]:
    """The best, its first parent, and so on back to a seed."""
    line = {member.id for member in members if member.best}
    for member in reversed(members):
        if member.id in line:
            line.update(member.parents[:1])
    return line
