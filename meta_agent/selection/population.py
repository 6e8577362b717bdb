"""Indexes the attempts in memory, so that a step costs as little late in a search as early."""

from bisect import bisect_left, insort
from collections.abc import Callable, Hashable, Iterator, KeysView, Sequence
from functools import cache
from operator import attrgetter
from typing import Any, Generic, Literal, TypeVar

from archive.records import Attempt
from archive.store import Store, baseline, leader
from harness_gen.checks.fingerprint import fingerprint
from meta_agent.selection.ranking import Ranking

K = TypeVar("K", bound=Hashable)
_NUMBER = attrgetter("number")


class Index(Generic[K]):
    """Groups attempts by a key, oldest first. An attempt whose key is false is in no group."""

    def __init__(self, key: Callable[[Attempt], K | Literal[False] | None]) -> None:
        self.key = key
        self._groups: dict[Any, list[Attempt]] = {}

    def __getitem__(self, key: object) -> Sequence[Attempt]:
        """Return the group itself, which changes as attempts are saved."""
        return self._groups.get(key, ())

    def keys(self) -> KeysView[K]:
        return self._groups.keys()

    def replace(self, old: Attempt | None, new: Attempt) -> None:
        if old and (key := self.key(old)):
            group = self._groups[key]
            del group[bisect_left(group, old.number, key=_NUMBER)]
            if not group:
                del self._groups[key]
        if key := self.key(new):
            insort(self._groups.setdefault(key, []), new, key=_NUMBER)


class Population:
    """Holds every attempt of the run. It updates itself whenever the store saves one."""

    def __init__(self, store: Store) -> None:
        behaviour = cache(lambda harness: fingerprint(store.harnesses[harness]))
        self.store = store
        self.attempts: list[Attempt] = []
        self.by_id: dict[str, Attempt] = {}
        self.by_operator = Index(lambda a: a.operator)
        self.by_outcome = Index(lambda a: a.outcome)
        self.by_harness: Index[str] = Index(lambda a: a.child.harness if a.pairing else None)
        self.by_checkpoint = Index(lambda a: a.pairing and a.child.checkpoint)
        self.by_behaviour = Index(
            lambda a: a.pairing and (a.child.checkpoint, behaviour(a.child.harness))
        )
        self.edits_of = Index(lambda a: a.is_finished_edit and next(iter(a.parents), None))
        self.crossovers_of = Index(
            lambda a: (
                a.operator == "crossover"
                and frozenset(parent.child.harness for parent in self.parents_of(a))
            )
        )
        self.by_requester: Index[str] = Index(lambda a: a.requested_by)
        self._complete = Index(lambda a: a.complete)
        self._indexes = [part for part in vars(self).values() if isinstance(part, Index)]
        self.leader = cache(lambda: leader(self.complete))
        for attempt in store.attempts.all():
            self._index(attempt)
        self.ranking = Ranking(self.attempts)
        self.resumed_at = len(self.attempts)  # the number of attempts from before this start
        store.on_save.append(self.put)

    def _index(self, attempt: Attempt) -> Attempt | None:
        """Index the attempt, and return the version of it that this replaces."""
        old, self.by_id[attempt.id] = self.by_id.get(attempt.id), attempt
        self.attempts[attempt.number : attempt.number + 1] = [attempt]
        for index in self._indexes:
            index.replace(old, attempt)
        return old

    def put(self, attempt: Attempt) -> None:
        old = self._index(attempt)
        self.ranking.replace(old, attempt)
        if attempt.complete or (old and old.complete):
            self.leader.cache_clear()

    @property
    def complete(self) -> Sequence[Attempt]:
        """The attempts that have run all of dev."""
        return self._complete[True]

    def baseline(self) -> Attempt | None:
        return baseline(self.by_operator["seed"])

    def ancestors(self, checkpoint: str) -> set[str]:
        """Return the checkpoints that this one was trained or merged from, however indirectly."""
        found, waiting = set[str](), [checkpoint]
        while waiting:
            parents = set(self.store.checkpoints[waiting.pop()].parents) - found
            found |= parents
            waiting += parents
        return found

    def line_of(self, attempt: Attempt) -> Iterator[Attempt]:
        """Yield the attempt, its first parent, that one's first parent, and so on to a seed."""
        yield attempt
        while attempt.parents:
            yield (attempt := self.by_id[attempt.parents[0]])

    def parents_of(self, attempt: Attempt) -> list[Attempt]:
        return [self.by_id[parent] for parent in attempt.parents]
