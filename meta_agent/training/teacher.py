"""Has a stronger model correct the turn at which a rollout went wrong.

The policy plays the rest of the episode itself, so it is trained in states that it really reaches.
The correction is kept only if the episode then succeeds.
"""

import logging
from dataclasses import dataclass, field

from archive.call_cache import caching_calls
from archive.concurrency import as_finished
from archive.episodes import Episode, ModelCall
from archive.finish_reasons import is_cut_off
from archive.records import Pairing
from archive.search_lock import waiting
from evaluators.arena import Arena, Trace
from evaluators.episodes.script import Reply, Script
from evaluators.thinking import after_thinking
from meta_agent.training.credit import failed_calls
from model_ops.gateway.gateway import Gateway, Outage
from model_ops.jobs import ChatRequest, RequestRefused

logger = logging.getLogger(__name__)

_MOST_TRIES = 3  # for one task
_AT_ONCE = 8


def _failed_turns(episode: Episode) -> list[int]:
    """Return the numbers of the model calls that show an error."""
    failed = failed_calls(episode)
    positions = [at for at, step in enumerate(episode.steps) if isinstance(step, ModelCall)]
    return [number for number, position in enumerate(positions) if position in failed]


@dataclass
class _Case:
    trace: Trace  # the rollout, with the corrections that have helped so far
    tried: set[int] = field(default_factory=set)

    def suspect(self) -> int | None:
        """Return the turn to correct: the first with an error, or else the latest."""
        latest_first = reversed(range(len(self.trace.episode.model_calls)))
        turns = [*_failed_turns(self.trace.episode)[:1], *latest_first]
        return next((turn for turn in turns if turn not in self.tried), None)


@dataclass(frozen=True)
class Teacher:
    model: str
    gateway: Gateway
    max_tokens: int

    def correct(self, arena: Arena, pairing: Pairing, failures: list[Trace]) -> list[Trace]:
        """Return a successful replay of each rollout that the teacher can put right."""
        cases, successes = [_Case(trace) for trace in failures], []
        for _ in range(_MOST_TRIES):
            turns = [(case, turn) for case in cases if (turn := case.suspect()) is not None]
            with waiting():
                scripts = dict(as_finished(self._script, list(enumerate(turns)), _AT_ONCE))
            given = [(*turns[n], script) for n, script in sorted(scripts.items()) if script]
            replays = arena.replay(pairing, [(case.trace.task, s) for case, _, s in given])
            cases = []
            for (case, turn, _), replay in zip(given, replays, strict=True):
                if replay.solved:
                    successes.append(replay)
                    continue
                cases.append(case)
                case.tried.add(turn)
                before, after = (_failed_turns(one.episode) for one in (case.trace, replay))
                if turn in before and turn not in after:
                    case.trace = replay
        return successes

    def _script(self, numbered: tuple[int, tuple[_Case, int]]) -> tuple[int, Script | None]:
        number, (case, turn) = numbered
        calls = case.trace.episode.model_calls
        if calls[turn].error:
            return number, None  # The policy refused this request, so it cannot be trained on.
        request = ChatRequest.model_validate(calls[turn].request)
        try:
            # The replies stay in the cache, so a later round gets the same correction for free.
            with caching_calls("teacher"):
                call = self.gateway.complete(
                    self.model, request.changed(max_tokens=self.max_tokens, seed=None)
                )
        except (Outage, RequestRefused):
            logger.info("The teacher gave no reply for episode %s.", case.trace.episode.id)
            return number, None
        if is_cut_off(call.finish_reason):
            return number, None
        correction = Reply.of(call).changed(text=after_thinking(call.text), source="teacher")
        return number, Script.for_calls(calls, [*map(Reply.of, calls[:turn]), correction])
