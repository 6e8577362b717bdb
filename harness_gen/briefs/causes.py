"""Attributes each train failure to the harness, the model or the data."""

from collections import defaultdict
from collections.abc import Sequence
from enum import Enum

from archive.episodes import Task
from archive.records import Harness, Pairing
from evaluators.arena import Arena, Trace
from evaluators.scoring.text import words
from harness_gen.briefs.diagnosis import Diagnosis

_MECHANICAL = ("crashed", "refused", "cut_off", "buried", "malformed")
_ENOUGH_TRIES = 3  # other harnesses that must fail a task before the model or data is blamed


class Cause(Enum):
    """Names the party that seems to be at fault, and the evidence for that."""

    REJECTED_REFERENCE = "data", "the scorer rejects the reference answer itself"
    CONFLICTING = "data", "the same task occurs in train with another answer"
    DOUBTFUL = "data", "every harness so far fails it, and this one made no model call"
    SOLVED_ELSEWHERE = "harness", "another harness solves it with the same model"
    OVERRULED = "harness", "the model gave the right answer, and the harness did not return it"
    MECHANICAL = "harness", "the answer's format or a limit is at fault"
    IGNORED = "model", "an example in the prompt showed the right answer"
    NEVER_SOLVED = "model", f"{_ENOUGH_TRIES} or more other harnesses fail it too"
    UNUSED = "harness", "the harness made no use of the task's inputs or tools"
    UNKNOWN = "unclear", "there is no evidence of the cause yet"

    @property
    def party(self) -> str:
        return self.value[0]

    @property
    def evidence(self) -> str:
        return self.value[1]


def _leaves_context_unused(trace: Trace, harness: Harness, has_tools: bool) -> bool:
    used_tools = any(step.kind == "tool" for step in trace.episode.steps)
    reads_inputs = any("inputs" in text for text in harness.files.values())
    return bool(has_tools or trace.task.inputs) and not used_tools and not reads_inputs


def _messages(trace: Trace) -> list[dict[str, object]]:
    return [message for call in trace.episode.model_calls for message in call.request["messages"]]


def _cause(kind: str, trace: Trace, harness: Harness, others: list[bool], arena: Arena) -> Cause:
    right = words(trace.task.answer)
    if any(others):
        return Cause.SOLVED_ELSEWHERE
    if kind in _MECHANICAL:
        return Cause.MECHANICAL
    if right and any(words(call.text) == right for call in trace.episode.model_calls):
        return Cause.OVERRULED
    if _leaves_context_unused(trace, harness, bool(arena.schemas([trace.task]))):
        return Cause.UNUSED
    if len(others) >= _ENOUGH_TRIES:
        return Cause.NEVER_SOLVED if trace.episode.model_calls else Cause.DOUBTFUL
    shown = [str(m.get("content")) for m in _messages(trace) if m.get("role") == "assistant"]
    return Cause.IGNORED if right and right in map(words, shown[-1:]) else Cause.UNKNOWN


def _question(task: Task) -> tuple[str, str]:
    return task.text.casefold(), repr(task.inputs)


def find_causes(
    diagnosis: Diagnosis, harness: Harness, arena: Arena, others: Sequence[Pairing]
) -> dict[str, Cause]:
    """Return the likely cause of each failure, by task id.

    `others` are pairings with the same checkpoint. Only their stored episodes are read, so this
    costs nothing.
    """
    records = [arena.solved_on_train(pairing) for pairing in others]
    prompts = {trace.task.prompt.casefold() for _, trace in diagnosis.failures}
    answers = defaultdict(set)
    for task in arena.train:
        if task.prompt.casefold() in prompts:
            answers[_question(task)].add(task.answer)
    causes = {}
    for kind, trace in diagnosis.failures:
        key = trace.task.id
        results = [record[key] for record in records if key in record]
        if len(answers[_question(trace.task)]) > 1:
            causes[key] = Cause.CONFLICTING
        elif not any(results) and arena.rejects_reference(trace.task):
            causes[key] = Cause.REJECTED_REFERENCE
        else:
            causes[key] = _cause(kind, trace, harness, results, arena)
    return causes
