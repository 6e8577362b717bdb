"""Writes a pairing's harness as a patch against the seed that it descends from."""

import difflib
import io
import json
from collections.abc import Iterator

from archive.records import Harness
from coevo.exporting.data import ExportData
from evaluators.runtime.routing import HOOKS_MODULE
from harness_gen.checks.secrets import without_secrets

_NEEDED_FOR = {
    "examples": "tools.examples, which looks up similar train tasks",
    "tool": "tools.call, which calls the suite's tools",
    "memory": "tools.memory, which lasts between the turns of a task",
}


def _lines(text: str | None) -> list[str]:
    """Split a file at line feeds only, as git does."""
    if text is None:
        return []
    return io.StringIO(text, newline="\n").readlines()


def _header_name(side: str, name: str, text: str | None) -> str:
    if text is None:
        return "/dev/null"
    plain = " " not in name and '"' not in name
    return f"{side}/{name}" if plain else json.dumps(f"{side}/{name}", ensure_ascii=False)


def harness_patch(before: Harness, after: Harness) -> str:
    """Return a unified diff, with paths relative to the seed's folder.

    It has no `diff --git` headers, because git would then take the paths as relative to the
    repository's root, and silently skip them when it is run in a subfolder.
    """
    lines: list[str] = []
    for name in sorted({*before.files, *after.files}):
        old, new = before.files.get(name), after.files.get(name)
        if old is None and new == "":
            new = "\n"  # A unified diff cannot create an empty file.
        names = _header_name("a", name, old), _header_name("b", name, new)
        lines += difflib.unified_diff(_lines(old), _lines(new), *names)
    unended = "\n\\ No newline at end of file\n"
    return "".join(line if line.endswith("\n") else line + unended for line in lines)


def _needs(data: ExportData) -> Iterator[str]:
    """Yield what the harness uses of coevo, going by its source and its dev episodes."""
    episodes = [episode for _, episode in data.dev_episodes]
    used = {step.kind for episode in episodes for step in episode.steps}
    if any(HOOKS_MODULE in text for text in data.harness.files.values()):
        yield f"the module {HOOKS_MODULE}, through which edits change requests to the model"
    yield from (need for kind, need in _NEEDED_FOR.items() if kind in used)
    calls = (call for episode in episodes for call in episode.model_calls)
    constrains = any(call.request.get("structured_outputs") for call in calls)
    if constrains and data.checkpoint.kind != "hosted":
        yield "a model server that honours structured_outputs"
    if data.checkpoint.parents:
        yield f"the trained weights of checkpoint {data.checkpoint.id}"


def patch_text(data: ExportData) -> str:
    """Return the patch, after a note that `git apply` skips."""
    seed = data.seed
    changes = harness_patch(without_secrets(data.seed_harness), without_secrets(data.harness))
    attempt = data.attempt.id
    lines = [f"This turns seed {seed.id} into attempt {attempt}. Apply it in the seed's folder."]
    if not changes:
        lines = [f"Attempt {attempt} has the code of seed {seed.id}, so there is nothing to apply."]
    if needs := list(_needs(data)):
        lines.append(
            "To score as it did, the code needs these, which `coevo export --to` provides:"
        )
        lines += [f"  * {need}" for need in needs]
    else:
        lines.append(
            "It needs nothing of coevo's, except to be called as run(task, client, tools)."
        )
    return "\n".join([*lines, "", changes])
