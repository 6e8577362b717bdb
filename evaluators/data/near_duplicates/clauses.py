"""Reads texts as clauses of hashed words, each weighted by how rare it is in the data.

Weights are whole numbers and hashes are CRC-32, so every process and machine gets the same ones.
"""

import math
import re
import unicodedata
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain

Word = int
Clause = dict[Word, int]  # each word's weight, in the order of the text
Phrase = tuple[Word, Word, Word]

_CLAUSE_END = re.compile(r"[.:,](?!\d)|\s[-/]+\s|[!?;|()\[\]<>\n\u2013\u2014\u3001\u3002\u0964]")
# Accents and the vowel signs of Indic scripts belong to their word. A date or an id is one word.
_WORD = re.compile(r"\S\S\0|[\w\u0300-\u036f\u0900-\u0963\u0966-\u0dff]+(?:[-/:.,][^\W\d]*\d\w*)*")
_DIGIT = re.compile(r"\d")
_IDEOGRAPH = re.compile(r"[\u3400-\u9fff]")
# Thai, Lao, Tibetan, Burmese, Khmer and Japanese kana put no spaces between words.
_UNSPACED = re.compile(r"[\u0e00-\u109f\u1780-\u17ff\u3040-\u30ff]{2,}")
_TYPO_LENGTHS = range(2, 25)
# A word this short is one letter from too many others, so its typos only swap or repeat letters.
_SHORT_WORD = 3
_TYPO_ROWS = 3  # a spelling that more rows use is a word of its own
_LONG_TEXT = 30  # words
_FEWEST_ROWS = 30  # in less data than this, no word can be called common


def information(odds: float) -> int:
    """Return the weight of something that one row in `odds` has, in tenths of a nat."""
    return round(10 * math.log(odds))


def is_number(word: Word) -> bool:
    """Return whether the word has a digit in it, as an amount, a date or an id does."""
    return bool(word & 1)


def many_rows(total: int) -> int:
    """Return the number of rows above which a shared text may be a template, not a copy.

    Groups of this size still leave as many groups as each has rows.
    """
    return max(6, math.isqrt(total))


def _hashed(spelling: str) -> Word:
    return zlib.crc32(spelling.encode(errors="replace")) << 1 | bool(_DIGIT.search(spelling))


def _letter_pairs(run: re.Match[str]) -> str:
    return "".join(f" {run[0][index : index + 2]}\0 " for index in range(len(run[0]) - 1))


def spellings(text: str) -> list[list[str]]:
    """Split a text into clauses of words. Without spaces, ideographs or letter pairs are words."""
    text = unicodedata.normalize("NFKC", text).casefold()
    if not text.isascii():
        text = _UNSPACED.sub(_letter_pairs, _IDEOGRAPH.sub(r" \g<0> ", text))
    return [clause for clause in map(_WORD.findall, _CLAUSE_END.split(text)) if clause]


def _typo_keys(spelling: str) -> list[Word]:
    """Return hashes such that two words share one if they are a typing mistake apart."""
    if len(spelling) not in _TYPO_LENGTHS or not spelling.isalpha():
        return []
    keys = [spelling]
    if len(spelling) > _SHORT_WORD:
        keys += [spelling[:index] + spelling[index + 1 :] for index in range(len(spelling))]
    else:
        keys.append(" ".join(sorted(set(spelling))))
    return [zlib.crc32(key.encode()) for key in keys]


def _phrases(clauses: list[list[Word]]) -> Iterator[Phrase]:
    """Yield each word with the two before it."""
    words = [0, 0, *chain.from_iterable(clauses)]
    return zip(words, words[1:], words[2:], strict=False)


