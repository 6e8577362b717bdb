"""Finds the tasks that are copies of one another, in time linear in the data.

A continued run draws its splits again, so any change to what is found here, or in the modules that
it uses, needs a new value in the run's setup under which the present result is kept.
"""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from itertools import chain
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from scipy.cluster.hierarchy import DisjointSet
from scipy.sparse import csr_array

from archive.episodes import Task
from archive.records import content_id
from evaluators.likeness import Likeness, likeness
from evaluators.neighbours import similar_pairs
from evaluators.scorers import words
from evaluators.wording import (
    Clause,
    Vocabulary,
    Word,
    information,
    is_number,
    many_rows,
    spellings,
)

_STOCK_SHARE, _STOCK_COUNT = 0.1, 10  # of tasks that share a prompt
_WITH_DIGITS = re.compile(r"\d+")
# The greatest distance between copies. Each later one is for the rows that the last joined too widely.
_DISTANCES = (1.1, 0.4, 0.15)
_SHORTEST_CHAIN = 12  # rows
_MISSES = 6  # a row is compared with its most similar rows until this many were not copies
_COMMON_ANSWER = 0.04  # the share of rows from which an answer is often right by chance
_DISTINCTIVE = 50  # a text is so if data this many times larger would hardly repeat it by chance
_SAMPLED_PAIRS, _ENOUGH_PAIRS = 5000, 10  # to measure how well labels agree
_NEARLY_ALL = 0.7
_LEARNABLE = 0.25
_MOSTLY = 0.5
_NO_ANSWER = ""

# Whether one text only adds to the other, or else what each has in place of the other's.
_Difference = Literal["addition", "words", "slot", "amount", "sentence"]
_LEAST_AGREEMENT = {
    "addition": -math.inf,
    "words": 0.15,
    "slot": 0.6,
    "amount": 0.5,
    "sentence": 0.33,
}


def stock_prompts(prompts: Sequence[str]) -> set[str]:
    """Return those that are an instruction, such as "Summarise this", with the task in inputs."""
    least = max(_STOCK_SHARE * len(prompts), _STOCK_COUNT)
    return {prompt for prompt, count in Counter(prompts).items() if count >= least}


