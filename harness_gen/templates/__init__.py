"""Seed harnesses. All but the few-shot ones are files here, with their constants filled in."""

from collections.abc import Sequence
from importlib.resources import files
from statistics import fmean

from archive.episodes import Task
from archive.records import Harness
from harness_gen.constants import set_constants
from harness_gen.files import ENTRY
from harness_gen.templates.few_shot import few_shot_source

FEW_SHOT = ("few_shot", "few_shot_with_context")
TEMPLATES = (*FEW_SHOT, "direct", "examples", "tool_loop", "plan_then_act", "draft_then_verify")
_LONG_CONTEXT = 2000  # characters


def _can_show_inputs(train: Sequence[Task], hosted: bool) -> bool:
    """Unless they are too long to search with on a local model."""
    size = fmean(sum(len(str(value)) for value in task.inputs.values()) for task in train)
    return hosted or size < _LONG_CONTEXT


def build_template(name: str, instruction: str, train: Sequence[Task], hosted: bool) -> Harness:
    # Room for the longest answer; and for a hosted model, room to think first.
    max_tokens = max(len(task.answer) for task in train) // 2 + (2048 if hosted else 32)
    if name in FEW_SHOT:
        source = few_shot_source(instruction, train, max_tokens, with_context=name != "few_shot")
    else:
        constants = {
            "INSTRUCTION": instruction,
            "MAX_TOKENS": max_tokens,
            "SHOW_INPUTS": _can_show_inputs(train, hosted),
        }
        source = set_constants((files(__name__) / f"{name}.py").read_text(), constants)
    return Harness(files={ENTRY: source})


def default_templates(train: Sequence[Task], hosted: bool) -> list[str]:
    has_inputs = any(task.inputs for task in train)
    return list(FEW_SHOT if has_inputs and _can_show_inputs(train, hosted) else FEW_SHOT[:1])
