"""Chooses a few representative demonstrations, and writes each as a skill."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from archive.episodes import ToolCall
from evaluators.runtime.tool_calls import call_line
from harness_gen.briefs.demonstrations import Demonstration
from harness_gen.builtin.routines import Routine
from harness_gen.templates.edits.wording import likenesses

FOLDER = "skills"
_LONGEST = 600  # characters


@dataclass(frozen=True)
class _Skill:
    request: str
    tools: tuple[str, ...]
    text: str


def _steps(calls: list[ToolCall], routines: Sequence[Routine]) -> Iterator[tuple[str, Any]]:
    """Yield the calls, with a routine in place of each sequence that it would make."""
    while calls:
        ways = ((r, r.arguments_for(calls[: len(r.steps)])) for r in routines)
        routine, given = next((way for way in ways if way[1] is not None), (None, None))
        yield (routine.name, given) if routine else (calls[0].name, calls[0].arguments)
        calls = calls[len(routine.steps) if routine else 1 :]


def _skill(demo: Demonstration, routines: Sequence[Routine], order: dict[str, list[str]]) -> _Skill:
    """Write a demonstration as a skill.

    The skill stops before a call that needs an earlier call's result, or it would teach the model
    to guess results.
    """
    lines, tools, recalled = list[str](), [], []
    for name, arguments in _steps(demo.calls, routines):
        values = [arguments[key] for key in order.get(name, arguments) if key in arguments]
        unstated = [str(value) for value in values if str(value) not in demo.request]
        sources = [next((r for r in reversed(demo.earlier) if v in r), None) for v in unstated]
        if lines and None in sources:
            break
        recalled += [f"Earlier: {source}" for source in sources if source]
        lines.append(call_line(name, values))
        tools.append(name)
    else:
        lines.append("Done.")
    text = "\n".join([*dict.fromkeys(recalled), demo.request, "", *lines]) + "\n"
    return _Skill(demo.request, tuple(tools), text)


def _likeness(skill: _Skill, kept: list[_Skill]) -> float:
    """Return the similarity to the nearest kept skill, less 1 if that skill uses other tools."""
    scores = likenesses(skill.request, [other.request for other in kept])
    nearest = max(range(len(kept)), key=scores.__getitem__)
    return scores[nearest] - (kept[nearest].tools != skill.tools)


def write_skills(
    demonstrations: Sequence[Demonstration],
    routines: Sequence[Routine],
    schemas: Sequence[dict[str, Any]],
    most: int,
) -> dict[str, str]:
    """Return up to `most` skill files.

    Each common sequence of tools gets one. The rest go to the requests that those cover worst.
    """
    shapes = {s["function"]["name"]: s["function"]["parameters"] for s in schemas}
    order = {
        n: [*dict.fromkeys([*s.get("required", []), *s["properties"]])] for n, s in shapes.items()
    }
    candidates = [_skill(demo, routines, order) for demo in demonstrations]
    candidates = [skill for skill in candidates if len(skill.text) <= _LONGEST]
    counts = Counter(skill.tools for skill in candidates)
    common = [tools for tools, n in counts.most_common(most) if n >= min(3, max(counts.values()))]
    candidates = [skill for skill in candidates if skill.tools in common]
    kept = [next(skill for skill in candidates if skill.tools == tools) for tools in common]
    while len(kept) < most:
        rest = [skill for skill in candidates if skill not in kept]
        if not rest:
            break
        kept.append(min(rest, key=lambda skill: _likeness(skill, kept)))
    names = (re.sub(r"\W", "_", "_".join(skill.tools))[:60] or "no_tool" for skill in kept)
    return {
        f"{FOLDER}/learned_{number:02}_{name}.md": skill.text
        for number, (name, skill) in enumerate(zip(names, kept, strict=True), start=1)
    }
