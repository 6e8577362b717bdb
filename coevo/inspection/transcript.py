"""An episode as it is read: what each call added, in order, and then the scorer's decision."""

import json
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from archive.episodes import Episode, ExamplesCall, MemoryCall, ModelCall, NextTurn, ToolCall
from archive.finish_reasons import how_cut_off, is_cut_off
from coevo.inspection.reader import Reader

_MISHAPS = {"outage": "an outage", "reset_failed": "a failed reset", "suite_error": "a suite error"}


class Entry(NamedTuple):
    kind: Literal["call", "sent", "reasoning", "reply", "tool", "examples", "error"]
    title: str
    text: str = ""


def as_text(value: Any) -> str:
    if isinstance(value, str):
        return value
    short = json.dumps(value, ensure_ascii=False)
    return short if len(short) < 100 else json.dumps(value, ensure_ascii=False, indent=2)


def _invocations(calls: list[dict[str, Any]] | None) -> list[str]:
    functions = [call.get("function") or {} for call in calls or []]
    return [f"{one.get('name')}({as_text(one.get('arguments', ''))})" for one in functions]


def _said(message: dict[str, Any]) -> tuple[str, str]:
    content = message.get("content") or ""
    if isinstance(content, list):
        content = "\n".join(part.get("text", "") for part in content)
    parts = [content, *_invocations(message.get("tool_calls"))]
    return str(message.get("role")), "\n".join(filter(None, parts))


def _reply(call: ModelCall) -> tuple[str, str]:
    return _said({"role": "assistant", "content": call.text, "tool_calls": call.tool_calls})


def call_entries(call: ModelCall, title: str, earlier: ModelCall | None = None) -> Iterator[Entry]:
    sent, known = [_said(message) for message in call.request.get("messages", [])], 0
    if earlier:
        before = [*map(_said, earlier.request.get("messages", [])), _reply(earlier)]
        while known < min(len(before), len(sent)) and before[known] == sent[known]:
            known += 1
    facts = [f"{call.prompt_tokens:,} tokens in, {call.completion_tokens:,} out"]
    if temperature := call.request.get("temperature"):
        facts.append(f"temperature {temperature}")
    facts += ["constrained"] * bool(call.request.get("structured_outputs"))
    facts += [f"after the same {known} message{'s' * (known > 1)} as before"] * bool(known)
    yield Entry("call", title, "; ".join(facts))
    yield from (Entry("sent", role, text) for role, text in sent[known:])
    if call.reasoning:
        yield Entry("reasoning", "reasoning", call.reasoning)
    if call.error:
        yield Entry("error", "refused", call.error)
    else:
        cut = (
            f", cut off {how_cut_off(call.finish_reason)}" if is_cut_off(call.finish_reason) else ""
        )
        yield Entry("reply", f"model{cut}", _reply(call)[1])


def _tool(call: ToolCall) -> Entry:
    title = f"tool {call.name}" + ", which failed" * call.failed
    text = f"{as_text(call.arguments)}\n→ {as_text(call.result)}"
    return Entry("error" if call.failed else "tool", title, text)


def _examples(run: Reader, call: ExamplesCall) -> Entry:
    prompts = [task.prompt for key in call.tasks if (task := run.log.find_task(key))]
    return Entry("examples", f"looked up {len(call.tasks)} examples", "\n".join(prompts))


def _memory(call: MemoryCall) -> Entry:
    written = f"{call.key}: {call.value}\nfrom {call.source}, for the {call.scope}"
    return Entry("tool", f"memory, {call.action}", written if call.action == "write" else call.key)


def entries(run: Reader, episode: Episode) -> list[Entry]:
    found: list[Entry] = []
    calls: list[ModelCall] = []
    for step in episode.steps:
        if isinstance(step, ModelCall):
            found += call_entries(
                step, f"Model call {len(calls) + 1}", calls[-1] if calls else None
            )
            calls.append(step)
        elif isinstance(step, NextTurn):
            found.append(Entry("call", "Next turn", step.prompt))
        elif isinstance(step, MemoryCall):
            found.append(_memory(step))
        else:
            found.append(_tool(step) if isinstance(step, ToolCall) else _examples(run, step))
    if episode.judgement:
        for call in episode.judgement.calls:
            found += call_entries(call, f"The {episode.verifier}, {episode.judgement.model}")
    return found


def decision(episode: Episode) -> str:
    if episode.score is None:
        return f"no score, after {_MISHAPS[episode.outcome]}"
    if episode.outcome != "answered":
        return f"{episode.outcome.replace('_', ' ')}, which scores 0"
    word = {0.0: "failed", 1.0: "solved"}.get(episode.score, f"scored {episode.score:.2f}")
    extra = ", as an extra sample" * (episode.temperature is not None)
    return word + extra + ", model-judged" * bool(episode.judgement)


def metric_values(episode: Episode) -> dict[str, float]:
    return {name: above / below for name, (above, below) in episode.metrics.items() if below}
