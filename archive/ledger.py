"""Records what a run has spent, across restarts, and enforces the budget's caps."""

import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Self
from uuid import uuid4

from archive.call_cache import CallCache
from archive.clock import active_time
from archive.concurrency import POLL_S, Check
from archive.database import Database
from archive.errors import BudgetSpent
from archive.records import Spend

Caps = dict[str, float]  # keyed by the fields of Spend; a unit that is absent has no cap
_SETUP = "setup"  # the account of whatever is done outside any other
_BILL_TIME_EVERY_S = 1.0  # It takes a row for each open account, so not every call does it.
_PAYER: ContextVar[str] = ContextVar("payer", default=_SETUP)


def caps_of(budget: Mapping[str, float | None]) -> Caps:
    """Convert the keys of [budget] to caps. The budget has minutes where a Spend has seconds."""
    caps = {key: cap for key, cap in budget.items() if cap and key != "minutes"}
    if minutes := budget["minutes"]:
        caps["seconds"] = 60 * minutes
    return caps


def budget_key(unit: str) -> str:
    """Return the key of [budget] that caps this unit of a Spend."""
    return "minutes" if unit == "seconds" else unit


def spent_on(database: Database, account: str | None = None) -> Spend:
    """Return one account's spend, or the whole run's if no account is given."""
    episodes, tokens, usd, seconds = database.rows(
        "SELECT total(episodes), total(tokens), total(usd), total(seconds) FROM ledger "
        + ("WHERE account = ?" if account else "WHERE ? IS NULL"),
        account,
    )[0]
    return Spend(episodes=int(episodes), tokens=int(tokens), usd=usd, seconds=seconds)


def accounts(database: Database) -> dict[str, Spend]:
    rows = database.rows("SELECT account, episodes, tokens, usd, seconds FROM ledger")
    return {name: Spend(**dict(zip(Spend.model_fields, row, strict=True))) for name, *row in rows}


def unconfirmed(database: Database) -> Spend:
    """Return the most that may have been charged for calls that were sent and never answered."""
    tokens, usd = database.rows("SELECT total(tokens), total(usd) FROM unconfirmed")[0]
    return Spend(tokens=int(tokens), usd=usd)


class Account:
    """Collects the cost of one piece of work: an attempt, `confirming` or `test`.

    Inside `with account:`, whatever this thread spends is billed to it, and so is the spend of any
    thread that it starts. Other threads can have other accounts open at the same time, and then
    wall time is shared equally among them.
    """

    def __init__(self, ledger: "Ledger", name: str) -> None:
        self._ledger, self.name = ledger, name

    def __enter__(self) -> Self:
        self._ledger.count_as_open(self.name, +1)
        self._outer = _PAYER.set(self.name)
        return self

    def __exit__(self, *_: object) -> None:
        _PAYER.reset(self._outer)
        self._ledger.count_as_open(self.name, -1)

    def total(self) -> Spend:
        return self._ledger.total_of(self.name)


