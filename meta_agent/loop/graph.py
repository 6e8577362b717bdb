"""One attempt, as a LangGraph graph.

The graph runs once for each attempt: make a child, check it, race it against its parent on dev, and
record the result. `search_loop.py` decides which attempts begin, and runs many at once.

The graph's state holds only ids. Every step saves its work in the store and can safely run again,
so there is no checkpointer: a resumed run passes each unfinished attempt through the graph again.
"""

import logging
import sys
from collections.abc import Callable, Mapping
from typing import Any, TypedDict

from langgraph.graph import END, START, StateGraph

from archive.concurrency import check_after_child_exit
from archive.dialogue import Dialogue
from archive.errors import AttemptFailed, InputError
from archive.index import design_of, design_text
from archive.records import WRITTEN, Attempt, Note
from meta_agent.crash_guard import crash_guard
from meta_agent.operators.base import Operator
from meta_agent.search import Search
from model_ops.process.worker import WorkerError

logger = logging.getLogger(__name__)

_RECALLED = 12  # past attempts that a brief may draw on
_REPAIRABLE = ("unapplied", "invalid")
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


Step = Callable[[Attempt, State], State | None]


class AttemptGraph:
    def __init__(self, search: Search, operators: Mapping[str, Operator]) -> None:
        self._search, self._store, self._population = search, search.store, search.population
        self._operators = operators
        self._graph = self._build()

    def run(self, attempt: Attempt) -> None:
        """Take the attempt from wherever it has got to, to its end."""
        if attempt.began_s is None:
            self._store.save(attempt.changed(began_s=self._search.ledger.spent.seconds))
        self._graph.invoke(
            {"attempt": attempt.id, "recalled": {}}, {"recursion_limit": sys.maxsize}
        )

    def _build(self) -> Any:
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

        graph.add_conditional_edges(START, self._first_step, ["diagnose", "apply", "check"])
        add_step("diagnose", self._diagnose, then="recall")
        add_step("recall", self._recall, then="apply")
        add_step("apply", self._apply, then="check", repair="diagnose")
        add_step("check", self._check, then="race", repair="diagnose")
        add_step("race", self._race, then="record")
        graph.add_node("record", lambda state: self.record(self._attempt(state)))
        graph.add_edge("record", "confirm")
        graph.add_node("confirm", self._confirm)
        graph.add_edge("confirm", END)
        return graph.compile()

    def _first_step(self, state: State) -> str:
        attempt = self._attempt(state)
        if attempt.pairing:
            return "check"
        is_written = attempt.move and attempt.move.harness
        reads_failures = self._operators[attempt.operator].reads_failures and not is_written
        return "diagnose" if reads_failures else "apply"

    def _diagnose(self, attempt: Attempt, state: State) -> None:
        """Run the parent on train, and index a summary of its failures."""
        diagnosis = self._search.diagnoser.diagnose(attempt)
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
        """Refuse a child that is broken or not new."""
        self._search.checks.check(attempt)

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
        """Index the finished attempt, and store its author, bill and closest lookalike."""
        with self._search.ledger.account(attempt.id) as account:
            if attempt.hypothesis:
                design, index = design_of(self._store, attempt), self._search.index
                text = design_text(design)
                if design.diff and attempt.dev_n:
                    attempt = attempt.changed(resembles=index.lookalike(text, besides=attempt.id))
                index.add(Note(attempt=attempt.id, kind="design", text=text))
            turns = Dialogue(self._store, attempt.id).turns
            # A child that was scored although its last reply was rejected is coevo's own choice.
            overruled = turns and attempt.dev_n and turns[-1].problem
            author = turns[-1].author if turns and not overruled else None
            if attempt.requested_by and not author:
                author = self._population.by_id[attempt.requested_by].author
            attempt = attempt.changed(
                begun_by_its_end=len(self._population.attempts),
                ended_s=self._search.ledger.spent.seconds,
            )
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
            account = self._search.ledger.account(attempt.id)
            try:
                with account, crash_guard(self._store, account, attempt, name):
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
        if dialogue.current and attempt.operator in WRITTEN:
            dialogue.amend(problem=str(failure))
            if failure.outcome in _REPAIRABLE and len(dialogue.turns) < self._search.proposer.tries:
                logger.info("Attempt %s goes back to the proposer: %s", attempt.id, failure)
                self._store.save(attempt.changed(pairing=None))
                return
        self._store.save(attempt.changed(outcome=failure.outcome, detail=str(failure)))

    def _attempt(self, state: State) -> Attempt:
        return self._population.by_id[state["attempt"]]
