"""Carries the edits that won beside the top-ranked pairing over to it.

When attempts overlap, several edits of one parent may win, and only one of them becomes the next
parent. Without this, the others' gains would be lost.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import takewhile

from archive.index import Recalled
from archive.records import Attempt, Harness
from harness_gen.builtin.crossover import carry_over
from meta_agent.operators.base import Operator
from meta_agent.proposals.writing import ProposalWriter

_RECENT = 100  # attempts, among which winning edits are looked for
_MOST_AT_ONCE, _MOST_TRIES = 3, 4


@dataclass(frozen=True)
class Join(Operator):
    """Edits that do not conflict are merged by lines. The proposer carries over one that does."""

    proposals: ProposalWriter

    def parents(self, parent: Attempt) -> list[Attempt] | None:
        group: list[Attempt] = []
        for winner, has_lost in self._left_behind(parent):
            merged = self._merged(parent, [*group, winner])
            if merged is None and not group and self.proposals.proposer.writes_code:
                return [parent, winner]
            if merged is None or self._is_known(merged, parent) or (has_lost and group):
                continue
            if merged != self._merged(parent, group):
                group.append(winner)
            if has_lost or len(group) == _MOST_AT_ONCE:
                break  # An edit that has lost in company is tried alone.
        return [parent, *group] if group else None

    def apply(self, attempt: Attempt, recalled: list[Recalled]) -> Attempt:
        parent, *winners = self.population.parents_of(attempt)
        merged = self._merged(parent, winners)
        if merged is None:
            return self.proposals.with_child(attempt, recalled)
        names = " and ".join(winner.id for winner in winners)
        return attempt.changed(
            pairing=parent.child.changed(harness=self.population.store.add_harness(merged)),
            hypothesis=f"What won in {names} should also help {parent.id}.",
        )

    def _left_behind(self, top: Attempt) -> Iterator[tuple[Attempt, bool]]:
        """Yield the winning edits that `top` lacks, each with whether a join of it has lost."""
        population = self.population
        recent = population.attempts[-_RECENT:]
        line = takewhile(lambda one: one.number >= recent[0].number, population.line_of(top))
        included = {key for one in line for key in (one.id, *one.parents)}
        for winner in recent:
            has_won = winner.is_finished_edit and winner.outcome == "improved"
            if (
                not has_won
                or winner.id in included
                or winner.passed_over
                or winner.one_answer_share
            ):
                continue
            joins = [
                one for one in recent if one.operator == "join" and winner.id in one.parents[1:]
            ]
            lost = [one for one in joins if one.outcome != "improved"]
            if len(joins) < _MOST_TRIES and not any(len(one.parents) == 2 for one in lost):
                yield winner, bool(lost)

    def _merged(self, parent: Attempt, winners: list[Attempt]) -> Harness | None:
        harnesses = self.population.store.harnesses
        merged = harnesses[parent.child.harness]
        for winner in winners:
            before = harnesses[self.population.parents_of(winner)[0].child.harness]
            carried = carry_over(before, harnesses[winner.child.harness], merged)
            if carried is None:
                return None
            merged = carried
        return merged

    def _is_known(self, harness: Harness, parent: Attempt) -> bool:
        users = self.population.by_harness[harness.id]
        return any(one.child.checkpoint == parent.child.checkpoint for one in users)
