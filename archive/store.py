"""Stores the search's records. Tasks and episodes are not here, but in the episode log."""

from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime
from typing import Generic, TypeVar

from pydantic import BaseModel

from archive.database import Database
from archive.records import (
    Attempt,
    Checkpoint,
    Design,
    Harness,
    Note,
    Plan,
    Spend,
    Turn,
    content_id,
)
from archive.results import Opening, Provenance, RunState, Setup
from archive.training_data import Intake, TaskBatch

R = TypeVar("R", bound=BaseModel)
_AS_CHEAP = 1.1  # Token counts within this ratio are a tie.


class Table(Generic[R]):
    """Stores records of one type by id, in the order that they were first written."""

    def __init__(self, database: Database, name: str, record: type[R]) -> None:
        self._database, self._name, self._record = database, name, record
        self._parsed: dict[str, R] = {}  # the viewer lists the attempts for every page

    def put(self, key: str, record: R) -> None:
        self._database.write(
            f"INSERT INTO {self._name} VALUES (?, ?) "
            "ON CONFLICT (id) DO UPDATE SET record = excluded.record",
            [(key, record.model_dump_json())],
        )

    def get(self, key: str) -> R | None:
        rows = self._database.rows(f"SELECT record FROM {self._name} WHERE id = ?", key)
        if not rows:
            return None
        return self._parsed.get(rows[0][0]) or self._record.model_validate_json(rows[0][0])

    def __getitem__(self, key: str) -> R:
        record = self.get(key)
        if record is None:
            raise KeyError(f"{key} is not in {self._name}")
        return record

    def all(self) -> list[R]:
        rows = self._database.rows(f"SELECT record FROM {self._name} ORDER BY rowid")
        known, parse = self._parsed, self._record.model_validate_json
        self._parsed = parsed = {text: known.get(text) or parse(text) for (text,) in rows}
        return [parsed[text] for (text,) in rows]


class Store:
    """Gives access to a run's tables of records, its set-up and its state."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self.harnesses = Table(database, "harnesses", Harness)
        self.checkpoints = Table(database, "checkpoints", Checkpoint)
        self.attempts = Table(database, "attempts", Attempt)
        self.plans = Table(database, "plans", Plan)
        self.turns = Table(database, "turns", Turn)
        self.inherited_designs = Table(database, "inherited_designs", Design)
        self.notes = Table(database, "notes", Note)
        self.openings = Table(database, "openings", Opening)
        self.intakes = Table(database, "intakes", Intake)
        self.task_batches = Table(database, "task_batches", TaskBatch)
        self._state = Table(database, "meta", RunState)
        self._setup = Table(database, "meta", Setup)
        self._provenance = Table(database, "meta", Provenance)
        self.on_save: list[Callable[[Attempt], None]] = []

    @property
    def provenance(self) -> Provenance:
        return self._provenance.get("heritage") or Provenance()

    def set_provenance(self, provenance: Provenance) -> None:
        self._provenance.put("heritage", provenance)

    @property
    def setup(self) -> Setup | None:
        return self._setup.get("setup")

    def set_setup(self, setup: Setup) -> None:
        self._setup.put("setup", setup)

    @property
    def state(self) -> RunState:
        return self._state.get("state") or RunState()

    @property
    def has_scores(self) -> bool:
        """Return whether any attempt has a dev score. From then on, the set-up may not change."""
        return any(attempt.dev_n for attempt in self.attempts.all())

    def set_state(self, **fields: object) -> None:
        if "phase" in fields:
            fields["phase_since"] = datetime.now(UTC)
        with self._database.transaction():
            self._state.put("state", self.state.changed(**fields))

    def restore_state(self, state: RunState) -> None:
        self._state.put("state", state)

    def warn(self, message: str) -> None:
        """Add a warning to the run's report, unless it is there already."""
        if message not in self.state.warnings:
            self.set_state(warnings=[*self.state.warnings, message])

    def proposer_spend(self) -> Spend:
        tokens, usd = self._database.rows(
            "SELECT total(json_extract(record, '$.tokens')), total(json_extract(record, '$.usd')) "
            "FROM turns"
        )[0]
        return Spend(tokens=int(tokens), usd=usd)

    def add_harness(self, harness: Harness) -> str:
        self.harnesses.put(harness.id, harness)
        return harness.id

    def save(self, attempt: Attempt) -> Attempt:
        self.attempts.put(attempt.id, attempt)
        for listener in self.on_save:
            listener(attempt)
        return attempt

    def next_attempt(self, **fields: object) -> Attempt:
        """Store a new attempt with the next number, and return it."""
        # Attempts are never removed, so this is their count, which SQLite would have to scan for.
        ((number,),) = self._database.rows("SELECT coalesce(max(rowid), 0) FROM attempts")
        attempt = Attempt.model_validate({"id": "", "number": number, **fields})
        digest = content_id(attempt.model_dump(exclude={"began_s", "ended_s"}))
        while self.attempts.get(digest[:8]):  # Ids this short do collide in a very large run.
            digest = content_id(digest)
        return self.save(attempt.changed(id=digest[:8]))


