"""The tools that end the `agent` proposer's work: submitting its edit, or choosing another step."""

from dataclasses import dataclass
from typing import Annotated, Protocol

from pydantic import Field

from archive.records import Attempt, Harness, MergeMethod, Move
from harness_gen.tools.toolset import Tool, ToolError
from harness_gen.tools.workspace import Workspace

Reason = Annotated[str, Field(min_length=1)]
Share = Annotated[float, Field(gt=0, allow_inf_nan=False)]
_LONGEST_REASON = 600


class Moves(Protocol):
    """Validates the steps that a proposer asks for. Each method raises ToolError to refuse one."""

    @property
    def allowed(self) -> set[str]:
        """The operators that it may ask for."""

    def task_groups(self) -> dict[str, int]:
        """Return the groups of train tasks that a mix may name, with their sizes."""

    def mutate(self, parent: Attempt) -> Move: ...

    def select(self, donor: Attempt) -> Move: ...

    def merge(
        self, sources: list[Attempt], method: MergeMethod, weights: list[float], density: float
    ) -> Move: ...

    def train(self, mix: dict[str, float], edited: Harness | None) -> Move: ...


@dataclass
class Decisions:
    workspace: Workspace
    moves: Moves | None
    hypothesis: str | None = None  # set once it has decided
    move: Move | None = None

    @property
    def tools(self) -> list[Tool]:
        by_operator: dict[str, Tool] = {
            "mutate": self.switch_parent,
            "select": self.try_checkpoint,
            "merge": self.merge_checkpoints,
            "sft": self.train,
        }
        allowed = self.moves.allowed if self.moves else set()
        return [self.submit, *(tool for name, tool in by_operator.items() if name in allowed)]

    def submit(self, hypothesis: Reason) -> str:
        """Finish, and have your edited harness scored. Say what is wrong, and how it fixes that."""
        if not self.workspace.is_changed:
            raise ToolError("You have not changed the harness yet.")
        self.workspace.require_that_it_runs()
        return self._decide(hypothesis, None)

    def switch_parent(self, attempt: str, reason: Reason) -> str:
        """Finish without an edit, and start again from another attempt's harness and checkpoint.
        You will then be shown your reason, and nothing else of this conversation."""
        assert self.moves is not None
        return self._decide(reason, self.moves.mutate(self._named(attempt)))

    def try_checkpoint(self, attempt: str, reason: Reason) -> str:
        """Finish without an edit, and have the parent's harness scored with another attempt's
        checkpoint."""
        assert self.moves is not None
        return self._decide(reason, self.moves.select(self._named(attempt)))

    def merge_checkpoints(
        self,
        attempts: Annotated[list[str], Field(min_length=2, max_length=4)],
        weights: list[Annotated[Share, Field(le=1.5)]],
        reason: Reason,
        method: MergeMethod = "linear",
        density: Annotated[Share, Field(le=1)] = 1.0,
    ) -> str:
        """Finish without an edit, and have these attempts' checkpoints merged and scored under the
        first one's harness. slerp takes two. ties and dare_ties take trained checkpoints, and keep
        the share `density` of each one's changes."""
        assert self.moves is not None
        sources = [self._named(key) for key in attempts]
        return self._decide(reason, self.moves.merge(sources, method, weights, density))

    def train(self, reason: Reason, mix: dict[str, Share] = {}) -> str:  # noqa: B006
        """Finish, and have the parent's weights fine-tuned and then scored. If you have edited the
        harness, they are trained under your edit, and the two are scored together. `mix` gives
        groups of train tasks their shares. Without it, the engine balances all of train."""
        assert self.moves is not None
        edited = self.workspace.harness if self.workspace.is_changed else None
        return self._decide(reason, self.moves.train(mix, edited))

    def _named(self, key: str) -> Attempt:
        return self.workspace.lookups.with_a_child(key)

    def _decide(self, reason: str, move: Move | None) -> str:
        self.hypothesis = " ".join(reason.split())[:_LONGEST_REASON]
        self.move = move.changed(reason=self.hypothesis) if move else None
        return "Accepted."
