"""Adds to the request what similar train tasks suggest about its answer.

It costs far fewer tokens than whole examples, but the model has to be trained to use it.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any

from .tagger import likely_spans
from .wrapping import Run, rewriting, with_prompt

NAMES: list[str] = []  # the answers' fields; if there are none, the answers are labels
EXAMPLES = 10  # the number of similar tasks to look at
_MOST_LABELS = 3


def likely_labels(examples: Sequence[Any]) -> list[str]:
    """Return the examples' most frequent answers. A nearer example counts for more."""
    votes: dict[str, float] = defaultdict(float)
    for rank, example in enumerate(examples):
        votes[example.answer] += 1 / (rank + 2)
    return sorted(votes, key=lambda label: -votes[label])[:_MOST_LABELS]


def with_likely_values(request: str, examples: Sequence[Any], names: Collection[str]) -> str:
    """Mark each phrase of the request that is probably a field's value, as in `to [city=Rome]`."""
    for start, end, name in reversed(likely_spans(request, examples, names)):
        request = f"{request[:start]}[{name}={request[start:end]}]{request[end:]}"
    return request


def hints(run: Run) -> Run:
    def edited(task: Any, client: Any, tools: Any) -> str:
        examples = tools.examples(task.prompt, EXAMPLES)
        if NAMES:
            hinted = with_likely_values(task.prompt, examples, NAMES)
        else:
            hinted = f"{task.prompt}\nHint: {'; '.join(likely_labels(examples))}"
        with rewriting(lambda request: with_prompt(request, task.prompt, hinted)):
            return run(task, client, tools)

    return edited
