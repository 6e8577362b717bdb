"""Edits the parent's harness, to test one hypothesis about its failures."""

from archive.index import Recalled
from archive.records import Attempt
from meta_agent.briefing import write_brief
from meta_agent.search import Search


def parents(search: Search, parent: Attempt, archive: list[Attempt]) -> list[Attempt]:
    return [parent]


def apply(search: Search, attempt: Attempt, recalled: list[Recalled]) -> Attempt:
    (parent,) = search.parents_of(attempt)
    brief = write_brief(search, parent, recalled)
    attempt = search.store.save(attempt.changed(brief=brief.render()))
    proposal = search.proposer.propose(brief, search.random("propose", attempt.number))
    return attempt.changed(
        pairing=parent.child.changed(harness=search.store.add_harness(proposal.harness)),
        hypothesis=proposal.hypothesis,
        edit=proposal.edit,
        reply=proposal.reply,
    )
