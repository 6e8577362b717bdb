"""Classifies a pairing's train failures, without any knowledge of the suite."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean

from archive.episodes import ABANDONED, SIDE_EFFECT, Task
from archive.finish_reasons import is_cut_off
from evaluators.arena import Trace
from evaluators.scoring.mismatch import mismatch_rate
from evaluators.scoring.text import words
from evaluators.suite import SuiteError, Toolbox
from harness_gen.briefs.answer_form import AnswerForm
from harness_gen.templates.edits.check_with_tool import rejects

KINDS = {
    "crashed": "the harness crashed, or ran over its limits",
    "refused": "the model refused the request, as it does a prompt that is too long",
    "cut_off": "the reply was cut off, usually at the token limit",
    "side_effect": "it changed something that was not asked for",
    "abandoned": "it stopped with part of the task undone",
    "buried": "the right answer is there, buried in other text",
    "compound": "a request with several parts was answered wrongly",
    "should_abstain": "it answered where it should have abstained",
    "abstained": "it abstained where it should have answered",
    "malformed": "the answer is not of the expected form",
    "wrong": "the answer is well formed but wrong",
}


@dataclass(frozen=True)
class Checker:
    """Describes a tool that was seen to accept right answers and to reject wrong ones."""

    tool: str
    argument: str
    catches: float  # the share of the diagnosed tasks whose wrong answer it rejects

    def constants(self, form: AnswerForm) -> dict[str, object]:
        """Return what the edit `check_with_tool` needs in order to use this tool."""
        return {"TOOL": self.tool, "ARGUMENT": self.argument, "LIST_FORM": tuple(form.lists)}


@dataclass(frozen=True)
class Diagnosis:
    """Holds a pairing's scored train episodes, and the kind of each failure among them."""

    traces: list[Trace]
    failures: list[tuple[str, Trace]]  # each with its kind
    mismatch_rate: float | None
    checker: Checker | None

    def share(self, *kinds: str) -> float:
        """Return the share of all diagnosed tasks that failed in one of these ways."""
        return sum(kind in kinds for kind, _ in self.failures) / max(len(self.traces), 1)

    @property
    def counts(self) -> list[tuple[str, int]]:
        return Counter(kind for kind, _ in self.failures).most_common()

    @property
    def summary(self) -> str:
        by_kind = "; ".join(f"{count} where {KINDS[kind]}" for kind, count in self.counts)
        return f"{len(self.failures)} of {len(self.traces)} train tasks failed. {by_kind}".strip()


def failure_kind(trace: Trace, form: AnswerForm) -> str:
    """Return the key in KINDS that best describes how the episode failed."""
    episode, calls = trace.episode, trace.episode.model_calls
    wanted, given = form.lists.items(trace.task.answer), form.lists.items(episode.answer)
    if any(call.error for call in calls):
        return "refused"
    if episode.outcome != "answered":
        return "crashed"
    if calls and is_cut_off(calls[-1].finish_reason):
        return "cut_off"
    if lapse := next((name for name in (SIDE_EFFECT, ABANDONED) if episode.metric(name)), None):
        return lapse
    # A scorer that picks a number or a choice out of the working does not need a tidier form.
    picked_out = None if episode.malformed or form.lists.separator else episode.read_as
    said = picked_out if picked_out and form.fits(picked_out) else episode.answer
    right, returned = (f" {' '.join(words(text))} " for text in (trace.task.answer, said))
    malformed = episode.malformed or not form.fits(said)
    if right.strip() and right in returned and (malformed or len(wanted) == len(given)):
        return "buried"
    if len(wanted) > 1:
        return "compound"
    if wanted == [form.abstention]:
        return "should_abstain"
    if given == [form.abstention]:
        return "abstained"
    return "malformed" if malformed else "wrong"


def find_checker(
    traces: Sequence[Trace], form: AnswerForm, tools: Callable[[Task], Toolbox]
) -> Checker | None:
    """Try each tool that takes one string on the reference answers and on the wrong ones."""

    def rejected(task: Task, answer: str, tool: str, argument: str) -> bool:
        items = [item for item in form.lists.items(answer) if item != form.abstention]
        return any(rejects(tools(task).call_once(tool, {argument: item}).result) for item in items)

    traces = [trace for trace in traces if trace.task.answer and trace.episode.score is not None]
    checkers = []
    for schema in tools(traces[0].task).schemas if traces else []:
        tool, parameters = schema["function"]["name"], schema["function"]["parameters"]
        names = parameters.get("required", [])
        if len(names) != 1 or parameters["properties"][names[0]].get("type") != "string":
            continue
        try:
            false_alarms = fmean(rejected(t.task, t.task.answer, tool, names[0]) for t in traces)
            catches = fmean(
                not t.solved and rejected(t.task, t.episode.answer, tool, names[0]) for t in traces
            )
        except SuiteError:
            continue  # The tool is not meant to take answers.
        if false_alarms <= 0.15 and catches > 0:
            checkers.append(Checker(tool, names[0], catches))
    return max(checkers, key=lambda checker: checker.catches, default=None)


def diagnose(
    traces: Sequence[Trace], form: AnswerForm, tools: Callable[[Task], Toolbox]
) -> Diagnosis:
    scored = [trace for trace in traces if trace.episode.score is not None]
    return Diagnosis(
        traces=scored,
        failures=[(failure_kind(trace, form), trace) for trace in scored if not trace.solved],
        mismatch_rate=mismatch_rate(trace.episode for trace in scored),
        checker=find_checker(scored, form, tools),
    )
