"""Scores an answer to a multiple-choice question, whose request lists the choices by letter."""

import re
import unicodedata
from collections.abc import Sequence
from string import ascii_uppercase as LETTERS

from archive.episodes import Task
from evaluators.scoring.latex import LONGEST_ANSWER, as_plain_text, marked_answer
from evaluators.scoring.text import folded, phrases_in
from evaluators.suite import Grade

FIRST_INDEX = "first_index"  # a key of `Task.private`: the number that stands for choice A
_WRAPPING = " \t\r\n*`\"'$.\u3002()[]"
_LETTER = r"(?<![A-Za-z\d'])[A-Z](?![A-Za-z\d'+#]|\.[A-Za-z])"
_LETTERS = rf"{_LETTER}(?:[)*]*(?:,? (?:or|and) |, ?|/)[(*]*{_LETTER})*"
_STATED = re.compile(
    r"(?i:(?:answer|antwort|respuesta|réponse|risposta|resposta|ответ|答案|答え|正解|정답)"
    r"(?: is| would be| ist| est?| è| é|[是は은为]|(?= ?[^\w ]))"
    r"|(?:choice|option) is|I (?:choose|pick|select))"
    rf"[\W_]*(?i:option |choice )?[(*]*({_LETTERS})"
)
_LEADING = re.compile(r"^[^\w\n]*([A-Z])(?:[.):]\**(?: +(.*))?|, because .*)$", re.MULTILINE)
# The article and the pronoun are not letters.
_ENGLISH_WORD = re.compile(
    r"(?:^\W{0,3}|(?<=[.!?:] ))A (?!(?:is|or|and|because|since|as)\b)(?=[a-z\d])"
    r"|\bI (?!(?:is|choose|pick|select)\b)(?=[a-z])",
    re.MULTILINE,
)
_RULED_OUT = re.compile(
    r"(?i:\bnot|n't) [^.,;\n]{1,40}|[^.,;\n]{1,40} is (?:wrong|incorrect|false)\b"
)


def choice_lines(choices: Sequence[str]) -> str:
    return "\n".join(f"{letter}. {text}" for letter, text in zip(LETTERS, choices, strict=False))


def choices_in(request: str) -> dict[str, str]:
    """Return a request's choices by letter, from `A. text`, `A) text` or `(A) text`."""
    for before in (r"^", r"(?<!\S)"):  # They are on lines of their own, or else run together.
        starts: list[re.Match[str]] = []
        for match in re.finditer(rf"{before}\(?([A-Z])[.):] ", request, re.MULTILINE):
            if match[1] == "A":
                starts = [match]
            elif starts and match[1] == LETTERS[len(starts) % len(LETTERS)]:
                starts.append(match)
        if len(starts) > 1:
            ends = [match.start() for match in starts[1:]] + [len(request)]
            return {
                m[1]: request[m.end() : end].strip() for m, end in zip(starts, ends, strict=True)
            }
    return {}


def _key(text: str) -> str:
    return " ".join(folded(text).split()).strip(_WRAPPING)


def _with_text(text: str, choices: dict[str, str]) -> set[str]:
    """Return the letters of the choices that have this text. Case counts only to break a tie."""
    same = {letter for letter, choice in choices.items() if choice == text.strip()}
    return same or {letter for letter, choice in choices.items() if _key(choice) == _key(text)}


def _named_alone(answer: str, choices: dict[str, str], first_index: int | None) -> set[str]:
    """Return the choice that a reply of just a letter, a choice's text or an index names."""
    bare = answer.strip(_WRAPPING)
    if bare in choices:
        return {bare}
    if letters := _with_text(answer, choices):
        return letters
    if bare.upper() in choices:
        return {bare.upper()}
    # Among choices that are numbers, another number is a wrong result and not an index.
    if first_index is None or any(re.fullmatch(r"\W*[\d.,/]+\W*", c) for c in choices.values()):
        return set()
    return {letter for index, letter in enumerate(choices, first_index) if bare == str(index)}


def _named(answer: str, choices: dict[str, str], first_index: int | None) -> set[str]:
    """Return the letters of the choices that an answer picks, trying the clearest forms first."""
    if marked := marked_answer(answer):
        answer = marked if _with_text(marked, choices) else as_plain_text(marked)
    answer = unicodedata.normalize("NFKC", answer).strip()
    after_lead_in = re.split(r"(?i)answer(?: is|:)", answer)[-1].lstrip(": ")
    for text in (answer, after_lead_in):
        if letters := _named_alone(text, choices, first_index):
            return letters
    without_words = _ENGLISH_WORD.sub("", answer)
    if stated := _STATED.findall(without_words):
        return set(re.findall(_LETTER, stated[-1]))
    # A reply that opens with its pick may go on to discuss the other choices.
    opening = answer.partition("\n\n")[0]
    if letters := _named_alone(opening, choices, first_index):
        return letters
    if leading := _LEADING.findall(opening) or _LEADING.findall(answer):
        # A letter with another choice's text picks both.
        return {x for letter, rest in leading for x in {letter} | _with_text(rest, choices)}
    return _mentioned(without_words, choices)


def _mentioned(answer: str, choices: dict[str, str]) -> set[str]:
    """Return the choices that prose names, by text or else by letter, and does not rule out."""
    if not any(map(_RULED_OUT.search, choices.values())):
        answer = _RULED_OUT.sub(" ", answer)
    texts = phrases_in(folded(answer), map(_key, choices.values()))
    by_text = {letter for letter, text in choices.items() if _key(text) in texts}
    return by_text or set(re.findall(_LETTER, answer)) & choices.keys()


def choice(task: Task, answer: str) -> Grade:
    listed = choices_in(task.prompt)
    choices = listed or {letter: letter for letter in LETTERS}
    named = _named(answer[-LONGEST_ANSWER:], choices, task.private.get(FIRST_INDEX))
    text = listed.get(task.answer)
    expected = f"Expected: {task.answer}" + (f" ({text})" if text else "")
    # Choices with the same text are one choice.
    if len({choices.get(letter) for letter in named} - {None}) != 1 or named - choices.keys():
        problem = "several choices" if len(named) > 1 else "none of the choices"
        return Grade(0.0, f"The answer picks {problem}. {expected}", malformed=True)
    right = choices[min(named)] == choices.get(task.answer)
    return Grade(float(right), "" if right else expected, read_as=min(named))
