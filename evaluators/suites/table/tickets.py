"""Generates support tickets, so that the table suite can be tried with no data of one's own."""

import csv
import itertools
from pathlib import Path
from random import Random

_TROUBLES = {
    "billing": (
        [
            "I was charged twice for",
            "The invoice is wrong for",
            "I need a receipt for",
            "Why did the price go up on",
        ],
        ["my subscription", "last month's order", "the yearly plan", "the extra seats"],
    ),
    "delivery": (
        [
            "I am still waiting for",
            "The courier has lost",
            "Can you redirect",
            "There is no tracking number for",
        ],
        ["my parcel", "last month's order", "the replacement", "the second box"],
    ),
    "returns": (
        [
            "I want to send back",
            "Please swap",
            "I need a label to return",
            "I have changed my mind about",
        ],
        ["the lamp", "the replacement", "the second box", "the headphones"],
    ),
    "account": (
        [
            "I am locked out of",
            "Please change the email on",
            "Somebody else got into",
            "How do I close",
        ],
        ["my profile", "my subscription", "the team workspace", "the mobile app"],
    ),
    "faults": (
        [
            "Something rattles inside",
            "I cannot turn on",
            "An error keeps appearing on",
            "The update has broken",
        ],
        ["the lamp", "the headphones", "the tablet", "the thermostat"],
    ),
}
_OPENINGS = ("", "Hello. ", "This is urgent! ", "Second time of asking. ", "Sorry to bother you. ")
_CLOSINGS = ("", " Thanks.", " I paid good money.", " It came on Monday.", " Reply by email.")


def write_tickets(file: Path, seed: int = 0) -> None:
    """Write three wordings of each request. They share a `request`, so they stay in one split."""
    random, rows = Random(seed), []
    for team, (complaints, things) in _TROUBLES.items():
        for complaint, thing in itertools.product(complaints, things):
            request = (
                f"{complaint} {thing}{'?' if complaint.startswith(('Why', 'How', 'Can')) else '.'}"
            )
            for opening in random.sample(_OPENINGS, 3):
                rows.append((opening + request + random.choice(_CLOSINGS), team, request))
    file.parent.mkdir(parents=True, exist_ok=True)
    with file.open("w", newline="", encoding="utf-8") as output:
        csv.writer(output).writerows([("text", "team", "request"), *random.sample(rows, len(rows))])
