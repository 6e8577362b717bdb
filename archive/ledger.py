"""What a run has spent, kept across restarts, and the caps on it."""

import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from uuid import uuid4

from archive.clock import active_time
from archive.database import Database
from archive.errors import BudgetSpent, Stopped
from archive.receipts import Receipts
from archive.records import Spend
from archive.waiting import POLL_S

Caps = dict[str, float]  # keyed by the fields of Spend; a unit that is absent has no cap
_PAYER: ContextVar[str | None] = ContextVar("payer", default=None)


def caps_of(budget: Mapping[str, float | None]) -> Caps:
    """From the keys of [budget], which has minutes where a Spend has seconds."""
    caps = {key: cap for key, cap in budget.items() if cap and key != "minutes"}
    return caps | ({"seconds": 60 * minutes} if (minutes := budget["minutes"]) else {})


def budget_key(unit: str) -> str:
    return "minutes" if unit == "seconds" else unit


def spent_on(database: Database, account: str | None = None) -> Spend:
    """One account's spend, or the whole run's."""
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
    """The most that may have been charged for calls that were sent and never answered."""
    tokens, usd = database.rows("SELECT total(tokens), total(usd) FROM unconfirmed")[0]
    return Spend(tokens=int(tokens), usd=usd)


class Ledger:
    """Bills work to the open account: `setup`, an attempt's id, or `test`."""

    def __init__(
        self, database: Database, caps: Caps, clock: Callable[[], float] = active_time
    ) -> None:
        self.caps = caps
        self.held_back = Spend()  # the test's share, which the search may not touch
        self._database, self._clock = database, clock
        self._account = "setup"
        self.receipts = Receipts(database)
        self._billed = spent_on(database)
        self._billed_at = clock()
        self.unconfirmed = unconfirmed(database)
        self._in_flight: dict[str, tuple[Spend, Spend]] = {}  # at most, and if lost
        self._abandoned: dict[str, Spend] = {}
        self.halted: Stopped | None = None
        self._changed = threading.Condition()

    @property
    def spent(self) -> Spend:
        return self._billed + Spend(seconds=self._clock() - self._billed_at)

    def open_account(self, account: str) -> None:
        self.charge(Spend())
        self._account = account

    def bill_this_thread_to(self, account: str) -> None:
        """For work that is done for one attempt while another's account is open."""
        _PAYER.set(account)

    def account_total(self) -> Spend:
        self.charge(Spend())
        return spent_on(self._database, self._account)

    def charge(self, spend: Spend, together: Callable[[], None] = lambda: None) -> None:
        """Bill this, and the time since the last bill. `together` stores what it bought, so that a
        kill cannot come between the two."""
        with self._changed, self._database.transaction():
            together()
            now = self._clock()
            elapsed = Spend(seconds=now - self._billed_at)
            payer = _PAYER.get() or self._account
            self._database.write(
                "INSERT INTO ledger VALUES (?1, ?2, ?3, ?4, ?5) ON CONFLICT (account) DO UPDATE "
                "SET episodes = episodes + ?2, tokens = tokens + ?3, usd = usd + ?4, "
                "seconds = seconds + ?5",
                [
                    (account, bill.episodes, bill.tokens, bill.usd, bill.seconds)
                    for account, bill in ((payer, spend), (self._account, elapsed))
                ],
            )
            self._billed, self._billed_at = self._billed + spend + elapsed, now

    def left(self) -> Caps:
        used = self.spent + self.held_back + self.unconfirmed
        return {unit: cap - getattr(used, unit) for unit, cap in self.caps.items()}

    def progress(self) -> float:
        """How much of the search's share is gone, in the unit that is running out first."""
        spent = self.spent
        shares = [
            getattr(spent, unit) / max(cap - getattr(self.held_back, unit), 1e-9)
            for unit, cap in self.caps.items()
        ]
        return max(shares, default=0.0)

    def share(self, spend: Spend) -> float:
        """Of the budget, in the unit where that is most."""
        return max(getattr(spend, unit) / cap for unit, cap in self.caps.items())

    def affords(self, spend: Spend) -> bool:
        return all(getattr(spend, unit) <= left for unit, left in self.left().items())

    def halt(self, reason: Stopped) -> None:
        """From now on nothing is started, and whatever is waiting raises it."""
        self.halted = self.halted or reason

    def check(self) -> None:
        """For whatever takes time to call now and then."""
        if self.halted:
            raise self.halted
        if "seconds" in self.caps and self.left().get("seconds", 0) < 0:
            raise BudgetSpent("minutes")

    def require(self, spend: Spend) -> None:
        self.check()
        for unit, left in self.left().items():
            if getattr(spend, unit) > left:
                raise BudgetSpent(budget_key(unit))

    @contextmanager
    def lifting(self, *units: str) -> Iterator[None]:
        caps = self.caps
        self.caps = {unit: cap for unit, cap in caps.items() if unit not in units}
        try:
            yield
        finally:
            self.caps = caps

    def reserve(self, at_most: Spend, if_lost: Spend) -> str:
        """Hold room for a call's worst case, waiting for calls in flight if they hold the rest.

        Until the hold is settled, `if_lost` is on record, and outlasts a kill.
        """
        with self._changed:
            while True:
                try:
                    self.require(sum((worst for worst, _ in self._in_flight.values()), at_most))
                    break
                except BudgetSpent:
                    self.check()
                    if not self._in_flight:
                        raise
                    self._changed.wait(POLL_S)
            sql, hold = "INSERT INTO unconfirmed VALUES (?, ?, ?)", uuid4().hex
            self._database.write(sql, [(hold, if_lost.tokens, if_lost.usd)])
            self._in_flight[hold] = at_most, if_lost
        return hold

    def settle(self, hold: str, cost: Spend, together: Callable[[], None] = lambda: None) -> None:
        """It may have been abandoned by now."""
        with self._changed, self._database.transaction():
            self._database.write("DELETE FROM unconfirmed WHERE id = ?", [(hold,)])
            self.charge(cost, together)
            self._in_flight.pop(hold, None)
            self.unconfirmed -= self._abandoned.pop(hold, Spend())
            self._changed.notify_all()

    def wait_for_replies(self, timeout_s: float) -> None:
        """So that calls which are about to be answered are billed, and need not be made again."""
        with self._changed:
            self._changed.wait_for(lambda: not self._in_flight and not self._abandoned, timeout_s)

    def abandon(self, hold: str) -> None:
        """If it has not been settled, what it may have cost counts against the caps."""
        with self._changed:
            if hold in self._in_flight:
                _, self._abandoned[hold] = self._in_flight.pop(hold)
                self.unconfirmed += self._abandoned[hold]
                self._changed.notify_all()
