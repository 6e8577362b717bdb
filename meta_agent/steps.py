"""What the graph's nodes do to an attempt. Each saves its work, and can safely be run again."""

from statistics import fmean

from archive.errors import InputError, Stopped
from archive.index import Recalled
from archive.records import Attempt, Harness, Note, Outcome, Pairing
from evaluators.race import RaceResult, race
from harness_gen.checks import static_problem
from meta_agent.briefing import diagnose_parent, smoke_tasks
from meta_agent.budget import hold_back_for_test, if_testable
from meta_agent.operators import OPERATORS
from meta_agent.schedule import choose
from meta_agent.search import Search

_RECALLED = 12
_MOST_UNSCORED = 0.25


def add_seeds(search: Search, seeds: dict[str, Harness], checkpoint: str) -> None:
    known = {a.pairing: a for a in search.store.attempts.all()}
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
    for attempt in search.store.attempts.all():
        if attempt.outcome == "too_costly":
            search.store.save(attempt.changed(outcome="unfinished", detail=""))


def begin(search: Search) -> Attempt:
    """An attempt that is waiting, as seeds and interrupted ones are, or else a new one."""
    hold_back_for_test(search)
    attempt = next((a for a in search.store.attempts.all() if a.outcome == "unfinished"), None)
    if attempt is None:
        operator, parents = choose(search)
        attempt = search.store.next_attempt(operator=operator, parents=[p.id for p in parents])
    search.ledger.open_account(attempt.id)
    return attempt


def diagnose(search: Search, attempt: Attempt) -> None:
    summary = diagnose_parent(search, search.parents_of(attempt)[0]).summary
    search.index.add(Note(attempt=attempt.id, kind="failure", text=summary))


def recall(search: Search, attempt: Attempt) -> list[Recalled]:
    return search.index.recall(search.store.notes[f"{attempt.id}/failure"].text, _RECALLED)


def apply(search: Search, attempt: Attempt, recalled: list[Recalled]) -> None:
    search.store.save(OPERATORS[attempt.operator].apply(search, attempt, recalled))


def _problem(search: Search, attempt: Attempt) -> tuple[Outcome, str] | None:
    for other in search.store.attempts.all():
        if other.number < attempt.number and other.pairing == attempt.pairing:
            same = "Nothing was changed from" if other.id in attempt.parents else "The same as"
            return "duplicate", f"{same} attempt {other.id}."
    harness = attempt.child.harness
    if any(parent.child.harness == harness for parent in search.parents_of(attempt)):
        return None  # it has run before
    if problem := static_problem(search.store.harnesses[harness]):
        return "invalid", problem
    episodes = [t.episode for t in search.arena.run_train(attempt.child, smoke_tasks(search))]
    if not attempt.parents and all(episode.outcome == "outage" for episode in episodes):
        raise Stopped(f"The model cannot be reached: {episodes[0].feedback}")
    if all(episode.outcome not in ("answered", "outage") for episode in episodes):
        return "invalid", f"It failed on the first train tasks. {episodes[0].feedback}"
    return None


def check(search: Search, attempt: Attempt) -> None:
    if problem := _problem(search, attempt):
        search.store.save(attempt.changed(outcome=problem[0], detail=problem[1]))


def _outcome(result: RaceResult, has_parent: bool) -> Outcome:
    if not has_parent:
        return "scored"
    if not result.finished:
        return "raced_out"
    return "improved" if (result.gain or 0.0) > 0 else "not_improved"


def race_on_dev(search: Search, attempt: Attempt) -> None:
    parents = search.parents_of(attempt)
    result = race(search.arena, attempt.child, parents[0].child if parents else None)
    if result.unscored > _MOST_UNSCORED * (result.n + result.unscored):
        detail = f"{result.unscored} of its dev episodes could not be scored. Check the scorer."
        search.store.save(attempt.changed(outcome="invalid", detail=detail))
        return
    scored = attempt.changed(
        outcome=_outcome(result, bool(parents)),
        dev_score=result.score,
        dev_n=result.n,
        dev_gain=result.gain,
        mismatch_rate=search.arena.mismatch_rate(attempt.child),
    )
    search.store.save(if_testable(search, scored))


def _rescore_on_common_tasks(search: Search) -> None:
    """A dev task that one contender has no score for counts for none of them."""
    contenders = [attempt for attempt in search.store.attempts.all() if attempt.complete]
    if all(attempt.dev_n == search.arena.dev_size for attempt in contenders):
        return
    by_task = zip(*(search.arena.dev_scores(a.child) for a in contenders), strict=True)
    common = [scores for scores in by_task if None not in scores]
    for attempt, scores in zip(contenders, zip(*common, strict=True), strict=False):
        search.store.save(attempt.changed(dev_score=fmean(scores), dev_n=len(scores)))


def record(search: Search, attempt: Attempt) -> None:
    if attempt.hypothesis:
        search.index.add(Note(attempt=attempt.id, kind="design", text=attempt.hypothesis))
    search.store.save(attempt.changed(spent=search.ledger.account_total()))
    if attempt.complete:
        _rescore_on_common_tasks(search)
    search.on_attempt(search.store.attempts[attempt.id])
    if attempt.operator == "seed" and not attempt.complete:
        raise InputError(f"The seed harness {attempt.hypothesis} does not work. {attempt.detail}")