def _highest(attempts: Sequence[Attempt], score: Callable[[Attempt], float]) -> list[Attempt]:
    best = max(map(score, attempts), default=0.0)
    return [attempt for attempt in attempts if score(attempt) > best - 1e-9]


def leader(attempts: Sequence[Attempt]) -> Attempt | None:
    """Return the best of the attempts that ran all of dev, by their credited scores.

    If every one of them has been passed over for its cost, the baseline stays the best.
    """
    contenders = [attempt for attempt in attempts if attempt.contends and not attempt.passed_over]
    best = _best_on_dev(_highest(contenders, lambda attempt: attempt.credited_score))
    return best or baseline(attempts)


def _best_on_dev(contenders: Sequence[Attempt]) -> Attempt | None:
    """Return the attempt with the highest dev score.

    A tie goes to the one with fewer lapses, so that cutting corners never wins one. After that it
    goes to the cheaper, and then to the earlier.
    """
    tied = _highest(contenders, lambda attempt: attempt.dev_score or 0.0)
    fewest = min((attempt.lapses_per_task for attempt in tied), default=0.0)
    tied = [attempt for attempt in tied if attempt.lapses_per_task < fewest + 1e-9]
    cheapest = min(tied, key=lambda attempt: attempt.tokens_per_task or 0.0, default=None)
    return next((a for a in tied if cheapest and not is_cheaper(cheapest, a)), None)


def is_cheaper(first: Attempt, second: Attempt) -> bool:
    """Return whether the first attempt uses clearly fewer tokens per task than the second."""
    return _AS_CHEAP * (first.tokens_per_task or 0.0) < (second.tokens_per_task or 0.0)


def by_id(attempts: Sequence[Attempt]) -> dict[str, Attempt]:
    return {attempt.id: attempt for attempt in attempts}


def best_parent(attempts: Mapping[str, Attempt], child: Attempt) -> Attempt | None:
    """Return the parent with the highest dev score. A tie goes to the first."""
    parents = (attempts[key] for key in child.parents)
    return max(parents, key=lambda parent: parent.dev_score or 0.0, default=None)


def ancestry(attempts: Mapping[str, Attempt], last: Attempt) -> list[Attempt]:
    """Return the attempt and all of its ancestors, oldest first."""
    family, waiting = {last.id: last}, list(last.parents)
    while waiting:
        if (key := waiting.pop()) not in family:
            family[key] = attempts[key]
            waiting += family[key].parents
    return sorted(family.values(), key=lambda attempt: attempt.number)


def baseline(attempts: Sequence[Attempt]) -> Attempt | None:
    """Return the seed with the highest dev score, however it earns it: that is the one to beat."""
    seeds = [attempt for attempt in attempts if attempt.operator == "seed" and attempt.contends]
    return _best_on_dev(seeds)
