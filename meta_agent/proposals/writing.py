"""Has the proposer write children in the background, so that several can be under way at once."""

from concurrent.futures import Future, wait
from dataclasses import replace

from archive.concurrency import CancelToken, in_background, wait_for
from archive.dialogue import Dialogue
from archive.errors import Stopped
from archive.index import Recalled
from archive.ledger import Ledger
from archive.records import Attempt
from harness_gen.briefs.brief import Brief
from harness_gen.proposal import Assignment, Proposal, Proposer
from meta_agent.proposals.briefing import Briefer
from meta_agent.randomness import seeded_random
from meta_agent.selection.population import Population


class ProposalWriter:
    def __init__(
        self,
        proposer: Proposer,
        briefer: Briefer,
        population: Population,
        ledger: Ledger,
        cancel: CancelToken,
        seed: int,
    ) -> None:
        self.proposer, self._briefer, self._population = proposer, briefer, population
        self._ledger, self._cancel, self._seed = ledger, cancel, seed
        self._under_way: dict[str, tuple[Future[Proposal], CancelToken]] = {}

    def with_child(self, attempt: Attempt, recalled: list[Recalled]) -> Attempt:
        """Return the attempt with the child that the proposer wrote for it."""
        parent, *others = self._population.parents_of(attempt)
        if attempt.id not in self._under_way:
            brief = self._briefer.brief(parent, recalled)
            if attempt.operator == "adapt":
                brief = replace(brief, will_be_trained=True)
            elif others:
                brief = replace(brief, mate=self._briefer.mate(others[0], brief.diagnosis))
            siblings = self._begun_together(attempt)
            for seat, sibling in enumerate(siblings):
                if sibling.id not in self._under_way:
                    self._start(sibling, replace(brief, seat=seat, seats=len(siblings)))
        future, _ = self._under_way[attempt.id]
        try:
            proposal = wait_for(future, self._cancel.check)
        finally:
            if future.done():
                del self._under_way[attempt.id]
        harness = self._population.store.add_harness(proposal.harness)
        return attempt.changed(
            pairing=parent.child.changed(harness=harness),
            hypothesis=proposal.hypothesis,
            edit=proposal.edit,
        )

    def cancel_all(self, wait_s: float) -> None:
        """End the proposers' programs at once, and wait for calls in flight so they are billed."""
        for _, token in self._under_way.values():
            token.cancel(Stopped("The search has ended."))
        wait([future for future, _ in self._under_way.values()], wait_s)
        self._under_way = {}

    def _begun_together(self, attempt: Attempt) -> list[Attempt]:
        """Return the attempts that wait for a child of the same parents, this one included."""
        return [
            other
            for other in self._population.by_outcome["unfinished"]
            if (other.operator, other.parents) == (attempt.operator, attempt.parents)
            and other.pairing is None
        ]

    def _start(self, attempt: Attempt, brief: Brief) -> None:
        dialogue = Dialogue(self._population.store, attempt.id)
        random = seeded_random(self._seed, f"propose{'+' * len(dialogue.rejected)}", attempt.number)
        token = CancelToken(self._cancel.check)

        def write() -> Proposal:
            with self._ledger.account(attempt.id):
                return self.proposer.propose(Assignment(attempt, brief, dialogue, random, token))

        self._under_way[attempt.id] = in_background(write), token
