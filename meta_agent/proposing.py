"""Has proposals written in the background, so that several can be under way at once."""

import threading
from concurrent.futures import Future, wait

from archive.ledger import Ledger
from archive.records import Spend
from archive.waiting import in_background
from harness_gen.proposal import Assignment, Proposal, Proposer


class Proposals:
    def __init__(self, proposer: Proposer, ledger: Ledger) -> None:
        self.cancelled = threading.Event()
        self._proposer, self._ledger = proposer, ledger
        self._under_way: dict[str, Future[Proposal]] = {}

    def __contains__(self, attempt: str) -> bool:
        return attempt in self._under_way

    def start(self, assignment: Assignment) -> None:
        def write() -> Proposal:
            self._ledger.bill_this_thread_to(assignment.attempt.id)
            return self._proposer.propose(assignment)

        self._under_way[assignment.attempt.id] = in_background(write)

    def take(self, attempt: str) -> Proposal:
        while not wait([self._under_way[attempt]], timeout=1).done:
            self._ledger.require(Spend())  # a slow proposer may not eat into the test's time
        return self._under_way.pop(attempt).result()

    def cancel(self, patience_s: float) -> None:
        """Programs are ended at once. A call in flight is waited for, so that it is billed."""
        self.cancelled.set()
        wait(self._under_way.values(), patience_s)
        self._under_way, self.cancelled = {}, threading.Event()
