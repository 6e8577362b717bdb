"""Edits the parent's harness, to test one hypothesis about its failures."""

from archive.index import Recalled
from archive.records import Attempt, Spend
from meta_agent.briefing import cost_of_diagnosis, with_proposal
from meta_agent.budget import to_win
from meta_agent.search import Search


def parents(search: Search, parent: Attempt) -> list[Attempt] | None:
    # A continued run asks again, since its proposer or what is protected may have changed.
    edits = (e for e in search.population.edits_of[parent.id] if e.number >= search.earlier)
    return None if any(edit.outcome == "exhausted" for edit in edits) else [parent]


def least_cost(search: Search, parent: Attempt) -> Spend:
    return cost_of_diagnosis(search, parent) + to_win(search, parent)


def apply(search: Search, attempt: Attempt, recalled: list[Recalled]) -> Attempt:
    return with_proposal(search, attempt, recalled)
