"""The loop, as a LangGraph graph.

Its state holds only ids. The store is the one truth, so there is no checkpointer: a continued
run starts at `choose`, finds the unfinished attempt, and passes over the work already done.
"""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypedDict

from langgraph.graph import END, START, StateGraph
from langsmith import tracing_context

from archive.errors import AttemptFailed, BudgetSpent
from archive.records import Attempt
from archive.waiting import check_after_a_death
from meta_agent import steps
from meta_agent.budget import warn_if_crowded_out
from meta_agent.confirming import confirm_finalists, confirm_if_due
from meta_agent.deaths import guarded
from meta_agent.operators import OPERATORS
from meta_agent.schedule import SearchOver
from meta_agent.scoring import race_on_dev
from meta_agent.search import Search
from meta_agent.upkeep import make_room, reconsider_costly
from model_ops.worker import WorkerError

# How long to wait for proposals that are still being written.
_ON_A_STOP_S, _AT_THE_END_S = 2.0, 300.0


class State(TypedDict, total=False):
    attempt: str
    recalled: dict[str, float]  # attempt ids, with their similarity
    stop_reason: str


Step = Callable[[Attempt, State], State | None]


def build_graph(search: Search) -> Any:
    attempts = search.store.attempts

    def choose(state: State) -> State:
        try:
            return {"attempt": steps.begin(search).id, "recalled": {}}
        except SearchOver as reason:
            return {"stop_reason": str(reason)}

    def recall(attempt: Attempt, state: State) -> State:
        return {"recalled": {r.attempt.id: r.similarity for r in steps.recall(search, attempt)}}

    def apply(attempt: Attempt, state: State) -> None:
        recalled = [search.index.recalled(*item) for item in state["recalled"].items()]
        steps.apply(search, attempt, recalled)

    def after_choosing(state: State) -> str:
        if "stop_reason" in state:
            return END
        attempt = attempts[state["attempt"]]
        if attempt.pairing:
            return "check"
        return "diagnose" if OPERATORS[attempt.operator].reads_failures(search) else "apply"

    def add_step(name: str, step: Step, then: str, repair: str | None = None) -> None:
        """An attempt that has ended goes to its record, and one still without a child to repair."""

        def route(state: State) -> str:
            attempt = attempts[state["attempt"]]
            if attempt.outcome != "unfinished":
                return "record"
            return repair if repair and not attempt.pairing else then

        graph.add_node(name, _node(search, name, step))
        graph.add_conditional_edges(name, route, [*{then, repair or then, "record"}])

    graph = StateGraph(State)
    graph.add_edge(START, "choose")
    graph.add_node("choose", choose)
    graph.add_conditional_edges("choose", after_choosing, ["diagnose", "apply", "check", END])
    add_step("diagnose", lambda attempt, _: steps.diagnose(search, attempt), then="recall")
    add_step("recall", recall, then="apply")
    add_step("apply", apply, then="check", repair="diagnose")
    add_step("check", lambda attempt, _: steps.check(search, attempt), "race", repair="diagnose")
    add_step("race", lambda attempt, _: race_on_dev(search, attempt), then="record")
    graph.add_node("record", lambda state: steps.record(search, attempts[state["attempt"]]))
    graph.add_node("confirm", lambda state: confirm_if_due(search))
    graph.add_edge("record", "confirm")
    graph.add_edge("confirm", "choose")
    return graph.compile()


def _node(search: Search, name: str, step: Step) -> Callable[[State], State | None]:
    """A step that fails ends its attempt, not the campaign."""

    def node(state: State) -> State | None:
        attempt = search.store.attempts[state["attempt"]]
        search.on_phase(f"{attempt.operator}: {name}")
        try:
            with guarded(search, attempt, name):
                return step(attempt, state)
        except AttemptFailed as error:
            if isinstance(error, WorkerError):
                check_after_a_death(search.ledger.check)
            steps.fail(search, search.store.attempts[attempt.id], error)
            return None

    return node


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


def run_search(search: Search) -> str:
    """Search until there is a reason to stop, and return it."""
    steps.record_overdue(search)
    reconsider_costly(search)
    patience_s = _ON_A_STOP_S
    try:
        try:
            with _without_tracing():
                end = build_graph(search).invoke({}, {"recursion_limit": sys.maxsize})
            reason = end["stop_reason"]
        except BudgetSpent as unit:
            reason = f"budget_{unit}"
            warn_if_crowded_out(search)
        confirm_finalists(search)
        make_room(search)
        patience_s = min(_AT_THE_END_S, max(search.ledger.left().get("seconds", _AT_THE_END_S), 2))
        return reason
    finally:
        search.proposals.cancel(patience_s)
