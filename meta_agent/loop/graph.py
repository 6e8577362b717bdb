"""The search loop, as a LangGraph graph.

Each pass makes one attempt: choose an operator and a parent, make a child, check it, race it
against its parent on dev, and record the result.

The graph's state holds only ids. Every step saves its work in the store and can safely run again,
so there is no checkpointer: a resumed run starts at `choose`, and finds the unfinished attempt.
"""

import logging
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypedDict

from langgraph.graph import END, START, StateGraph
from langsmith import tracing_context

from archive.concurrency import check_after_child_exit
from archive.dialogue import Dialogue
from archive.errors import AttemptFailed, BudgetSpent, InputError
from archive.index import design_of, design_text
from archive.records import Attempt, Note
from meta_agent.crash_guard import crash_guard
from meta_agent.loop.scheduler import Scheduler, SearchOver
from meta_agent.operators.table import build_operators
from meta_agent.search import Search
from model_ops.process.worker import WorkerError

logger = logging.getLogger(__name__)

_RECALLED = 12  # past attempts that a brief may draw on
_REPAIRABLE = ("unapplied", "invalid")
_CHECKPOINTS_KEPT = 2  # of the top-ranked pairings, besides the best and the baseline
# How long to wait for proposals that are still being written, so that they are billed.
_WAIT_ON_A_STOP_S, _WAIT_AT_THE_END_S = 2.0, 300.0
_DOING = {  # how the progress line describes each step
    "diagnose": "studying the parent's failures on train",
    "recall": "looking up similar attempts",
    "apply": "making the new pairing",
    "check": "checking that it runs",
    "race": "scoring it on dev",
}


class State(TypedDict, total=False):
    attempt: str
    recalled: dict[str, float]  # attempt ids, with their similarity
    stop_reason: str


