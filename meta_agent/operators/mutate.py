"""Edits the parent's harness, to test one hypothesis about its failures."""

from archive.index import Recalled
from archive.records import Attempt
from meta_agent.briefing import with_proposal
from meta_agent.search import Search


def parents(search: Search, parent: Attempt) -> list[Attempt]:
    return [parent]


def apply(search: Search, attempt: Attempt, recalled: list[Recalled]) -> Attempt:
    return with_proposal(search, attempt, recalled)
