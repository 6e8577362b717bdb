"""Diagnoses a parent on train, and gathers the brief for its proposer."""

from dataclasses import replace
from itertools import chain, islice
from statistics import median_low

from archive.dialogue import Dialogue
from archive.episodes import Task
from archive.index import Recalled
from archive.records import Attempt, Spend
from evaluators.race import CHEAP
from harness_gen.briefs.brief import Brief, Mate
from harness_gen.briefs.causes import find_causes
from harness_gen.briefs.tool_samples import sample_calls
from harness_gen.diagnosis import Diagnosis, diagnose
from harness_gen.mining.demonstrations import from_traces
from harness_gen.proposal import Assignment
from meta_agent.population import failed_edit
from meta_agent.search import Search

_DIAGNOSED, _FEWEST_DIAGNOSED = 24, 8
_MOST_DIAGNOSED = 96
_FAILURES_WANTED = 4
_COMPARED = 12  # other harnesses, whose train episodes show what can be solved
_FAILED_EDITS = 8
_MATE_TASKS = 8
_PRICED = 100  # recent proposals, which show what the next will cost


def smoke_tasks(search: Search) -> list[Task]:
    """Among those diagnosed, so that these episodes are used twice."""
    return search.arena.train[:2]


def cost_of_diagnosis(search: Search, parent: Attempt) -> Spend:
    """At the least. A better parent needs more tasks before it has failed enough of them."""
    failing = max(1 - (parent.dev_score or 0.0), _FAILURES_WANTED / _MOST_DIAGNOSED)
    wanted = min(round(_FAILURES_WANTED / failing), len(search.arena.train))
    lacking = wanted - len(search.arena.solved_on_train(parent.child))
    return search.arena.cost(parent.child, max(lacking, 0))


def diagnose_parent(search: Search, parent: Attempt) -> Diagnosis:
    """A good parent fails rarely, so it is run on more tasks until there are failures to read."""
    arena, mutations = search.arena, reversed(search.population.by_operator["mutate"])
    worths = list(islice((a.worth for a in mutations if a.worth is not None), _PRICED))
    # Evidence should not cost more than the proposals that it informs.
    step = _FEWEST_DIAGNOSED if worths and median_low(worths) <= CHEAP else _DIAGNOSED
    # The flywheel's latest tasks were aimed at failures, so they are the next place to look.
    made = arena.all_train()[len(arena.train) :][::-1][:_DIAGNOSED]
    tasks = arena.train[:_DIAGNOSED] + made + arena.train[_DIAGNOSED:_MOST_DIAGNOSED]
    for size in range(step, _MOST_DIAGNOSED + 1, step):
        traces = arena.run_train(parent.child, tasks[:size])
        if sum(not trace.solved for trace in traces) >= _FAILURES_WANTED:
            break
    return diagnose(traces, search.form, arena.tools)


def write_brief(search: Search, parent: Attempt, recalled: list[Recalled]) -> Brief:
    arena, population = search.arena, search.population
    harness = search.store.harnesses[parent.child.harness]
    diagnosis, children = diagnose_parent(search, parent), population.edits_of[parent.id]
    fellows = reversed(population.by_checkpoint[parent.child.checkpoint])
    others = list(islice((a.child for a in fellows if a.dev_n and a.id != parent.id), _COMPARED))
    unrelated = (a for a in reversed(population.attempts) if a.parents[:1] != [parent.id])
    failed = islice(filter(failed_edit, chain(reversed(children), unrelated)), _FAILED_EDITS)
    return Brief(
        parent=harness,
        attempt=parent,
        cost_of_100=arena.cost(parent.child, 100),
        policy=search.policy,
        fine_tuned=bool(search.store.checkpoints[parent.child.checkpoint].parents),
        limits=arena.limits,
        instruction=arena.instruction,
        scoring=arena.scoring,
        train=arena.train,
        has_examples=arena.has_examples,
        tool_schemas=arena.schemas(arena.train),
        tool_samples=sample_calls(diagnosis, search.form, arena.tools),
        form=search.form,
        diagnosis=diagnosis,
        causes=find_causes(diagnosis, harness, arena, others[::-1]),
        recalled=recalled,
        failed=[search.index.recalled(attempt.id, 0.0) for attempt in failed],
        children=list(children),
        tried=frozenset(population.by_harness.keys()),
        protected=search.protected,
        scores_state=arena.scores_state,
        demonstrations=search.solutions + from_traces(diagnosis.traces)
        if arena.scores_state
        else [],
    )


def _mate(search: Search, other: Attempt, diagnosis: Diagnosis) -> Mate:
    tasks = [trace.task for _, trace in diagnosis.failures[:_MATE_TASKS]]
    wins = [trace for trace in search.arena.run_train(other.child, tasks) if trace.solved]
    return Mate(other, search.store.harnesses[other.child.harness], wins)


def _side_by_side(search: Search, attempt: Attempt) -> list[Attempt]:
    """The attempts that were begun together with this one, itself included."""
    alike = [
        other
        for other in search.population.by_outcome["unfinished"]
        if (other.operator, other.parents) == (attempt.operator, attempt.parents)
    ]
    return [other for other in alike if other.pairing is None]


def with_proposal(search: Search, attempt: Attempt, recalled: list[Recalled]) -> Attempt:
    """The attempt, with the child that the proposer wrote for it."""
    parent, *others = search.parents_of(attempt)
    proposals = search.proposals
    if attempt.id not in proposals:
        brief = write_brief(search, parent, recalled)
        if others:
            brief = replace(brief, mate=_mate(search, others[0], brief.diagnosis))
        seated = _side_by_side(search, attempt)
        for seat, waiting in enumerate(seated):
            if waiting.id not in proposals:
                dialogue = Dialogue(search.store, waiting.id)
                random = search.random(f"propose{'+' * len(dialogue.rejected)}", waiting.number)
                own = replace(brief, seat=seat, seats=len(seated))
                proposals.start(Assignment(waiting, own, dialogue, random, proposals.cancelled))
    search.on_phase(f"{attempt.operator}: proposing")
    proposal = proposals.take(attempt.id)
    return attempt.changed(
        pairing=parent.child.changed(harness=search.store.add_harness(proposal.harness)),
        hypothesis=proposal.hypothesis,
        edit=proposal.edit,
    )
