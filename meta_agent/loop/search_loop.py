"""Runs the search: asks the scheduler for attempts, and keeps several of them in flight.

Each attempt goes through the graph in `graph.py`, on a thread of its own. They take turns under one
lock, which an attempt lets go of only while it waits (see `archive/search_lock.py`).
"""

import logging
import os
import threading
from collections.abc import Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager

from langsmith import tracing_context

from archive.clock import active_time
from archive.concurrency import POLL_S, CancelToken, in_background
from archive.errors import BudgetSpent, Stopped
from archive.records import Attempt
from archive.search_lock import SearchLock, waiting
from meta_agent.crash_guard import suspects
from meta_agent.loop.graph import AttemptGraph
from meta_agent.loop.scheduler import Scheduler, SearchOver
from meta_agent.operators.table import build_operators
from meta_agent.search import Search

logger = logging.getLogger(__name__)

_CHECKPOINTS_KEPT = 2  # of the top-ranked pairings, besides the best and the baseline
# How long to wait for calls that are still in flight, so that they are billed.
_WAIT_ON_A_STOP_S, _WAIT_AT_THE_END_S = 2.0, 300.0


@contextmanager
def _without_tracing() -> Iterator[None]:
    """Stop LangGraph sending this graph's traces to LangSmith, as a user's variables may ask."""
    # With tracing off, langchain-core raises an error if either of these older switches is set.
    names = [name for name in ("LANGCHAIN_TRACING", "LANGCHAIN_HANDLER") if name in os.environ]
    removed = {name: os.environ.pop(name) for name in names}
    try:
        with tracing_context(enabled=False):
            yield
    finally:
        os.environ.update(removed)


