"""Defines the errors that cross package boundaries, named for whose problem they are."""

from archive.records import Outcome


class CoevoError(Exception):
    """Serves as the base of every error that coevo raises on purpose."""


class InputError(CoevoError):
    """A file, setting or argument is wrong. The message says where, and what to try."""


class Stopped(CoevoError):
    """The campaign cannot go on for now. The same command resumes it."""

    def __init__(self, message: str, reason: str = "error") -> None:
        super().__init__(message)
        self.reason = reason  # the report's stop_reason

    @property
    def by_a_provider(self) -> bool:
        return self.reason in ("outage", "refused")


class BudgetSpent(CoevoError):
    """The next piece of work does not fit in the budget. The message names the unit."""


class AttemptFailed(CoevoError):
    """One attempt produced nothing. It is recorded and the campaign goes on."""

    def __init__(self, detail: str, outcome: Outcome = "failed") -> None:
        super().__init__(detail)
        self.outcome = outcome
