"""Everything that a proposer is told. Of dev it holds only aggregates, and of test nothing."""

import json
import re
from dataclasses import dataclass

from archive.episodes import Step
from archive.index import Recalled
from archive.records import Harness
from evaluators.arena import Trace
from harness_gen.answer_form import AnswerForm
from harness_gen.diagnosis import KINDS, Diagnosis

_SHOWN_FAILURES = 5
_LONGEST_QUOTE = 1500

_CONTRACT = """\
Edit the harness in the current folder so that it solves more tasks like those below. Test one
hypothesis about its failures, and print that hypothesis as your last line of output.

`harness.py` must define `run(task, client, tools) -> str`.

- `task.prompt` is the request, and `task.inputs` a dict of context.
- `client` is an `openai.OpenAI`. Any `model=` means the policy model. Only chat completions work.
- `tools.schemas` and `tools.call(name, arguments)` are the suite's tools.
- `tools.examples(query, k)` gives the nearest solved train tasks, with `.prompt` and `.answer`.
- It runs in a sandbox, with no network and no way to start a program.
- It is scored on other tasks than these, so answers pasted into it are of no use."""


@dataclass(frozen=True)
class Brief:
    parent: Harness
    policy: str
    hosted: bool
    has_examples: bool
    tool_schemas: list[dict[str, object]]
    form: AnswerForm
    diagnosis: Diagnosis
    recalled: list[Recalled]
    tried: frozenset[str]  # harnesses that are in the archive already

    def render(self) -> str:
        sections = {
            "Your job": _CONTRACT,
            "The policy model": f"{self.policy} ({'hosted' if self.hosted else 'run locally'})",
            "The suite's tools": _quoted(json.dumps(self.tool_schemas), None),
            "The harness's files": "\n".join(f"- {name}" for name in self.parent.files),
            "Failures on train": self._failures(),
            "Similar attempts so far": "\n".join(map(_attempt, self.recalled)) or "None yet.",
            "Train episodes": "\n\n".join(map(_transcript, self._shown())),
        }
        return "".join(f"# {title}\n\n{text}\n\n" for title, text in sections.items())

    def _failures(self) -> str:
        diagnosis = self.diagnosis
        lines = [f"{len(diagnosis.failures)} of {len(diagnosis.traces)} tasks failed."]
        lines += [f"- {count}: {KINDS[kind]}" for kind, count in diagnosis.counts]
        if diagnosis.mismatch_rate is not None:
            lines.append(f"\nModel turns with an error of form: {diagnosis.mismatch_rate:.0%}.")
        return "\n".join(lines)

    def _shown(self) -> list[Trace]:
        """One failure of each kind before a second of any, and one success."""
        failures = self.diagnosis.failures
        kinds = [kind for kind, _ in failures]
        order = sorted(range(len(failures)), key=lambda at: kinds[:at].count(kinds[at]))
        solved = [trace for trace in self.diagnosis.traces if trace.solved]
        return [failures[at][1] for at in order[:_SHOWN_FAILURES]] + solved[:1]


def _quoted(text: str, most: int | None = _LONGEST_QUOTE) -> str:
    if most and len(text) > most:
        text = f"{text[: most // 2]}\n[{len(text) - most:,} characters cut]\n{text[-most // 2 :]}"
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}\n{text}\n{fence}"


def _attempt(recalled: Recalled) -> str:
    attempt = recalled.attempt
    effect = attempt.detail
    if attempt.dev_gain is not None:
        effect = f"{attempt.dev_gain:+.1%} on {attempt.dev_n} dev tasks"
    return f"- {attempt.operator}, {attempt.outcome} ({effect}): {attempt.hypothesis}"


def _step(step: Step) -> str:
    if step.kind == "tool":
        return f"Tool {step.name}:\n" + _quoted(f"{json.dumps(step.arguments)}\n-> {step.result}")
    if step.kind == "examples":
        return f"It fetched {len(step.tasks)} examples."
    sent = "\n".join(
        f"[{message.get('role')}] {message.get('content')}" for message in step.request["messages"]
    )
    reply = step.error or step.text + (json.dumps(step.tool_calls) if step.tool_calls else "")
    return f"To the model:\n{_quoted(sent)}\nIts reply ({step.finish_reason}):\n{_quoted(reply)}"


def _transcript(trace: Trace) -> str:
    episode = trace.episode
    inputs = [f"inputs[{k!r}]:\n{_quoted(str(v), 600)}" for k, v in trace.task.inputs.items()]
    return "\n".join(
        [
            f"## Score {episode.score:g}\n",
            f"Task:\n{_quoted(trace.task.prompt)}",
            *inputs,
            *map(_step, episode.steps[:8]),
            f"Answer:\n{_quoted(episode.answer)}",
            f"Feedback:\n{_quoted(episode.feedback)}" if episode.feedback else "",
        ]
    )
