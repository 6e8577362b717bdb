"""Recognises what spreadsheets add to a table: error values and total rows."""

import math
import re
from collections.abc import Sequence
from statistics import median
from typing import Any

from archive.errors import InputError
from evaluators.rows.row import Row, Unreadable, is_blank
from evaluators.suites.table.label_variants import visible

# A hashtag such as #NAME or #NULL can be a real label, so the errors are listed in full.
_ERRORS = frozenset(
    """
    #N/A #REF! #DIV/0! #VALUE! #NAME? #NUM! #NULL! #SPILL! #CALC! #FIELD! #BLOCKED! #CONNECT!
    #BUSY! #UNKNOWN! #PYTHON! #GETTING_DATA #ERROR! #NA #NV #BEZUG! #WERT! #ZAHL! #ÜBERLAUF!
    #KALK! #VALEUR! #NOM? #NOMBRE! #NUL! #N/D #¡REF! #¡DIV/0! #¡VALOR! #¿NOMBRE? #¡NUM! #¡NULO!
    #VALOR! #NOME? #NÚM! #NULO! #RIF! #VALORE! #NULLO! #N/B #VERW! #DEEL/0! #WAARDE! #NAAM?
    #GETAL! #LEEG! #N/D! #ADR! #DZIEL/0! #ARG! #NAZWA? #LICZBA! #ZERO! #SAKNAS! #REFERENS!
    #DIVISION/0! #VÄRDEFEL! #NAMN? #OGILTIGT! #I/T #VÆRDI! #VERDI! #NAVN? #REFERENCE! #PUUTTUU!
    #VIITTAUS! #JAKO/0! #ARVO! #NIMI? #LUKU! #NENÍ_K_DISPOZICI #ODKAZ! #DĚLENÍ_NULOU! #HODNOTA!
    #NÁZEV? #ČÍSLO! #HIÁNYZIK #HIV! #ZÉRÓOSZTÓ! #ÉRTÉK! #NÉV? #SZÁM! #YOK #BAŞV! #SAYI/0!
    #DEĞER! #AD? #SAYI! #Н/Д #ССЫЛКА! #ДЕЛ/0! #ЗНАЧ! #ИМЯ? #ЧИСЛО! #ПУСТО!
    """.split()  # noqa: RUF001, SIM905
)
_NUMBERED_ERROR = re.compile(r"(?:Err|Fehler):5\d\d|#{7,}")  # LibreOffice's, and a narrow column
_TOTAL = re.compile(
    r"(?:(?:grand|sub|running|overall|sous)[ -]?)?tota(?:ls?|le|ux|al)"
    r"(?: (?:général|general|geral|generale|complessivo|rows|count|sum|amount))?"
    r"|sum|summe|gesamt(?:summe|ergebnis)?|zwischensumme|insgesamt|ergebnis|somme|suma|soma|summa"
    r"|eindtotaal|subtotaal|razem|ogółem|celkem|yhteensä|összesen|(?:genel )?toplam|i alt|totalt"
    r"|итого?|всего|общий итог|合计|总计|小计|合計|總計|総計|小計|합계|총계|소계"
)
_GROUP_TOTAL = re.compile(r".+ (?:total|count|ergebnis|汇总)|(?:sub)?total .+")  # "billing Total"
_NUMBER = re.compile(r"\W{0,4}\d[\d\s.,'\N{RIGHT SINGLE QUOTATION MARK}]*\W{0,4}")
_LONGEST_TOTAL = 40  # characters
_LONGEST_WORD = 10  # characters


def is_error(value: Any) -> bool:
    """Return whether a cell holds nothing but a spreadsheet's error value, such as #N/A."""
    if not isinstance(value, str):
        return False
    text = value.strip()
    return text in _ERRORS or bool(_NUMBERED_ERROR.fullmatch(text))


def _says(pattern: re.Pattern[str], value: Any) -> bool:
    if not isinstance(value, str) or len(value) > _LONGEST_TOTAL:
        return False
    return bool(pattern.fullmatch(visible(value).lower().strip(" :.*=")))


def _is_number(value: Any) -> bool:
    if isinstance(value, str):
        return len(value) <= _LONGEST_TOTAL and bool(_NUMBER.fullmatch(value.strip()))
    return isinstance(value, int | float)


def _is_only_numbers_and(pattern: re.Pattern[str], row: Row) -> bool:
    """Return whether some of a row's cells match, and the others are numbers or hold nothing."""
    found = False
    for value in row.values.values():
        if _says(pattern, value):
            found = True
        elif not (
            is_blank(value) or _is_number(value) or is_error(value) or isinstance(value, Unreadable)
        ):
            return False
    return found


def _text(row: Row, column: str) -> str:
    """Return a cell's text, which is empty if it is blank or cannot be read."""
    try:
        return row.text(column) if row.has(column) else ""
    except InputError:
        return ""


def _adds_up(answers: Sequence[str], index: int, candidates: set[int]) -> bool:
    """Return whether an answer is the sum of two or more answers, back to the last total row."""
    start = next((above + 1 for above in reversed(range(index)) if above in candidates), 0)
    try:
        *above, total = map(float, answers[start : index + 1])
    except ValueError:
        return False
    return len(above) > 1 and math.isclose(sum(above), total)


def total_rows(rows: Sequence[Row], inputs: Sequence[str], target: str | None) -> set[int]:
    """Return the indexes of the rows that add up other rows.

    Such a row says "Total" or the like, and holds only numbers besides. So a real task that is the
    word "total" stays if its target is a word. It also stays if its target is a number that other
    rows have as their label, or if it stands among other single words and is not their sum.
    """
    plain = {n for n, row in enumerate(rows) if _is_only_numbers_and(_TOTAL, row)}
    if not target:
        return plain
    named = {n for n, row in enumerate(rows) if _is_only_numbers_and(_GROUP_TOTAL, row)} - plain
    if not (candidates := plain | named):
        return set()
    answers = [_text(row, target) for row in rows]
    prompts = [" ".join(_text(row, column) for column in inputs).strip() for row in rows]
    usual = [answer for n, answer in enumerate(answers) if answer and n not in candidates]
    known = set(usual)
    are_labels = len(known) * 2 <= len(usual)
    are_numbers = sum(map(_is_number, usual)) * 2 > len(usual)
    are_words = median(map(len, prompts)) <= _LONGEST_WORD

    def is_total(index: int) -> bool:
        answer = answers[index]
        if not answer or not prompts[index]:
            return index in plain
        if not _is_number(answer):
            return are_numbers and index in plain
        if are_labels and answer in known:
            return False
        if are_labels and not are_numbers:
            return True
        if index in named:
            return _adds_up(answers, index, candidates)
        is_last = index + 1 == len(rows) or _file(rows[index]) != _file(rows[index + 1])
        return is_last or not are_words or _adds_up(answers, index, candidates)

    return set(filter(is_total, candidates))


def _file(row: Row) -> str:
    return row.place.rpartition(" ")[0]
