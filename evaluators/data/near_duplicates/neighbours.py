"""Finds a few similar rows for each row without comparing all pairs, by weighted MinHash.

Rows are sorted by several of their hashes at a time, and each is paired with the next (an LSH
forest). Unlike buckets, that gives a fixed number of pairs a row even if all rows are alike.
"""

import math
from collections.abc import Sequence
from functools import cache
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from evaluators.data.near_duplicates.clauses import Clause

_HASHES = 48
_ORDERS, _DEPTH = 24, 6  # how often the rows are sorted, and by how many hashes each time
_LEAST_AGREEMENT = 8  # of the hashes, for a pair to be worth a look
_PAIRS_AT_ONCE = 100_000
_DRAW_BITS = 12


@cache
def _exponential_draws() -> NDArray[np.uint64]:
    count = 1 << _DRAW_BITS
    return np.array([round(-1e5 * math.log((n + 0.5) / count)) for n in range(count)], np.uint64)


def _signatures(rows: Sequence[Clause]) -> NDArray[np.uint32]:
    """Pick one word of each row for each hash, with a chance in proportion to its weight."""
    lengths = np.array([len(row) for row in rows])
    words = np.fromiter(chain.from_iterable(rows), np.uint64)
    weights = np.fromiter(chain.from_iterable(row.values() for row in rows), np.uint64)
    distinct, places = np.unique(words, return_inverse=True)
    starts, numbers = np.cumsum(lengths) - lengths, places.astype(np.uint64)
    signatures = np.empty((len(rows), _HASHES), np.uint32)
    mixed = distinct
    for column in range(_HASHES):
        mixed = (mixed ^ (mixed >> np.uint64(29))) * np.uint64(0xBF58476D1CE4E5B9) + np.uint64(1)
        draws = _exponential_draws()[mixed >> np.uint64(64 - _DRAW_BITS)]
        ranks = (draws[places] // weights) << np.uint64(32) | numbers
        signatures[:, column] = np.minimum.reduceat(ranks, starts).astype(np.uint32)
    return signatures


def similar_pairs(
    rows: Sequence[Clause], answers: Sequence[str]
) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
    """Return pairs of row numbers, the most similar first. Every weight must be positive.

    The second array says which pairs were found without looking at the answers.
    """
    filled = np.array([number for number, row in enumerate(rows) if row], np.int64)
    if len(filled) < 2:
        return np.empty((0, 2), np.int64), np.empty(0, bool)
    signatures = _signatures([rows[number] for number in filled])
    labels = np.unique([answers[number] for number in filled], return_inverse=True)[1]
    pair_codes, shuffled = [], (filled + 1) * 2654435761 % (2**31 - 1)
    for sort_number in range(_ORDERS):
        keys = [signatures[:, (2 * sort_number + 7 * step) % _HASHES] for step in range(_DEPTH)]
        # Rows with equal hashes come in another order each time, so that each meets all the others.
        shuffled = shuffled * 48271 % (2**31 - 1)
        keys.insert(0, shuffled.astype(np.uint32))
        # Half of the orders keep equal answers together, so that a template cannot hide a copy.
        order = np.lexsort([*keys, labels.astype(np.uint32)] if sort_number % 2 else keys)
        first, second = order[:-1], order[1:]
        pair_codes.append(np.minimum(first, second) * len(filled) + np.maximum(first, second))
    codes, places = np.unique(np.concatenate(pair_codes), return_inverse=True)
    blind = np.zeros(len(codes), bool)
    blind[places.reshape(_ORDERS, -1)[::2]] = True
    pairs = np.column_stack(np.divmod(codes, len(filled)))
    parts = np.array_split(pairs, len(pairs) // _PAIRS_AT_ONCE + 1)
    agreement = np.concatenate(
        [(signatures[part[:, 0]] == signatures[part[:, 1]]).sum(axis=1) for part in parts]
    )
    best_first = np.argsort(-agreement, kind="stable")
    kept = best_first[agreement[best_first] >= _LEAST_AGREEMENT]
    return filled[pairs[kept]], blind[kept]
