"""Lists the builtin edits for tasks that are carried out with tools: skills, tools and memory."""

from collections.abc import Iterator
from statistics import fmean

from archive.records import Harness
from harness_gen.briefs.brief import Brief
from harness_gen.builtin.ideas import Idea
from harness_gen.builtin.patching import add_edit, edits_in
from harness_gen.builtin.routines import find_routines, source_of
from harness_gen.builtin.skills import FOLDER, write_skills
from harness_gen.checks.pasting import most_examples

OWN_TOOLS = "own_tools.py"


def _with_edit(harness: Harness, edit: str) -> Harness:
    """Add the edit, unless the harness has it already, in which case it keeps its settings."""
    return harness if edit in edits_in(harness) else add_edit(harness, edit)


def _with_skills(brief: Brief, harness: Harness) -> Harness:
    """Replace the harness's learned skills with new ones. Skills that the user wrote stay."""
    source = harness.files.get(OWN_TOOLS, "") if "own_tools" in edits_in(harness) else ""
    routines = [r for r in find_routines(brief.demonstrations) if f"def {r.name}(" in source]
    most = most_examples(len(brief.train))
    learned = write_skills(brief.demonstrations, routines, brief.tool_schemas, most)
    kept = {n: text for n, text in harness.files.items() if not n.startswith(f"{FOLDER}/learned_")}
    return _with_edit(Harness(files=kept | learned), "skills")


def skills(brief: Brief) -> Iterator[Idea]:
    if any(demo.calls for demo in brief.demonstrations):
        failing = len(brief.diagnosis.failures) / max(len(brief.diagnosis.traces), 1)
        gain = (0.02 if "skills" in edits_in(brief.parent) else 0.5) * failing
        hypothesis = "Showing how similar requests were carried out gives the model steps to copy."
        yield Idea("skills", hypothesis, gain, lambda: _with_skills(brief, brief.parent))


def own_tools(brief: Brief) -> Iterator[Idea]:
    routines, applied = find_routines(brief.demonstrations), edits_in(brief.parent)
    if not routines or OWN_TOOLS in brief.parent.files:
        return

    def apply() -> Harness:
        files = brief.parent.files | {OWN_TOOLS: source_of(routines)}
        harness = add_edit(Harness(files=files), "own_tools")
        return _with_skills(brief, harness) if "skills" in applied else harness

    runs = {tuple(tool for tool, _ in routine.steps) for routine in routines}
    covered = fmean(demo.tools in runs for demo in brief.demonstrations)
    hypothesis = (
        f"With {len(routines)} tools that pass one call's result to the next, the model has fewer "
        "steps to get right."
    )
    yield Idea("own_tools", hypothesis, (0.8 if "skills" in applied else 0.3) * covered, apply)


def remember(brief: Brief) -> Iterator[Idea]:
    share = fmean(bool(task.later_turns) for task in brief.train)
    if share and "remember" not in edits_in(brief.parent):
        hypothesis = "Later turns need what the user said earlier, so the harness should store it."
        yield Idea("remember", hypothesis, 0.5 * share, lambda: add_edit(brief.parent, "remember"))
