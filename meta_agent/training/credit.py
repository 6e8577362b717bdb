"""Finds the model calls that an episode's outcome rests on. Only those are trained on.

The transcript settles most calls: the reply is the answer, or it made tool calls that worked. For
the others, the episode is played again with that reply changed, to see what the harness does with
it. That covers any harness: one that evaluates the reply, maps it to a label, or works in stages.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import islice, takewhile

from archive.episodes import Episode, ModelCall, Step, ToolCall
from archive.finish_reasons import is_cut_off
from evaluators.episodes.script import Reply, Script
from harness_gen.templates.edits.check_with_tool import rejects

WhatIf = Callable[[Episode, Script], Episode]

_WRAPPING = " \t\r\n{}[]\"'`*."
_BOUNDARY = r"[,;|\n{}\[\]]"
_REVISION = 0.6  # A later reply that is this similar to an earlier one is a revision of it.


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


def failed_calls(episode: Episode) -> set[int]:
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


def _asked_for_tools(call: ModelCall, tools: list[ToolCall]) -> bool:
    """Return whether the model asked for the tools. If not, the harness called them itself."""
    return bool(call.tool_calls) or all(tool.name in call.text for tool in tools)


def _was_acted_on(call: ModelCall, tools: list[ToolCall], later: Iterable[ModelCall]) -> bool:
    """Return whether the call led to tool calls, and stayed in a kept call's prompt."""
    if not tools or not _asked_for_tools(call, tools):
        return False
    return any(
        message.get("role") == "assistant" and (message.get("content") or "") == call.text
        for kept in later
        for message in kept.request["messages"]
    )


@dataclass(frozen=True)
class Counterfactuals:
    """Tests whether an outcome rests on a reply, by replaying the episode with other replies."""

    what_if: WhatIf
    others: Sequence[Episode]  # episodes on other tasks, which show what else the model might say

    def rests_on(self, episode: Episode, call: ModelCall, later: list[ModelCall]) -> bool:
        """`later` holds the calls after this one that the outcome is known to rest on."""
        calls = episode.model_calls
        samples = [n for n, one in enumerate(calls) if _prompt(one) == _prompt(call)]

        def answering(reply: Reply) -> Episode:
            replies = [reply if n in samples else Reply.of(one) for n, one in enumerate(calls)]
            return self.what_if(episode, Script.for_calls(calls, replies, reply))

        # Of several samples for one prompt, keep those that give the same answer on their own.
        disagree = any(_content(calls[n]) != _content(call) for n in samples)
        if disagree and not _ends_alike(answering(Reply.of(call)), episode):
            return False
        for following in [one for one in later if _prompt(one) != _prompt(call)][:1]:
            if self._is_a_draft(call, following):
                return False
            # If the later reply would have done here, this one was rejected and asked for again.
            at_once = answering(Reply.of(following))
            if len(at_once.model_calls) < len(calls) and _ends_alike(at_once, episode):
                return False
        for other_reply in self._alternatives(episode, samples[0]):
            changed = answering(other_reply)
            prompts = [_prompt(one) for one in changed.model_calls]
            feeds_a_later_call = any(_prompt(one) not in prompts for one in later)
            if feeds_a_later_call or not _ends_alike(changed, episode):
                return True
        return False

    def _is_a_draft(self, call: ModelCall, following: ModelCall) -> bool:
        """Return whether the reply was a try at the answer, which the following one changed."""
        draft, final = call.text.strip(), following.text.strip()
        is_an_answer = any(draft == other.answer for other in self.others)
        return is_an_answer or SequenceMatcher(None, draft, final).ratio() >= _REVISION

    def _alternatives(self, episode: Episode, number: int) -> Iterator[Reply]:
        """Yield an empty reply, and one that led to another answer.

        The empty one is not enough, because the answer may be the harness's default.
        """
        yield Reply()
        unlike = (other.model_calls for other in self.others if other.answer != episode.answer)
        yield from islice((Reply.of(calls[number]) for calls in unlike if len(calls) > number), 1)


def _prompt(call: ModelCall) -> object:
    return call.request["messages"]


def _content(call: ModelCall) -> object:
    return call.text, [one["function"] for one in call.tool_calls]


def _ends_alike(first: Episode, second: Episode) -> bool:
    return (first.outcome, first.answer) == (second.outcome, second.answer)


def targets(
    episode: Episode, scores_state: bool = False, counterfactuals: Counterfactuals | None = None
) -> dict[int, ModelCall]:
    """Return the model calls that the outcome rests on, by their positions in the episode.

    A reply that was thrown away or overruled is not one. Where state is scored, they are the
    replies that acted, or that ended the agent's answer to a request. In a replay, they are the
    replies that the reference or the teacher gave.
    """
    kept: dict[int, ModelCall] = {}
    failed = failed_calls(episode)
    for position, call, effects in reversed(list(_calls_with_effects(episode))):
        tools, later = [step for step in effects if step.kind == "tool"], [*kept.values()][::-1]
        if position in failed:
            continue
        if episode.replayed:
            counts = call.source != "own" and bool(call.text or call.tool_calls)
        elif scores_state or episode.verifier == "server":
            acted = any(step.kind in ("tool", "memory") for step in effects)
            following = episode.steps[position + 1 + len(effects) :][:1]
            counts = acted or all(step.kind == "turn" for step in following)
        else:
            answers = not call.tool_calls and _gives_the_answer(call.text, episode.answer)
            counts = answers or _was_acted_on(call, tools, later)
            overruled = not _asked_for_tools(call, tools) and any(rejects(t.result) for t in tools)
            if counterfactuals and not counts and not overruled:
                counts = counterfactuals.rests_on(episode, call, later)
        if counts:
            kept[position] = call
    return dict(reversed(kept.items()))
