"""Diagnoses a parent on train, and gathers the brief for its proposer."""

from archive.episodes import Task
from archive.index import Recalled
from archive.records import Attempt
from harness_gen.brief import Brief
from harness_gen.diagnosis import Diagnosis, diagnose
from meta_agent.search import Search

_DIAGNOSED = 24
_MOST_DIAGNOSED = 96
_FAILURES_WANTED = 4


def smoke_tasks(search: Search) -> list[Task]:
    """Among those diagnosed, so that these episodes are used twice."""
    return search.arena.train[:2]


def diagnose_parent(search: Search, parent: Attempt) -> Diagnosis:
    """A good parent fails rarely, so it is run on more tasks until there are failures to read."""
    arena = search.arena
    for size in range(_DIAGNOSED, _MOST_DIAGNOSED + 1, _DIAGNOSED):
        traces = arena.run_train(parent.child, arena.train[:size])
        if sum(not trace.solved for trace in traces) >= _FAILURES_WANTED:
            break
    return diagnose(traces, search.form, arena.tools)


def write_brief(search: Search, parent: Attempt, recalled: list[Recalled]) -> Brief:
    return Brief(
        parent=search.store.harnesses[parent.child.harness],
        policy=search.policy,
        hosted=search.checkpoints is None,
        has_examples=search.arena.has_examples,
        tool_schemas=search.arena.tools(search.arena.train[0]).schemas,
        form=search.form,
        diagnosis=diagnose_parent(search, parent),
        recalled=recalled,
        tried=frozenset(a.pairing.harness for a in search.store.attempts.all() if a.pairing),
    )
