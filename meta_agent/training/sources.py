"""Gathers the episodes for a round of SFT from its sources: rollouts, references and a teacher."""

from dataclasses import dataclass

from archive.episodes import Episode, ModelCall, Task
from archive.records import Attempt, Pairing
from evaluators.arena import Arena, Trace
from meta_agent.training.references import (
    Frame,
    References,
    has_a_reference,
    shows_working,
    usual_frame,
)
from meta_agent.training.rollouts import RejectionSampler
from meta_agent.training.teacher import Teacher
from model_ops.checkpoints.manager import Checkpoints

_PILOT_BATCH, _LARGEST_PILOT, _PILOT_SUCCESSES = 8, 32, 3
_RARELY = 0.05  # Below this dev score, a larger pilot would hardly find a success.


@dataclass(frozen=True)
class Approach:
    """Says how a round uses references, as a pilot on a few train tasks has shown."""

    samples_first: bool = True
    frame: Frame = Frame()  # noqa: RUF009 (it is immutable)


@dataclass(frozen=True)
class Sources:
    """Holds the sources that `sft.sources` allows. One that it does not allow is None."""

    arena: Arena
    sampler: RejectionSampler | None
    references: References | None
    teacher: Teacher | None
    checkpoints: Checkpoints  # for their tokenizer
    context_tokens: int | None

    @property
    def fill_in(self) -> bool:
        """Whether a task can give a row even though the model never solves it."""
        return bool(self.references or self.teacher)

    def pilot(self, parent: Attempt, pairing: Pairing) -> Approach:
        """Run the pairing on a few tasks, most of which a diagnosis has already paid for."""
        if not self.references:
            return Approach()
        largest = _LARGEST_PILOT if (parent.dev_score or 0.0) >= _RARELY else _PILOT_BATCH
        for size in range(_PILOT_BATCH, largest + 1, _PILOT_BATCH):
            traces = self.arena.run_train(pairing, self.arena.train[:size])
            if sum(trace.solved for trace in traces) >= _PILOT_SUCCESSES:
                break
        pays = bool(self.sampler) and shows_working(traces, self.references.form)
        return Approach(pays, usual_frame(traces))

    def gather(self, pairing: Pairing, tasks: list[Task], approach: Approach) -> list[Episode]:
        """Return the rollouts on these tasks, and the replays that succeeded."""
        references, replays, to_run = self.references, list[Trace](), tasks
        if references and not approach.samples_first:
            replays = references.replay(pairing, tasks, approach.frame, {})
            to_run = _without(tasks, replays)
            # Where most references work, the few that do not are likely to be wrong labels.
            if 2 * len(replays) > sum(has_a_reference(self.arena, task) for task in tasks):
                to_run = [task for task in to_run if not has_a_reference(self.arena, task)]
        if self.sampler:
            rollouts = self.sampler.sample(pairing, to_run)
        else:
            rollouts = self.arena.run_train(pairing, to_run)
        unsolved = _without(to_run, [trace for trace in rollouts if trace.solved])
        first_tries = {trace.task.id: trace for trace in reversed(rollouts)}
        if references:
            own = {key: trace.episode for key, trace in first_tries.items()}
            replays += references.replay(pairing, unsolved, approach.frame, own)
        if self.teacher:
            failures = [first_tries[task.id] for task in _without(unsolved, replays)]
            scored = [trace for trace in failures if trace.episode.score is not None]
            replays += self.teacher.correct(self.arena, pairing, scored)
        own_episodes = [trace.episode for trace in rollouts] if self.sampler else []
        return own_episodes + [self._with_tokens(trace.episode) for trace in replays]

    def _with_tokens(self, replay: Episode) -> Episode:
        """Tokenise the given replies. One that the policy would have no room for is cut off."""
        steps = list(replay.steps)
        for position, call in enumerate(steps):
            if isinstance(call, ModelCall) and call.source != "own":
                tokens = self.checkpoints.tokenise(call)
                room = call.request["max_tokens"]
                if self.context_tokens:
                    room = min(room, self.context_tokens - len(tokens.prompt_ids))
                ending = "length" if len(tokens.completion_ids) > room else call.finish_reason
                steps[position] = call.changed(sampled=tokens, finish_reason=ending)
        return replay.changed(steps=steps)


def _without(tasks: list[Task], traces: list[Trace]) -> list[Task]:
    done = {trace.task.id for trace in traces}
    return [task for task in tasks if task.id not in done]
