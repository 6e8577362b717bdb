"""Turns an episode into a transcript: what each call added, in order, and how it was scored."""

import json
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from archive.episodes import (
    Blocked,
    Episode,
    ExamplesCall,
    HostCall,
    MemoryCall,
    ModelCall,
    NextTurn,
    PinnedCall,
    ToolCall,
)
from archive.finish_reasons import how_cut_off, is_cut_off
from coevo.inspection.reader import Reader
from evaluators.episodes.blocked import what_happened

_NO_SCORE_CAUSES = {
    "outage": "an outage",
    "reset_failed": "a failed reset",
    "suite_error": "a suite error",
}


class Entry(NamedTuple):
    """An entry is one block of a transcript. A "call" is the heading of those that follow it."""

    kind: Literal["call", "sent", "reasoning", "reply", "tool", "examples", "error"]
    title: str
    text: str = ""


def as_text(value: Any) -> str:
    """Return a string as it is, and any other value as JSON."""
    if isinstance(value, str):
        return value
    short = json.dumps(value, ensure_ascii=False)
    return short if len(short) < 100 else json.dumps(value, ensure_ascii=False, indent=2)


def _invocations(calls: list[dict[str, Any]] | None) -> list[str]:
    functions = [call.get("function") or {} for call in calls or []]
    return [
        f"{function.get('name')}({as_text(function.get('arguments', ''))})"
        for function in functions
    ]


def _role_and_text(message: dict[str, Any]) -> tuple[str, str]:
    content = message.get("content") or ""
    if isinstance(content, list):
        content = "\n".join(part.get("text", "") for part in content)
    parts = [content, *_invocations(message.get("tool_calls"))]
    return str(message.get("role")), "\n".join(filter(None, parts))


def _reply(call: ModelCall) -> tuple[str, str]:
    return _role_and_text(
        {"role": "assistant", "content": call.text, "tool_calls": call.tool_calls}
    )


def call_entries(call: ModelCall, title: str, earlier: ModelCall | None = None) -> Iterator[Entry]:
    """Yield a model call's entries, without the messages that it repeats from the earlier call."""
    sent = [_role_and_text(message) for message in call.request.get("messages", [])]
    repeated = 0
    if earlier:
        before = [*map(_role_and_text, earlier.request.get("messages", [])), _reply(earlier)]
        while repeated < min(len(before), len(sent)) and before[repeated] == sent[repeated]:
            repeated += 1
    facts = [f"{call.prompt_tokens:,} tokens in, {call.completion_tokens:,} out"]
    if temperature := call.request.get("temperature"):
        facts.append(f"temperature {temperature}")
    if call.request.get("structured_outputs"):
        facts.append("constrained decoding")
    if repeated:
        facts.append(f"{repeated} earlier {'message' if repeated == 1 else 'messages'} not shown")
    yield Entry("call", title, "; ".join(facts))
    yield from (Entry("sent", role, text) for role, text in sent[repeated:])
    if call.reasoning:
        yield Entry("reasoning", "reasoning", call.reasoning)
    if call.error:
        yield Entry("error", "refused", call.error)
    elif is_cut_off(call.finish_reason):
        yield Entry("reply", f"model, cut off {how_cut_off(call.finish_reason)}", _reply(call)[1])
    else:
        yield Entry("reply", "model", _reply(call)[1])


def _tool(call: ToolCall) -> Entry:
    title = f"tool {call.name}, which failed" if call.failed else f"tool {call.name}"
    text = f"{as_text(call.arguments)}\n→ {as_text(call.result)}"
    return Entry("error" if call.failed else "tool", title, text)


def _examples(run: Reader, call: ExamplesCall) -> Entry:
    tasks = [run.log.find_task(key) for key in call.tasks]
    prompts = [task.prompt for task in tasks if task]
    return Entry("examples", f"looked up {len(call.tasks)} examples", "\n".join(prompts))


def _memory(call: MemoryCall) -> Entry:
    written = f"{call.key}: {call.value}\nfrom {call.source}, for the {call.scope}"
    return Entry("tool", f"memory, {call.action}", written if call.action == "write" else call.key)


def _host(call: HostCall) -> Entry:
    sent = "\n".join(filter(None, [call.url, call.sent]))
    title = f"HTTP {call.method}, " + (f"status {call.status}" if call.status else "no response")
    return Entry("tool" if call.status else "error", title, f"{sent}\n→ {call.received}")


def _pinned(step: PinnedCall) -> Iterator[Entry]:
    what = "Embeddings from" if step.embeds else "Call to"
    entries = call_entries(step.call, f"{what} the pinned model {step.model}")
    return (entry for entry in entries if not (step.embeds and entry.kind == "reply"))


def entries(run: Reader, episode: Episode) -> list[Entry]:
    """Return the transcript of an episode, followed by its judge's calls if it had a judge."""
    transcript: list[Entry] = []
    calls: list[ModelCall] = []
    for step in episode.steps:
        if isinstance(step, ModelCall):
            earlier = calls[-1] if calls else None
            title = f"Model call {len(calls) + 1}"
            if step.source != "own":
                title += f", answered by the {step.source}"
            transcript += call_entries(step, title, earlier)
            calls.append(step)
        elif isinstance(step, PinnedCall):
            transcript += _pinned(step)
        elif isinstance(step, HostCall):
            transcript.append(_host(step))
        elif isinstance(step, Blocked):
            transcript.append(Entry("error", "blocked", what_happened(step)))
        elif isinstance(step, NextTurn):
            transcript.append(Entry("call", "Next turn", step.prompt))
        elif isinstance(step, MemoryCall):
            transcript.append(_memory(step))
        else:
            transcript.append(_tool(step) if isinstance(step, ToolCall) else _examples(run, step))
    if episode.judgement:
        for call in episode.judgement.calls:
            transcript += call_entries(call, f"The {episode.verifier}, {episode.judgement.model}")
    return transcript


def decision(episode: Episode) -> str:
    """Say in a few words how an episode was scored, such as "solved"."""
    if episode.score is None:
        return f"no score, after {_NO_SCORE_CAUSES[episode.outcome]}"
    if episode.outcome != "answered":
        return f"{episode.outcome.replace('_', ' ')}, which scores 0"
    text = {0.0: "failed", 1.0: "solved"}.get(episode.score, f"scored {episode.score:.2f}")
    if episode.temperature is not None:
        text += ", as an extra sample"
    if episode.replayed:
        text += ", as a replay with given replies"
    if episode.judgement:
        text += ", model-judged"
    return text


def metric_values(episode: Episode) -> dict[str, float]:
    """Return the value of each of the suite's metrics that applies to the episode."""
    return {name: part / whole for name, (part, whole) in episode.metrics.items() if whole}
