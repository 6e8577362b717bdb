"""Guards general ability, by mixing the base model's replies to general requests into training.

The requests are model-written. None is among the questions with which the report measures that
ability (evaluators/holdout/off_task.py), and none asks for the same facts.
"""

import contextlib
from dataclasses import dataclass
from random import Random

from archive.call_cache import caching_calls
from archive.concurrency import as_finished
from archive.episodes import Sampled
from archive.records import RowSource
from meta_agent.training.filtering import Row
from model_ops.gateway.gateway import Gateway, Outage
from model_ops.jobs import ChatRequest
from model_ops.process.worker import RequestRefused

_REPLY_TOKENS = 20  # It is how a reply starts that training on one task changes the most.
_REQUESTS = (
    "Hello! How are you today?",
    "Why do leaves change colour?",
    "How long does it take to boil an egg?",
    "Who built the Great Wall?",
    "What does a thermometer measure?",
    "Name a river in Germany.",
    "Where do penguins live?",
    "When did the first people land on the Moon?",
    "Is a whale a fish?",
    "Which metal is a liquid at room temperature?",
    "Write a line of a poem about rain.",
    "Tell me a short joke.",
    "Suggest a name for a bakery.",
    "Give me one tip for sleeping better.",
    "Explain inflation in one sentence.",
    "Define the word 'fragile'.",
    "Fix the grammar: she don't like it.",
    "Make this more polite: send me the file.",
    "Summarise: The match was put off because it snowed all night.",
    "How do you say 'good night' in Italian?",
    "What is 14 times 3?",
    "If I have nine pens and lose two, how many are left?",
    "Sort these numbers: 8, 2, 5.",
    "Write a Python expression that reverses a string.",
    "What is a database index for?",
    "My laptop will not start. What should I try first?",
    "List three vegetables.",
    "Is this review positive or negative? 'A waste of money.'",
    "I am nervous about an interview tomorrow.",
    "What should I see on a first trip to Peru?",
    "Compare trains and planes in a few words.",
    "Thanks, that was helpful!",
)


@dataclass(frozen=True)
class Rehearsal:
    gateway: Gateway
    base: str  # the checkpoint whose ability is to be kept
    share: float  # of a round's other rows

    def rows(self, others: int, random: Random) -> list[Row]:
        """Return the rows to add to that many others. The replies are generated only once."""
        count = int(self.share * others)
        if not count:
            return []
        replies = dict(as_finished(self._reply, _REQUESTS, len(_REQUESTS)))
        rows = [row for request in _REQUESTS if (row := replies[request])]
        repeated = random.sample(rows, len(rows)) * count
        return [(RowSource(episode="", step=0, source="rehearsal"), r) for r in repeated[:count]]

    def _reply(self, text: str) -> tuple[str, Sampled | None]:
        messages = [{"role": "user", "content": text}]
        request = ChatRequest(messages=messages, max_tokens=_REPLY_TOKENS, temperature=0)
        with caching_calls("rehearsal"), contextlib.suppress(Outage, RequestRefused):
            return text, self.gateway.complete(self.base, request).sampled
        return text, None
