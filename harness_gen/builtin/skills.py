"""Chooses a few demonstrations that stand for all of them, and writes each as a skill."""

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
    """With a routine in the place of each run of calls that it would make."""
    while calls:
        ways = ((r, r.arguments_for(calls[: len(r.steps)])) for r in routines)
        routine, given = next((way for way in ways if way[1] is not None), (None, None))
        yield (routine.name, given) if routine else (calls[0].name, calls[0].arguments)
        calls = calls[len(routine.steps) if routine else 1 :]


def _skill(one: Demonstration, routines: Sequence[Routine], order: dict[str, list[str]]) -> _Skill:
    """It stops where it would have to know a result, or it would teach the model to guess one."""
    lines, tools, recalled = list[str](), [], []
    for name, arguments in _steps(one.calls, routines):
        values = [arguments[key] for key in order.get(name, arguments) if key in arguments]
        unsaid = [str(value) for value in values if str(value) not in one.request]
        sources = [next((r for r in reversed(one.earlier) if v in r), None) for v in unsaid]
        if lines and None in sources:
            break
        recalled += [f"Earlier: {source}" for source in sources if source]
        lines.append(call_line(name, values))
        tools.append(name)
    else:
        lines.append("Done.")
    text = "\n".join([*dict.fromkeys(recalled), one.request, "", *lines]) + "\n"
    return _Skill(one.request, tuple(tools), text)


def _likeness(skill: _Skill, kept: list[_Skill]) -> float:
    """To the nearest of those kept; less 1 if that one goes about it in another way."""
    scores = likenesses(skill.request, [other.request for other in kept])
    nearest = max(range(len(kept)), key=scores.__getitem__)
    return scores[nearest] - (kept[nearest].tools != skill.tools)


def write_skills(
    demonstrations: Sequence[Demonstration],
    routines: Sequence[Routine],
    schemas: Sequence[dict[str, Any]],
    most: int,
) -> dict[str, str]:
    """One for each common way of doing things, and then those that the others serve worst."""
    shapes = {s["function"]["name"]: s["function"]["parameters"] for s in schemas}
    order = {
        n: [*dict.fromkeys([*s.get("required", []), *s["properties"]])] for n, s in shapes.items()
    }
    every = [_skill(one, routines, order) for one in demonstrations]
    every = [skill for skill in every if len(skill.text) <= _LONGEST]
    counts = Counter(skill.tools for skill in every)
    common = [tools for tools, n in counts.most_common(most) if n >= min(3, max(counts.values()))]
    every = [skill for skill in every if skill.tools in common]
    kept = [next(skill for skill in every if skill.tools == tools) for tools in common]
    while len(kept) < most and (rest := [skill for skill in every if skill not in kept]):
        kept.append(min(rest, key=lambda skill: _likeness(skill, kept)))
    names = (re.sub(r"\W", "_", "_".join(skill.tools))[:60] or "no_tool" for skill in kept)
    return {
        f"{FOLDER}/learned_{number:02}_{name}.md": skill.text
        for number, (name, skill) in enumerate(zip(names, kept, strict=True), start=1)
    }
