"""Tries an archived checkpoint under the parent's harness, which it may suit better."""

from pydantic import BaseModel

from archive.index import Recalled
from archive.records import Attempt, Pairing
from meta_agent.adviser import best_by_checkpoint, consult, named, overruled
from meta_agent.search import Search

_QUESTION = """\
Choose the checkpoint that is likeliest to do better under the parent's harness. These have not been
tried with it: {untried}. Reply with JSON only:

{{"checkpoint": "ID", "reason": "one sentence"}}"""


class _Choice(BaseModel):
    checkpoint: str
    reason: str = ""


def _paired(parent: Attempt, donor: Attempt) -> Pairing:
    return parent.child.changed(checkpoint=donor.child.checkpoint)


def _untried(search: Search, parent: Attempt, donors: list[Attempt]) -> list[Attempt]:
    tried = {attempt.pairing for attempt in search.store.attempts.all()}
    return [donor for donor in donors if _paired(parent, donor) not in tried]


def parents(search: Search, parent: Attempt, archive: list[Attempt]) -> list[Attempt] | None:
    # A checkpoint that was dropped under the harness that it was made for is no likely match.
    donors = [attempt for attempt in archive if attempt.outcome != "raced_out"]
    if any(attempt.operator == "select" for attempt in search.store.attempts.all()):
        donors = [attempt for attempt in donors if attempt.outcome != "not_improved"]
    return next(([parent, donor] for donor in _untried(search, parent, donors)), None)


def apply(search: Search, attempt: Attempt, recalled: list[Recalled]) -> Attempt:
    parent, donor = search.parents_of(attempt)
    donors, reason = _untried(search, parent, list(best_by_checkpoint(search).values())), ""

    def validate(choice: _Choice) -> tuple[Attempt, str]:
        if (chosen := named(search, choice.checkpoint)) not in donors:
            raise ValueError(f"{choice.checkpoint} has been tried with this harness")
        return chosen, choice.reason[:600]

    if search.adviser and len(donors) > 1:
        question = _QUESTION.format(untried=", ".join(d.child.checkpoint for d in donors[:12]))
        if advice := consult(search, attempt, question, _Choice, validate):
            donor, reason = advice
        else:
            attempt = attempt.changed(detail=overruled(search, attempt))
    return attempt.changed(
        parents=[parent.id, donor.id],
        pairing=_paired(parent, donor),
        hypothesis=reason
        or f"The checkpoint of {donor.id} may suit the harness of {parent.id} too.",
    )
