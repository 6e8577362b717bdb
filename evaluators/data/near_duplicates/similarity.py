"""Measures how far two texts are from being copies of each other.

A copy gains or loses whole clauses (a prefix, a greeting, a signature), numbers and the odd word.
Two tasks from one template differ by a word in place of another, inside a clause that they share.
"""

from collections.abc import Set
from dataclasses import dataclass, field
from itertools import chain, pairwise

from evaluators.data.near_duplicates.clauses import Clause, Word, information, is_number

FAR, NEAR, VERY_NEAR = 1.1, 0.4, 0.15  # distances; texts further apart than FAR are not copies
_FEWEST_WORDS = 4  # that two texts must share, unless one is the other with clauses added
_LEAST_SHARED = information(30)  # one row in 30 would share less than this by chance
_NUMBER_WEIGHT = 3  # of a number that only one text has, however rare it is
_SENTENCE = 3  # shared words, from which a clause is a sentence and no mere label or greeting
_SHORT_TEXT = 20  # words
_SWAP_LIMIT = 5  # clauses match if they share this many times the weight that is swapped in them
_SLIGHT_SWAP = 10  # from this many times, the swap is a typing mistake or a small word
_WORDS_PER_EDIT = 18
# What a word or a clause that only one text has costs, for each unit of its weight.
_ADDED_WORD, _ADDED_CLAUSE = 0.7, 0.15


@dataclass(frozen=True, slots=True)
class Likeness:
    """Describes what two similar texts share, and how they differ."""

    distance: float  # the weight of what differs, over that of what is shared
    shared: int  # the weight of what is shared
    replaced: int  # the weight of the clauses that each text has in place of the other's
    reworded: bool  # whether its sentences differ by more than a word added here and there
    swaps_words: bool  # whether each text has a word that the other lacks
    swaps_slot: bool  # whether two such words stand in the same place of a sentence
    swaps_numbers: bool  # whether each has a number that the other lacks
    swaps_amounts: bool  # the same for numbers inside a sentence, which are likelier to matter


@dataclass(slots=True)
class _Side:
    """Divides one text's weight into what the other text shares and what it lacks."""

    shared: int = 0  # in the clauses that the other text has too
    shared_words: int = 0
    shared_numbers: int = 0  # the part of `shared` that is in numbers
    edited: int = 0  # the part of `shared` that is in clauses with edits
    # Its own words in those clauses, by the shared word that they follow.
    edits: dict[Word, int] = field(default_factory=dict)
    extra: int = 0  # its own clauses, and its own numbers
    words: int = 0  # how many of its own it has
    numbers: int = 0
    amounts: int = 0
    rewordings: int = 0  # how many of its own words are inside sentences that the other has too

    def add(self, clause: Clause, other: Set[Word]) -> None:
        shared = shared_words = shared_numbers = numbers = follows = 0
        edits: dict[Word, int] = {}
        for word, weight in clause.items():
            if word in other:
                shared += weight
                shared_words += 1
                follows = word
                if is_number(word):
                    shared_numbers += weight
            elif is_number(word):
                numbers += 1
            else:
                edits[follows] = edits.get(follows, 0) + weight
        words, own = len(clause) - shared_words - numbers, sum(edits.values())
        self.words += words
        self.numbers += numbers
        self.extra += _NUMBER_WEIGHT * numbers
        if 2 * shared < own or 2 * shared_words < words or numbers > shared_words + 1:
            # A name or a greeting weighs less than its rare words suggest.
            self.extra += (own + shared) // (1 if len(clause) >= _SENTENCE else 2)
            return
        self.shared += shared
        self.shared_words += shared_words
        self.shared_numbers += shared_numbers
        for word, weight in edits.items():
            self.edits[word] = self.edits.get(word, 0) + weight
        if words:
            self.edited += shared
        if shared_words >= _SENTENCE:
            self.amounts += numbers
            self.rewordings += words

    def give_up_edited_clauses(self) -> None:
        self.shared -= self.edited
        self.extra += self.edited + sum(self.edits.values())
        self.edits = {}


def _contains(text: list[Clause], part: list[Clause]) -> bool:
    whole, piece = (" ".join(map(str, chain.from_iterable(clauses))) for clauses in (text, part))
    return f" {piece} " in f" {whole} "


def _same_order(one: list[Clause], two: list[Clause], shared: Set[Word]) -> bool:
    """Return whether most shared words that are adjacent in one text are adjacent in the other.

    In a short text the numbers must keep their order too: "17 - 25" is not a copy of "25 - 17".
    """
    first, second = ([w for clause in text for w in clause if w in shared] for text in (one, two))
    kept = set(pairwise(first)) & set(pairwise(second))
    numbers = [list(dict.fromkeys(filter(is_number, words))) for words in (first, second)]
    if len(shared) <= _SHORT_TEXT and numbers[0] != numbers[1]:
        return False
    return 2 * len(kept) >= len(shared)


def likeness(
    texts: tuple[list[Clause], list[Clause]], words: tuple[Set[Word], Set[Word]]
) -> Likeness | None:
    """Compare two texts, given with their sets of words. Return None if they are not copies."""
    if len(words[0]) > len(words[1]):
        texts, words = texts[::-1], words[::-1]
    short, long = _Side(), _Side()
    for clause in texts[0]:
        short.add(clause, words[1])
    if short.shared < _LEAST_SHARED:
        return None
    for clause in texts[1]:
        long.add(clause, words[0])

    fewest = _FEWEST_WORDS
    if not short.words + short.numbers and _contains(texts[1], texts[0]):
        if not long.edits and not long.amounts:
            fewest = 2
        elif short.shared_words >= _FEWEST_WORDS:
            # What surrounds the shorter text is an addition, even if no punctuation sets it apart.
            long.extra += sum(long.edits.values())
            long.edits, long.shared, long.shared_words = {}, short.shared, short.shared_words

    swapped = sum(min(weight, long.edits.get(word, 0)) for word, weight in short.edits.items())
    rewordings = short.rewordings, long.rewordings
    swaps_slot = all(rewordings) and _SLIGHT_SWAP * swapped > min(short.edited, long.edited)
    if _SWAP_LIMIT * swapped > min(short.edited, long.edited):
        short.give_up_edited_clauses()
        long.give_up_edited_clauses()
        swapped = 0
    shared = min(short.shared, long.shared)
    swaps_amounts = bool(short.amounts and long.amounts)
    common = words[0] & words[1]
    if swaps_amounts and sum(map(is_number, common)) < _FEWEST_WORDS:
        # Two sums are not alike because one of their terms is.
        shared -= short.shared_numbers
    if shared < _LEAST_SHARED or min(short.shared_words, long.shared_words) < fewest:
        return None

    replaced = min(short.extra, long.extra)
    edits = sum(short.edits.values()) + sum(long.edits.values()) - swapped
    cost = replaced + _ADDED_WORD * edits + _ADDED_CLAUSE * abs(short.extra - long.extra)
    if cost > FAR * shared or not _same_order(*texts, common):
        return None
    return Likeness(
        distance=cost / shared,
        shared=shared,
        replaced=replaced,
        reworded=swaps_slot or max(rewordings) > 1 + len(common) // _WORDS_PER_EDIT,
        swaps_words=bool(short.words and long.words),
        swaps_slot=swaps_slot,
        swaps_numbers=bool(short.numbers and long.numbers),
        swaps_amounts=swaps_amounts,
    )
