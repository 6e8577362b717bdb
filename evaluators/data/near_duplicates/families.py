"""Joins rows that are copies of one another into families, without letting any grow too large."""

from collections import Counter
from collections.abc import Callable
from itertools import chain

import numpy as np
from numpy.typing import NDArray
from scipy.cluster.hierarchy import DisjointSet
from scipy.sparse import csr_array

from evaluators.data.near_duplicates.clauses import Word, many_rows
from evaluators.data.near_duplicates.similarity import FAR, NEAR, VERY_NEAR, Likeness

_SHORTEST_CHAIN = 12  # rows; a smaller family does little harm, whatever its shape
_MISSES = 6  # a row is compared with its most similar rows until this many were not copies


class FamilySearch:
    """Goes through pairs of row numbers, the most similar first, and joins the copies."""

    def __init__(
        self,
        pairs: NDArray[np.int64],
        words: list[frozenset[Word]],
        answers: list[str],
        compare: Callable[[int, int], Likeness | None],
    ) -> None:
        self._pairs, self._words, self._answers, self._compare = pairs, words, answers, compare
        both_ways = np.concatenate([pairs, pairs[:, ::-1]])
        self._neighbours = csr_array(
            (np.ones(len(both_ways), bool), both_ways.T), shape=(len(words), len(words))
        )

    def families(self) -> list[list[int]]:
        """Return the families. A template or a chain is taken apart, and joined more strictly."""
        total, pairs = len(self._words), self._pairs
        many, families = many_rows(total), list[list[int]]()
        for distance in (FAR, NEAR, VERY_NEAR):
            candidates = self._joined(pairs, distance)
            # A few texts may have very many copies. If most have, they are the data's templates.
            in_large = sum(len(family) for family in candidates if len(family) > many)
            largest = many if 2 * in_large > total else 3 * many
            retried = np.zeros(total, bool)
            for family in candidates:
                if len(family) <= largest and not self._is_chain(family):
                    families.append(family)
                else:
                    retried[family] = True
            pairs = pairs[retried[pairs].all(axis=1)]
        return families

    def _is_chain(self, family: list[int]) -> bool:
        """Return whether many of the family's rows are unlike its most typical row."""
        if len(family) < _SHORTEST_CHAIN:
            return False
        counts = Counter(chain.from_iterable(self._words[row] for row in family))
        typical = max(
            family, key=lambda row: sum(2 * counts[word] - len(family) for word in self._words[row])
        )
        return sum(self._compare(typical, row) is not None for row in family) < 0.6 * len(family)

    def _joined(self, pairs: NDArray[np.int64], distance: float) -> list[list[int]]:
        joined, misses = DisjointSet(range(len(self._words))), [0] * len(self._words)
        shortest = list(range(len(self._words)))  # the shortest row of each family, by its root
        for first, second in zip(pairs[:, 0].tolist(), pairs[:, 1].tolist(), strict=True):
            if min(misses[first], misses[second]) >= _MISSES or joined.connected(first, second):
                continue
            # Two copies may each be nearer to their original than to one another.
            originals = shortest[joined[first]], shortest[joined[second]]
            if self._are_copies(first, second, distance) or (
                originals != (first, second) and self._are_copies(*originals, distance)
            ):
                joined.merge(first, second)
                shortest[joined[first]] = min(originals, key=lambda row: len(self._words[row]))
            else:
                misses[first] += 1
                misses[second] += 1
        return [sorted(family) for family in joined.subsets() if len(family) > 1]

    def _are_copies(self, first: int, second: int, distance: float) -> bool:
        match = self._compare(first, second)
        if match is None or match.distance > distance:
            return False
        if distance == VERY_NEAR and match.swaps_numbers:
            return False
        if match.swaps_words or match.swaps_amounts:
            return not self._difference_matters(first, second)
        return True

    def _difference_matters(self, first: int, second: int) -> bool:
        """Return whether other rows contain all that these two share, yet have other answers.

        That happens with several questions about one passage. One such row is not enough, since it
        may have a wrong label.
        """
        shared, starts = self._words[first] & self._words[second], self._neighbours.indptr
        nearby = {
            row
            for end in (first, second)
            for row in self._neighbours.indices[starts[end] : starts[end + 1]].tolist()
        }
        answers = [self._answers[row] for row in nearby if shared <= self._words[row]]
        others = len(answers) - answers.count(self._answers[first])
        return others >= max(2, 0.3 * len(answers))
