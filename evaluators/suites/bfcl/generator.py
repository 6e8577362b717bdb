"""Generates tasks in BFCL's format, so that the suite can be tried without its data.

A model wrote the functions and the phrasings.
"""

import json
from itertools import product
from pathlib import Path
from random import Random
from typing import Any, NamedTuple

from evaluators.suites.bfcl.formats import ANSWERS_FOLDER

_VENUES = (
    "hotel", "restaurant", "cinema", "museum", "ferry", "theatre", "campsite", "gym", "zoo",
    "spa", "aquarium", "planetarium", "vineyard", "castle", "stadium", "gallery",
)  # fmt: skip
_CITIES = ("Lisbon", "Oslo", "New York", "Nairobi", "Kyoto", "Lima", "Cape Town", "Hanoi")
_PARAMETERS: dict[str, dict[str, Any]] = {
    "city": {"type": "string", "description": "The name of the city."},
    "people": {"type": "integer", "description": "The number of people."},
    "number": {"type": "integer", "description": "The number of the booking."},
    "stars": {"type": "float", "description": "The rating, from 1 to 5."},
    "currency": {"type": "string", "description": "The currency's code.", "default": "EUR"},
}
_OPTIONAL = {"currency": ["", "EUR"]}
# Each action has a description, its parameters and a request.
_ACTIONS = {
    "book": (
        "Books the {venue}.",
        "city people",
        "Book the {venue} in {city} for {people} people.",
    ),
    "cancel": (
        "Cancels a booking at the {venue}.",
        "number",
        "Cancel my {venue} booking {number}.",
    ),
    "rate": ("Rates the {venue}.", "city stars", "Give the {venue} in {city} {stars} stars."),
    "price": (
        "Returns the price of the {venue}.",
        "city people currency",
        "What does the {venue} in {city} cost for {people} of us?",
    ),
}


class _Request(NamedTuple):
    text: str
    function: dict[str, Any]
    answer: dict[str, Any]


def _request(venue: str, action: str, random: Random) -> _Request:
    description, names, wording = _ACTIONS[action]
    values: dict[str, Any] = {
        "city": random.choice(_CITIES),
        "people": random.randint(2, 12),
        "number": random.randint(1000, 9999),
        "stars": random.randint(2, 10) / 2,
    }
    parameters = {
        "type": "dict",
        "properties": {name: _PARAMETERS[name] for name in names.split()},
        "required": [name for name in names.split() if name not in _OPTIONAL],
    }
    name = f"{venue}.{action}"
    function = {"name": name, "description": description.format(venue=venue)}
    accepted = {key: _OPTIONAL.get(key) or [values[key]] for key in names.split()}
    text = wording.format(venue=venue, **values)
    return _Request(text, function | {"parameters": parameters}, {name: accepted})


def _case(
    category: str, venue: str, action: str, random: Random
) -> tuple[list[_Request], list[Any]]:
    """Return the requests that one task makes, and the functions that it offers."""
    asked = _request(venue, action, random)
    other_action = random.choice([other for other in _ACTIONS if other != action])
    if category == "irrelevance":
        other_venue = random.choice([other for other in _VENUES if other != venue])
        return [_request(other_venue, other_action, random)], [asked.function]
    if category == "multiple":
        return [asked], random.sample(
            [asked.function, _request(venue, other_action, random).function], 2
        )
    again = [_request(venue, action, random)] if category == "parallel" else []
    return [asked, *again], [asked.function]


def _write(file: Path, rows: list[dict[str, Any]]) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")


def generate(folder: Path, seed: int) -> None:
    """Write four categories to the folder, each with one task for every function."""
    random = Random(seed)
    for category in ("simple_python", "multiple", "parallel", "irrelevance"):
        questions, answers = [], []
        for number, (venue, action) in enumerate(product(_VENUES, _ACTIONS)):
            requests, functions = _case(category, venue, action, random)
            message = {"role": "user", "content": " ".join(one.text for one in requests)}
            row: dict[str, Any] = {"id": f"{category}_{number}"}
            questions.append(row | {"question": [[message]], "function": functions})
            answers.append(row | {"ground_truth": [one.answer for one in requests]})
        name = f"BFCL_v4_{category}.json"
        _write(folder / name, questions)
        if category != "irrelevance":
            _write(folder / ANSWERS_FOLDER / name, answers)
