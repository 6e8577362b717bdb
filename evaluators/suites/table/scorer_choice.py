"""Picks the scorer that suits a table's targets, for a starter campaign."""

import re
from collections import Counter
from collections.abc import Sequence
from statistics import fmean
from typing import Any

from archive.errors import InputError
from evaluators.data.labels import closed_set
from evaluators.rows import Row
from evaluators.rows.cells import as_text, structured
from evaluators.scoring.numbers import numbers_in
from evaluators.scoring.structured import items_in
from evaluators.scoring.text import tokens
from evaluators.suites.table.column_names import ANSWERS, CATEGORIES, CODES, LABELS, field_name
from evaluators.suites.table.targets import is_solution, reference, target_values

# What may stand around a number: a currency, a sign, brackets and a short unit, but no prefix such
# as the E of the code E11.9.
_AMOUNT = re.compile(r"(?:\W|Rs|USD|EUR|GBP|\\[dt]?frac)*\d[\W\d]*(?:[eE][-+]?\d+| [^\d\s]{1,12})?")
_SHORT = 3  # words, on average, in an answer that should match exactly


def are_labels(texts: Sequence[str]) -> bool:
    """Return whether most values recur, as labels do, however many different ones there are."""
    seen_once = sum(count == 1 for count in Counter(texts).values())
    return bool(texts) and seen_once <= len(texts) / 3


def _is_number(text: str) -> bool:
    return bool(_AMOUNT.fullmatch(text)) and len(numbers_in(text)) == 1


def are_numbers(texts: Sequence[str]) -> bool:
    return bool(texts) and all(map(_is_number, texts))


def _are_maths(texts: list[str]) -> bool:
    """Return whether the texts are numbers and formulas in LaTeX, as the answers of MATH are."""
    has_formulas = any(re.search(r"\\(?:[dt]?frac|sqrt|pi)\b", text) for text in texts)
    return has_formulas and fmean(map(_is_number, texts)) > 0.4


def _are_codes(texts: list[str], name: str) -> bool:
    """Return whether digits name something, so that 007 is not 7 and 1.10 is not 1.1."""
    if name in LABELS + CATEGORIES or CODES.fullmatch(name):
        return True
    if any(re.match(r"0\d", text) for text in texts):
        return True
    is_a_quantity = name in ANSWERS or not all(text.isdigit() for text in texts)
    return not is_a_quantity and closed_set(texts) is not None


def _ask(row: Row, column: str, problem: str, options: str) -> InputError:
    return InputError(
        f'{row.place}: coevo cannot tell how to score column "{column}", because {problem}. Give '
        f"{options}."
    )


def _for_lists(rows: Sequence[Row], column: str, lists: list[list[Any]]) -> str | None:
    """Return the scorer for targets that are lists, or None if they list accepted answers."""
    name = field_name(column)
    if any(isinstance(item, list | dict) for items in lists for item in items):
        return "json"
    if name in ANSWERS or field_name(column.rpartition(".")[0]) in ANSWERS:
        return None
    if any(len(set(items)) < len(items) for items in lists):  # such as a tag for each token
        return "json"
    if name in LABELS + CATEGORIES or closed_set(
        [as_text(item) for items in lists for item in items]
    ):
        return "set"
    if all(len(items) == 1 for items in lists):
        return None
    options = (
        "--scorer set if an answer needs every item, --scorer json if it needs them in order, or "
        "--scorer exact if any one of them is right"
    )
    raise _ask(rows[0], column, "it holds lists", options)


def _are_joined_labels(texts: list[str]) -> bool:
    """Return whether the texts are a few labels in many combinations, such as `billing; login`."""
    lists = [items_in(text) for text in texts]
    alone = {items[0] for items in lists if len(items) == 1}
    combined = [item for items in lists if len(items) > 1 for item in items]
    labels = closed_set([item for items in lists for item in items])
    if not (labels and combined):
        return False
    # A label with a comma in it has parts that never stand alone or in another order.
    return fmean(item in alone for item in combined) > 0.5


def scorer_for(rows: Sequence[Row], column: str) -> str:
    """Return the name of the scorer, or raise InputError if the targets could call for several."""
    values = target_values(rows, column)
    if field_name(column) in LABELS + CATEGORIES:
        values = [*map(structured, values)]
    lists = [value for value in values if isinstance(value, list)]
    if lists and (scorer := _for_lists(rows, column, lists)):
        return scorer
    texts = [
        reference(as_text(item))
        for row, value in zip(rows, values, strict=True)
        for item in (value[:1] if isinstance(value, list) else [row.text(column)])
    ]
    unfenced = (re.sub(r"^```\w*|```$", "", text).strip() for text in texts)
    if fmean(isinstance(structured(text), dict | list) for text in unfenced) > 0.9:
        return "json"
    if fmean(map(is_solution, texts)) > 0.9 or _are_maths(texts):
        return "numeric"
    # A few rows that are not numbers are then refused by their line, and not scored as text.
    if fmean(map(_is_number, texts)) > 0.95:
        return "exact" if _are_codes(texts, field_name(column)) else "numeric"
    if _are_joined_labels(texts):
        return "set"
    if lists and not closed_set(texts):
        return "token_f1"  # the usual measure for questions with several accepted answers
    is_short = fmean(len(tokens(text)) for text in texts) <= _SHORT
    is_one_word = fmean(text.isascii() and " " not in text for text in texts) > 0.9
    is_free_text = not is_short or field_name(column) in ANSWERS
    return "token_f1" if is_free_text and not (are_labels(texts) or is_one_word) else "exact"
