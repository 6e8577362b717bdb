"""Lists the edits that could be made to a harness, each with the gain that its failures suggest.

The figures are rough guesses at how much of each kind of failure an edit fixes. They only set the
order in which edits are tried: the archive's measurements correct them, and the race decides.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from statistics import fmean

from archive.records import Harness
from evaluators.arena import Trace
from harness_gen.briefs.brief import Brief
from harness_gen.builtin.patching import (
    add_edit,
    change_constant,
    edits_in,
    path_of,
    remove_edit,
    settings_of,
)
from harness_gen.constants import read_constants
from harness_gen.templates.edits.trim_context import KEEP, pieces

_WRONG_CONTENT = ("wrong", "malformed", "abstained", "compound", "side_effect", "abandoned")
_LONG_PROMPT = 500  # tokens
# These edits suit a trained model. Their constants come from train, and are not worth varying.
_FOR_TRAINING = ("short_prompt", "hints", "copied_fields")
# What is left of a new prompt's gain, if the model was trained on another.
_UNFAMILIAR_PROMPT = 0.05


@dataclass(frozen=True)
class Idea:
    """Holds a candidate edit, the reason for it, and a function that makes the edited harness."""

    edit: str
    hypothesis: str
    expected_gain: float
    apply: Callable[[], Harness]


def _adding(brief: Brief, edit: str, hypothesis: str, gain: float, **settings: object) -> Idea:
    name = edit.partition(":")[0]
    if name in edits_in(brief.parent):
        gain *= 0.3  # The parent has a variant of this edit, which took most of the gain.
    return Idea(edit, hypothesis, gain, partial(add_edit, brief.parent, name, **settings))


def nearest_examples(brief: Brief) -> Iterator[Idea]:
    if brief.has_examples and "nearest_examples" not in edits_in(brief.parent):
        count = 5 if brief.policy.reads_quickly else 1
        gain = 0.5 * brief.diagnosis.share(*_WRONG_CONTENT, "buried", "cut_off")
        if brief.fine_tuned:
            gain *= _UNFAMILIAR_PROMPT
        hypothesis = "Showing the nearest solved train tasks gives the model a pattern to follow."
        yield _adding(brief, "nearest_examples", hypothesis, gain, COUNT=count)


def known_choices(brief: Brief) -> Iterator[Idea]:
    labels, share = brief.form.labels, brief.diagnosis.share
    if not labels:
        return
    unfit = 0.4 * share("malformed", "cut_off") + 0.9 * share("buried")
    hypothesis = f"Allowing only the {len(labels)} known answers stops the model inventing others."
    yield _adding(brief, "known_choices", hypothesis, unfit, CHOICES=labels)
    if brief.has_examples:
        hypothesis = "The model will choose better if offered only the 4 nearest tasks' answers."
        gain = unfit + 0.3 * share("wrong")
        yield _adding(brief, "known_choices:near", hypothesis, gain, CHOICES=labels, NEIGHBOURS=4)


def learned_shape(brief: Brief) -> Iterator[Idea]:
    applied = edits_in(brief.parent)
    pattern = brief.form.pattern(
        single="split_request" in applied,
        abstain=not settings_of(brief.parent, "check_with_tool").get("ABSTENTION"),
    )
    if pattern and not brief.hosted and "copied_fields" not in applied:
        share = brief.diagnosis.share
        # An abstention may be a malformed reply that a tool check replaced.
        gain = 0.4 * share("malformed", "buried", "cut_off", "abstained") + 0.1 * share("compound")
        hypothesis = "Constraining replies to the train answers' format stops malformed answers."
        yield _adding(brief, "learned_shape", hypothesis, gain, PATTERN=pattern)


def copied_fields(brief: Brief) -> Iterator[Idea]:
    if (fields := brief.form.fields) and not brief.hosted:
        yield _adding(
            brief,
            "copied_fields",
            "Allowing only known fields, with values from the request, stops the model inventing.",
            0.4 * brief.diagnosis.share(*_WRONG_CONTENT, "buried", "cut_off"),
            **fields.constants,
        )


def likely_answers(brief: Brief) -> Iterator[Idea]:
    if (fields := brief.form.fields) and brief.has_examples and not brief.hosted:
        yield _adding(
            brief,
            "likely_answers",
            "The model will do better if it chooses among answers that similar tasks make likely.",
            0.5 * brief.diagnosis.share(*_WRONG_CONTENT, "buried", "cut_off"),
            NAMES=fields.names,
            LOWER_CASE=fields.lower_case,
        )


def trim_context(brief: Brief) -> Iterator[Idea]:
    traces, share = brief.diagnosis.traces, brief.diagnosis.share
    texts = [text for t in traces for text in (t.task.prompt, *t.task.inputs.values())]
    long = [text for text in texts if isinstance(text, str) and len(pieces(text)) > 2 * KEEP]
    calls = [call for trace in traces for call in trace.episode.model_calls]
    sent = "".join(str(m.get("content")) for call in calls for m in call.request["messages"])
    if any(pieces(text)[KEEP] in sent for text in long):
        weight = 0.3 if fmean(call.prompt_tokens for call in calls) > _LONG_PROMPT else 0.1
        gain = share("refused") + weight * share(*_WRONG_CONTENT, "cut_off")
        hypothesis = (
            "Keeping only the context relevant to the request will distract the model less."
        )
        yield _adding(brief, "trim_context", hypothesis, gain)


def split_request(brief: Brief) -> Iterator[Idea]:
    form = brief.form
    if form.splitter:
        hypothesis = "The model will do better if a multi-part request is sent one part at a time."
        # The diagnosis has too few multi-part tasks to estimate their share, so that comes from
        # train.
        seen = [t for t in brief.diagnosis.traces if len(form.lists.items(t.task.answer)) > 1]
        gain = 0.6 * form.compound_share * fmean([True, *(not trace.solved for trace in seen)])
        yield _adding(brief, "split_request", hypothesis, gain, **form.splitting_constants)


def check_with_tool(brief: Brief) -> Iterator[Idea]:
    checker, form = brief.diagnosis.checker, brief.form
    if checker is None:
        return
    settings = checker.constants(form)
    if form.abstention:
        share = brief.diagnosis.share
        gain = 0.9 * share("should_abstain") + 0.3 * share("abstained", "compound")
        hypothesis = f"Answering {form.abstention} when the tool {checker.tool} objects may help."
        yield _adding(
            brief,
            "check_with_tool:abstain",
            hypothesis,
            gain,
            ABSTENTION=form.abstention,
            **settings,
        )
    hypothesis = f"The model will correct its answer if told why {checker.tool} rejected it."
    gain = (0.1 if brief.policy.is_small else 0.5) * checker.catches
    yield _adding(brief, "check_with_tool:retry", hypothesis, gain, RETRIES=1, **settings)


def vote(brief: Brief) -> Iterator[Idea]:
    if "vote" not in edits_in(brief.parent):
        hypothesis = (
            "Wrong answers vary between samples, so a majority vote of three is more often right."
        )
        fixed = 0.02 if brief.fine_tuned else 0.05  # A trained model's samples mostly agree.
        yield _adding(brief, "vote", hypothesis, fixed * brief.diagnosis.share(*_WRONG_CONTENT))


def clean_up(brief: Brief) -> Iterator[Idea]:
    form, diagnosis = brief.form, brief.diagnosis
    yield _adding(
        brief,
        "clean_up",
        "The reply often contains the right answer, so stripping the text around it will help.",
        0.9 * diagnosis.share("buried") + 0.05 * diagnosis.share("malformed", "cut_off"),
        ITEM_PATTERN=form.any_item or "",
        LIST_FORM=tuple(form.lists),
        ONE_LINE=not any("\n" in trace.task.answer for trace in diagnosis.traces),
    )


def _nearby(name: str, value: float) -> list[float]:
    if "temperature" in name.casefold():
        return [0.0, round(value / 2, 2)] if value else []
    if isinstance(value, int):
        if value > 1:
            return [value * 2, value // 2]
        return [value + 1] if value > 0 else []
    return [round(value * 1.5, 4), round(value / 1.5, 4)]


def change_a_constant(brief: Brief) -> Iterator[Idea]:
    share = brief.diagnosis.share
    for path, source in brief.parent.files.items():
        is_tunable = path.endswith(".py") and path not in map(path_of, _FOR_TRAINING)
        constants = read_constants(source) if is_tunable else {}
        for name, old in constants.items():
            for new in _nearby(name, old) if type(old) in (int, float) else []:
                if "token" in name.casefold():
                    # A higher token limit helps only replies that were cut off.
                    gain = 0.3 * share("cut_off") if new > old else -0.01
                else:
                    gain = 0.08 * share(*_WRONG_CONTENT)
                label = name.rstrip("=")
                yield Idea(
                    f"{'raise' if new > old else 'lower'}:{path.rpartition('/')[2]}:{label}",
                    f"Changing {label} in {path} from {old} to {new} may raise the score.",
                    gain,
                    partial(change_constant, brief.parent, path, name, new),
                )


def _ruled_out(brief: Brief) -> float:
    """Return the share of diagnosed tasks whose reference the model was not allowed to choose."""

    def was_ruled_out(trace: Trace) -> bool:
        limits = (
            call.request.get("structured_outputs") or {} for call in trace.episode.model_calls
        )
        return any(trace.task.answer not in one["choice"] for one in limits if one.get("choice"))

    failures, traces = brief.diagnosis.failures, brief.diagnosis.traces
    return sum(was_ruled_out(trace) for _, trace in failures) / max(len(traces), 1)


def remove_an_edit(brief: Brief) -> Iterator[Idea]:
    for name in edits_in(brief.parent):
        hypothesis = f"Undoing the earlier edit in {name}.py may help."
        gain = 0.5 * brief.diagnosis.share("crashed", "refused")
        if name in _FOR_TRAINING:
            gain -= 0.1  # It was made for trained weights.
        elif brief.fine_tuned:
            gain += 0.01  # Training may have made it needless.
            if name in ("known_choices", "likely_answers"):
                gain += 0.2 * _ruled_out(brief)
        yield Idea(f"remove:{name}", hypothesis, gain, partial(remove_edit, brief.parent, name))


# These rerun the harness or rework its answer, so they do not suit tasks scored on its actions.
FOR_ANSWERS = (
    known_choices,
    learned_shape,
    copied_fields,
    likely_answers,
    split_request,
    check_with_tool,
    vote,
    clean_up,
)
FOR_ALL = (nearest_examples, trim_context, change_a_constant, remove_an_edit)
