"""Adds one line to the request, with what similar train tasks suggest about its answer.

It costs far fewer tokens than whole examples, but the model has to be trained to use it.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from typing import Any

from .fields import find_phrase, read_fields
from .wrapping import Run, rewriting, with_note

NAMES: list[str] = []  # the answers' fields; if there are none, the answers are labels
EXAMPLES = 10  # the number of similar tasks to look at
_MOST_LABELS = 3


def likely_labels(examples: Sequence[Any]) -> list[str]:
    """Return the examples' most frequent answers. A nearer example counts for more."""
    votes: dict[str, float] = defaultdict(float)
    for rank, example in enumerate(examples):
        votes[example.answer] += 1 / (rank + 2)
    return sorted(votes, key=lambda label: -votes[label])[:_MOST_LABELS]


def known_phrases(
    request: str, examples: Sequence[Any], names: Collection[str]
) -> list[tuple[str, str]]:
    """Return the field and the text of each phrase in the request that is a value in the examples.

    A phrase is left out if it is inside a longer one, or if it is usually not a value.
    """
    uses: dict[str, Counter[str]] = defaultdict(Counter)
    for example in examples:
        for field in read_fields(example.answer, names).fields:
            uses[field.value.casefold()][field.name] += 1
    found: dict[tuple[int, int], tuple[str, str]] = {}
    for phrase in sorted(uses, key=len, reverse=True):
        match = find_phrase(phrase, request)
        if not match or any(start < match.end() and match.start() < end for start, end in found):
            continue
        mentions = sum(bool(find_phrase(phrase, example.prompt)) for example in examples)
        if 2 * uses[phrase].total() >= mentions:
            found[match.span()] = uses[phrase].most_common(1)[0][0], match[0]
    return [found[span] for span in sorted(found)]


def hints(run: Run) -> Run:
    def edited(task: Any, client: Any, tools: Any) -> str:
        examples = tools.examples(task.prompt, EXAMPLES)
        if NAMES:
            phrases = known_phrases(task.prompt, examples, NAMES)
            hint = "; ".join(f"{name}={phrase}" for name, phrase in phrases)
        else:
            hint = "; ".join(likely_labels(examples))
        with rewriting(lambda request: with_note(request, task.prompt, hint and f"Hint: {hint}")):
            return run(task, client, tools)

    return edited
