"""Makes a harness better to train under: a short prompt, with hints in place of examples."""

import re
from collections.abc import Sequence
from itertools import takewhile

from archive.records import Harness
from evaluators.arena import Trace
from evaluators.scoring.calls import offers_functions
from harness_gen.briefs.answer_form import AnswerForm
from harness_gen.briefs.diagnosis import Checker
from harness_gen.builtin.patching import add_edit, edits_in, remove_edit
from harness_gen.checks.protection import protected_regions
from harness_gen.proposal import Proposal

_LONGEST_OPENING = 100  # characters
_WORTH_CUTTING = 100  # characters
_EXAMPLES_FOR_FIELDS, _EXAMPLES_FOR_LABELS = 200, 10
# A model that starts below this score will need a tagger's help for a long time.
# The edit is undone later if it rules out answers that the model could give.
_NEEDS_A_TAGGER = 0.25


def _with_a_short_prompt(harness: Harness, traces: Sequence[Trace]) -> Harness | None:
    """Cut the messages that start every task's prompt, if the harness asks in just one way."""
    prompts = [call.request["messages"] for t in traces for call in t.episode.model_calls[:1]]
    one_step = all(len(trace.episode.model_calls) <= 1 for trace in traces)
    if len(prompts) < 2 or not (one_step or edits_in(harness)):
        return None
    alike = takewhile(lambda ones: all(one == ones[0] for one in ones), zip(*prompts, strict=False))
    fixed = [messages[0].get("content") for messages in alike]
    if not fixed or not all(isinstance(text, str) for text in fixed):
        return None
    opening = re.split(r"(?<=[.!?])\s|\n", fixed[0])[0][:_LONGEST_OPENING]
    if sum(map(len, fixed)) - len(opening) < _WORTH_CUTTING:
        return None
    return add_edit(harness, "short_prompt", OPENING=opening, FIXED_MESSAGES=len(fixed))


def _abstaining_by_tool(harness: Harness, form: AnswerForm, checker: Checker) -> Harness:
    """Leave abstaining to the tool. A model that cannot see what it checks would learn to guess."""
    constants = checker.constants(form) | {"ABSTENTION": form.abstention}
    harness = add_edit(harness, "check_with_tool", **constants)
    if form.splitter:  # Otherwise one reply would hold both answers and abstentions.
        return add_edit(harness, "split_request", **form.splitting_constants)
    return harness


def harness_to_train_under(
    harness: Harness,
    traces: Sequence[Trace],
    score: float,
    form: AnswerForm,
    checker: Checker | None,
    has_examples: bool,
    protected: list[str],
) -> Proposal | None:
    """Return the edited harness, or None if it has all of the edits that apply.

    `traces` are the harness's episodes on different train tasks, and `score` is its dev score.
    """
    if any(offers_functions(trace.task) for trace in traces):
        return None  # Hints and constraints are for text, and each task has its own system message.
    applied, edits, reasons = edits_in(harness), [], []
    # Protected text may be in the prompt, and leaving it out would be as bad as deleting it.
    may_cut = not protected and not any(map(protected_regions, harness.files.values()))
    if (
        may_cut
        and "short_prompt" not in applied
        and (short := _with_a_short_prompt(harness, traces))
    ):
        harness = short
        edits.append("short_prompt")
        reasons.append("A short prompt makes rows cheaper, so that more can be trained on.")
    if "hints" not in applied and has_examples and (form.fields or form.labels):
        harness = add_edit(
            remove_edit(harness, "nearest_examples"),
            "hints",
            NAMES=form.fields.names if form.fields else [],
            EXAMPLES=_EXAMPLES_FOR_FIELDS if form.fields else _EXAMPLES_FOR_LABELS,
        )
        edits.append("hints")
        reasons.append("The model can learn to use hints from similar train tasks.")
    if "hints" in edits and form.fields and score < _NEEDS_A_TAGGER:
        settings = {"NAMES": form.fields.names, "LOWER_CASE": form.fields.lower_case}
        harness = add_edit(harness, "likely_answers", **settings)
        edits.append("likely_answers")
        reasons.append("It chooses among the answers that they make likely.")
    if checker and form.abstention and "check_with_tool" not in applied:
        harness = _abstaining_by_tool(harness, form, checker)
        edits.append("check_with_tool:abstain")
        reasons.append(f"The tool {checker.tool} decides when to answer {form.abstention}.")
    # Its gain is too small for a race to show, so it comes along with the others.
    if edits and form.fields and "copied_fields" not in applied:
        harness = add_edit(harness, "copied_fields", **form.fields.constants)
        edits.append("copied_fields")
        reasons.append("Its fields are held to the known names and the request's words.")
    return Proposal(harness, " ".join(reasons), "+".join(edits)) if edits else None