def _values(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        value = [value[key] for key in sorted(value, key=str)]
    if isinstance(value, list):
        for item in value:
            yield from _values(item)
    else:
        yield str(value)


def _prompt_key(task: Task) -> str:
    return content_id(_WITH_DIGITS.sub("0", task.text)) if task.inputs else ""


@lru_cache(1024)
def _reference_key(answer: str) -> str:
    return content_id(words(answer) or answer)


def _answer_key(task: Task) -> str:
    """Return a hash of what counts as right: the reference answer, or else the scorer's data."""
    if task.answer:
        return _reference_key(task.answer)
    return content_id(task.private) if task.private else _NO_ANSWER


def _word_set(text: list[Clause]) -> frozenset[Word]:
    return frozenset(chain.from_iterable(text))


class NearDuplicates:
    """The families of near-duplicates among some tasks. It keeps hashes, and no text."""

    def __init__(self, tasks: Sequence[Task]) -> None:
        prompts = [_prompt_key(task) for task in tasks]
        self._stock = stock_prompts(prompts) - {""}
        keys = [
            (self._text(task, prompt), _answer_key(task))
            for task, prompt in zip(tasks, prompts, strict=True)
        ]
        # Sorted, so that nothing depends on the order of the user's rows.
        rows = {key: row for row, key in enumerate(sorted(set(keys)))}
        self._rows = [rows[key] for key in keys]  # for each task; equal tasks share a row
        self._answers = [answer for _, answer in rows]
        self._answer_counts = Counter(self._answers)
        self._vocabulary = Vocabulary([spellings(text) for text, _ in rows], self._answers)
        self._texts = self._vocabulary.texts
        self._words = [_word_set(text) for text in self._texts]
        self._agreement: dict[_Difference, float] = {}
        self._counts_rewordings = True
        # The positions of the tasks in each family. Equal tasks alone do not make one.
        self.families = self._find_families()

    def _find_families(self) -> list[list[int]]:
        pairs, blind = similar_pairs(list(map(self._searchable, self._texts)), self._answers)
        self._agreement = self._measure_agreement(pairs[blind])
        search = _FamilySearch(pairs, self._words, self._answers, self._compare_rows)
        families = search.families()
        if self._lookalikes_agree(pairs[blind], families):
            self._counts_rewordings = False
            families = search.families()
        positions = defaultdict(list)
        for position, row in enumerate(self._rows):
            positions[row].append(position)
        return [[at for row in family for at in positions[row]] for family in families]

    def _lookalikes_agree(self, pairs: NDArray[np.int64], families: list[list[int]]) -> bool:
        """Return whether a row's answer tends to be that of the most similar row outside its family.

        If so, similar wording is how the task is learned, as with paraphrases of one intent. A
        reworded row is then one more example, and no more of a leak than its neighbours.
        """
        total = len(self._answers)
        family_of = np.arange(total)
        for family in families:
            family_of[family] = family[0]
        outside = pairs[family_of[pairs[:, 0]] != family_of[pairs[:, 1]]]
        nearest: dict[int, int] = {}
        step = total // _SAMPLED_PAIRS + 1
        for one, two in outside[(outside % step == 0).any(axis=1)].tolist():
            words = self._words[one], self._words[two]
            # The closest pairs may be copies that were missed, which agree on any labels.
            if len(words[0] & words[1]) < _NEARLY_ALL * min(map(len, words)):
                nearest.setdefault(one, two)
                nearest.setdefault(two, one)
        agreed = chance = 0.0
        for row, other in nearest.items():
            if row % step:
                continue
            agreed += self._answers[row] == self._answers[other]
            chance += self._answer_counts[self._answers[row]] / total
        by_chance = sum(count * count for count in self._answer_counts.values()) / max(total, 1)
        return step * (agreed - chance) >= _LEARNABLE * (total - by_chance)

    def copies_any(self, task: Task, positions: Sequence[int]) -> bool:
        """Return whether a new task is a near-duplicate of a task at one of these positions."""
        text = self._vocabulary.read(self._text(task, _prompt_key(task)))
        own, answer = _word_set(text), _answer_key(task)
        for row in (self._rows[position] for position in positions):
            found = likeness((text, self._texts[row]), (own, self._words[row]))
            if found and found.distance <= _DISTANCES[0]:
                if self._answers_allow(found, answer, self._answers[row]):
                    return True
        return False

    def _text(self, task: Task, prompt_key: str) -> str:
        if prompt_key in self._stock:
            return "\n".join([task.text, *_values(task.inputs)])
        return task.text

    def _searchable(self, text: list[Clause]) -> Clause:
        """Return the words by which a copy could be found: those that some other row has."""
        recurs = self._vocabulary.recurs
        return {
            word: weight // 2 + 1 if is_number(word) else weight
            for clause in text
            for word, weight in clause.items()
            if weight and recurs(word)
        }

    def _compare_rows(self, one: int, two: int) -> Likeness | None:
        answers = self._answers[one], self._answers[two]
        if answers[0] != answers[1] and not self._are_common(*answers):
            return None
        found = self._likeness(one, two)
        return found if found and self._answers_allow(found, *answers) else None

    def _likeness(self, one: int, two: int) -> Likeness | None:
        return likeness((self._texts[one], self._texts[two]), (self._words[one], self._words[two]))

    def _difference(self, found: Likeness) -> _Difference:
        if found.swaps_words and found.replaced > 2 * information(len(self._answers) + 1):
            return "sentence"
        if found.swaps_slot:
            return "slot"
        if found.swaps_amounts:
            return "amount"
        return "words" if found.swaps_words else "addition"

    def _measure_agreement(self, pairs: NDArray[np.int64]) -> dict[_Difference, float]:
        """Return how well labels agree across each kind of difference: 0 by chance, 1 always.

        Another sentence is a signature in one data set, and another question in the next.
        """
        seen, agreed = Counter[_Difference](), Counter[_Difference]()
        chance = defaultdict[_Difference, float](float)
        for one, two in pairs[:: len(pairs) // _SAMPLED_PAIRS + 1].tolist():
            answers = self._answers[one], self._answers[two]
            answer = max(answers, key=self._answer_counts.__getitem__)
            found = self._likeness(one, two) if self._are_common(answer) else None
            if found and found.distance <= _DISTANCES[0]:
                kind = self._difference(found)
                seen[kind] += 1
                agreed[kind] += answers[0] == answers[1]
                chance[kind] += self._answer_counts[answer] / len(self._answers)
        return {
            kind: (agreed[kind] - chance[kind]) / (count - chance[kind])
            for kind, count in seen.items()
            if count >= _ENOUGH_PAIRS and count > chance[kind]
        }

    def _are_common(self, *answers: str) -> bool:
        least = max(_COMMON_ANSWER * len(self._answers), 3)
        return all(self._answer_counts[answer] >= least for answer in answers)

    def _answers_allow(self, found: Likeness, one: str, two: str) -> bool:
        """Return whether two similar texts count as copies, given their answers.

        Different answers usually show that the difference matters. But joining only the pairs whose
        labels agree would leave a wrong label on every copy in train, and examples would then score
        below chance. So a kind of difference that says nothing of the label joins no pair, and one
        that rarely changes it also joins the pairs where it does.
        """
        if found.reworded and not self._counts_rewordings:
            return False
        kind = self._difference(found)
        agreement = self._agreement.get(kind)
        if agreement is not None and agreement < _LEAST_AGREEMENT[kind]:
            return False
        if one == two:
            return one != _NO_ANSWER or not found.swaps_amounts
        if found.shared <= information(_DISTINCTIVE * len(self._answers)):
            return False
        label_noise = (agreement or 0) > _MOSTLY and found.distance <= _DISTANCES[1]
        return self._are_common(one, two) and (kind == "addition" or label_noise)


class _FamilySearch:
    """Joins similar rows into families, and takes apart those that turn out to be templates."""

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
        total, pairs = len(self._words), self._pairs
        many, families = many_rows(total), list[list[int]]()
        for distance in _DISTANCES:
            found = self._joined(pairs, distance)
            # A few texts may have very many copies. If most have, they are the data's templates.
            in_large = sum(len(family) for family in found if len(family) > many)
            largest = many if 2 * in_large > total else 3 * many
            retried = np.zeros(total, bool)
            for family in found:
                if len(family) <= largest and not self._is_chain(family):
                    families.append(family)
                else:
                    retried[family] = True
            pairs = pairs[retried[pairs].all(axis=1)]
        return families

    def _is_chain(self, family: list[int]) -> bool:
        """Return whether many of its rows are unlike its most typical one."""
        if len(family) < _SHORTEST_CHAIN:
            return False
        counts = Counter(chain.from_iterable(self._words[row] for row in family))
        typical = max(
            family, key=lambda row: sum(2 * counts[word] - len(family) for word in self._words[row])
        )
        return sum(self._compare(typical, row) is not None for row in family) < 0.6 * len(family)

    def _joined(self, pairs: NDArray[np.int64], distance: float) -> list[list[int]]:
        joined, misses = DisjointSet(range(len(self._words))), [0] * len(self._words)
        for one, two in zip(pairs[:, 0].tolist(), pairs[:, 1].tolist(), strict=True):
            if min(misses[one], misses[two]) >= _MISSES or joined.connected(one, two):
                continue
            if self._are_copies(one, two, distance):
                joined.merge(one, two)
            else:
                misses[one] += 1
                misses[two] += 1
        return [sorted(family) for family in joined.subsets() if len(family) > 1]

    def _are_copies(self, one: int, two: int, distance: float) -> bool:
        found = self._compare(one, two)
        if found is None or found.distance > distance:
            return False
        if distance == _DISTANCES[-1] and found.swaps_numbers:
            return False
        if found.swaps_words or found.swaps_amounts:
            return not self._difference_matters(one, two)
        return True

    def _difference_matters(self, one: int, two: int) -> bool:
        """Return whether other rows have all that these two share, and yet other answers.

        So it is with one passage and several questions. A single such row may be a wrong label.
        """
        shared, starts = self._words[one] & self._words[two], self._neighbours.indptr
        nearby = {
            row
            for end in (one, two)
            for row in self._neighbours.indices[starts[end] : starts[end + 1]].tolist()
        }
        answers = [self._answers[row] for row in nearby if shared <= self._words[row]]
        others = len(answers) - answers.count(self._answers[one])
        return others >= max(2, 0.3 * len(answers))
