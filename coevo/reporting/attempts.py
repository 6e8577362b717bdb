"""Turns the search's records of attempts into the figures that users are shown."""

from archive.database import Database
from archive.ledger import spent_on
from archive.records import Attempt
from archive.store import Store, best_parent, by_id

_TIE = 1e-9


def with_plain_gain(attempt: Attempt, parent: Attempt | None) -> Attempt:
    """Return the attempt with a gain and an outcome that agree with the scores shown beside them.

    The search stores the gain that a race estimated, over the first parent. It later revises the
    scores, and a second parent may be the better one. A reader expects the plain difference from
    the best parent, which the caller gives.
    """
    if attempt.dev_score is None or parent is None or parent.dev_score is None:
        return attempt
    gain, outcome = attempt.dev_score - parent.dev_score, attempt.outcome
    if attempt.contends or outcome in ("improved", "not_improved"):
        outcome = "improved" if gain > _TIE else "not_improved"
    return attempt.changed(dev_gain=gain if abs(gain) > _TIE else 0.0, outcome=outcome)


def reported_attempts(database: Database, store: Store) -> list[Attempt]:
    """Return the attempts as users see them, with the cost so far of any that is under way."""
    stored, reported = by_id(store.attempts.all()), []
    for attempt in stored.values():
        if attempt.outcome == "unfinished" or not attempt.recorded:
            attempt = attempt.changed(spent=spent_on(database, attempt.id))
        reported.append(with_plain_gain(attempt, best_parent(stored, attempt)))
    return reported
