"""Lets the proposer's model choose checkpoints to try or merge, from the archive's figures."""

from collections.abc import Callable
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from archive.dialogue import Dialogue
from archive.errors import AttemptFailed, Stopped
from archive.records import Attempt, Checkpoint
from harness_gen.replies.editing import last_object, visible_reply
from meta_agent.operators.complement import complement
from meta_agent.search import Search

C = TypeVar("C", bound=BaseModel)
R = TypeVar("R")
_TRIES = 2
_SHOWN = 12  # checkpoints
_SETTING = (
    "An LLM agent is being improved by a search over pairings of a harness (the code around the "
    "model) and a checkpoint (its weights). Scores are on the same {n} held-out tasks, so small "
    "differences may be chance."
)


def _origin(checkpoint: Checkpoint) -> str:
    if recipe := checkpoint.recipe:
        return f"a {recipe.method} merge of {checkpoint.parents} with weights {recipe.weights}"
    if training := checkpoint.training:
        return f"trained from {checkpoint.parents[0]} on {len(training.rows)} of its own replies"
    return "the base model"


def _figures(search: Search, parent: Attempt) -> str:
    best = search.standings.best_by_checkpoint()
    lines = [f"The parent is harness {parent.child.harness} with {parent.child.checkpoint}."]
    for key in dict.fromkeys([*list(best)[:_SHOWN], parent.child.checkpoint]):
        lines.append(f"\nCheckpoint {key}, {_origin(search.store.checkpoints[key])}:")
        pairings = [attempt for attempt in search.population.by_checkpoint[key] if attempt.dev_n]
        for attempt in sorted(pairings, key=lambda a: -(a.dev_score or 0.0))[:3]:
            line = f"- with harness {attempt.child.harness}: {attempt.dev_score:.1%}"
            if not attempt.complete:
                line += f", estimated from {attempt.dev_n} tasks"
            if attempt.id != parent.id:
                line += f", solving {complement(search, parent, attempt):.1%} that the parent fails"
            lines.append(f"{line}; mismatch rate {attempt.mismatch_rate or 0.0:.0%}")
    return "\n".join(lines)


def _fault(error: Exception) -> str:
    if isinstance(error, ValidationError):
        return "; ".join(f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors())
    return str(error).rstrip(".")


def consult(
    search: Search, attempt: Attempt, question: str, choice: type[C], validate: Callable[[C], R]
) -> R | None:
    """The model's choice, as `validate` returns it. None if it gave none that was valid, and then
    the dialogue says why. `validate` raises ValueError at a choice that cannot be carried out."""
    assert search.adviser is not None
    dialogue = Dialogue(search.store, attempt.id)
    figures = _figures(search, search.parents_of(attempt)[0])
    prompt = "\n\n".join([_SETTING.format(n=search.arena.dev_size), figures, question])
    while len(rejected := dialogue.rejected) < _TRIES:
        texts = [prompt]
        if rejected:
            complaint = f"That could not be used: {rejected[-1].problem}. Choose again."
            texts += [(rejected[-1].reply or "")[-1000:] or "(nothing)", complaint]
        try:
            turn = dialogue.current
            if turn is None or turn.reply is None:
                turn = search.adviser.ask(dialogue, texts, search.seed + attempt.number)
            text = visible_reply(turn.reply or "", turn.finish_reason)
            return validate(choice.model_validate(last_object(text)))
        except (AttemptFailed, ValueError) as error:
            dialogue.amend(problem=_fault(error))
        except Stopped as error:  # the engine can choose, so this need not end the night
            if not error.by_a_provider:
                raise
            dialogue.amend(problem=_fault(error))
            break
    return None


def overruled(search: Search, attempt: Attempt) -> str:
    """For the attempt's detail, where the engine had to choose after all."""
    rejected = Dialogue(search.store, attempt.id).rejected
    return f"The proposer made no valid choice ({rejected[-1].problem}), so the engine chose."


def named(search: Search, prefix: str) -> Attempt:
    """The best pairing of the checkpoint that a model named."""
    best = search.standings.best_by_checkpoint()
    found = [attempt for key, attempt in best.items() if key.startswith(prefix.strip())]
    if len(found) != 1:
        raise ValueError(f'"{prefix}" is not one of the checkpoints')
    return found[0]
