"""Recognises what spreadsheets add to a table: error values and total rows."""

import re
from collections.abc import Sequence
from statistics import median
from typing import Any

from evaluators.rows.row import Row, is_blank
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
    r"|итого?|всего|общий итог|合计|总计|小计|合計|總計|総計|小計|합계|총계|소계"  # noqa: RUF001
)
_COUNT = re.compile(r"[^\w]{0,4}\d[\d\s.,'\N{RIGHT SINGLE QUOTATION MARK}]*[^\w]{0,4}")
_LONGEST_TOTAL = 40  # characters


def is_error(value: Any) -> bool:
    """Return whether a cell holds nothing but a spreadsheet's error value, such as #N/A."""
    if not isinstance(value, str):
        return False
    text = value.strip()
    return text in _ERRORS or bool(_NUMBERED_ERROR.fullmatch(text))


def _says_total(value: Any) -> bool:
    if not isinstance(value, str) or len(value) > _LONGEST_TOTAL:
        return False
    return bool(_TOTAL.fullmatch(visible(value).lower().strip(" :.*=")))


def _is_number(value: Any) -> bool:
    if isinstance(value, str):
        return len(value) <= _LONGEST_TOTAL and bool(_COUNT.fullmatch(value.strip()))
    return isinstance(value, int | float)


def _only_sums(row: Row) -> bool:
    """Return whether the row says "Total" or the like, and has only numbers and blanks besides."""
    filled = [value for value in row.values.values() if not is_blank(value)]
    words = [value for value in filled if not _is_number(value) and not is_error(value)]
    return bool(words) and all(map(_says_total, words))


def total_rows(rows: Sequence[Row], inputs: Sequence[str], target: str | None) -> set[int]:
    """Return the indexes of the rows that add up other rows.

    A real task can be the word "total". It stays if its target is a word, or is a number like the
    other rows' targets, such as a class's index.
    """
    candidates = {index for index, row in enumerate(rows) if _only_sums(row)}
    if not candidates or not target:
        return candidates
    others = [row for index, row in enumerate(rows) if index not in candidates]
    answers = [row.text(target) for row in others if _has_text(row, target)]
    numeric = sum(map(_is_number, answers)) * 2 > len(answers)
    known = set(answers)
    repeats = len(known) * 2 <= len(answers)
    prompts = [row.text(column) for row in others for column in inputs if _has_text(row, column)]
    single_words = bool(prompts) and median(len(prompt) for prompt in prompts) <= _LONGEST_WORD

    def is_task(index: int) -> bool:
        row = rows[index]
        if not _has_text(row, target) or not any(_has_text(row, column) for column in inputs):
            return False
        answer = row.text(target)
        if _says_total(answer):
            return not numeric
        if not numeric:
            return answer in known
        is_last = index + 1 == len(rows) or index + 1 in candidates or _starts_file(rows, index + 1)
        if repeats and answer in known:
            return True
        return single_words and not is_last and not _says_subtotal(row)

    return {index for index in candidates if not is_task(index)}


_LONGEST_WORD = 10  # characters


def _says_subtotal(row: Row) -> bool:
    return any(_says_total(value) and "sub" in value.lower() for value in row.values.values())


def _starts_file(rows: Sequence[Row], index: int) -> bool:
    before, here = (row.place.rpartition(" ")[0] for row in rows[index - 1 : index + 1])
    return before != here


def _has_text(row: Row, column: str) -> bool:
    return row.has(column) and not is_blank(row.value(column))
