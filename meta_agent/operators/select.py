"""Tries an archived checkpoint under the parent's harness, which it may suit better."""

from pydantic import BaseModel

from archive.index import Recalled
from archive.records import Attempt, Pairing
from meta_agent.adviser import consult, named, overruled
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


def _untried(search: Search, parent: Attempt, passed_over: tuple[str, ...] = ()) -> list[Attempt]:
    """The best pairing of each checkpoint that its harness has not run under."""
    tried = {a.child.checkpoint for a in search.population.by_harness[parent.child.harness]}
    donors = search.standings.best_by_checkpoint(lambda a: a.outcome not in passed_over)
    return [donor for checkpoint, donor in donors.items() if checkpoint not in tried]


def parents(search: Search, parent: Attempt) -> list[Attempt] | None:
    # A checkpoint that was dropped under the harness that it was made for is no likely match.
    used = search.population.by_operator["select"]
    donors = _untried(search, parent, ("raced_out", "not_improved") if used else ("raced_out",))
    return [parent, donors[0]] if donors else None


def apply(search: Search, attempt: Attempt, recalled: list[Recalled]) -> Attempt:
    parent, donor = search.parents_of(attempt)
    donors, reason = _untried(search, parent), ""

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
