"""Adds to the request what similar train tasks suggest about its answer.

It costs far fewer tokens than whole examples, but the model has to be trained to use it.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from typing import Any

from .fields import find_phrase, read_fields
from .wrapping import Run, rewriting, with_prompt

NAMES: list[str] = []  # the answers' fields; if there are none, the answers are labels
EXAMPLES = 10  # the number of similar tasks to look at
_MOST_LABELS = 3
_NEAREST = 20


def likely_labels(examples: Sequence[Any]) -> list[str]:
    """Return the examples' most frequent answers. A nearer example counts for more."""
    votes: dict[str, float] = defaultdict(float)
    for rank, example in enumerate(examples):
        votes[example.answer] += 1 / (rank + 2)
    return sorted(votes, key=lambda label: -votes[label])[:_MOST_LABELS]


def with_known_phrases(request: str, examples: Sequence[Any], names: Collection[str]) -> str:
    """Mark each phrase of the request that is a value in the examples, as in `to [city=Rome]`.

    A phrase is left unmarked if it is inside a longer one, if it is usually not a value, or if none
    of the nearest examples has its field.
    """
    answers = [read_fields(example.answer, names).fields for example in examples]
    likely = {field.name for fields in answers[:_NEAREST] for field in fields}
    uses: dict[str, Counter[str]] = defaultdict(Counter)
    for field in (field for fields in answers for field in fields if field.name in likely):
        uses[field.value.casefold()][field.name] += 1
    found: dict[tuple[int, int], str] = {}
    for phrase in sorted(uses, key=len, reverse=True):
        match = find_phrase(phrase, request)
        if not match or any(start < match.end() and match.start() < end for start, end in found):
            continue
        mentions = sum(bool(find_phrase(phrase, example.prompt)) for example in examples)
        if 2 * uses[phrase].total() >= mentions:
            found[match.span()] = uses[phrase].most_common(1)[0][0]
    for (start, end), name in sorted(found.items(), reverse=True):
        request = f"{request[:start]}[{name}={request[start:end]}]{request[end:]}"
    return request


def hints(run: Run) -> Run:
    def edited(task: Any, client: Any, tools: Any) -> str:
        examples = tools.examples(task.prompt, EXAMPLES)
        if NAMES:
            hinted = with_known_phrases(task.prompt, examples, NAMES)
        else:
            hinted = f"{task.prompt}\nHint: {'; '.join(likely_labels(examples))}"
        with rewriting(lambda request: with_prompt(request, task.prompt, hinted)):
            return run(task, client, tools)

    return edited