class Ledger:
    """Records what a run spends, and keeps it within the caps."""

    def __init__(
        self, database: Database, caps: Caps, clock: Callable[[], float] = active_time
    ) -> None:
        self.caps = caps
        self.held_back = Spend()  # the test's share, which the search may not touch
        self._database, self._clock = database, clock
        self._open = Counter[str]()
        self._unbilled_s: dict[str, float] = defaultdict(float)  # by account, up to `_timed_at`
        self.call_cache = CallCache(database)
        self._billed = spent_on(database)
        self._earlier_s = self._billed.seconds
        self._started_at = self._billed_at = self._timed_at = clock()
        self.unconfirmed = unconfirmed(database)
        # By hold, these are the most that each call can cost, and what it counts as if it is lost.
        self._in_flight: dict[str, tuple[Spend, Spend]] = {}
        self._reserved_episodes = 0
        self._abandoned: dict[str, Spend] = {}
        self._changed = threading.Condition()

    @property
    def spent(self) -> Spend:
        return self._billed.changed(seconds=self._earlier_s + self._clock() - self._started_at)

    def account(self, name: str) -> Account:
        return Account(self, name)

    def count_as_open(self, name: str, change: int) -> None:
        with self._changed:
            self._share_out_time()
            self._open += Counter({name: change})  # which drops the names that reach zero

    def _share_out_time(self) -> None:
        now, names = self._clock(), list(self._open) or [_SETUP]
        for name in names:
            self._unbilled_s[name] += (now - self._timed_at) / len(names)
        self._timed_at = now

    def total_of(self, account: str) -> Spend:
        self.charge(Spend())
        return spent_on(self._database, account)

    def charge(self, spend: Spend, together: Callable[[], None] = lambda: None) -> None:
        """Bill the spend to the current account. Charging nothing brings the time up to date.

        `together` stores what was bought in the same transaction, so a kill cannot separate the
        two.
        """
        with self._changed, self._database.transaction():
            together()
            self._add([(_PAYER.get(), spend.episodes, spend.tokens, spend.usd, spend.seconds)])
            self._billed += spend
            self._earlier_s += spend.seconds
            if spend == Spend() or self._clock() > self._billed_at + _BILL_TIME_EVERY_S:
                self._bill_time()

    def _bill_time(self) -> None:
        self._share_out_time()
        self._add([(name, 0, 0, 0.0, seconds) for name, seconds in self._unbilled_s.items()])
        self._billed_at = self._timed_at
        self._unbilled_s.clear()

    def _add(self, rows: list[tuple[str, int, int, float, float]]) -> None:
        self._database.write(
            "INSERT INTO ledger VALUES (?1, ?2, ?3, ?4, ?5) ON CONFLICT (account) DO UPDATE "
            "SET episodes = episodes + ?2, tokens = tokens + ?3, usd = usd + ?4, "
            "seconds = seconds + ?5",
            rows,
        )

    def reserve_episodes(self, count: int) -> None:
        """Set episodes aside until they are settled, or raise BudgetSpent if they do not fit."""
        with self._changed:
            self.require(Spend(episodes=count))
            self._reserved_episodes += count

    def release_episodes(self, count: int) -> None:
        with self._changed:
            self._reserved_episodes -= count

    def settle_episodes(self, reserved: int, played: int, together: Callable[[], None]) -> None:
        """Replace a reservation by the bill for what was played."""
        with self._changed:
            self.release_episodes(reserved)
            self.charge(Spend(episodes=played), together)

    def left(self) -> Caps:
        """Return what may still be spent in each capped unit, after what is held or reserved."""
        with self._changed:
            used = self.spent + self.held_back + self.unconfirmed
            used += Spend(episodes=self._reserved_episodes)
        return {unit: cap - getattr(used, unit) for unit, cap in self.caps.items()}

    @property
    def time_is_scarcest(self) -> bool:
        """Whether the minutes are being used up faster than any other part of the budget."""
        spent = self.spent
        shares = {unit: getattr(spent, unit) / cap for unit, cap in self.caps.items()}
        return "seconds" in shares and shares["seconds"] == max(shares.values())

    def share(self, spend: Spend) -> float:
        """Return the spend's fraction of the budget, in the unit where that is largest."""
        return max(getattr(spend, unit) / cap for unit, cap in self.caps.items())

    def affords(self, spend: Spend) -> bool:
        return all(getattr(spend, unit) <= left for unit, left in self.left().items())

    def check_time(self) -> None:
        """Raise BudgetSpent if the minutes have run out."""
        # This is called all the time, even by threads that hold other locks, so it takes none.
        cap = self.caps.get("seconds")
        if cap and self.spent.seconds + self.held_back.seconds > cap:
            raise BudgetSpent("minutes")

    def require(self, spend: Spend) -> None:
        """Raise BudgetSpent unless the spend fits in what is left."""
        self.check_time()
        for unit, left in self.left().items():
            if getattr(spend, unit) > left:
                raise BudgetSpent(budget_key(unit))

    @contextmanager
    def lifting(self, *units: str) -> Iterator[None]:
        """Remove the caps on these units for the duration of the block."""
        caps = self.caps
        self.caps = {unit: cap for unit, cap in caps.items() if unit not in units}
        try:
            yield
        finally:
            self.caps = caps

    def reserve(self, at_most: Spend, if_lost: Spend, check: Check = lambda: None) -> str:
        """Reserve a call's worst-case cost, and return the id of the hold.

        This waits if calls in flight hold the rest of the budget. Until the hold is settled,
        `if_lost` is stored, so that it still counts after a kill.
        """
        with self._changed:
            while True:
                check()
                try:
                    worst = [at_most, *(worst for worst, _ in self._in_flight.values())]
                    tokens, usd = sum(one.tokens for one in worst), sum(one.usd for one in worst)
                    self.require(Spend(tokens=tokens, usd=usd))
                    break
                except BudgetSpent:
                    self.check_time()
                    if not self._in_flight:
                        raise
                    self._changed.wait(POLL_S)
            sql, hold = "INSERT INTO unconfirmed VALUES (?, ?, ?)", uuid4().hex
            self._database.write(sql, [(hold, if_lost.tokens, if_lost.usd)])
            self._in_flight[hold] = at_most, if_lost
        return hold

    def settle(self, hold: str, cost: Spend, together: Callable[[], None] = lambda: None) -> None:
        """Replace a hold by the call's real cost, even if the hold has been abandoned."""
        with self._changed, self._database.transaction():
            self._database.write("DELETE FROM unconfirmed WHERE id = ?", [(hold,)])
            self.charge(cost, together)
            self._in_flight.pop(hold, None)
            self.unconfirmed -= self._abandoned.pop(hold, Spend())
            self._changed.notify_all()

    def wait_for_replies(self, timeout_s: float) -> None:
        """Wait briefly for calls in flight, so that they are billed and need not be made again."""
        with self._changed:
            self._changed.wait_for(lambda: not self._in_flight and not self._abandoned, timeout_s)

    def abandon(self, hold: str) -> None:
        """Give up on an unsettled call. What it may have cost still counts against the caps."""
        with self._changed:
            if hold in self._in_flight:
                _, self._abandoned[hold] = self._in_flight.pop(hold)
                self.unconfirmed += self._abandoned[hold]
                self._changed.notify_all()
