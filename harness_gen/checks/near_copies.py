"""Finds which of many rows a text holds copies of, even with words dropped, added or reordered.

A copy is a stretch of the text whose words nearly all come from one row. It is close if it differs
from the row by a word or so, in any order. It is partial if it fills a string or a line, and has a
good part of the row. Each word of the text counts towards one copy only, so one example of
templated data is one copy, however many rows it resembles.

A set of rows is an integer with one bit for each, so that intersecting two is a single operation.
"""

import math
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

_MOST_ADDED = 4  # words in a stretch that are not the row's
_MOST = 0.75  # of a row's different words
_PART = 0.45  # of a row's weight
_SENTENCE = 8  # distinct words, which two sentences seldom share by chance
_OPENING = 6  # opening words, which identify a row that was cut short
_QUOTATION = 12  # consecutive words, which identify a row of any length


@dataclass(frozen=True)
class Row:
    """Holds the words of one row whose copies are looked for."""

    words: tuple[str, ...]
    label: frozenset[str] = frozenset()  # the words that a mere list of the labels would hold


@dataclass(frozen=True)
class Text:
    """Holds the words of one file that is searched, and where its strings and lines begin."""

    words: tuple[str, ...]
    edges: tuple[int, ...]  # the places where a string or a line starts, from 0 to len(words)
    breaks: frozenset[int]  # those, and the places after commas and other separators


@dataclass(frozen=True)
class _Copy:
    start: int
    end: int
    row: int
    merit: float
    close: bool


