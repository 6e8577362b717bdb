"""Decides which model calls of a solved episode are fit to train on."""

import re

from archive.episodes import Episode, ModelCall, Sampled, ToolCall
from evaluators.arena import Trace
from harness_gen.edits.check_with_tool import rejects

_WRAPPING = " \t\r\n{}[]\"'`*."
_BOUNDARY = r"[,;|\n{}\[\]]"


def _stands_in(reply: str, answer: str) -> bool:
    """Whether the reply is the answer, a whole part of it, or reasoning that ends with it."""
    reply, answer = (re.sub(r", +", ",", text).strip(_WRAPPING) for text in (reply, answer))
    if not reply or not answer:
        return False
    if re.search(rf"(?:^|{_BOUNDARY})\s*{re.escape(reply)}\s*(?:$|{_BOUNDARY})", answer):
        return True
    # After a comma it is the end of a list, the rest of which the harness threw away.
    return reply.endswith(answer) and bool(re.fullmatch(r"[^\w,;|.-]", reply[-len(answer) - 1]))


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


def training_rows(traces: list[Trace]) -> dict[str, list[Sampled]]:
    """By episode: one row for each distinct kept call of a verified train episode."""
    rows: dict[str, list[Sampled]] = {}
    seen = set()
    for episode in (trace.episode for trace in traces if trace.solved):
        for call in kept_calls(episode):
            if call.sampled and (key := call.sampled.model_dump_json()) not in seen:
                seen.add(key)
                rows.setdefault(episode.id, []).append(call.sampled)
    return rows
