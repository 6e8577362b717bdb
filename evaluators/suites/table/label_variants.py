"""Finds the hand-typed variants of each label, such as `Billing` and `billing.` for `billing`."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from evaluators.data.labels import closed_set

_FULL_STOPS = ".\N{IDEOGRAPHIC FULL STOP}\N{HALFWIDTH IDEOGRAPHIC FULL STOP}"
_JOINERS = "\N{ZERO WIDTH JOINER}\N{ZERO WIDTH NON-JOINER}"
_SHORT_WORDS = ("no", "ok", "na", "n/a", "ja", "si", "da", "up", "on", "hi", "go")
_SYMBOL_SHARE = 0.2  # A spelling that is rarer among its label's rows is taken for a slip.
_MOST_CHOICES = 5  # as in A to E


@dataclass(frozen=True)
class Spellings:
    """Maps each variant to its usual spelling, and lists the labels that case tells apart."""

    usual: dict[str, str]
    kept_apart: list[list[str]]


def _narrow(character: str) -> str:
    """Return the usual form of a full-width or half-width character. Unlike NFKC, it keeps m²."""
    if unicodedata.decomposition(character).startswith(("<wide>", "<narrow>")):
        return unicodedata.normalize("NFKC", character)
    return character


def visible(text: str) -> str:
    """Return the text without invisible characters, full-width forms or surplus white space."""
    if not text.isascii():
        shown = (c for c in text if unicodedata.category(c) != "Cf" or c in _JOINERS)
        text = unicodedata.normalize("NFC", "".join(map(_narrow, shown))).strip(_JOINERS)
    return " ".join(text.split())


def _tidy(label: str) -> str:
    """Return the visible label, less a full stop that follows a word. `.` and `...` stay."""
    label = visible(label)
    stem = label[:-1].rstrip()
    ends_a_word = label.endswith(tuple(_FULL_STOPS)) and not stem.endswith(tuple(_FULL_STOPS))
    return stem if ends_a_word and any(map(str.isalnum, stem)) else label


def _grouped(labels: Iterable[str], key: Callable[[str], str]) -> list[list[str]]:
    groups = defaultdict(list)
    for label in labels:
        groups[key(label)].append(label)
    return list(groups.values())


def _caseless(label: str) -> str:
    """Return the label in lower case. Unlike casefold, it keeps Maße and Masse apart."""
    return label.lower().replace("\N{COMBINING DOT ABOVE}", "")


def _letters(label: str) -> int:
    return sum(map(str.isalpha, label))


def _is_unit(label: str) -> bool:
    """Return whether a label is cased as nobody types by habit, but as in mW, kB and mPa."""
    if _style(label) != "mixed" or label.lower() in _SHORT_WORDS:
        return False
    return _letters(label) == 2 or (_letters(label) == 3 and label[0] in "mMpP")


def _differing_in_case(groups: list[list[str]], counts: Counter[str]) -> list[list[str]]:
    """Return the groups whose spellings are different labels, although only their case differs.

    People who type a word vary between `word`, `Word` and `WORD`. If no word in the column varies
    so, labels of one or two letters may be symbols. It takes a sign of that: a unit such as mW, a
    frequent pair such as Co and CO, or more letters in both cases than a question has choices.
    """
    varied = [group for group in groups if len(group) > 1]
    units = [group for group in varied if any(map(_is_unit, group))]
    others = [group for group in varied if group not in units]
    if any(_letters(group[0]) > 2 for group in others):
        return units
    pairs = [
        group
        for group in others
        if min(counts[label] for label in group)
        >= _SYMBOL_SHARE * sum(map(counts.__getitem__, group))
    ]
    has_symbols = any(_is_unit(label) for group in groups for label in group) or any(
        set(map(_style, group)) == {"title", "upper"} and group[0].lower() not in _SHORT_WORDS
        for group in pairs
    )
    is_alphabet = sum(_letters(group[0]) == 1 for group in pairs) > _MOST_CHOICES
    return units + pairs if has_symbols or is_alphabet else units


def _style(label: str) -> str:
    if label.lower() == label.upper():
        return "none"
    styles = {label.title(): "title", label.capitalize(): "title"}
    return (styles | {label.upper(): "upper", label.lower(): "lower"}).get(label, "mixed")


def spellings(labels: Sequence[str]) -> Spellings:
    """Find each variant's usual spelling. Free text has no variants."""
    counts = Counter(labels)
    tidy = {label: _tidy(label) for label in counts}
    if not closed_set([_caseless(tidy[label]) for label in labels]):
        return Spellings({}, [])
    tidy_counts = Counter(tidy[label] for label in labels)
    kept_apart = _differing_in_case(_grouped(sorted(tidy_counts), _caseless), tidy_counts)
    symbols = {label for group in kept_apart for label in group}

    def folded(label: str) -> str:
        return tidy[label] if tidy[label] in symbols else _caseless(tidy[label])

    styles = Counter(map(_style, tidy_counts.elements()))

    def preference(label: str) -> tuple[bool, int, bool, int, bool, str]:
        is_plain, is_tidy = label == visible(label), label == tidy[label]
        style = _style(tidy[label])
        return not is_plain, -counts[label], not is_tidy, -styles[style], style != "lower", label

    rewritten: dict[str, str] = {}
    for group in _grouped(counts, folded):
        usual = min(group, key=preference)
        rewritten |= {label: usual for label in group if label != usual}
    return Spellings(rewritten, kept_apart)