class Vocabulary:
    """Counts how common each word and phrase is in the data. It keeps hashes, and no text."""

    def __init__(self, texts: Sequence[list[list[str]]], answers: Sequence[str]) -> None:
        self.rows = len(texts)
        counts = Counter(chain.from_iterable(set(chain.from_iterable(text)) for text in texts))
        self._corrections: dict[Word, Word] = {}
        self._by_typo_key: dict[Word, tuple[int, Word]] = {}
        words = self._learn_spellings(counts)
        hashed = [
            self._in_context([[words[spelling] for spelling in clause] for clause in text])
            for text in texts
        ]
        self._counts = Counter(chain.from_iterable(set(chain.from_iterable(t)) for t in hashed))
        self._unseen = information(max(self.rows, _FEWEST_ROWS))
        self._weights = {
            word: information(max(self.rows, _FEWEST_ROWS) / count)
            for word, count in self._counts.items()
        }
        self._boilerplate = self._find_boilerplate(hashed, answers)
        self.texts = [self._weighed(text) for text in hashed]

    def read(self, text: str) -> list[Clause]:
        """Read a text that is not part of the data."""
        words = [[self._corrected(spelling) for spelling in clause] for clause in spellings(text)]
        return self._weighed(self._in_context(words))

    def recurs(self, word: Word) -> bool:
        """Return whether several rows have the word."""
        return self._counts[word] > 1

    def _learn_spellings(self, counts: Counter[str]) -> dict[str, Word]:
        """Read each rare spelling as the most common word that is one typing mistake from it."""
        words = {}
        for spelling in sorted(counts, key=lambda spelling: (-counts[spelling], spelling)):
            word = _hashed(spelling)
            keys = _typo_keys(spelling)
            meant = self._nearest(keys) if counts[spelling] <= _TYPO_ROWS else None
            words[spelling] = self._corrections[word] = word if meant is None else meant
            for key in keys:
                # A correction passes on its own spelling only, or rare words would form chains.
                if meant is None or key == keys[0]:
                    self._by_typo_key.setdefault(key, (counts[spelling], words[spelling]))
        return words

    def _nearest(self, keys: list[Word]) -> Word | None:
        matches = [self._by_typo_key[key] for key in keys if key in self._by_typo_key]
        return max(matches)[1] if matches else None

    def _corrected(self, spelling: str) -> Word:
        word = _hashed(spelling)
        return self._corrections.get(word) or self._nearest(_typo_keys(spelling)) or word

    @staticmethod
    def _in_context(clauses: list[list[Word]]) -> list[list[Word]]:
        """Pair a word that a text keeps repeating with the word before it.

        Long texts on one subject use much the same words, and differ in their order. A number
        counts anew from its second use, so that "17 + 17" is not a part of "17 + 25".
        """
        long = sum(map(len, clauses)) >= _LONG_TEXT
        uses: dict[Word, int] = {}
        for clause in clauses:
            before = 0
            for index, word in enumerate(clause):
                uses[word] = uses.get(word, 0) + 1
                if (long and uses[word] > 2) or (uses[word] > 1 and is_number(word)):
                    clause[index] = word ^ ((before + 1) * 62 & 0x1FFFFFFFE)  # keeps the number bit
                before = word
        return clauses

    def _find_boilerplate(
        self, texts: list[list[list[Word]]], answers: Sequence[str]
    ) -> dict[Phrase, int]:
        """Weigh the last word of each stock phrase by how often it follows the two before it.

        A long signature or instruction then weighs about as much as one word. A phrase is stock if
        many rows with different answers have it, or more rows than a group of copies may hold.
        """
        many = many_rows(self.rows)
        counts = Counter(chain.from_iterable(set(_phrases(text)) for text in texts))
        common = {phrase for phrase, count in counts.items() if count > many}
        undecided = {phrase for phrase in common if counts[phrase] <= 3 * many}
        by_answer: defaultdict[Phrase, Counter[str]] = defaultdict(Counter)
        if undecided:
            for text, answer in zip(texts, answers, strict=True):
                for phrase in undecided.intersection(_phrases(text)):
                    by_answer[phrase][answer] += 1
        common -= {
            phrase for phrase, seen in by_answer.items() if max(seen.values()) > 0.7 * seen.total()
        }
        openings = dict.fromkeys((phrase[:2] for phrase in common), 0)
        for phrase, count in counts.items():
            if phrase[:2] in openings:
                openings[phrase[:2]] += count
        return {
            phrase: min(
                self._weights[phrase[2]], information(openings[phrase[:2]] / counts[phrase])
            )
            for phrase in common
        }

    def _weighed(self, clauses: list[list[Word]]) -> list[Clause]:
        weighed, first, second = [], 0, 0
        for clause in clauses:
            weights = {}
            for word in clause:
                weight = self._boilerplate.get((first, second, word))
                weights[word] = self._weights.get(word, self._unseen) if weight is None else weight
                first, second = second, word
            weighed.append(weights)
        return weighed
