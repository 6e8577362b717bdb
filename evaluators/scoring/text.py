"""Normalises text and finds its words, in scripts with and without spaces."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator
from itertools import accumulate

import regex
from icu4py.breakers import WordBreaker

UNSPACED_SCRIPTS = r"\p{Han}\p{Hiragana}\p{Katakana}\u30fc\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_UNSPACED = regex.compile(f"[{UNSPACED_SCRIPTS}]")
_HANGUL = regex.compile(r"\p{Hangul}")
# Unlike the standard library's, this `\w` takes in vowel signs and other combining marks.
_WORD = regex.compile(r"\w+")
# A number keeps its sign and separators, and C++ and C# keep theirs.
_TOKEN = regex.compile(r"(?:(?<!\S)-)?\d+(?:[.,]\d+)+|(?<!\S)-\d+|\w+(?:\+\+|#(?!\w))?")
_THOUSANDS = regex.compile(r"(?<=\d),(?=\d{3}\b)")
_INSIDE_A_NUMBER = regex.compile(r"(?<=\d)[.,]\d|(?<=\d[.,]|(?<!\S)-)\d")
_EMPHASIS = regex.compile(r"(?<!\w)(__?)([^\W_][^\n]{0,200}?)\1(?!\w)")
_TYPOGRAPHY = str.maketrans("\u2018\u2019\u2010\u2013\u2212", "''---")
_VOWEL_POINTS = regex.compile(r"[\u064b-\u0652\u05b0-\u05bd]")  # of Arabic and Hebrew
_DISTINCTIVE = 4  # A phrase of this many characters is not found inside other words by chance.


def composed(text: str) -> str:
    """Normalise to NFC, so that combined and separate accents compare equal."""
    return unicodedata.normalize("NFC", text)


def without_emphasis(text: str) -> str:
    """Remove the underscores that Markdown puts around words, which would count as letters."""
    return _EMPHASIS.sub(r"\2", text.replace("\\_", "_"))


def folded(text: str) -> str:
    """Remove differences of case, width, typography and Markdown, and optional vowel points."""
    plain = unicodedata.normalize("NFKC", text).translate(_TYPOGRAPHY)
    return _VOWEL_POINTS.sub("", without_emphasis(plain)).casefold()


def words(text: str) -> list[str]:
    """Return the runs of letters and digits, as a quick key for finding copies of a text.

    Splits are drawn from these keys, so changing them would stop runs from resuming. Scorers use
    `tokens`, which knows more scripts.
    """
    return re.findall(r"\w+", composed(text).casefold())


def _segments(text: str) -> list[str]:
    """Cut text into words, spaces and punctuation, with ICU's dictionaries."""
    return list(WordBreaker(text.encode(errors="replace").decode(), "und"))


def tokens(text: str) -> list[str]:
    """Return the folded words of a text in any script."""
    runs = _TOKEN.findall(_THOUSANDS.sub("", folded(text)))
    return [word for run in runs for word in (_segments(run) if _UNSPACED.search(run) else [run])]


def without_particles(word: str, known: Collection[str]) -> str:
    """Return the known word that a Korean word starts with, since particles are joined to it."""
    if word in known:
        return word
    stems = (stem for stem in known if word.startswith(stem) and _HANGUL.match(word, len(stem)))
    return max(stems, key=len, default=word)


def _is_inside_a_spaced_word(text: str, position: int) -> bool:
    pair = text[max(position - 1, 0) : position + 1]
    joined = len(pair) == 2 and _WORD.fullmatch(pair) and not _UNSPACED.search(pair)
    return bool(joined or _INSIDE_A_NUMBER.match(text, position))


def _occurrences(phrase: str, text: str, word_starts: set[int]) -> Iterator[tuple[int, int]]:
    for match in regex.finditer(regex.escape(phrase), text, overlapped=True):
        start, end = match.span()
        has_particle = _HANGUL.match(text, end)
        if _is_inside_a_spaced_word(text, start):
            continue
        if _is_inside_a_spaced_word(text, end) and not has_particle:
            continue
        # Without spaces, a short phrase has to begin a word. It may have a suffix, as the name of
        # a city does, unless it is a single character.
        is_short = len(phrase) < _DISTINCTIVE and _UNSPACED.match(phrase)
        if not is_short or (start in word_starts and (len(phrase) > 1 or end in word_starts)):
            yield start, end


def phrases_in(text: str, phrases: Iterable[str]) -> set[str]:
    """Return the phrases that the text holds as whole words, so that "105" does not hold "10".

    Where two overlap, only the longer one counts. Fold both the text and the phrases first.
    """
    present = [phrase for phrase in phrases if phrase and phrase in text]
    word_starts = {0}
    if any(map(_UNSPACED.match, present)):
        word_starts.update(accumulate(map(len, _segments(text))))
    spans = [span for phrase in present for span in _occurrences(phrase, text, word_starts)]
    found, reached = set(), 0
    for start, end in sorted(spans, key=lambda span: (span[0], -span[1])):
        if start >= reached:
            found.add(text[start:end])
            reached = end
    return found
