"""Turns a workbook's number into text, given the format that it is shown in."""

import re
from decimal import Decimal
from typing import Self

from evaluators.rows.row import Unreadable

_PADDED = re.compile(r"(0+)(?:\.(0+))?")  # as for 007 and 1.10
# These are colours, conditions, currencies and the spacing of accounting formats.
_DECORATION = re.compile(r"\[[^\]]*\]|[_*].")
_LITERAL = re.compile(r'"[^"]*"|\\.')
_DIGIT = re.compile(r"[0#?@]|general", re.IGNORECASE)
_IDENTIFIER = re.compile(r'[0#?][\\" )]*-[\\" ]*[0#?]')  # as for 555-0100 and 01234-5678
_DECIMALS = re.compile(r"\.([0#?]+)")
_SCALED = re.compile(r"[0#?],+(?![0#?,])")


class StoredNumber(str):
    """Holds the text of a number whose format shows another number, such as 50% for 0.5."""

    shown: str

    def __new__(cls, text: str, shown: str) -> Self:
        number = super().__new__(cls, text)
        number.shown = shown
        return number


def number_text(value: float, style: str) -> str | Unreadable:
    """Return the number as it is stored, with any zeros that a format such as 000 pads it with.

    A format that makes an identifier or a word of the number leaves its meaning in doubt.
    """
    exact = Decimal(f"{value:.15g}")  # all that Excel keeps
    stored = f"{exact:f}"
    if style.casefold() in ("general", "@"):
        return stored
    decimals = len(stored.partition(".")[2])
    if (padded := _PADDED.fullmatch(style)) and decimals <= len(padded[2] or ""):
        return f"{exact:0{len(style) + (exact < 0)}.{len(padded[2] or '')}f}"
    for_positives = _DECORATION.sub("", style).partition(";")[0]
    digits = _LITERAL.sub("", for_positives)
    is_word = any(map(str.isalpha, for_positives)) and not _DIGIT.search(digits)
    if is_word or _IDENTIFIER.search(for_positives):
        return Unreadable(
            f"it holds {stored} but is shown in the format {style}, so either could be meant. "
            "Format the column as General, or save the sheet as CSV."
        )
    if "%" in digits:
        return StoredNumber(stored, "as percentages")
    if _SCALED.search(digits):
        return StoredNumber(stored, "in thousands or millions")
    places = _DECIMALS.search(digits)
    if "general" not in digits.casefold() and decimals > (len(places[1]) if places else 0):
        return StoredNumber(stored, "rounded or in another notation")
    return stored
