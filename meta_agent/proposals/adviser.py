"""Lets the proposer's model choose checkpoints to try or merge, from their dev averages."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from archive.dialogue import Dialogue
from archive.errors import AttemptFailed, Stopped
from archive.records import Attempt
from archive.search_lock import waiting
from evaluators.arena import Arena
from harness_gen.proposers.model import ProposerModel
from harness_gen.replies.editing import last_object, visible_reply
from harness_gen.tools.toolset import described
from meta_agent.selection.parents import complement
from meta_agent.selection.population import Population

C = TypeVar("C", bound=BaseModel)
R = TypeVar("R")
_TRIES = 2
_CHECKPOINTS_SHOWN, _PAIRINGS_SHOWN = 12, 3
_SETTING = (
    "An LLM agent is being improved by a search over pairings of a harness (the code around the "
    "model) and a checkpoint (its weights). Scores are on the same {n} held-out tasks, so small "
    "differences may be chance."
)


def _described(error: Exception) -> str:
    if isinstance(error, ValidationError):
        return described(error)
    return str(error).rstrip(".")


@dataclass(frozen=True)
class Adviser:
    model: ProposerModel
    population: Population
    arena: Arena
    seed: int

    def consult(
        self, attempt: Attempt, question: str, choice: type[C], validate: Callable[[C], R]
    ) -> R | None:
        """Return the model's choice as `validate` gives it back, or None if it made no valid one.

        `validate` raises ValueError at a choice that cannot be carried out.
        """
        dialogue = Dialogue(self.population.store, attempt.id)
        figures = self._figures(self.population.parents_of(attempt)[0])
        prompt = "\n\n".join([_SETTING.format(n=self.arena.dev_size), figures, question])
        while len(rejected := dialogue.rejected) < _TRIES:
            texts = [prompt]
            if rejected:
                complaint = f"That could not be used: {rejected[-1].problem}. Choose again."
                texts += [(rejected[-1].reply or "")[-1000:] or "(nothing)", complaint]
            try:
                turn = dialogue.current
                if turn is None or turn.reply is None:
                    with waiting():
                        turn = self.model.ask(dialogue, texts, self.seed + attempt.number)
                text = visible_reply(turn.reply or "", turn.finish_reason)
                return validate(choice.model_validate(last_object(text)))
            except (AttemptFailed, ValueError) as error:
                dialogue.amend(problem=_described(error))
            except Stopped as error:  # coevo can choose by itself, so this need not end the run.
                if not error.by_a_provider:
                    raise
                dialogue.amend(problem=_described(error))
                break
        return None

    def overruled(self, attempt: Attempt) -> Attempt:
        """Return the attempt with a note of why the model's choice was not used."""
        problem = Dialogue(self.population.store, attempt.id).rejected[-1].problem
        detail = f"The proposer made no valid choice ({problem}), so the engine chose."
        return attempt.changed(detail=detail)

    def named(self, prefix: str) -> Attempt:
        """Return the best attempt of the checkpoint that the model named."""
        best = self.population.ranking.best_by_checkpoint()
        found = [attempt for key, attempt in best.items() if key.startswith(prefix.strip())]
        if len(found) != 1:
            raise ValueError(f'"{prefix}" is not one of the checkpoints')
        return found[0]

    def _figures(self, parent: Attempt) -> str:
        population = self.population
        best = list(population.ranking.best_by_checkpoint())[:_CHECKPOINTS_SHOWN]
        lines = [f"The parent is harness {parent.child.harness} with {parent.child.checkpoint}."]
        for key in dict.fromkeys([*best, parent.child.checkpoint]):
            lines.append(f"\nCheckpoint {key}, {population.store.checkpoints[key].origin}:")
            scored = [attempt for attempt in population.by_checkpoint[key] if attempt.dev_n]
            for attempt in sorted(scored, key=lambda one: -one.credited_score)[:_PAIRINGS_SHOWN]:
                line = f"- with harness {attempt.child.harness}: {attempt.dev_score:.1%}"
                if not attempt.complete:
                    line += f", estimated from {attempt.dev_n} tasks"
                if attempt.id != parent.id:
                    adds = complement(self.arena, parent, attempt)
                    line += f", solving {adds:.1%} that the parent fails"
                lines.append(f"{line}; mismatch rate {attempt.mismatch_rate or 0.0:.0%}")
        return "\n".join(lines)