def _bits(numbers: Iterable[int], size: int) -> int:
    packed = bytearray(size // 8 + 1)
    for number in numbers:
        packed[number >> 3] |= 1 << (number & 7)
    return int.from_bytes(packed, "little")


def _in_order(stretch: Sequence[str], row: Sequence[str]) -> bool:
    remaining = iter(row)
    return all(word in remaining for word in stretch)


def _stands_alone(text: Text, start: int, end: int, row: Row) -> bool:
    """Return whether the stretch, with the row's label, is about all of its string or line."""
    first = text.edges[bisect_right(text.edges, start) - 1]
    last = text.edges[bisect_left(text.edges, end)]
    if start in text.breaks and end in text.breaks and (start == first or end == last):
        return True
    spare = (end - start) // 5
    if last - first > end - start + spare + len(row.label) + 1:
        return False
    around = (*text.words[first:start], *text.words[end:last])
    return sum(word not in row.label for word in around if word) <= spare


def _stretches(holders: list[int], start: int) -> Iterator[tuple[int, int]]:
    """Yield the ends of the stretches from `start`, each with the rows that fit it best."""
    within = [holders[start]] * (_MOST_ADDED + 1)  # the rows that lack at most n of its words
    yield start + 1, within[0]
    for position in range(start + 1, min(start + 200, len(holders))):
        if not holders[position] and holders[position - 1]:
            continue  # A word that no row has says nothing about which row this is.
        continued = [rows & holders[position] for rows in within]
        within = [continued[0], *(a | b for a, b in zip(continued[1:], within, strict=False))]
        if not within[min((position - start + 2) // 2, _MOST_ADDED)]:
            return
        if nearest := next(filter(None, continued), 0):
            yield position + 1, nearest


class NearCopies:
    """Indexes rows by their words, to find copies of them in texts."""

    def __init__(self, rows: Sequence[Row]) -> None:
        counts = Counter(word for row in rows for word in set(row.words))
        # Rare words say the most about which row was copied.
        self._weight = {word: math.log(1 + len(rows) / count) for word, count in counts.items()}
        totals = [self._weigh(set(row.words)) for row in rows]
        # Rows are sorted by weight, so a set's lowest bit is the row that a stretch covers best.
        self._order = sorted(range(len(rows)), key=totals.__getitem__)
        self._rows = [rows[number] for number in self._order]
        self._totals = [totals[number] for number in self._order]
        self._words = [frozenset(row.words) for row in self._rows]
        self._holders: dict[str, list[int]] = defaultdict(list)
        for place, words in enumerate(self._words):
            for word in words:
                self._holders[word].append(place)
        self._places: dict[tuple[str, ...], list[int]] = defaultdict(list)
        lengths = defaultdict(set)
        for place, row in enumerate(self._rows):
            self._places[row.words].append(place)
            lengths[row.words[:2]].add(len(row.words))
        self._lengths = {opening: sorted(ns, reverse=True) for opening, ns in lengths.items()}
        # A child shares most of its parent's files, so results are cached.
        self._copies = lru_cache(maxsize=256)(self._search)

    def _weigh(self, words: Iterable[str]) -> float:
        return math.fsum(map(self._weight.__getitem__, words))

    def _judge(self, text: Text, start: int, end: int, place: int) -> _Copy | None:
        """Return the stretch as a copy of the row, if it holds enough of it."""
        row, words, stretch = self._rows[place], self._words[place], text.words[start:end]
        shared = words.intersection(stretch)
        if len(shared) < min(4, max(2, len(words) - 1), len(words)):
            return None
        own = [word for word in stretch if word in words]
        added = len(stretch) - len(own)
        # The stretch continues into another example of the same template.
        runs_on = len(own) > len(row.words) + 1
        only_label = len(shared - row.label) < min(2, len(words - row.label) or 1)
        if runs_on or only_label or 2 * added > len(shared):
            return None
        share = self._weigh(shared) / self._totals[place]
        merit = min(len(own), len(row.words)) - 1.5 * added + share
        breaks = sum(position in text.breaks for position in range(start + 1, end))
        if 2 * breaks >= len(stretch):
            # A list of keywords holds many rows' words by chance, but not whole and in order.
            whole = len(own) >= max(len(row.words) - 1, 3) and _in_order(stretch, row.words)
            return _Copy(start, end, place, merit, close=False) if whole else None
        missing = len(words) - len(shared)
        has_most = missing <= max(1, (1 - _MOST) * len(words)) and (not added or share >= _MOST)
        is_near = has_most and missing + added <= 1 + len(words) // 8
        if is_near and len(shared) >= _SENTENCE:
            return _Copy(start, end, place, merit, close=True)
        if len(stretch) >= _QUOTATION and " ".join(stretch) in " ".join(row.words):
            return _Copy(start, end, place, merit, close=True)
        # Anything less is a copy only if it stands alone, and not as a phrase in another sentence.
        if not _stands_alone(text, start, end, row):
            return None
        opens = len(stretch) >= _OPENING and stretch == row.words[: len(stretch)]
        has_part = not added and share >= _PART and _in_order(stretch, row.words)
        return _Copy(start, end, place, merit, is_near) if has_most or has_part or opens else None

    def _best_from(self, text: Text, holders: list[int], start: int) -> _Copy | None:
        best = None
        for end, rows in reversed(list(_stretches(holders, start))):
            if best and best.merit >= end - start + 1:
                break  # No shorter stretch can do better.
            copy = self._judge(text, start, end, (rows & -rows).bit_length() - 1)
            if copy and (best is None or copy.merit > best.merit):
                best = copy
        return best

    def _verbatim(self, words: tuple[str, ...], eligible: int) -> Iterator[_Copy]:
        """Yield the rows that are in the text word for word, the longest first at each place."""
        start = 0
        while start < len(words):
            lengths = self._lengths.get(words[start : start + 2], ())
            matches = (self._places.get(words[start : start + n], ()) for n in (*lengths, 1))
            place = next((p for places in matches for p in places if eligible >> p & 1), None)
            if place is None:
                start += 1
                continue
            row = self._rows[place]
            end = start + len(row.words)
            yield _Copy(start, end, place, len(row.words) + 1, close=True)
            start = end

    def _search(self, text: Text, eligible: int, enough: float) -> list[_Copy]:
        known = self._weight.keys() & set(text.words)
        by_word = {word: _bits(self._holders[word], len(self._rows)) & eligible for word in known}
        holders = [by_word.get(word, 0) for word in text.words]
        copies = list(self._verbatim(text.words, eligible))
        settled = {position for copy in copies for position in range(copy.start, copy.end)}
        rows = {copy.row for copy in copies}
        for start in range(len(holders)):
            if len(rows) > enough:
                break
            if start in settled or not holders[start]:
                continue
            if copy := self._best_from(text, holders, start):
                copies.append(copy)
                rows.add(copy.row)
                # A better copy would start among its first words, and the next among its last.
                settled.update(range(start + 2, copy.end - 2))
        chosen, taken = [], set[int]()
        for copy in sorted(copies, key=lambda copy: -copy.merit):
            span = range(copy.start, copy.end)
            if 3 * len(taken.intersection(span)) <= len(span):
                chosen.append(copy)
                taken.update(span)
        return chosen

    def find(
        self, texts: Iterable[Text], among: Sequence[bool], enough: float = math.inf
    ) -> tuple[set[int], set[int]]:
        """Return the numbers of the rows that are copied closely, and of those copied in part.

        Only the rows that are true in `among` count. The search of a text stops at `enough` rows.
        """
        eligible = _bits(
            (place for place, row in enumerate(self._order) if among[row]), len(self._rows)
        )
        copies = [copy for text in texts for copy in self._copies(text, eligible, enough)]
        close = {self._order[copy.row] for copy in copies if copy.close}
        return close, {self._order[copy.row] for copy in copies} - close
