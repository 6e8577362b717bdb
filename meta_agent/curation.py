"""Decides which model calls of a solved episode are fit to train on."""

import math
import re

from archive.episodes import Episode, ModelCall, Sampled, ToolCall
from evaluators.arena import Trace
from harness_gen.edits.check_with_tool import rejects

_ALWAYS_KEPT = 24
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


def _tools_after(episode: Episode, call: ModelCall) -> list[ToolCall]:
    start = next(at for at, step in enumerate(episode.steps) if step is call) + 1
    tools = []
    for step in episode.steps[start:]:
        if step.kind == "model":
            break
        if step.kind == "tool":
            tools.append(step)
    return tools


def _acted_on(episode: Episode, call: ModelCall, later: list[ModelCall]) -> bool:
    """Whether it led to tool calls that went through, and stayed in a kept call's context."""
    tools = _tools_after(episode, call)
    if not tools or any(tool.error or rejects(tool.result) for tool in tools):
        return False
    if not call.tool_calls and not all(tool.name in call.text for tool in tools):
        return False  # the harness checked a draft; the model did not ask for the tool
    return any(
        message.get("role") == "assistant" and (message.get("content") or "") == call.text
        for kept in later
        for message in kept.request["messages"]
    )


def kept_calls(episode: Episode) -> list[ModelCall]:
    """The calls that the answer rests on. A reply that was thrown away or overruled is not one."""
    kept: list[ModelCall] = []
    for call in reversed(episode.model_calls):
        if call.error or call.finish_reason == "length":
            continue
        answers = not call.tool_calls and _stands_in(call.text, episode.answer)
        if answers or _acted_on(episode, call, kept):
            kept.insert(0, call)
    return kept


def training_rows(traces: list[Trace], share: float = 1.0) -> list[tuple[str, Sampled]]:
    """The distinct kept calls of verified train episodes, each with its episode's id.

    Only the share that the model was least sure of is returned: a reply that it would give
    anyway costs as much to train on as any other, and teaches it next to nothing.
    """
    rows: dict[tuple[int, ...], tuple[str, Sampled]] = {}
    for episode in (trace.episode for trace in traces if trace.solved):
        for call in kept_calls(episode):
            if row := call.sampled:
                rows.setdefault((*row.prompt_ids, *row.completion_ids), (episode.id, row))
    ranked = sorted(rows.values(), key=lambda found: found[1].logprob)
    return ranked[: max(math.ceil(share * len(ranked)), _ALWAYS_KEPT)]
