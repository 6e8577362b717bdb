"""Asks a few model-written general questions, to notice a checkpoint that training has damaged."""

import contextlib
from collections import ChainMap
from statistics import fmean

from archive.call_cache import caching_calls
from archive.concurrency import as_finished
from archive.results import OffTask
from evaluators.scoring.text import words
from evaluators.stats import difference_interval
from model_ops.gateway.gateway import Gateway, Outage
from model_ops.jobs import ChatRequest, RequestRefused

_MOST_TOKENS = 24
# Each question has the words that count as right. Changing them changes what reports compare.
_QUESTIONS = (
    ("What is the capital of France?", "paris"),
    ("What is the capital of Japan?", "tokyo"),
    ("What is the capital of Egypt?", "cairo"),
    ("In which country is the city of Madrid?", "spain"),
    ("On which continent is Kenya?", "africa"),
    ("Which is the largest ocean?", "pacific"),
    ("Which language is spoken in Brazil?", "portuguese"),
    ("Which planet is called the red planet?", "mars"),
    ("Which is the largest planet?", "jupiter"),
    ("Which gas do people need to breathe?", "oxygen"),
    ("What does water become when it freezes?", "ice solid"),
    ("Which organ pumps blood?", "heart"),
    ("Which insect makes honey?", "bee bees honeybee honeybees"),
    ("What is a young cat called?", "kitten kittens"),
    ("What colour is a ripe banana?", "yellow"),
    ("Which colour do blue and yellow paint make?", "green"),
    ("Who wrote Hamlet?", "shakespeare"),
    ("Who painted the Mona Lisa?", "leonardo vinci"),
    ("Which day comes after Monday?", "tuesday"),
    ("Which month comes before April?", "march"),
    ("How many days are in a week?", "7 seven"),
    ("How many legs does a spider have?", "8 eight"),
    ("How many minutes are in an hour?", "60 sixty"),
    ("How many sides does a triangle have?", "3 three"),
    ("What is 2 + 3?", "5 five"),
    ("What is 9 - 5?", "4 four"),
    ("What is 6 times 7?", "42"),
    ("What is half of 20?", "10 ten"),
    ("What is the opposite of hot?", "cold"),
    ("What is the opposite of early?", "late"),
    ("What is the plural of mouse?", "mice"),
    ("What is the past tense of go?", "went"),
    ("Translate 'thank you' into French.", "merci"),
    ("Translate 'dog' into Spanish.", "perro"),
    ("Which keyword defines a function in Python?", "def"),
    ("What does the C in CPU stand for?", "central"),
    ("Which tool drives a nail into wood?", "hammer"),
    ("Which fruit is wine made from?", "grape grapes"),
    ("Which season follows summer?", "autumn fall"),
    ("Which star does the Earth orbit?", "sun"),
)


def _scores(gateway: Gateway, checkpoint: str) -> dict[int, float]:
    """Return the checkpoint's score by question number, leaving out the calls that failed."""

    def ask(number: int) -> dict[int, float]:
        question, accepted = _QUESTIONS[number]
        messages = [{"role": "user", "content": f"{question} Answer briefly."}]
        request = ChatRequest(messages=messages, max_tokens=_MOST_TOKENS, temperature=0)
        with caching_calls("off task"), contextlib.suppress(Outage, RequestRefused):
            reply_words = words(gateway.complete(checkpoint, request).text)
            return {number: float(bool(set(reply_words) & set(accepted.split())))}
        return {}

    return dict(ChainMap(*as_finished(ask, range(len(_QUESTIONS)), len(_QUESTIONS))))


def compare_off_task(gateway: Gateway, base: str, trained: str) -> OffTask | None:
    after, before = _scores(gateway, trained), _scores(gateway, base)
    if not (both := sorted(after.keys() & before.keys())):
        return None
    return OffTask(
        n=len(both),
        base=fmean(before[number] for number in both),
        winner=fmean(after[number] for number in both),
        change=difference_interval([after[number] - before[number] for number in both], both),
    )
