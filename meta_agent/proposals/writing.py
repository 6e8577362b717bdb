"""Has the proposer write an attempt's child, while the other attempts go on."""

from collections.abc import Callable
from concurrent.futures import Future, wait
from dataclasses import dataclass, field, replace

from archive.concurrency import in_background
from archive.dialogue import Dialogue
from archive.index import Recalled
from archive.records import Attempt
from archive.search_lock import awaited, current_lock
from harness_gen.assignment import Assignment, Proposer
from harness_gen.proposal import Proposal
from harness_gen.tools.decisions import Moves
from harness_gen.tools.lookups import Lookups
from meta_agent.proposals.briefing import Briefer
from meta_agent.randomness import seeded_random
from meta_agent.selection.population import Population


@dataclass
class ProposalWriter:
    proposer: Proposer
    briefer: Briefer
    population: Population
    seed: int
    may_overlap: bool
    moves_for: Callable[[Attempt], Moves | None] = lambda attempt: None
    _under_way: set[Future[Proposal]] = field(default_factory=set)

    def with_child(self, attempt: Attempt, recalled: list[Recalled]) -> Attempt:
        """Return the attempt with the child that the proposer wrote for it."""
        brief = self.briefer.brief(attempt, recalled)
        if self.may_overlap and attempt.operator == "mutate":
            brief = replace(brief, seat=self._seat(attempt))
        dialogue = Dialogue(self.population.store, attempt.id)
        random = seeded_random(self.seed, f"propose{'+' * len(dialogue.rejected)}", attempt.number)
        briefer, lock = self.briefer, current_lock()
        lookups = Lookups(
            self.population.store, briefer.arena, briefer.index, briefer.flips, brief.attempt, lock
        )
        moves = self.moves_for(attempt)
        proposal = self._propose(
            Assignment(attempt, brief, dialogue, random, lock.cancel, lookups, moves)
        )
        if move := proposal.move:
            detail = f"It asked for {move.operator} of {' and '.join(move.parents)}: {move.reason}"
            return attempt.changed(outcome="delegated", move=move, detail=detail)
        harness = self.population.store.add_harness(proposal.harness)
        return attempt.changed(
            pairing=brief.attempt.child.changed(harness=harness),
            hypothesis=proposal.hypothesis,
            edit=proposal.edit,
        )

    def wait_for_all(self, timeout_s: float) -> None:
        """Wait for the replies that nobody needs any more, so that they are billed and stored."""
        wait(self._under_way.copy(), timeout_s)

    def _propose(self, assignment: Assignment) -> Proposal:
        if not self.proposer.writes_code:
            # It answers at once, and the next attempt has to see its choice to make another.
            return self.proposer.propose(assignment)
        future = in_background(lambda: self.proposer.propose(assignment))
        self._under_way.add(future)
        future.add_done_callback(self._under_way.discard)
        return awaited(future)

    def _seat(self, attempt: Attempt) -> int:
        """Count the earlier mutations of the same parent whose results are not known yet."""
        return sum(
            (other.operator, other.parents) == (attempt.operator, attempt.parents)
            and other.number < attempt.number
            for other in self.population.by_outcome["unfinished"]
        )
