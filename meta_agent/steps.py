"""What the graph's nodes do to an attempt. Each saves its work, and can safely be run again."""

from archive.designs import design_of, design_text
from archive.dialogue import Dialogue
from archive.errors import AttemptFailed, InputError
from archive.index import Recalled
from archive.records import Attempt, Note
from meta_agent.briefing import diagnose_parent
from meta_agent.budget import hold_back
from meta_agent.operators import OPERATORS
from meta_agent.schedule import choose
from meta_agent.search import Search
from meta_agent.upkeep import make_room
from meta_agent.vetting import vet

_RECALLED = 12
_REPAIRABLE = ("unapplied", "invalid")


def record_overdue(search: Search) -> None:
    """The run may have been stopped between an attempt's end and its record."""
    for attempt in search.population.attempts:
        if attempt.outcome != "unfinished" and not attempt.recorded:
            search.ledger.open_account(attempt.id)
            record(search, attempt)


def _affordable_at_once(search: Search, parent: Attempt) -> int:
    race = search.arena.cost(parent.child, search.arena.dev_size)
    return next(
        (n for n in range(search.side_by_side, 1, -1) if search.ledger.affords(race * n)), 1
    )


def begin(search: Search) -> Attempt:
    """An attempt that is waiting, as seeds and interrupted ones are, or else a new one."""
    hold_back(search)
    make_room(search)
    attempt = next(iter(search.population.by_outcome["unfinished"]), None)
    if attempt is None:
        operator, parents = choose(search)
        attempt, *_ = [
            search.store.next_attempt(operator=operator, parents=[p.id for p in parents])
            for _ in range(_affordable_at_once(search, parents[0]) if operator == "mutate" else 1)
        ]
    search.ledger.open_account(attempt.id)
    return attempt


def diagnose(search: Search, attempt: Attempt) -> None:
    diagnosis = diagnose_parent(search, search.parents_of(attempt)[0])
    failed = [trace.task.prompt[:120] for _, trace in diagnosis.failures[:4]]
    text = "\n".join([diagnosis.summary, *failed])
    search.index.add(Note(attempt=attempt.id, kind="failure", text=text))


def recall(search: Search, attempt: Attempt) -> list[Recalled]:
    return search.index.recall(search.store.notes[f"{attempt.id}/failure"].text, _RECALLED)


def apply(search: Search, attempt: Attempt, recalled: list[Recalled]) -> None:
    search.store.save(OPERATORS[attempt.operator].apply(search, attempt, recalled))


def check(search: Search, attempt: Attempt) -> None:
    vet(search, attempt)
    if (design := design_of(search.store, attempt)).diff:
        resembles = search.index.lookalike(design_text(design), besides=attempt.id)
        search.store.save(attempt.changed(resembles=resembles))


def fail(search: Search, attempt: Attempt, failure: AttemptFailed) -> None:
    """End the attempt, or hand it back to its proposer if that may have another try."""
    dialogue, repairs = Dialogue(search.store, attempt.id), False
    if dialogue.current and OPERATORS[attempt.operator].reads_failures(search):
        dialogue.amend(problem=str(failure))
        repairs = failure.outcome in _REPAIRABLE and len(dialogue.turns) < search.proposer.tries
    if repairs:
        search.store.save(attempt.changed(pairing=None))
    else:
        search.store.save(attempt.changed(outcome=failure.outcome, detail=str(failure)))


def record(search: Search, attempt: Attempt) -> None:
    if attempt.hypothesis:
        text = design_text(design_of(search.store, attempt))
        search.index.add(Note(attempt=attempt.id, kind="design", text=text))
    turns = Dialogue(search.store, attempt.id).turns
    # A child that was scored after its last turn was rejected is the engine's own choice.
    author = turns[-1].author if turns and not (attempt.dev_n and turns[-1].problem) else None
    search.store.save(attempt.changed(author=author, spent=search.ledger.account_total()))
    search.on_attempt(search.store.attempts[attempt.id])
    if attempt.operator == "seed" and not attempt.origin and not attempt.contends:
        fault = "could not be scored" if "be scored" in attempt.detail[:60] else "does not work"
        raise InputError(f"The seed harness {attempt.hypothesis} {fault}. {attempt.detail}")
