"""Tries an archived checkpoint under the parent's harness, which it may suit better."""

from dataclasses import dataclass

from pydantic import BaseModel

from archive.index import Recalled
from archive.records import Attempt
from meta_agent.operators.base import Operator
from meta_agent.proposals.adviser import Adviser

_MOST_OFFERED = 12
_QUESTION = """\
Choose the checkpoint that is likeliest to do better under the parent's harness. These have not been
tried with it: {untried}. Reply with JSON only:

{{"checkpoint": "ID", "reason": "one sentence"}}"""


class _Choice(BaseModel):
    checkpoint: str
    reason: str = ""


@dataclass(frozen=True)
class Select(Operator):
    adviser: Adviser | None
    trains_on_references: bool = False

    top_parents = 3

    def parents(self, parent: Attempt) -> list[Attempt] | None:
        if self.trains_on_references and parent != self.population.ranking.ranked[0]:
            return None  # The other harnesses are mostly those that suited untrained weights.
        # A checkpoint that lost under the harness that it was made for is unlikely to suit another.
        used = self.population.by_operator["select"]
        donors = self._untried(parent, ("raced_out", "not_improved") if used else ("raced_out",))
        return [parent, donors[0]] if donors else None

    def apply(self, attempt: Attempt, recalled: list[Recalled]) -> Attempt:
        parent, donor = self.population.parents_of(attempt)
        adviser, donors, reason = self.adviser, self._untried(parent), ""
        if attempt.move:
            reason = attempt.move.reason
        elif adviser and len(donors) > 1:

            def validate(choice: _Choice) -> tuple[Attempt, str]:
                chosen = adviser.named(choice.checkpoint)
                if chosen not in donors:
                    raise ValueError(f"{choice.checkpoint} has been tried with this harness")
                return chosen, choice.reason[:600]

            untried = ", ".join(one.child.checkpoint for one in donors[:_MOST_OFFERED])
            advice = adviser.consult(attempt, _QUESTION.format(untried=untried), _Choice, validate)
            if advice:
                donor, reason = advice
            else:
                attempt = adviser.overruled(attempt)
        usual_reason = f"The weights of {donor.id} may do better under the harness of {parent.id}."
        return attempt.changed(
            parents=[parent.id, donor.id],
            pairing=parent.child.changed(checkpoint=donor.child.checkpoint),
            hypothesis=reason or usual_reason,
        )

    def _untried(self, parent: Attempt, skipped: tuple[str, ...] = ()) -> list[Attempt]:
        """Return the best attempt of each checkpoint that the parent's harness has not run with."""
        tried = {one.child.checkpoint for one in self.population.by_harness[parent.child.harness]}
        if self.trains_on_references:  # Such a round rarely leaves the weights worse.
            tried |= self.population.ancestors(parent.child.checkpoint)
        donors = self.population.ranking.best_by_checkpoint(lambda one: one.outcome not in skipped)
        return [donor for checkpoint, donor in donors.items() if checkpoint not in tried]
