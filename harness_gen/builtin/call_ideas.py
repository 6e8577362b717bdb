"""Lists the builtin edits for tasks whose answer is the function calls themselves.

The edits for text answers would cut such calls up, and a solved task is a poor example here, since
it calls functions that this task does not offer.
"""

from collections.abc import Iterator
from functools import partial

from evaluators.arena import Trace
from evaluators.scoring.calls import calls_in, same_calls
from harness_gen.briefs.brief import Brief
from harness_gen.builtin.ideas import Idea, change_a_constant, remove_an_edit, vote
from harness_gen.builtin.patching import add_edit, edits_in
from harness_gen.templates.edits.fit_calls import repaired

_TO_DECLINE = (
    "Call a function only if its description covers exactly this request. Otherwise call nothing, "
    "and say that you cannot do it."
)
_TO_COPY = "Give every argument that the request states, in the request's own words, and no others."
# A diagnosis has few tasks. A repair costs no model call, so it is tried even if it fixes none.
_UNSEEN_REPAIRS = 0.1


def _gain_from_repair(trace: Trace, drop_unstated: bool) -> float:
    """Guess what the repair does to one answer. It may be right without equalling the reference."""
    answer = repaired(trace.episode.answer, trace.task, drop_unstated)
    if calls_in(answer) == calls_in(trace.episode.answer):
        return 0.0
    if same_calls(trace.task, answer).score:
        return 0.0 if trace.solved else 1.0
    return -0.3 if trace.solved else 0.3


def fit_calls(brief: Brief) -> Iterator[Idea]:
    traces, failing = brief.diagnosis.traces, brief.diagnosis.share("wrong", "should_abstain")
    for edit, drop_unstated, hypothesis in (
        ("fit_calls", False, "Repairing calls to fit their schemas fixes wrong types and names."),
        ("fit_calls:stated", True, "The model invents optional arguments, which can be dropped."),
    ):
        gain = sum(_gain_from_repair(trace, drop_unstated) for trace in traces) / (len(traces) or 1)
        if "fit_calls" not in edits_in(brief.parent):
            gain += _UNSEEN_REPAIRS * failing
        apply = partial(add_edit, brief.parent, "fit_calls", DROP_UNSTATED=drop_unstated)
        yield Idea(edit, hypothesis, gain, apply)


def call_advice(brief: Brief) -> Iterator[Idea]:
    called = [trace for _, trace in brief.diagnosis.failures if calls_in(trace.episode.answer)]
    needless = sum(not calls_in(trace.task.answer) for trace in called)
    # Trained weights have learned when to call, and have not seen the advice.
    weight = (0.05 if brief.fine_tuned else 0.3) / (len(brief.diagnosis.traces) or 1)
    if any(task.answer and not calls_in(task.answer) for task in brief.train):
        hypothesis = "The model calls functions that do not suit the request, so it is told not to."
        apply = partial(add_edit, brief.parent, "call_advice", ADVICE=_TO_DECLINE)
        yield Idea("call_advice:decline", hypothesis, weight * needless, apply)
    hypothesis = "The model gets arguments wrong, so it is told to take them from the request."
    apply = partial(add_edit, brief.parent, "call_advice", ADVICE=_TO_COPY)
    yield Idea("call_advice:copy", hypothesis, 0.3 * weight * (len(called) - needless), apply)


FOR_CALLS = (fit_calls, call_advice, vote, change_a_constant, remove_an_edit)
