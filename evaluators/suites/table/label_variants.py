"""Finds the hand-typed variants of each label, such as `Billing` and `billing.` for `billing`."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence

from evaluators.data.labels import closed_set

_FULL_STOPS = ".\N{IDEOGRAPHIC FULL STOP}\N{HALFWIDTH IDEOGRAPHIC FULL STOP}"
_JOINERS = "\N{ZERO WIDTH JOINER}\N{ZERO WIDTH NON-JOINER}"
_LONGEST_SYMBOL = 3  # letters, as in mW, Co and kPa
_SYMBOL_SHARE = 0.2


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


def _case_matters(groups: list[list[str]], counts: Counter[str]) -> bool:
    """Return whether the labels are symbols, such as mW and MW, whose case tells them apart.

    People who type a word vary between `word`, `Word` and `WORD`, so a column of words never counts
    as symbols. A column of short labels does if one of them has a case that nobody types by habit
    (mW, kPa) and is too frequent for a slip. It also does if case is not a matter of habit
    throughout: Co and CO are both frequent, while Fe and NO are always written in one way.
    """
    if any(sum(map(str.isalpha, group[0])) > _LONGEST_SYMBOL + 1 for group in groups):
        return False
    frequent = []
    for group in groups:
        total = sum(counts[label] for label in group)
        frequent.append([label for label in group if counts[label] >= _SYMBOL_SHARE * total])
    if not any(len(group) > 1 for group in frequent):
        return False
    if any(_style(label) == "mixed" for group in frequent for label in group):
        return True
    if all(sum(map(str.isalpha, group[0])) <= 1 for group in groups):
        return all(len(group) == 2 for group in frequent) and len(groups) > 5  # an alphabet
    steady = {_style(group[0]) for group in groups if len(group) == 1}
    return len(steady - {"none"}) > 1


def _style(label: str) -> str:
    if label.lower() == label.upper():
        return "none"
    styles = {label.title(): "title", label.capitalize(): "title"}
    return (styles | {label.upper(): "upper", label.lower(): "lower"}).get(label, "mixed")


def spellings(labels: Sequence[str]) -> dict[str, str]:
    """Map each variant to its label's usual spelling. Free text has no variants."""
    counts = Counter(labels)
    tidy = {label: _tidy(label) for label in counts}
    if not closed_set([_caseless(tidy[label]) for label in labels]):
        return {}
    tidy_counts = Counter(tidy[label] for label in labels)
    by_case = _grouped(tidy_counts, _caseless)
    fold: Callable[[str], str] = str if _case_matters(by_case, tidy_counts) else _caseless
    styles = Counter(_style(tidy[label]) for label in labels)

    def preference(label: str) -> tuple[bool, int, bool, int, bool, str]:
        is_plain, is_tidy = label == visible(label), label == tidy[label]
        style = _style(tidy[label])
        return not is_plain, -counts[label], not is_tidy, -styles[style], style != "lower", label

    rewritten = {}
    for group in _grouped(counts, lambda label: fold(tidy[label])):
        usual = min(group, key=preference)
        rewritten |= {label: usual for label in group if label != usual}
    return rewritten
