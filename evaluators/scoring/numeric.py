"""Scores an answer by its final number."""

from fractions import Fraction

import regex

from archive.episodes import Task
from evaluators.scoring.latex import LONGEST_ANSWER, as_plain_text, bare_formula, marked_answer
from evaluators.scoring.numbers import DecimalMark, Number, numbers_in, possible_marks
from evaluators.suite import Grade

DECIMAL_MARK = "decimal_mark"  # a key of `Task.private`, if the column has decimal commas
# A sentence such as "The answer is 18 eggs.", where nothing but a unit follows the number.
_STATED = regex.compile(
    r"(?i:\banswer)\b[*\"]*(?: is\b:?|:| =)[ *\"]*"
    r"((?:-|\\?\p{Sc}){0,3}\d(?:[.,/]?\d)*%?(?: ?\p{L}+)?+)[*$\"]*"
    r"(?:[.!](?!\S)|[.!]?\**[ \t]*(?:\n|\Z)|,(?= not |\s*\")|\s*\}| \([^()\n]*\)\.?(?:\n|\Z))"
)
_ALGEBRA = regex.compile(r"[?!]|\S ?\+|\b[a-z] ?[-*/^]|\d[a-cinx-z]\b")


def final_part(text: str) -> str:
    """Return the answer that a solution marks or states as final, or else the whole text."""
    if marked := marked_answer(text):
        return regex.sub(r"^- ", "-", marked)
    stated = _STATED.findall(text[-LONGEST_ANSWER:])
    return stated[-1] if stated else text


def is_formula(final: str) -> bool:
    """Return whether a final answer is something other than one number with its unit."""
    value = regex.sub(r"(?<=\d)\s*(?:\\[,; ])?\\text\w*\{[^{}]*\}", "", final).rpartition("=")[2]
    return len(numbers_in(final)) != 1 or bool(_ALGEBRA.search(as_plain_text(value)))


def has_a_formula(reference: str) -> bool:
    """Return whether a reference has to be compared as text."""
    final = final_part(reference)
    return is_formula(final) if "\\" in reference else len(numbers_in(final)) != 1


def _mark_for(task: Task) -> DecimalMark:
    needs_comma = possible_marks(final_part(task.answer)) == {","}
    return "," if needs_comma or task.private.get(DECIMAL_MARK) == "," else "."


def _is_rounding_of(decimal: Fraction, fraction: Fraction) -> bool:
    """Return whether this is a fraction with endless decimals, written to four places or more."""
    is_endless = 10**30 % fraction.denominator != 0 and fraction.denominator < 10**6
    return is_endless and any(round(fraction, places) == decimal != 0 for places in range(4, 18))


def _equal(given: Fraction, wanted: Fraction) -> bool:
    """Compare exactly, apart from the error of floating-point arithmetic."""
    tolerance = min(abs(wanted) / 10**9, Fraction(1, 10**6))
    is_rounded = _is_rounding_of(given, wanted) or _is_rounding_of(wanted, given)
    return abs(given - wanted) <= tolerance or is_rounded


def _same_amount(given: Number, wanted: Number, request: str) -> bool:
    """Compare two numbers, of which one may leave out a scale that is understood.

    A percent sign always is. A word such as "million" is understood if the request uses it.
    """
    if _equal(given.value, wanted.value):
        return True
    scale = given.scale or wanted.scale
    is_understood = scale == "%" or scale in request.casefold()
    return (
        not (given.scale and wanted.scale)
        and is_understood
        and _equal(given.written, wanted.written)
    )


def numeric(task: Task, answer: str) -> Grade:
    reference, answer = final_part(task.answer), answer[-LONGEST_ANSWER:]
    expected = f"Expected: {reference}"
    if has_a_formula(task.answer):
        if bare_formula(final_part(answer)) == bare_formula(reference):
            return Grade(1.0)
        return Grade(0.0, expected, malformed=not marked_answer(answer))
    mark, final = _mark_for(task), final_part(answer)
    if "\\boxed" in answer and final != answer and is_formula(final.rpartition("=")[2]):
        return Grade(0.0, expected, read_as=bare_formula(final))
    # A last line that starts with hashes and has no number is only a heading.
    numbers = numbers_in(final, mark) or numbers_in(answer, mark)
    if not numbers:
        return Grade(0.0, f"The answer has no number. {expected}", malformed=True)
    right = _same_amount(numbers[-1], numbers_in(reference, mark)[0], task.prompt)
    return Grade(float(right), "" if right else expected, read_as=str(numbers[-1]))
