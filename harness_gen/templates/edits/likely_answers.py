"""Lets the model choose only among the answers that a tagger finds plausible.

The tagger is learned from the most similar train tasks, and knows their wordings and values. The
model knows the language. They make different mistakes, so together they beat either.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from .fields import Field, read_fields
from .tagger import WORD, Span, Tagger, located
from .wrapping import Run, held_to, rewriting

NAMES: list[str] = []  # the answers' fields
LOWER_CASE = False  # whether values are the request's words in lower case
_EXAMPLES = 150
_MARGIN = 4.5  # An answer is plausible if its log-probability is this close to the best one's.
_MOST_ANSWERS = 16  # With more, the tagger is only guessing, and the model is left free.
_MOST_HEADS, _LEAST_HEAD_SHARE = 3, 0.05
_LONGEST_REQUEST = 100  # words
_UNSEEN_WORDS = 5000


class _Solved(NamedTuple):
    words: list[str]
    spans: list[Span]
    head: str  # the answer up to its first value that is in the request, such as an intent
    fields: list[Field]
    ending: str


def _solved(example: Any, names: Collection[str]) -> _Solved:
    words, (head, fields, ending) = WORD.findall(example.prompt), read_fields(example.answer, names)
    # A field with no value opens a nested object, and whatever comes before it is part of the head.
    start = next((n for n, field in enumerate(fields) if not field.value), 0)
    spans = located(words, fields[start:])
    while start < len(fields) and all(span.name != fields[start].name for span in spans):
        start += 1
    head += "".join(field.marker + field.value for field in fields[:start])
    return _Solved(words, spans, head, fields[start:], ending)


def _marker(name: str, position: int, alike: Sequence[_Solved]) -> str:
    """Return the text before a field's value. In a call or in JSON, the first field's differs."""
    peers = [f for one in alike for f in (one.fields[1:] if position else one.fields[:1])]
    peers = peers or [field for one in alike for field in one.fields]
    model = next((field for field in peers if field.name == name), peers[0])
    before, _, after = model.marker.rpartition(model.name)
    return before + name + after


def _written(values: list[tuple[str, str]], alike: Sequence[_Solved]) -> str:
    """Write an answer with these names and values, as the answers with the same head are."""
    fields = (_marker(name, n, alike) + value for n, (name, value) in enumerate(values))
    closest = next((one for one in alike if bool(one.fields) == bool(values)), alike[0])
    return closest.head + "".join(fields) + closest.ending


def plausible_answers(request: str, examples: Sequence[Any], names: Collection[str]) -> list[str]:
    """Return the plausible answers, likeliest first. The examples come nearest first."""
    by_head, votes = defaultdict(list), dict[str, float]()
    for rank, solved in enumerate(_solved(example, names) for example in examples):
        by_head[solved.head].append(solved)
        votes[solved.head] = votes.get(solved.head, 0.0) + 1 / (rank + 2)
    counts = Counter(word.casefold() for ones in by_head.values() for s in ones for word in s.words)
    total, matches = max(counts.total(), 1), list(WORD.finditer(request))
    found: list[tuple[float, str, tuple[Span, ...]]] = []

    def usual(word: str) -> float:
        return (counts[word.casefold()] / total + 1 / _UNSEEN_WORDS) / 2

    def value(span: Span) -> tuple[str, str]:
        text = request[matches[span.start].start() : matches[span.end - 1].end()]
        return span.name, text.lower() if LOWER_CASE else text

    for head in sorted(votes, key=lambda head: -votes[head])[:_MOST_HEADS]:
        if not found or votes[head] >= _LEAST_HEAD_SHARE * sum(votes.values()):
            tagger = Tagger(usual)
            for solved in by_head[head]:
                tagger.add(solved.words, solved.spans)
            for logprob, spans in tagger.read([match[0] for match in matches], _MARGIN):
                found.append((logprob + math.log(votes[head]), head, spans))
    found.sort(reverse=True)
    close = [(head, spans) for logprob, head, spans in found if logprob >= found[0][0] - _MARGIN]
    return list(
        dict.fromkeys(_written([*map(value, spans)], by_head[head]) for head, spans in close)
    )


def likely_answers(run: Run) -> Run:
    def edited(task: Any, client: Any, tools: Any) -> str:
        if len(WORD.findall(task.prompt)) > _LONGEST_REQUEST:
            return run(task, client, tools)
        answers = plausible_answers(task.prompt, tools.examples(task.prompt, _EXAMPLES), NAMES)
        if not 0 < len(answers) <= _MOST_ANSWERS:
            return run(task, client, tools)
        with rewriting(lambda request: held_to(request, choice=answers)):
            return run(task, client, tools)

    return edited
