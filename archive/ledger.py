"""What a run has spent, kept across restarts, and the caps on it."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from archive.database import Database
from archive.errors import BudgetSpent
from archive.records import Spend

Caps = dict[str, float]  # keyed by the fields of Spend; a unit that is absent has no cap


def spent_on(database: Database, account: str | None = None) -> Spend:
    """One account's spend, or the whole run's."""
    episodes, tokens, usd, seconds = database.rows(
        "SELECT total(episodes), total(tokens), total(usd), total(seconds) FROM ledger "
        "WHERE ?1 IS NULL OR account = ?1",
        account,
    )[0]
    return Spend(episodes=int(episodes), tokens=int(tokens), usd=usd, seconds=seconds)


def accounts(database: Database) -> dict[str, Spend]:
    rows = database.rows("SELECT account, episodes, tokens, usd, seconds FROM ledger")
    return {name: Spend(**dict(zip(Spend.model_fields, row, strict=True))) for name, *row in rows}


class Ledger:
    """Bills work to the open account: `setup`, an attempt's id, or `test`."""

    def __init__(
        self, database: Database, caps: Caps, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self.caps = caps
        self.held_back = Spend()  # the test's share, which the search may not touch
        self._database, self._clock = database, clock
        self._account = "setup"
        self._thread = threading.local()
        self._billed = spent_on(database)
        self._billed_at = clock()
        self._reserved = Spend()
        self._in_flight = 0
        self._changed = threading.Condition()

    @property
    def spent(self) -> Spend:
        return self._billed + Spend(seconds=self._clock() - self._billed_at)

    def open_account(self, account: str) -> None:
        self.charge(Spend())
        self._account = account

    def bill_this_thread_to(self, account: str) -> None:
        """For work that is done for one attempt while another's account is open."""
        self._thread.account = account

    def account_total(self) -> Spend:
        self.charge(Spend())
        return spent_on(self._database, self._account)

    def charge(self, spend: Spend) -> None:
        """Bill this, and the time that has passed since the last bill."""
        with self._changed:
            now = self._clock()
            elapsed = Spend(seconds=now - self._billed_at)
            payer = getattr(self._thread, "account", self._account)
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
        used = self.spent + self.held_back
        return {unit: cap - getattr(used, unit) for unit, cap in self.caps.items()}

    def progress(self) -> float:
        """How much of the search's share is gone, in the unit that is running out first."""
        spent = self.spent
        shares = [
            getattr(spent, unit) / max(cap - getattr(self.held_back, unit), 1e-9)
            for unit, cap in self.caps.items()
        ]
        return max(shares, default=0.0)

    def affords(self, spend: Spend) -> bool:
        return all(getattr(spend, unit) <= left for unit, left in self.left().items())

    def require(self, spend: Spend) -> None:
        for unit, left in self.left().items():
            if getattr(spend, unit) > left:
                raise BudgetSpent("minutes" if unit == "seconds" else unit)

    @contextmanager
    def lifting(self, *units: str) -> Iterator[None]:
        caps = self.caps
        self.caps = {unit: cap for unit, cap in caps.items() if unit not in units}
        try:
            yield
        finally:
            self.caps = caps

    @contextmanager
    def reserve(self, at_most: Spend) -> Iterator[None]:
        """Hold room for a call's worst case, waiting for calls in flight if they hold the rest."""
        with self._changed:
            while True:
                try:
                    self.require(at_most + self._reserved)
                    break
                except BudgetSpent:
                    if not self._in_flight:
                        raise
                    self._changed.wait()
            self._reserved += at_most
            self._in_flight += 1
        try:
            yield
        finally:
            with self._changed:
                self._reserved -= at_most
                self._in_flight -= 1
                self._changed.notify_all()