class SearchLoop:
    """Begins attempts while there is room for them, and ends the search when none can follow."""

    def __init__(self, search: Search) -> None:
        self._search, self._store, self._population = search, search.store, search.population
        self._operators = build_operators(search)
        self.graph = AttemptGraph(search, self._operators)
        self.scheduler = Scheduler(
            population=search.population,
            ledger=search.ledger,
            operators={n: one for n, one in self._operators.items() if n in search.operators},
            heuristics=search.heuristics,
            seed=search.seed,
            patience=search.patience,
            target_score=search.target_score,
            pacing=search.pacing,
            on_request=self._operators,
        )
        self._lock = SearchLock(CancelToken(search.cancel.check))
        self._in_flight: dict[str, Future[None]] = {}  # by attempt id
        self._something_happened = threading.Event()
        self._out_of_budget: BudgetSpent | None = None

    def run(self) -> str:
        """Search until there is a reason to stop, and return that reason."""
        search, wait_s = self._search, _WAIT_ON_A_STOP_S
        self._resume()
        try:
            try:
                with _without_tracing(), self._lock.held():
                    reason = self._keep_attempts_in_flight()
            except BudgetSpent as unit:
                reason = f"budget_{unit}"
                search.budget.warn_if_the_test_took_it_all()
            logger.info("The search ended: %s.", reason)
            self._end_attempts(_WAIT_AT_THE_END_S)
            search.confirmer.confirm_finalists()
            self._clean_up_checkpoints()
            left_s = search.ledger.left().get("seconds", _WAIT_AT_THE_END_S)
            wait_s = min(max(left_s, _WAIT_ON_A_STOP_S), _WAIT_AT_THE_END_S)
            return reason
        finally:
            self._end_attempts(_WAIT_ON_A_STOP_S)
            deadline = active_time() + wait_s
            search.proposals.wait_for_all(wait_s)
            search.arena.wait_for_episodes(max(deadline - active_time(), 0))

    def _keep_attempts_in_flight(self) -> str:
        over: SearchOver | BudgetSpent | None = None
        while True:
            if self._collect_finished():
                over = None  # A result may give the search a reason to go on.
            try:
                self.scheduler.stop_if_the_goal_is_reached()
                while not over and not self._out_of_budget and self._has_room():
                    self._start(self._next_attempt())
            except (SearchOver, BudgetSpent) as ending:
                over = ending
            if self._out_of_budget and not self._has_a_child_to_score():
                raise self._out_of_budget
            if isinstance(over, BudgetSpent) and not self._in_flight:
                raise over
            if isinstance(over, SearchOver) and (over.at_once or not self._in_flight):
                if over.warning:
                    self._store.warn(over.warning)
                return over.reason
            with waiting():
                self._search.on_idle()
                self._something_happened.wait(POLL_S)
                self._something_happened.clear()

    def _attempts_in_flight(self) -> list[Attempt]:
        return [self._population.by_id[key] for key in self._in_flight]

    def _has_a_child_to_score(self) -> bool:
        return any(attempt.pairing for attempt in self._attempts_in_flight())

    def _collect_finished(self) -> bool:
        """Return whether any attempt has ended. Raise the error that ended one, if it is fatal."""
        finished = [key for key, future in self._in_flight.items() if future.done()]
        for key in finished:
            try:
                self._in_flight.pop(key).result()
            except BudgetSpent as unit:
                self._out_of_budget = unit  # The others may still fit in what is left.
        return bool(finished)

    def _has_room(self) -> bool:
        in_flight = self._attempts_in_flight()
        if not in_flight:
            return True
        # Children need scored seeds to come from.
        if any(not attempt.parents for attempt in in_flight):
            return False
        unfinished = {attempt.id for attempt in self._population.by_outcome["unfinished"]}
        return self._search.width.has_room(in_flight) and not suspects(self._store) & unfinished

    def _next_attempt(self) -> Attempt:
        """Take an attempt that is waiting, as seeds and interrupted ones are, or begin one."""
        search = self._search
        search.budget.reserve_for_the_end(confirming=bool(search.confirmer.under_way))
        self._clean_up_checkpoints()
        for attempt in self._population.by_outcome["unfinished"]:
            if attempt.id not in self._in_flight:
                return attempt
        choice = self.scheduler.choose(search.width.committed(len(self._in_flight)))
        attempt = self._store.next_attempt(**choice.fields)
        parents = " and ".join(attempt.parents)
        logger.info("Attempt %s begins: %s of %s.", attempt.id, attempt.operator, parents)
        return attempt

    def _start(self, attempt: Attempt) -> None:
        def run() -> None:
            started = active_time()
            with self._lock.held():
                self.graph.run(attempt)
                self._search.width.note_duration(attempt, active_time() - started)

        self._in_flight[attempt.id] = future = in_background(run)
        future.add_done_callback(lambda _: self._something_happened.set())

    def _end_attempts(self, timeout_s: float) -> None:
        """Stop the attempts in flight at their next wait. They go on when the run is resumed."""
        self._lock.cancel.cancel(Stopped("The search has ended."))
        wait(self._in_flight.values(), timeout_s)
        self._in_flight.clear()

    def _resume(self) -> None:
        population = self._population
        for attempt in population.attempts:
            if attempt.outcome != "unfinished" and not attempt.recorded:
                self.graph.record(attempt)  # The run was stopped between its end and its record.
        for attempt in list(population.by_outcome["too_costly"]):
            # The budget may have been raised. Its episodes are cached, so a second look is free.
            self._store.save(attempt.changed(outcome="unfinished", detail=""))
        self._search.costs.review_all()
        being_confirmed = population.ranking.ranked[:1]
        to_resume = {one.id for one in (*population.by_outcome["unfinished"], *being_confirmed)}
        notes = [note for note in self._store.state.under_way if note.attempt in to_resume]
        self._store.set_state(under_way=notes)

    def _clean_up_checkpoints(self) -> None:
        """Delete the merges that are unlikely to be used again. Each is as large as the model."""
        population = self._population
        unfinished = population.by_outcome["unfinished"]
        is_building = any(one.operator == "merge" for one in self._attempts_in_flight())
        if self._search.checkpoints is None or is_building:
            return
        wanted = [
            *filter(None, [population.leader(), population.baseline()]),
            *population.ranking.ranked[:_CHECKPOINTS_KEPT],
            *self._search.confirmer.under_way,
            *(attempt for attempt in unfinished if attempt.pairing),
            *(parent for attempt in unfinished for parent in population.parents_of(attempt)),
        ]
        self._search.checkpoints.keep_only(attempt.child.checkpoint for attempt in wanted)
