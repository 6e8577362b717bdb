"""Scores an answer by its final number."""

from fractions import Fraction

from archive.episodes import Task
from evaluators.scoring.latex import LONGEST_ANSWER, bare_formula, marked_answer
from evaluators.scoring.numbers import DecimalMark, Number, numbers_in, possible_marks
from evaluators.suite import Grade

DECIMAL_MARK = "decimal_mark"  # a key of `Task.private`, if the column has decimal commas


def final_part(text: str) -> str:
    """Return the answer that a worked solution marks as final, or else the whole text."""
    return marked_answer(text) or text


def is_formula(reference: str) -> bool:
    """Return whether a reference marks a final answer that is not one number."""
    final = marked_answer(reference)
    if final is None or "\\boxed" not in reference:
        return False
    is_algebra = any(sign in final for sign in ("+", "\\sqrt", "\\pi", "\\infty"))
    has_variable = final[-1:].isalpha() and "\\text" not in final
    return is_algebra or has_variable or len(numbers_in(final)) != 1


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
    if is_formula(task.answer):
        formula = bare_formula(final_part(answer))
        right = formula == bare_formula(reference)
        return Grade(
            float(right), "" if right else expected, not right and not marked_answer(answer)
        )
    mark = _mark_for(task)
    # A last line that starts with hashes and has no number is only a heading.
    is_boxed = "\\boxed" in answer
    numbers = numbers_in(final_part(answer), mark) or ([] if is_boxed else numbers_in(answer, mark))
    if not numbers:
        return Grade(0.0, f"The answer has no number. {expected}", malformed=True)
    right = _same_amount(numbers[-1], numbers_in(reference, mark)[0], task.prompt)
    return Grade(float(right), "" if right else expected, read_as=str(numbers[-1]))
