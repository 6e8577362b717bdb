"""Guesses which phrases of a request are the values of its answer's fields.

It is a small generative model that is learned by counting, in milliseconds. A request is read as a
*template*, such as `fly to <city> on <day>`, whose slots are filled with values. Templates have a
trigram model, each field's values have a bigram model, and a beam search finds the likeliest
readings of the request.
"""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from heapq import nlargest
from typing import NamedTuple

from .fields import Field

# A word is a number, a run of letters, or one character of a script that is written without spaces.
WORD = re.compile(r"\d+|[^\W\d_\u0e00-\u0eff\u2e80-\u9fff]+|\S")
_EDGE = "<>"  # stands before and after a template, and before a value
_LONGEST_VALUE = 16  # words
_BEAM = 12
_SLACK = 3.0  # A partial reading may catch up by this much in log-probability.
_SHAPES = 5  # the number of shapes that `_shape` tells apart
_SMOOTHING = 2.0


class Span(NamedTuple):
    """Says which of a request's words are the value of a field."""

    start: int
    end: int
    name: str


class Reading(NamedTuple):
    logprob: float
    spans: tuple[Span, ...]


class _Counts:
    """Counts what occurs in each context, with Witten-Bell smoothing."""

    def __init__(self) -> None:
        self._seen: dict[Hashable, dict[Hashable, int]] = defaultdict(dict)
        self._totals: dict[Hashable, int] = defaultdict(int)

    def add(self, event: Hashable, *contexts: Hashable) -> None:
        for context in ((), *contexts):
            seen = self._seen[context]
            seen[event] = seen.get(event, 0) + 1
            self._totals[context] += 1

    def chance(self, event: Hashable, prior: float, *contexts: Hashable) -> float:
        """Refine the prior by the overall counts, and then by each context, the narrowest last."""
        for context in ((), *contexts):
            if seen := self._seen.get(context):
                novel = _SMOOTHING * len(seen)
                prior = (seen.get(event, 0) + novel * prior) / (self._totals[context] + novel)
        return prior


def _shape(word: str) -> str:
    if word[0].isdigit():
        return "four digits" if len(word) == 4 else "number"
    return "capital" if word[0].isupper() else "lower" if word[0].isalpha() else "mark"


class _Values:
    """Models one field's values. An unseen one is judged by its words and their shapes."""

    def __init__(self) -> None:
        self._whole, self._words, self._shapes, self._ends = (_Counts() for _ in range(4))

    def add(self, words: list[str]) -> None:
        self._whole.add(" ".join(words).casefold())
        for length, (before, word) in enumerate(zip([_EDGE, *words], words, strict=False), 1):
            self._shapes.add(_shape(word), _shape(before))
            self._words.add(word.casefold(), before.casefold())
            self._ends.add(length == len(words), min(length, 3), word.casefold())

    def chances(self, words: list[str], usual: Callable[[str], float]) -> Iterator[float]:
        """Yield the chance that the value is the first word, the first two, and so on."""
        so_far = 1.0
        for length, (before, word) in enumerate(zip([_EDGE, *words], words, strict=False), 1):
            shaped = self._shapes.chance(_shape(word), 1 / _SHAPES, _shape(before))
            so_far *= self._words.chance(word.casefold(), shaped * usual(word), before.casefold())
            ends = self._ends.chance(True, 0.5, min(length, 3), word.casefold())
            yield self._whole.chance(" ".join(words[:length]).casefold(), so_far * ends)
            so_far *= 1 - ends


def located(words: list[str], fields: Sequence[Field]) -> list[Span]:
    """Find the fields' values among the words, longest first, so that none overlaps another."""
    free, spans = [word.casefold() for word in words], []
    for field in sorted(fields, key=lambda field: -len(field.value)):
        value = WORD.findall(field.value.casefold())
        for start in range(len(free)) if value else ():
            if free[start] == value[0] and free[start : start + len(value)] == value:
                free[start : start + len(value)] = [""] * len(value)
                spans.append(Span(start, start + len(value), field.name))
                break
    return sorted(spans)


class Tagger:
    """Models the requests whose answers have one head, such as one intent."""

    def __init__(self, usual: Callable[[str], float]) -> None:
        """`usual` gives the chance of a word in any request."""
        self._usual, self._templates, self._shapes = usual, _Counts(), _Counts()
        self._values: dict[str, _Values] = defaultdict(_Values)

    def add(self, words: list[str], spans: Sequence[Span]) -> None:
        template, at = [_EDGE, _EDGE], 0
        for start, end, name in [*spans, Span(len(words), 0, "")]:
            for word in words[at:start]:
                self._shapes.add(_shape(word))
                template.append(word.casefold())
            template.append(f"<{name}>")  # The last has no name, and so is the edge.
            if name:
                self._values[name].add(words[start:end])
            at = end
        for first, second, third in zip(template, template[1:], template[2:], strict=False):
            self._templates.add(third, second, (first, second))

    def _steps(self, words: list[str], start: int) -> Iterator[tuple[str, float, list[Reading]]]:
        """Yield each possible next symbol, its prior, and its readings of one word and more."""
        word, ahead = words[start], words[start : start + _LONGEST_VALUE]
        plain = self._shapes.chance(_shape(word), 1 / _SHAPES) * self._usual(word)
        yield word.casefold(), plain, [Reading(0.0, ())]
        for name, values in self._values.items():
            ends = enumerate(values.chances(ahead, self._usual), start + 1)
            fillings = [Reading(math.log(p), (Span(start, end, name),)) for end, p in ends]
            yield f"<{name}>", 0.0, fillings

    def _follows(self, symbol: str, prior: float, last_two: tuple[str, str]) -> float:
        return math.log(self._templates.chance(symbol, prior, last_two[1], last_two))

    def read(self, words: list[str], margin: float) -> list[Reading]:
        """Return the readings whose log-probability is within about `margin` of the best."""
        # For each number of words, the readings of those words, with their last two symbols.
        partial: list[list[tuple[Reading, tuple[str, str]]]] = [[] for _ in range(len(words) + 1)]
        best = [-math.inf] * len(partial)
        partial[0].append((Reading(0.0, ()), (_EDGE, _EDGE)))
        for start in range(len(words)):
            least = best[start] - margin - _SLACK
            beam = [one for one in nlargest(_BEAM, partial[start]) if one[0].logprob > least]
            for symbol, prior, fillings in self._steps(words, start):
                for (before, spans), last_two in beam:
                    before += self._follows(symbol, prior, last_two)
                    for end, (filled, span) in enumerate(fillings, start + 1):
                        if before + filled > best[end] - margin - _SLACK:
                            best[end] = max(best[end], before + filled)
                            reading = Reading(before + filled, spans + span)
                            partial[end].append((reading, (last_two[1], symbol)))
        return [
            Reading(logprob + self._follows(_EDGE, 0.0, last_two), spans)
            for (logprob, spans), last_two in partial[-1]
        ]
