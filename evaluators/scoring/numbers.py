"""Reads the numbers in a text, as people and models write them."""

import unicodedata
from dataclasses import dataclass
from fractions import Fraction
from typing import Literal

import regex

from evaluators.scoring.latex import as_plain_text
from evaluators.scoring.text import without_emphasis

DecimalMark = Literal[".", ","]

_POWERS = {"thousand": 3, "lakh": 5, "million": 6, "crore": 7, "billion": 9, "trillion": 12}
_SCALES = {word: Fraction(10) ** power for word, power in (_POWERS | {"%": -2}).items()}
_CJK_DIGITS = "零〇一二两兩三四五六七八九"
_CJK_UNITS = {"十": 10, "百": 100, "千": 1000, "백": 100, "천": 1000}
_CJK_MYRIADS = {"万": 10**4, "萬": 10**4, "만": 10**4, "亿": 10**8, "億": 10**8, "억": 10**8}
_UNIT = f"[{''.join(_CJK_UNITS | _CJK_MYRIADS)}]"
_NOT_A_MEASURE = "(?![克米瓦卡分])"  # 千克 is a kilogram, and 百分 starts a percentage.
_LETTER = r"[\p{Latin}\p{Cyrillic}\p{Greek}_]"
_CURRENCY = r"(?:[A-Z]{0,2}\p{Sc}|Rs\.?|Rp\.?|USD|EUR|GBP|INR|JPY|CNY|RMB|CHF|CAD|AUD|BRL)"
_DIGITS = r"(?:\d{1,3}(?:[ ']\d{3})+(?!\d)|\d+)(?:[.,]\d+)*|(?<![\w.])\.\d+"
_NUMBER = regex.compile(
    rf"""
    (?:(?<!{_LETTER}|[\d)%-])(?P<minus>-)|(?P<minus>[负負]))?
    (?:(?<!{_LETTER}){_CURRENCY}\ ?(?P<minus>-)?|(?<!{_LETTER}|\d))
    (?:
        (?:(?P<whole>\d+)\ )?(?P<above>\d+)\ ?/\ ?(?P<minus>-)?(?P<below>\d+)(?![.,]?\d)
      | (?P<cjk>(?:(?:{_DIGITS}){_UNIT}+{_NOT_A_MEASURE})+\d*)
      | (?P<digits>{_DIGITS})
        (?:
            [eE](?P<exponent>[-+]?\d+)
          | \ ?[x*\u00d7\u00b7]\ ?10\^(?P<exponent>[-+]?\d+)
          | \^(?P<power>[-+]?\d+)
          | /(?P<divisor>\d+(?:\.\d+)?)
        )?
    )
    (?:\ ?(?P<scale>%|(?i:percent|{"|".join(_POWERS)})\b))?
    """,
    regex.VERBOSE,
)
_NUMERAL = rf"[{_CJK_DIGITS}十](?:[{_CJK_DIGITS}]|{_UNIT})*"
# These characters are also parts of ordinary words. They are a number where they are stated as the
# answer, with at most a measure word after them.
_CJK_NUMERAL = regex.compile(
    rf"(?:^|[是为為有共剩于は:=])\W*([负負])?(?:({_NUMERAL})分之)?({_NUMERAL})\w?(?:です)?\W*$"
)
_SHORT_SCALES = {"k": "thousand", "K": "thousand", "M": "million", "bn": "billion", "B": "billion"}
# Without a currency sign, K may be kelvins and M moles.
_SHORT_SCALE = regex.compile(r"(?<=\p{Sc} ?\d[\d.,]{0,12})(?:[KMB]|bn)\b|(?<=\d)k\b")
_SPELT_MINUS = regex.compile(r"\b[Nn]egative (?=\d)|(?<== ?)- (?=\d)")
# Brackets make an amount negative where they cannot be an aside, as they are in "twelve (12)".
_ACCOUNTING = regex.compile(
    rf"(?:^\W*?(?=\([^()]*\)\W*$)|(?<=(?:[=:]|\b(?:is|was|of)) ?[*]*)|{_CURRENCY} ?)"
    rf"\({_CURRENCY}? ?(\d[\d.,' ]*%?) ?{_CURRENCY}?\)"
)
_TRAILING_MINUS = regex.compile(r"^(\d[\d.,]*)-$")
_POWER_OF_A_UNIT = regex.compile(r"(?<=\p{L})\^-?\d+")
_SUPERSCRIPT = regex.compile(r"⁻?[⁰¹²³⁴-⁹]+")
_VULGAR_FRACTION = regex.compile(r"(?<=\d)(?=[¼-¾⅐-⅞])")
_LOOK_ALIKES = str.maketrans("\u2212\u2013\u2011\u2044\u2019\u066b\u066c\u066a", "---/'.,%")
_LONGEST_NUMERAL = 40
_MOST_DIGITS = 4000  # Python refuses to convert many more.


@dataclass(frozen=True)
class Number:
    """Holds a number exactly, with the word or sign that scales it, such as `million` or `%`."""

    written: Fraction
    scale: str = ""

    @property
    def value(self) -> Fraction:
        return self.written * _SCALES.get(self.scale, _CJK_MYRIADS.get(self.scale, 1))

    def __str__(self) -> str:
        value = self.value
        is_ordinary = value.denominator > 1 and 1e-300 < abs(value) < 1e300
        return f"{float(value):.15g}" if is_ordinary else str(value)


