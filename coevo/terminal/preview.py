"""Describes how `coevo init` has read a table, so that the user can see whether it is right."""

import json

from archive.episodes import Task
from coevo.text import fact_lines, one_line, printable
from evaluators.scoring.scorers import accepted_answers
from evaluators.suite import Suite
from evaluators.suites.table.layout import Layout

_LONGEST = 700  # characters of one text


def _shortened(text: str) -> str:
    """Cut out the middle of a long text, since a question or a final answer is often at its end."""
    half = _LONGEST // 2
    return printable(text if len(text) <= _LONGEST else f"{text[:half]} [...] {text[-half:]}")


def _names(columns: str | list[str]) -> str:
    listed = [columns] if isinstance(columns, str) else columns
    return ", ".join(f'"{one_line(name, 60)}"' for name in listed)


def _task_facts(suite: Suite, task: Task) -> list[tuple[str, str]]:
    facts = [("  System", suite.instruction)]
    for name, value in task.inputs.items():
        facts.append((f"  {name.capitalize()}", json.dumps(value, ensure_ascii=False)))
    facts += [("  Request", task.prompt), ("  Target", task.answer)]
    facts += [("  or", text) for text in accepted_answers(task)[1:4]]
    return [(name, _shortened(text)) for name, text in facts]


def table_preview(layout: Layout, suite: Suite, task: Task) -> str:
    """Return the columns and scorer that were chosen, and one train task as the model sees it."""
    keys = layout.keys
    roles = [role for role in ("input", "context", "choices", "tools", "target") if role in keys]
    facts = [(role.capitalize(), _names(keys[role])) for role in roles]
    facts.append(("Scorer", f"{keys['scorer']}. {suite.scoring}"))
    if layout.left_out:
        advice = "The model does not see these. To show one, add it to suite.input."
        facts.append(("Left out", f"{_names(layout.left_out)}. {advice}"))
    return (
        f"\n{fact_lines(facts, 11)}\n\nOne train task, as the model will see it:\n"
        f"{fact_lines(_task_facts(suite, task), 11)}\n\n"
        "If any of that is wrong, change it in campaign.toml.\n"
    )
