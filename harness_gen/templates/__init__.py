"""Builds seed harnesses. All but the few-shot ones are files here, with constants filled in."""

from collections.abc import Sequence
from importlib.resources import files
from statistics import fmean

from archive.episodes import Task
from archive.errors import InputError
from archive.records import Harness
from evaluators.suite import Suite
from harness_gen.constants import read_constants, set_constants
from harness_gen.files import ENTRY
from harness_gen.templates.few_shot import few_shot_source, fixed_calls
from model_ops.checkpoints.facts import ModelFacts

FEW_SHOT = ("few_shot", "few_shot_with_context")
_WITH_TOOLS = ("tool_loop", "text_tools", "plan_then_act")
GENERAL = (*FEW_SHOT, "direct", "examples", *_WITH_TOOLS, "draft_then_verify", "function_call")
_FOR_TRACES = ("all_at_once", "step_by_step", "binary_search")
TEMPLATES = (*GENERAL, *_FOR_TRACES)
# These are in characters. On a CPU, prompt length sets the cost.
_LONG_CONTEXT = 2000
_TRACE_ON_A_CPU = 6000
_UNKNOWN_ANSWER_TOKENS = 250


def _source(name: str) -> str:
    return (files(__name__) / f"{name}.py").read_text(encoding="utf-8")


def _most_tokens(text: str) -> int:
    """Allow a token for each digit, for each byte outside ASCII, and for two other characters."""
    usual = sum(character.isascii() and not character.isdigit() for character in text)
    return len(text.encode(errors="replace")) - usual // 2


def _can_show_inputs(suite: Suite, train: Sequence[Task], policy: ModelFacts) -> bool:
    """Return whether to show the tasks' inputs. Long ones make a search on a CPU too slow."""
    size = fmean(sum(len(str(value)) for value in task.inputs.values()) for task in train)
    return policy.reads_quickly or suite.needs_inputs or size < _LONG_CONTEXT


def _spare_tokens(policy: ModelFacts) -> int:
    """Return how many tokens a reply gets beyond those of the longest reference answer."""
    if policy.thinks:
        return 4096
    if policy.is_small:  # Such a model often writes until its limit.
        return 32
    return 2048 if policy.reads_quickly else 256


def _trace_limit(policy: ModelFacts) -> dict[str, int]:
    """Return the constant that shortens a trace for a checkpoint. A hosted model needs none."""
    if policy.hosted:
        return {}
    if policy.reads_quickly and policy.context_tokens:
        # A token is about three characters of a log, so this leaves a third of the context free.
        return {"TRACE_CHARACTERS": 2 * policy.context_tokens}
    return {"TRACE_CHARACTERS": _TRACE_ON_A_CPU}


def build_template(name: str, suite: Suite, train: Sequence[Task], policy: ModelFacts) -> Harness:
    if name not in (*GENERAL, *suite.templates):
        raise InputError(f'The template "{name}" is for another suite. Use {", ".join(GENERAL)}.')
    longest = max(_most_tokens(task.answer) or _UNKNOWN_ANSWER_TOKENS for task in train)
    max_tokens = longest + _spare_tokens(policy)
    if name in FEW_SHOT:
        solved, with_context = [task for task in train if task.answer], name != "few_shot"
        source = few_shot_source(suite.instruction, solved, max_tokens, with_context=with_context)
        return Harness(files={ENTRY: source})
    source = _source(name)
    constants = {
        "INSTRUCTION": suite.instruction,
        "MAX_TOKENS": max_tokens,
        "WORKED_CALLS": fixed_calls(train),
        "SHOW_INPUTS": _can_show_inputs(suite, train, policy),
    } | _trace_limit(policy)
    source = set_constants(
        source, {k: constants[k] for k in read_constants(source) if k in constants}
    )
    beside = {"trace_text.py": _source("trace_text")} if name in _FOR_TRACES else {}
    return Harness(files={ENTRY: source.replace("\nfrom .", "\nfrom ")} | beside)


def default_templates(suite: Suite, train: Sequence[Task], policy: ModelFacts) -> list[str]:
    if suite.templates:
        return list(suite.templates)
    if suite.scores_state:
        is_reliable = policy.calls_tools and not policy.is_small
        return ["tool_loop"] if is_reliable else ["text_tools", "tool_loop"]
    if not any(task.answer for task in train):
        return ["direct"]
    has_inputs = any(task.inputs for task in train)
    return list(FEW_SHOT if has_inputs and _can_show_inputs(suite, train, policy) else FEW_SHOT[:1])
