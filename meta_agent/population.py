"""The attempts, indexed in memory, so that a step costs as much late in a search as early."""

from bisect import bisect_left, insort
from collections.abc import Callable, Hashable, KeysView, Sequence
from functools import cache
from operator import attrgetter
from typing import Any, Generic, Literal, TypeVar

from archive.records import Attempt
from archive.store import Store, baseline, leader
from harness_gen.checks.fingerprint import fingerprint
from meta_agent.standings import Standings

K = TypeVar("K", bound=Hashable)
_NUMBER = attrgetter("number")


class Groups(Generic[K]):
    """Attempts by a key, oldest first. One whose key is false is in no group."""

    def __init__(self, key: Callable[[Attempt], K | Literal[False] | None]) -> None:
        self.key = key
        self._groups: dict[Any, list[Attempt]] = {}

    def __getitem__(self, key: object) -> Sequence[Attempt]:
        """The group itself, which changes as attempts are saved."""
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


def failed_edit(attempt: Attempt) -> bool:
    return attempt.is_finished_edit and attempt.outcome not in (
        "improved",
        "too_costly",
        "exhausted",
    )


def _first_parent(attempt: Attempt) -> str | None:
    return next(iter(attempt.parents), None)


class Population:
    def __init__(self, store: Store) -> None:
        behaviour = cache(lambda harness: fingerprint(store.harnesses[harness]))
        self.attempts: list[Attempt] = []
        self.by_id: dict[str, Attempt] = {}
        self.by_operator = Groups(lambda a: a.operator)
        self.by_outcome = Groups(lambda a: a.outcome)
        self.by_harness: Groups[str] = Groups(lambda a: a.child.harness if a.pairing else None)
        self.by_checkpoint = Groups(lambda a: a.pairing and a.child.checkpoint)
        self.by_behaviour = Groups(
            lambda a: a.pairing and (a.child.checkpoint, behaviour(a.child.harness))
        )
        self.edits_of = Groups(lambda a: a.is_finished_edit and _first_parent(a))
        self.let_down = Groups(
            lambda a: a.outcome not in ("improved", "made_tasks") and _first_parent(a)
        )
        self.crossings = Groups(
            lambda a: (
                a.operator == "crossover"
                and frozenset(self.by_id[key].child.harness for key in a.parents)
            )
        )
        self._complete = Groups(lambda a: a.complete)
        self._groups = [part for part in vars(self).values() if isinstance(part, Groups)]
        self.leader = cache(lambda: leader(self.complete))
        for attempt in store.attempts.all():
            self._index(attempt)
        self.standings = Standings(self.attempts)
        store.on_save.append(self.put)

    def _index(self, attempt: Attempt) -> Attempt | None:
        """Returns what it replaces."""
        old, self.by_id[attempt.id] = self.by_id.get(attempt.id), attempt
        self.attempts[attempt.number : attempt.number + 1] = [attempt]
        for groups in self._groups:
            groups.replace(old, attempt)
        return old

    def put(self, attempt: Attempt) -> None:
        old = self._index(attempt)
        self.standings.replace(old, attempt)
        if attempt.complete or (old and old.complete):
            self.leader.cache_clear()

    @property
    def complete(self) -> Sequence[Attempt]:
        return self._complete[True]

    def baseline(self) -> Attempt | None:
        return baseline(self.by_operator["seed"])