Step = Callable[[Attempt, State], State | None]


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
    def __init__(self, search: Search) -> None:
        self._search, self._store, self._population = search, search.store, search.population
        self._operators = build_operators(search)
        self.scheduler = Scheduler(
            population=search.population,
            ledger=search.ledger,
            operators={n: one for n, one in self._operators.items() if n in search.operators},
            heuristics=search.heuristics,
            seed=search.seed,
            patience=search.patience,
            target_score=search.target_score,
            pacing=search.pacing,
        )

    def run(self) -> str:
        """Search until there is a reason to stop, and return that reason."""
        search, wait_s = self._search, _WAIT_ON_A_STOP_S
        self._resume()
        try:
            try:
                with _without_tracing():
                    end = self._graph().invoke({}, {"recursion_limit": sys.maxsize})
                reason = end["stop_reason"]
            except BudgetSpent as unit:
                reason = f"budget_{unit}"
                search.budget.warn_if_the_test_took_it_all()
            logger.info("The search ended: %s.", reason)
            search.confirmer.confirm_finalists()
            self._clean_up_checkpoints()
            left_s = search.ledger.left().get("seconds", _WAIT_AT_THE_END_S)
            wait_s = min(max(left_s, _WAIT_ON_A_STOP_S), _WAIT_AT_THE_END_S)
            return reason
        finally:
            search.proposals.cancel_all(wait_s)

    def _graph(self) -> Any:
        graph = StateGraph(State)

        def add_step(name: str, step: Step, then: str, repair: str | None = None) -> None:
            """An attempt that has ended goes to `record`, and one without a child to `repair`."""

            def route(state: State) -> str:
                attempt = self._attempt(state)
                if attempt.outcome != "unfinished":
                    return "record"
                return repair if repair and not attempt.pairing else then

            graph.add_node(name, self._node(name, step))
            graph.add_conditional_edges(name, route, [*{then, repair or then, "record"}])

        graph.add_edge(START, "choose")
        graph.add_node("choose", self._choose)
        graph.add_conditional_edges("choose", self._first_step, ["diagnose", "apply", "check", END])
        add_step("diagnose", self._diagnose, then="recall")
        add_step("recall", self._recall, then="apply")
        add_step("apply", self._apply, then="check", repair="diagnose")
        add_step("check", self._check, then="race", repair="diagnose")
        add_step("race", self._race, then="record")
        graph.add_node("record", lambda state: self.record(self._attempt(state)))
        graph.add_edge("record", "confirm")
        graph.add_node("confirm", self._confirm)
        graph.add_edge("confirm", "choose")
        return graph.compile()

    def _choose(self, state: State) -> State:
        """Take an attempt that is waiting, as seeds and interrupted ones are, or begin one."""
        self._search.cancel.check()
        self._search.budget.reserve_for_the_end()
        self._clean_up_checkpoints()
        waiting = self._population.by_outcome["unfinished"]
        if waiting:
            return {"attempt": waiting[0].id, "recalled": {}}
        try:
            operator, parents = self.scheduler.choose()
        except SearchOver as over:
            return {"stop_reason": over.reason}
        ids = [parent.id for parent in parents]
        count = self._parallel_proposals(parents[0]) if operator == "mutate" else 1
        begun = [self._store.next_attempt(operator=operator, parents=ids) for _ in range(count)]
        logger.info("Attempt %s begins: %s of %s.", begun[0].id, operator, " and ".join(ids))
        return {"attempt": begun[0].id, "recalled": {}}

    def _first_step(self, state: State) -> str:
        if "stop_reason" in state:
            return END
        attempt = self._attempt(state)
        if attempt.pairing:
            return "check"
        return "diagnose" if self._operators[attempt.operator].reads_failures else "apply"

    def _diagnose(self, attempt: Attempt, state: State) -> None:
        """Run the parent on train, and index a summary of its failures."""
        diagnosis = self._search.briefer.diagnose(self._population.parents_of(attempt)[0])
        failed = [trace.task.prompt[:120] for _, trace in diagnosis.failures[:4]]
        text = "\n".join([diagnosis.summary, *failed])
        self._search.index.add(Note(attempt=attempt.id, kind="failure", text=text))

    def _recall(self, attempt: Attempt, state: State) -> State:
        """Find the past attempts that dealt with similar failures."""
        failures = self._store.notes[f"{attempt.id}/failure"].text
        recalled = self._search.index.recall(failures, _RECALLED)
        return {"recalled": {one.attempt.id: one.similarity for one in recalled}}

    def _apply(self, attempt: Attempt, state: State) -> None:
        """Have the operator make the child."""
        recalled = [self._search.index.recalled(*item) for item in state["recalled"].items()]
        self._store.save(self._operators[attempt.operator].apply(attempt, recalled))

    def _check(self, attempt: Attempt, state: State) -> None:
        """Refuse a child that is broken or not new, and note an earlier design that it is like."""
        self._search.checks.check(attempt)
        design = design_of(self._store, attempt)
        if design.diff:
            resembles = self._search.index.lookalike(design_text(design), besides=attempt.id)
            self._store.save(attempt.changed(resembles=resembles))

    def _race(self, attempt: Attempt, state: State) -> None:
        """Race a child against its parent, or score a seed on all of dev."""
        search = self._search
        if attempt.parents:
            search.racer.race(attempt, proposer_is_metered=search.proposer.metered)
            return
        search.arena.run_dev(attempt.child)
        search.checks.refuse_an_altered_seed(attempt)  # Dev may reach a branch that train did not.
        search.racer.save_scores(attempt.changed(outcome="scored"))

    def record(self, attempt: Attempt) -> None:
        """Index the finished attempt, and store its author and its bill."""
        with self._search.ledger.account(attempt.id) as account:
            if attempt.hypothesis:
                text = design_text(design_of(self._store, attempt))
                self._search.index.add(Note(attempt=attempt.id, kind="design", text=text))
            turns = Dialogue(self._store, attempt.id).turns
            # A child that was scored although its last reply was rejected is coevo's own choice.
            overruled = turns and attempt.dev_n and turns[-1].problem
            author = turns[-1].author if turns and not overruled else None
            attempt = self._store.save(attempt.changed(author=author, spent=account.total()))
            logger.info("Attempt %s ended as %s. %s", attempt.id, attempt.outcome, attempt.detail)
            self._search.on_attempt(attempt)
        if attempt.operator == "seed" and not attempt.origin and not attempt.contends:
            raise self.refusal_of(attempt)

    def refusal_of(self, seed: Attempt) -> InputError:
        unscored = self._search.arena.has_unscored_episodes(seed.child)
        fault = "could not be scored" if unscored else "does not work"
        return InputError(f"The seed harness {seed.hypothesis} {fault}. {seed.detail}")

    def _confirm(self, state: State) -> None:
        if self._search.heuristics.confirm_early:
            self._search.confirmer.confirm_if_due(self._search.target_score)

    def _node(self, name: str, step: Step) -> Callable[[State], State | None]:
        """Wrap a step, so that it is billed to its attempt and its failure ends only that."""

        def node(state: State) -> State | None:
            attempt = self._attempt(state)
            self._search.on_step(f"{attempt.operator}: {_DOING[name]}")
            ledger = self._search.ledger
            try:
                with ledger.account(attempt.id), crash_guard(self._store, ledger, attempt, name):
                    return step(attempt, state)
            except AttemptFailed as error:
                if isinstance(error, WorkerError):
                    check_after_child_exit(self._search.cancel.check)
                self.fail(self._attempt(state), error)
                return None

        return node

    def fail(self, attempt: Attempt, failure: AttemptFailed) -> None:
        """End the attempt, or hand it back to the proposer if that has tries left."""
        dialogue = Dialogue(self._store, attempt.id)
        if dialogue.current and self._operators[attempt.operator].reads_failures:
            dialogue.amend(problem=str(failure))
            if failure.outcome in _REPAIRABLE and len(dialogue.turns) < self._search.proposer.tries:
                logger.info("Attempt %s goes back to the proposer: %s", attempt.id, failure)
                self._store.save(attempt.changed(pairing=None))
                return
        self._store.save(attempt.changed(outcome=failure.outcome, detail=str(failure)))

    def _attempt(self, state: State) -> Attempt:
        return self._store.attempts[state["attempt"]]

    def _parallel_proposals(self, parent: Attempt) -> int:
        """Return how many children to ask for at once, as far as racing them can be paid for."""
        search = self._search
        race = search.arena.cost(parent.child, search.arena.dev_size)
        counts = range(search.parallel_proposals, 1, -1)
        return next((count for count in counts if search.ledger.affords(race * count)), 1)

    def _resume(self) -> None:
        for attempt in self._population.attempts:
            if attempt.outcome != "unfinished" and not attempt.recorded:
                self.record(attempt)  # The run was stopped between its end and its record.
        for attempt in list(self._population.by_outcome["too_costly"]):
            # The budget may have been raised. Its episodes are cached, so a second look is free.
            self._store.save(attempt.changed(outcome="unfinished", detail=""))

    def _clean_up_checkpoints(self) -> None:
        """Delete the merges that are unlikely to be used again. Each is as large as the model."""
        if self._search.checkpoints is None:
            return
        population = self._population
        wanted = [
            *filter(None, [population.leader(), population.baseline()]),
            *population.ranking.ranked[:_CHECKPOINTS_KEPT],
            *(attempt for attempt in population.by_outcome["unfinished"] if attempt.pairing),
        ]
        self._search.checkpoints.keep_only(attempt.child.checkpoint for attempt in wanted)
