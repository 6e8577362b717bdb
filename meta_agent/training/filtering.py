"""Decides which rollouts may be trained on, and which of their model calls become rows."""

import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice, takewhile

from archive.episodes import SKIPPED, Episode, ModelCall, Sampled, Step, ToolCall
from archive.finish_reasons import is_cut_off
from archive.records import RowSource, Verifier
from archive.training_data import Admission, Refusal, Regime

Row = tuple[RowSource, Sampled]
Tokens = tuple[int, ...]  # a row's prompt and completion, by which repeats are recognised

_WRAPPING = " \t\r\n{}[]\"'`*."
_BOUNDARY = r"[,;|\n{}\[\]]"


def _gives_the_answer(reply: str, answer: str) -> bool:
    """Return whether the reply is the answer, a whole item of it, reasoning that concludes with
    it, or JSON that holds it."""
    reply, answer = (
        re.sub(r", +", ",", text.casefold()).strip(_WRAPPING) for text in (reply, answer)
    )
    if not reply or not answer:
        return False
    if re.search(rf"(?:^|{_BOUNDARY})\s*{re.escape(reply)}\s*(?:$|{_BOUNDARY})", answer):
        return True
    concludes = rf"(?:[:=\n]|\bis|\bare)[\s*`\"'{{\[]*{re.escape(answer)}$"
    return bool(re.search(concludes, reply)) or f'": "{answer}"' in f'{reply}"'


def _calls_with_effects(episode: Episode) -> Iterator[tuple[int, ModelCall, list[Step]]]:
    """Yield each model call, with its position and the steps up to the next call or request."""
    for position, step in enumerate(episode.steps):
        if isinstance(step, ModelCall):
            rest = islice(episode.steps, position + 1, None)
            effects = takewhile(lambda one: one.kind not in ("model", "turn"), rest)
            yield position, step, list(effects)


def _failed_calls(episode: Episode) -> set[int]:
    """Return the positions of the calls that were refused, cut off, or made a failing tool call.

    They get no row, but stay in the later calls' prompts, so the recovery is still learned.
    """
    return {
        position
        for position, call, effects in _calls_with_effects(episode)
        if call.error
        or is_cut_off(call.finish_reason)
        or any(step.kind == "tool" and _went_wrong(step) for step in effects)
    }


def _went_wrong(tool: ToolCall) -> bool:
    """Return whether the tool reported an error. A negative answer, such as False, is not one."""
    says_so = isinstance(tool.result, str) and tool.result.startswith(("Error:", "error:"))
    return tool.failed or says_so


def _was_acted_on(call: ModelCall, effects: list[Step], later: Iterable[ModelCall]) -> bool:
    """Return whether the call led to working tool calls, and stayed in a kept call's prompt."""
    tools = [step for step in effects if step.kind == "tool"]
    if not tools or any(map(_went_wrong, tools)):
        return False
    if not call.tool_calls and not all(tool.name in call.text for tool in tools):
        return False  # The harness checked a draft, and the model did not ask for the tool.
    return any(
        message.get("role") == "assistant" and (message.get("content") or "") == call.text
        for kept in later
        for message in kept.request["messages"]
    )


def targets(episode: Episode, scores_state: bool = False) -> dict[int, ModelCall]:
    """Return the model calls that the outcome rests on, by their positions in the episode.

    A reply that was thrown away or overruled is not one. Where state is scored, they are the
    replies that acted, or that ended the agent's answer to a request.
    """
    kept: dict[int, ModelCall] = {}
    failed = _failed_calls(episode)
    for position, call, effects in reversed(list(_calls_with_effects(episode))):
        if scores_state or episode.verifier == "server":
            acted = any(step.kind in ("tool", "memory") for step in effects)
            following = episode.steps[position + 1 + len(effects) :][:1]
            counts = acted or all(step.kind == "turn" for step in following)
        else:
            answers = not call.tool_calls and _gives_the_answer(call.text, episode.answer)
            counts = answers or _was_acted_on(call, effects, kept.values())
        if counts and position not in failed:
            kept[position] = call
    return dict(reversed(kept.items()))


@dataclass(frozen=True)
class RolloutFilter:
    trusted: Collection[Verifier]
    scores_state: bool

    def rows(self, episode: Episode) -> dict[Tokens, Row]:
        """Return a row for each of the episode's targets, with its tokens exactly as served."""
        rows = {}
        for position, call in targets(episode, self.scores_state).items():
            if tokens := call.sampled:
                source = RowSource(
                    episode=episode.id,
                    step=position,
                    environment=episode.environment,
                    verifier=episode.verifier,
                )
                rows[*tokens.prompt_ids, *tokens.completion_ids] = source, tokens
        return rows

    def flaw(self, episode: Episode) -> Refusal | None:
        """Return why the episode must not be trained on, whatever its score."""
        if episode.verifier not in self.trusted:
            return "untrusted_verifier"
        if episode.metric(SKIPPED):
            return "skipped_prerequisite"
        stopped_short = any(is_cut_off(call.finish_reason) for call in episode.model_calls)
        return "cut_off" if stopped_short or episode.outcome != "answered" else None

    def admit(
        self, episode: Episode, regime: Regime | None, seen: set[Tokens]
    ) -> tuple[Admission, dict[Tokens, Row]]:
        """Return the decision on an episode, and its rows. Admitted rows are added to `seen`."""
        rows, refused = self.rows(episode), self.flaw(episode)
        if not refused and rows.keys() <= seen:
            refused = "duplicate" if rows else "no_target"
        if not refused:
            seen.update(rows)
        admission = Admission(
            episode=episode.id,
            environment=episode.environment,
            verifier=episode.verifier,
            verified=episode.score == 1,
            refused=refused,
            masked=0 if refused else len(_failed_calls(episode)),
            regime=regime,
        )
        return admission, rows
