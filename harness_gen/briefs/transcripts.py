"""Writes train episodes out for a proposer to read."""

import json
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

from archive.episodes import ModelCall, Step
from archive.finish_reasons import how_cut_off, is_cut_off
from evaluators.arena import Trace
from evaluators.episodes.blocked import what_happened
from harness_gen.briefs.quoting import excerpt, quoted, shortened

_WORTH_SAVING = 120  # characters; a shorter repeated text is written out again


def _json(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _role_and_text(message: dict[str, Any]) -> tuple[str, str]:
    text = _json(message.get("content") or "") + _json(message.get("tool_calls") or "")
    return str(message.get("role")), text


@dataclass
class Transcriber:
    """Writes episodes as text. Scaffolding that recurs is written out only the first time.

    That is any long run of lines or of messages that came earlier, such as an instruction.
    """

    longest: int  # the most characters to show of one text
    most_steps: int
    _seen: set[str] = field(default_factory=set)  # lines
    _sent: set[tuple[str, str]] = field(default_factory=set)  # whole messages

    def _once(self, text: str, most: int) -> str:
        parts = []
        for was_seen, group in groupby(text.split("\n"), key=self._seen.__contains__):
            run = "\n".join(group)
            is_left_out = was_seen and len(run) > _WORTH_SAVING
            parts.append(f"{' '.join(run[:50].split())} [... as above]" if is_left_out else run)
        self._seen.update(text.split("\n"))
        return shortened("\n".join(parts), most)

    def _messages(self, messages: list[dict[str, Any]]) -> list[str]:
        """Return a line for each message, or for each run of messages that were shown before."""
        lines = []
        for was_seen, group in groupby(map(_role_and_text, messages), key=self._sent.__contains__):
            run = list(group)
            if was_seen and len(run) > 1 and sum(len(text) for _, text in run) > _WORTH_SAVING:
                lines.append(f"[{len(run)} messages, as above]")
            else:
                lines += [f"[{role}] {self._once(text, self.longest)}" for role, text in run]
        self._sent.update(map(_role_and_text, messages))
        return lines

    def _model_call(self, call: ModelCall, model: str = "the model") -> str:
        sent = self._messages(call.request["messages"])
        settings = {k: v for k, v in call.request.items() if k not in ("messages", "seed")}
        sent.append(f"(settings: {self._once(_json(settings), self.longest // 8)})")
        request = f"To {model}:\n" + quoted("\n".join(sent), 2 * self.longest)
        if call.error:
            return f"{request}\nIt was refused:\n{quoted(call.error, self.longest)}"
        reason = call.finish_reason
        cut = f", cut off {how_cut_off(reason)}" if is_cut_off(reason) else ""
        reply = quoted(call.text + _json(call.tool_calls or ""), self.longest)
        return f"{request}\nIts reply{cut}:\n{reply}"

    def _step(self, step: Step) -> str:
        if step.kind == "examples":
            return f"It fetched {len(step.tasks)} examples."
        if step.kind == "memory":
            entry = f"{step.key}: {step.value}" if step.value else step.key
            heading = f"Memory, {step.action}"
            return f"{heading}:\n{quoted(entry, self.longest // 4)}" if entry else heading
        if step.kind == "turn":
            return f"A new turn, with task.prompt:\n{quoted(step.prompt, self.longest)}"
        if step.kind == "tool":
            call = f"{step.name}({_json(step.arguments)})\n-> {_json(step.result)}"
            return f"Tool call:\n{quoted(self._once(call, self.longest // 2))}"
        if step.kind == "host":
            call = f"{step.method} {step.url} {step.sent}\n-> {step.status} {step.received}"
            return f"HTTP request:\n{quoted(self._once(call, self.longest // 2))}"
        if step.kind == "blocked":
            return f"Blocked:\n{quoted(what_happened(step), self.longest // 4)}"
        if step.kind == "pinned":
            if step.embeds:
                return f"It asked {step.model} for embeddings."
            return self._model_call(step.call, f"the pinned model {step.model}")
        return self._model_call(step)

    def _steps(self, steps: list[Step]) -> list[str]:
        if len(steps) <= self.most_steps:
            return [self._step(step) for step in steps]
        half = self.most_steps // 2
        gap = f"({len(steps) - 2 * half} steps are left out here.)"
        return [*map(self._step, steps[:half]), gap, *map(self._step, steps[-half:])]

    def write(self, title: str, trace: Trace) -> str:
        task, episode = trace.task, trace.episode
        lines = [f"## {title}\n", f"task.prompt:\n{quoted(task.prompt, self.longest)}"]
        for name, value in task.inputs.items():
            # One long excerpt shows what an input is like, so later ones are kept short.
            most = self.longest // (10 if f"inputs {name}" in self._seen else 2)
            self._seen.add(f"inputs {name}")
            kind, text = (
                type(value).__name__,
                excerpt(_json(value), f"{task.prompt} {task.answer}", most),
            )
            lines.append(f"task.inputs[{name!r}], a {kind}:\n{quoted(text)}")
        lines += self._steps(episode.steps)
        if episode.outcome == "answered":
            lines.append(f"The harness returned:\n{quoted(episode.answer, self.longest)}")
        lines.append(f"Score: {episode.score:g}")
        if episode.feedback:
            lines.append(f"Feedback:\n{quoted(episode.feedback, self.longest)}")
        if not trace.solved and task.answer not in episode.feedback:
            lines.append(f"The reference answer:\n{quoted(task.answer, self.longest)}")
        if not trace.solved and task.solution:
            calls = "\n".join(f"{a.name}({_json(a.arguments)})" for a in task.solution)
            lines.append(f"Calls that solve it:\n{quoted(calls, self.longest)}")
        return "\n".join(lines)
