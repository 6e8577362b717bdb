"""Keeps secrets from passing between the archive and a proposer, in either direction.

Seeds are scanned when they are read. A run that an earlier release started, or that warm-starts
from one, may still hold harnesses with secrets or with files that are now ignored.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from archive.errors import AttemptFailed
from archive.index import Recalled
from archive.records import Harness
from harness_gen.assignment import Assignment, Proposer
from harness_gen.briefs.brief import Brief
from harness_gen.checks.secrets import secret_problem, secrets_in, without_secrets
from harness_gen.proposal import Proposal


def refuse_secrets(child: Harness) -> None:
    """Raise AttemptFailed if a proposed harness holds a secret."""
    if problem := secret_problem(child):
        raise AttemptFailed(f"{problem} Remove it: a harness needs no secret.", "invalid")


@dataclass(frozen=True)
class ScreenedProposer:
    """Wraps a proposer, which then sees and builds on only what is safe to share."""

    proposer: Proposer
    stored_seeds: Sequence[Harness] = ()
    ignored: Collection[str] = ()  # the files of those seeds that are now left out

    @property
    def tries(self) -> int:
        return self.proposer.tries

    @property
    def writes_code(self) -> bool:
        return self.proposer.writes_code

    @property
    def metered(self) -> bool:
        return self.proposer.metered

    def propose(self, assignment: Assignment) -> Proposal:
        brief = self._screened(assignment.brief)
        lookups = assignment.lookups and replace(
            assignment.lookups,
            shareable=self._shareable,
            with_a_safe_diff=self._without_unsafe_diff,
            withheld=brief.withheld,
        )
        proposal = self.proposer.propose(replace(assignment, brief=brief, lookups=lookups))
        if self.writes_code:
            refuse_secrets(proposal.harness)
        return proposal

    def _shareable(self, harness: Harness) -> Harness:
        files = {name: text for name, text in harness.files.items() if name not in self.ignored}
        return without_secrets(Harness(files=files))

    def _without_unsafe_diff(self, design: Recalled) -> Recalled:
        touches_ignored = any(f"+++ b/{name}\n" in design.diff for name in self.ignored)
        if touches_ignored or secrets_in(Harness(files={"diff": design.diff})):
            return replace(design, diff="")
        return design

    def _screened(self, brief: Brief) -> Brief:
        mate = brief.mate
        harnesses = [brief.parent, *self.stored_seeds, *([mate.harness] if mate else [])]
        return replace(
            brief,
            parent=self._shareable(brief.parent),
            mate=replace(mate, harness=self._shareable(mate.harness)) if mate else None,
            recalled=[self._without_unsafe_diff(design) for design in brief.recalled],
            failed=[self._without_unsafe_diff(design) for design in brief.failed],
            withheld=frozenset(s.value for harness in harnesses for s in secrets_in(harness)),
            parent_was_screened=self._shareable(brief.parent) != brief.parent,
        )
