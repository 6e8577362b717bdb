"""Changes the harness and trains under it, as one move. The race comes only afterwards.

A harness is worth what it reaches after training. The best one for untrained weights, with its long
prompt, makes every row expensive. And a good edit to a trained model's prompt first loses, until
the weights have adapted to it.
"""

from dataclasses import dataclass, field

from archive.index import Recalled
from archive.records import Attempt
from harness_gen.briefs.diagnosis import find_checker
from harness_gen.builtin.for_training import harness_to_train_under
from harness_gen.checks.protection import protection_problem
from harness_gen.proposal import Proposal
from meta_agent.operators.base import Operator
from meta_agent.operators.sft import Sft
from meta_agent.proposals.briefing import Briefer
from meta_agent.proposals.checks import ChildChecks
from meta_agent.proposals.writing import ProposalWriter
from meta_agent.training.references import shows_working


@dataclass(frozen=True)
class Adapt(Operator):
    """A proposer that writes code makes the edit. Otherwise it is a builtin one."""

    sft: Sft
    briefer: Briefer
    proposals: ProposalWriter
    checks: ChildChecks
    # The builtin edit for each harness, by its id. Making one may call the user's tools.
    _edits: dict[str, Proposal | None] = field(default_factory=dict)

    top_parents = 1
    trains = True

    @property
    def reads_failures(self) -> bool:
        return self.proposals.proposer.writes_code

    def parents(self, parent: Attempt) -> list[Attempt] | None:
        parents, pacing = self.sft.parents(parent), self.sft.pacing
        if parents is None or pacing is None:
            return None
        if self.proposals.proposer.writes_code:
            # Every other round is plain SFT, so that each new harness is trained under twice.
            follows_an_edit = any(last.operator == "adapt" for last in pacing.rounds[-1:])
            return None if follows_an_edit else parents
        proposal = self._builtin_edit(parents[0])
        tried = {one.edit for one in self.population.by_operator["adapt"]}
        is_new = proposal and not self.population.by_harness[proposal.harness.id]
        return parents if proposal and is_new and proposal.edit not in tried else None

    def apply(self, attempt: Attempt, recalled: list[Recalled]) -> Attempt:
        parent, start = self.population.parents_of(attempt)[0], self.sft.start(attempt)
        if attempt.move and attempt.move.harness:  # It was checked when it was asked for.
            pairing = start.changed(harness=attempt.move.harness)
            return self.sft.rounds.train(attempt, pairing, piloted=pairing)
        if self.proposals.proposer.writes_code:
            edited = self.proposals.with_child(attempt, recalled)
            edited = edited.changed(pairing=start.changed(harness=edited.child.harness))
            self.checks.check(edited, must_be_new=False)
            piloted = edited.child
        else:
            proposal = self._builtin_edit(parent)
            assert proposal is not None
            harness = self.population.store.add_harness(proposal.harness)
            edited = attempt.changed(
                pairing=start.changed(harness=harness),
                hypothesis=proposal.hypothesis,
                edit=proposal.edit,
            )
            piloted = parent.child  # The builtin edits leave the form of a reply as it is.
            # If the round fails, this shows that the edit has been tried.
            self.population.store.save(attempt.changed(edit=proposal.edit))
        trained = self.sft.rounds.train(edited, edited.child, piloted)
        return trained.changed(hypothesis=f"{edited.hypothesis} {trained.hypothesis}")

    def _builtin_edit(self, parent: Attempt) -> Proposal | None:
        if parent.child.harness not in self._edits:
            self._edits[parent.child.harness] = self._make_builtin_edit(parent)
        return self._edits[parent.child.harness]

    def _make_builtin_edit(self, parent: Attempt) -> Proposal | None:
        arena, form, protected = self.briefer.arena, self.briefer.form, self.briefer.protected
        harness = self.population.store.harnesses[parent.child.harness]
        # A harness is run on train when it is first checked, but not again under new weights.
        first_use = next(a for a in self.population.by_harness[parent.child.harness] if a.dev_n)
        traces = arena.stored_on_train(first_use.child)
        if shows_working(traces, form):
            return None  # Its prompt may be what makes the model reason or call tools.
        checker = find_checker(traces, form, arena.tools) if form.abstention else None
        proposal = harness_to_train_under(
            harness, traces, parent.dev_score or 0.0, form, checker, arena.has_examples, protected
        )
        if proposal and protection_problem(harness, proposal.harness, protected):
            return None
        return proposal