def _under_mark(digits: str, mark: str) -> Fraction | None:
    """Return what the digits mean with this decimal mark, or None if they cannot have it."""
    whole, _, decimals = digits.partition(mark)
    separator = rf"[ '{',' if mark == '.' else '.'}]"
    # Groups have three digits or, as in India, two before the last.
    grouped = rf"(?!0)\d{{1,3}}(?:(?:{separator}\d{{3}})*|(?:,\d{{2}})*){separator}\d{{3}}"
    if not regex.fullmatch(rf"\d*|{grouped}", whole) or not regex.fullmatch(r"\d*", decimals):
        return None
    return Fraction(int(regex.sub(r"\D", "", whole + decimals)), 10 ** len(decimals))


def _value_of(digits: str, mark: DecimalMark) -> Fraction:
    """Read digits with the expected decimal mark, or else with the other one, as in "3,5"."""
    for candidate in (mark, "," if mark == "." else "."):
        if (value := _under_mark(digits, candidate)) is not None:
            return value
    # This is a list without spaces, or a date. Its last part stands for it.
    return _value_of(digits.rpartition("," if "," in digits else ".")[2], mark)


def _cjk_value(text: str, mark: DecimalMark) -> Fraction:
    """Read a number with Chinese, Japanese or Korean units, such as 3万5千 or 一百零八."""
    total = group = pending = Fraction(0)
    for part in regex.findall(r"[\d.,' ]+|.", text):
        if part in _CJK_UNITS:
            group, pending = group + (pending or 1) * _CJK_UNITS[part], Fraction(0)
        elif part in _CJK_MYRIADS:
            unit, below = _CJK_MYRIADS[part], group + pending
            total = (total + below) * unit if total < unit else total + below * unit
            group = pending = Fraction(0)
        elif part in _CJK_DIGITS:
            pending = 10 * pending + (2 if part in "两兩" else int(unicodedata.numeric(part)))
        else:
            pending = _value_of(part, mark)
    return total + group + pending


def _number(match: regex.Match[str], mark: DecimalMark) -> Number | None:
    """Return the matched number, or None if it is too long or divides by zero."""
    exponent, power, divisor = match["exponent"] or "0", match["power"] or "1", match["divisor"]
    if len(match[0]) > _MOST_DIGITS // 2 or len(exponent) > 4 or len(power) > 4:
        return None
    if abs(int(exponent)) > _MOST_DIGITS // 4 or abs(int(power)) * len(match[0]) > _MOST_DIGITS:
        return None
    scale = (match["scale"] or "").casefold().replace("percent", "%")
    try:
        if match["below"]:
            value = int(match["whole"] or 0) + Fraction(int(match["above"]), int(match["below"]))
        elif match["cjk"]:
            value = _cjk_value(match["cjk"], mark)
            if (unit := match["cjk"][-1]) in _CJK_MYRIADS:
                value, scale = value / _CJK_MYRIADS[unit], unit
        else:
            value = _value_of(match["digits"], mark) ** int(power) * Fraction(10) ** int(exponent)
            value /= _value_of(divisor or "1", ".")
    except ZeroDivisionError:
        return None
    return Number(-value if len(match.captures("minus")) % 2 else value, scale)


def _simplified(text: str) -> str:
    text = _VULGAR_FRACTION.sub(" ", _SUPERSCRIPT.sub(r"^\g<0>", as_plain_text(text)))
    text = unicodedata.normalize("NFKC", text.replace("\uff0c", "\uff0c ")).translate(_LOOK_ALIKES)
    text = _TRAILING_MINUS.sub(r"-\1", _POWER_OF_A_UNIT.sub("", text).strip())
    text = _SHORT_SCALE.sub(lambda match: f" {_SHORT_SCALES[match[0]]}", without_emphasis(text))
    return _ACCOUNTING.sub(r" -\1", _SPELT_MINUS.sub("-", text))


def numbers_in(text: str, mark: DecimalMark = ".") -> list[Number]:
    """Return the numbers in a text. `mark` decides what a number such as 1,250 means."""
    text = _simplified(text)
    if matches := list(_NUMBER.finditer(text)):
        return [number for match in matches if (number := _number(match, mark))]
    if not (numeral := _CJK_NUMERAL.search(text, pos=max(len(text) - _LONGEST_NUMERAL, 0))):
        return []
    value = _cjk_value(numeral[3], mark) / (_cjk_value(numeral[2] or "1", mark) or 1)
    return [Number(-value if numeral[1] else value)]


def possible_marks(text: str) -> set[DecimalMark]:
    """Return the decimal marks under which the text's numbers are well formed."""
    written = [m["digits"] for m in _NUMBER.finditer(_simplified(text)) if m["digits"]]
    marks: tuple[DecimalMark, ...] = (".", ",")
    return {
        mark
        for mark in marks
        if all(_under_mark(digits[:_MOST_DIGITS], mark) is not None for digits in written)
    }
