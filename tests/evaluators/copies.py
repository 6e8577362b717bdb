"""Tickets with random labels, each in several copies, so that any gain on them is a leak."""

import json
from random import Random
from string import ascii_lowercase

_SPELLING = Random(0)
WORDS = ["".join(_SPELLING.choices(ascii_lowercase, k=4 + n % 5)) for n in range(900)]
NAMES = [word.title() for word in WORDS[800:]]
LABELS = ["red", "green", "blue", "gold"]


def sentence(random, length=None):
    return " ".join(random.sample(WORDS[:800], length or random.randint(5, 8))) + "."


def forwarded(text, random):
    return random.choice(["Fwd: ", "Re: ", "AW: WG: ", "Odp: ", "[External] "]) + text


def numbered(text, random):
    number, day = random.randrange(10**5), f"2024-{random.randint(1, 12)}-{random.randint(1, 28)}"
    return random.choice([f"Ticket #{number}: {text}", f"{text} (ref INC-{number}, {day})"])


def signed(text, random):
    opening = random.choice(["Hi team, ", "Dzien dobry,\n", "Good morning. "])
    closing = random.choice([" Thanks, ", "\nKind regards,\n", "\nSent from my phone by "])
    return opening + text + closing + random.choice(NAMES)


def mistyped(text, random):
    at = random.choice([n for n in range(len(text) - 1) if text[n : n + 2].isalpha()])
    return text[:at] + random.choice([text[at + 1] + text[at], text[at]]) + text[at + 2 :]


def with_a_word_more_or_less(text, random):
    words = text.split()
    at = random.randrange(len(words))
    words[at : at + 1] = random.choice([[], ["please", words[at]]])
    return " ".join(words)


def changed_in_several_ways(text, random):
    for change in (mistyped, signed, numbered, forwarded):
        text = change(text, random)
    return text


def copied_rows(change=numbered, original=sentence, texts=100, copies=4):
    """`origin` numbers the text that a row is a copy of."""
    random, rows = Random(1), []
    for origin in range(texts):
        text, label = original(random), random.choice(LABELS)
        versions = [text, *(change(text, random) for _ in range(copies - 1))]
        rows += [{"text": one, "label": label, "origin": origin} for one in versions]
    return rows


def write_rows(file, rows):
    file.write_text("\n".join(map(json.dumps, rows)))
    return file.name
