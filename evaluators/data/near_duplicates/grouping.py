"""Finds the tasks that are copies of one another, in time linear in the data.

A resumed run draws its splits again. So any change to the grouping, here or in the modules that
this one uses, must keep the present result for runs that were started with it.
"""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import chain
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from archive.episodes import Task
from archive.records import content_id
from evaluators.data.near_duplicates.clauses import (
    Clause,
    Vocabulary,
    Word,
    information,
    is_number,
    spellings,
)
from evaluators.data.near_duplicates.families import FamilySearch
from evaluators.data.near_duplicates.neighbours import similar_pairs
from evaluators.data.near_duplicates.similarity import NEAR, Likeness, likeness
from evaluators.scoring.text import words

_STOCK_SHARE, _STOCK_COUNT = 0.1, 10  # of tasks that share a prompt
_WITH_DIGITS = re.compile(r"\d+")
_COMMON_ANSWER = 0.04  # the share of rows from which an answer is often right by chance
# A text is distinctive if this many times more data would rarely repeat it by chance.
_DISTINCTIVE = 50
_SAMPLE, _ENOUGH_PAIRS = 5000, 10  # the most and the fewest pairs used to measure agreement
_NEARLY_ALL = 0.7  # of a row's words
# Agreement between answers runs from 0, which is chance, to 1.
_LOOKALIKES_AGREE, _COPIES_AGREE = 0.25, 0.5
_NO_ANSWER = ""

# The kinds of difference: one text only adds to the other, or they swap some kind of content.
_Difference = Literal["addition", "words", "slot", "amount", "sentence"]
# If labels agree less than this across a kind of difference, that kind matters in the data.
_LEAST_AGREEMENT = {
    "addition": -math.inf,
    "words": 0.15,
    "slot": 0.6,
    "amount": 0.5,
    "sentence": 0.33,
}


def stock_prompts(prompts: Sequence[str]) -> set[str]:
    """Return the prompts that are only an instruction, such as "Summarise this".

    The task itself is then in the inputs.
    """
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
    """Return a hash by which "Summarise ticket 7" and "Summarise ticket 8" are one stock prompt."""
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
    """Finds the families of near-duplicates among some tasks. It keeps hashes, and no text."""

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
        self._kept = list(rows.values())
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
        search = FamilySearch(pairs, self._words, self._answers, self._compare_rows)
        families = search.families()
        if self._lookalikes_agree(pairs[blind], families):
            self._counts_rewordings = False
            families = search.families()
        positions = defaultdict(list)
        for position, row in enumerate(self._rows):
            positions[row].append(position)
        return [[position for row in family for position in positions[row]] for family in families]

    def _lookalikes_agree(self, pairs: NDArray[np.int64], families: list[list[int]]) -> bool:
        """Return whether a row tends to have the answer of the nearest row outside its family.

        If so, similar wording is how the task is learned, as with paraphrases of one intent. A
        reworded row is then one more example, and no more of a leak than its neighbours.
        """
        total = len(self._answers)
        family_of = np.arange(total)
        for family in families:
            family_of[family] = family[0]
        outside = pairs[family_of[pairs[:, 0]] != family_of[pairs[:, 1]]]
        nearest: dict[int, int] = {}
        step = total // _SAMPLE + 1
        for first, second in outside[(outside % step == 0).any(axis=1)].tolist():
            words = self._words[first], self._words[second]
            # The closest pairs may be copies that were missed, which agree on any labels.
            if len(words[0] & words[1]) < _NEARLY_ALL * min(map(len, words)):
                nearest.setdefault(first, second)
                nearest.setdefault(second, first)
        agreed = chance = 0.0
        for row in sorted(nearest.keys() & range(0, total, step)):
            agreed += self._answers[row] == self._answers[nearest[row]]
            chance += self._answer_counts[self._answers[row]] / total
        by_chance = sum(count * count for count in self._answer_counts.values()) / max(total, 1)
        return step * (agreed - chance) >= _LOOKALIKES_AGREE * (total - by_chance)

    def keep_only(self, positions: Iterable[int]) -> None:
        """Forget all tasks but those at these positions. What was learned from them stays."""
        self._kept = sorted({self._rows[position] for position in positions})
        for row in set(self._rows).difference(self._kept):
            self._texts[row], self._words[row] = [], frozenset()

    def copies_any(self, task: Task) -> bool:
        """Return whether a new task is a near-duplicate of one of the tasks."""
        text = self._vocabulary.read(self._text(task, _prompt_key(task)))
        own, answer = _word_set(text), _answer_key(task)
        for row in self._kept:
            match = likeness((text, self._texts[row]), (own, self._words[row]))
            if match and self._answers_allow(match, answer, self._answers[row]):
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

    def _compare_rows(self, first: int, second: int) -> Likeness | None:
        answers = self._answers[first], self._answers[second]
        if answers[0] != answers[1] and not self._are_common(*answers):
            return None
        match = self._likeness(first, second)
        return match if match and self._answers_allow(match, *answers) else None

    def _likeness(self, first: int, second: int) -> Likeness | None:
        return likeness(
            (self._texts[first], self._texts[second]), (self._words[first], self._words[second])
        )

    def _difference(self, match: Likeness) -> _Difference:
        if match.swaps_words and match.replaced > 2 * information(len(self._answers) + 1):
            return "sentence"
        if match.swaps_slot:
            return "slot"
        if match.swaps_amounts:
            return "amount"
        return "words" if match.swaps_words else "addition"

    def _measure_agreement(self, pairs: NDArray[np.int64]) -> dict[_Difference, float]:
        """Return how well labels agree across each kind of difference: 0 by chance, 1 always.

        Another sentence is a signature in first data set, and another question in the next.
        """
        seen, agreed = Counter[_Difference](), Counter[_Difference]()
        chance = defaultdict[_Difference, float](float)
        for first, second in pairs[:: len(pairs) // _SAMPLE + 1].tolist():
            answers = self._answers[first], self._answers[second]
            answer = max(answers, key=self._answer_counts.__getitem__)
            match = self._likeness(first, second) if self._are_common(answer) else None
            if match:
                kind = self._difference(match)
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

    def _answers_allow(self, match: Likeness, first: str, second: str) -> bool:
        """Return whether two similar texts count as copies, given their answers.

        Different answers usually show that the difference matters. But joining only the pairs whose
        labels agree would leave a wrong label on every copy in train, and examples would then score
        below chance. So a kind of difference that says nothing of the label joins no pair, and one
        that rarely changes it also joins the pairs where it does.
        """
        if match.reworded and not self._counts_rewordings:
            return False
        kind = self._difference(match)
        agreement = self._agreement.get(kind)
        if agreement is not None and agreement < _LEAST_AGREEMENT[kind]:
            return False
        if first == second:
            return first != _NO_ANSWER or not match.swaps_amounts
        if match.shared <= information(_DISTINCTIVE * len(self._answers)):
            return False
        label_noise = (agreement or 0) > _COPIES_AGREE and match.distance <= NEAR
        return self._are_common(first, second) and (kind == "addition" or label_noise)
