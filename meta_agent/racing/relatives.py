"""Finds the earlier results that bear on a race: the parent's relatives', and the same edit's."""

from collections import Counter
from dataclasses import dataclass, field
from itertools import islice

from archive.records import Attempt, Harness
from evaluators.arena import Arena
from evaluators.racing.flip_rates import FlipRates, Relative, flip_rates
from evaluators.racing.forecast import Comparison
from meta_agent.selection.population import Population

_RELATIVES = 60  # of the latest attempts
_UNRELATED = 10  # the distance, in edits, to a descendant of another seed
_SEARCHED_FOR_THE_EDIT = 300  # of the latest mutations

_Edit = tuple[int, int]  # hashes of the lines that it adds, and of those that it removes


def _lines(harness: Harness) -> Counter[tuple[str, str]]:
    return Counter(
        (name, line) for name, text in harness.files.items() for line in text.splitlines()
    )


@dataclass(frozen=True)
class Relatives:
    population: Population
    arena: Arena
    pools_races: bool
    _edits: dict[tuple[str, str], _Edit] = field(default_factory=dict)  # by the two harnesses

    def flip_rates(self, attempt: Attempt, parent: Attempt) -> FlipRates:
        """Estimate which of the parent's results flip easily, from the latest other attempts."""
        population, scores = self.population, self.population.ranking.scores
        line = islice(population.line_of(parent), _RELATIVES)
        generations = {ancestor.id: number for number, ancestor in enumerate(line)}

        def distance(other: Attempt) -> int:
            theirs = enumerate(islice(population.line_of(other), _UNRELATED))
            shared = (up + generations[one.id] for up, one in theirs if one.id in generations)
            return next(shared, _UNRELATED)

        relatives = [
            Relative(
                self.arena.dev_scores(other.child),
                distance(other),
                scores[other.id] - scores[parent.id],
            )
            for other in population.attempts[-_RELATIVES:]
            if other.id in scores and other.id not in (attempt.id, parent.id)
        ]
        return flip_rates(scores[parent.id], relatives, self.arena.dev_size)

    def earlier_races(self, attempt: Attempt) -> list[Comparison]:
        """Return the races of the edits that a join carries, or of this edit on other parents."""
        if attempt.operator == "join":
            return [self._comparison(one) for one in self.population.parents_of(attempt)[1:]]
        if attempt.operator != "mutate" or not self.pools_races:
            return []
        edit, comparisons = self._edit(attempt), []
        for other in self.population.by_operator["mutate"][-_SEARCHED_FOR_THE_EDIT:]:
            same_weights = other.dev_n and other.child.checkpoint == attempt.child.checkpoint
            if same_weights and other.id != attempt.id:
                if self._edit(other) == edit:
                    comparisons.append(self._comparison(other))
                elif self._edit(other) == edit[::-1]:  # This edit undoes that one.
                    comparisons.append(self._comparison(other)[::-1])
        return comparisons

    def _comparison(self, attempt: Attempt) -> Comparison:
        parent = self.population.by_id[attempt.parents[0]]
        return self.arena.dev_scores(parent.child), self.arena.dev_scores(attempt.child)

    def _edit(self, attempt: Attempt) -> _Edit:
        key = self.population.by_id[attempt.parents[0]].child.harness, attempt.child.harness
        if key not in self._edits:
            before, after = (_lines(self.population.store.harnesses[harness]) for harness in key)
            added, removed = (hash(frozenset(lines)) for lines in (after - before, before - after))
            # Edits that only reorder lines would all look alike.
            self._edits[key] = (added, removed) if before != after else (hash(key), 0)
        return self._edits[key]
