"""Tries an archived checkpoint under the parent's harness, which it may suit better."""

from archive.index import Recalled
from archive.records import Attempt, Pairing
from meta_agent.search import Search


def _paired(parent: Attempt, donor: Attempt) -> Pairing:
    return parent.child.changed(checkpoint=donor.child.checkpoint)


def parents(search: Search, parent: Attempt, archive: list[Attempt]) -> list[Attempt] | None:
    tried = {attempt.pairing for attempt in search.store.attempts.all()}
    return next(([parent, donor] for donor in archive if _paired(parent, donor) not in tried), None)


def apply(search: Search, attempt: Attempt, recalled: list[Recalled]) -> Attempt:
    parent, donor = search.parents_of(attempt)
    return attempt.changed(
        pairing=_paired(parent, donor),
        hypothesis=f"The checkpoint of {donor.id} may suit the harness of {parent.id} too.",
    )
