"""What is done to the archive as a whole, before the search and between its attempts."""

from archive.records import Harness, Pairing
from meta_agent.search import Search

_KEPT = 2


def add_seeds(search: Search, seeds: dict[str, Harness], checkpoint: str) -> None:
    known = {a.pairing: a for a in search.population.attempts}
    for name, harness in seeds.items():
        pairing = Pairing(harness=search.store.add_harness(harness), checkpoint=checkpoint)
        if pairing not in known:
            known[pairing] = search.store.next_attempt(
                operator="seed", pairing=pairing, hypothesis=name
            )
        elif known[pairing].outcome in ("invalid", "failed") and not known[pairing].parents:
            search.arena.forget(pairing)  # the user may have installed what it lacked
            search.store.save(known[pairing].changed(outcome="unfinished", detail=""))


def reconsider_costly(search: Search) -> None:
    """The budget may have been raised. Their episodes are cached, so a second look is free."""
    for attempt in search.population.attempts:
        if attempt.outcome == "too_costly":
            search.store.save(attempt.changed(outcome="unfinished", detail=""))


def make_room(search: Search) -> None:
    """A merge is as large as the model, so only those that are likely to be used again are kept."""
    if search.checkpoints:
        population = search.population
        best = [
            *filter(None, [population.leader(), population.baseline()]),
            *search.standings.ranked[:_KEPT],
        ]
        waiting = [attempt for attempt in population.by_outcome["unfinished"] if attempt.pairing]
        search.checkpoints.keep_only(attempt.child.checkpoint for attempt in best + waiting)
