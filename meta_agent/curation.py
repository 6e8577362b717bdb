"""Decides which model calls of an episode are fit to train on."""

import re
from collections.abc import Iterable, Iterator
from itertools import islice, takewhile

from archive.episodes import Episode, ModelCall, Step, ToolCall
from archive.finish_reasons import is_cut_off

_WRAPPING = " \t\r\n{}[]\"'`*."
_BOUNDARY = r"[,;|\n{}\[\]]"


def _stands_in(reply: str, answer: str) -> bool:
    """Whether the reply is the answer, a whole part of it, reasoning that concludes with it, or
    JSON that holds it."""
    reply, answer = (
        re.sub(r", +", ",", text.casefold()).strip(_WRAPPING) for text in (reply, answer)
    )
    if not reply or not answer:
        return False
    if re.search(rf"(?:^|{_BOUNDARY})\s*{re.escape(reply)}\s*(?:$|{_BOUNDARY})", answer):
        return True
    concludes = rf"(?:[:=\n]|\bis|\bare)[\s*`\"'{{\[]*{re.escape(answer)}$"
    return bool(re.search(concludes, reply)) or f'": "{answer}"' in f'{reply}"'


def _sequels(episode: Episode) -> Iterator[tuple[int, ModelCall, list[Step]]]:
    """Each model call with its place, and what followed it before the next call or turn."""
    for at, step in enumerate(episode.steps):
        if isinstance(step, ModelCall):
            rest = islice(episode.steps, at + 1, None)
            yield at, step, list(takewhile(lambda one: one.kind not in ("model", "turn"), rest))


def error_turns(episode: Episode) -> set[int]:
    """They stay in the later calls' prompts, which are masked, so only the recovery is learned."""
    return {
        at
        for at, call, after in _sequels(episode)
        if call.error
        or is_cut_off(call.finish_reason)
        or any(step.kind == "tool" and step.failed for step in after)
    }


def _went_wrong(tool: ToolCall) -> bool:
    """Return whether the tool reported an error. A negative answer, such as False, is not one."""
    says_so = isinstance(tool.result, str) and tool.result.startswith(("Error:", "error:"))
    return tool.failed or says_so


def _acted_on(call: ModelCall, after: list[Step], later: Iterable[ModelCall]) -> bool:
    """Whether it led to tool calls that went through, and stayed in a kept call's context."""
    tools = [step for step in after if step.kind == "tool"]
    if not tools or any(map(_went_wrong, tools)):
        return False
    if not call.tool_calls and not all(tool.name in call.text for tool in tools):
        return False  # the harness checked a draft; the model did not ask for the tool
    return any(
        message.get("role") == "assistant" and (message.get("content") or "") == call.text
        for kept in later
        for message in kept.request["messages"]
    )


def targets(episode: Episode, scores_state: bool = False) -> dict[int, ModelCall]:
    """By their places, the calls that the outcome rests on. A reply that was thrown away or
    overruled is not one. Where state is scored, they are those that acted or ended a turn."""
    kept: dict[int, ModelCall] = {}
    errors, steps = error_turns(episode), episode.steps
    for at, call, after in reversed(list(_sequels(episode))):
        if scores_state or episode.verifier == "server":
            acted = any(step.kind in ("tool", "memory") for step in after)
            counts = acted or all(step.kind == "turn" for step in steps[at + 1 + len(after) :][:1])
        else:
            answers = not call.tool_calls and _stands_in(call.text, episode.answer)
            counts = answers or _acted_on(call, after, kept.values())
        if counts and at not in errors:
            kept[at] = call
    return dict(reversed(kept.items()))
