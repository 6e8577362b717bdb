"""Builds seed harnesses like the published baselines: an instruction and a few fixed examples."""

import json
import textwrap
from collections import Counter
from collections.abc import Sequence

from archive.episodes import Task
from evaluators.runtime.tool_calls import call_line

_EXAMPLES = 4

_SOURCE = '''"""Answers with an instruction, a few fixed examples and one call to the model."""

INSTRUCTION = (
{instruction}
)
EXAMPLES = [
{examples}
]
MAX_TOKENS = {max_tokens}


def run(task, client, tools):
    messages = [{{"role": "system", "content": INSTRUCTION}}]
    for prompt, answer in EXAMPLES:
        messages.append({{"role": "user", "content": prompt}})
        messages.append({{"role": "assistant", "content": answer}})
{request}
    reply = client.chat.completions.create(
        model="policy", messages=messages, max_tokens=MAX_TOKENS, temperature=0
    )
    return (reply.choices[0].message.content or "").strip()
'''
_BARE_REQUEST = """    messages.append({"role": "user", "content": task.prompt})"""
_REQUEST_WITH_CONTEXT = """\
    context = "".join(f"{name}:\\n{value}\\n\\n" for name, value in task.inputs.items())
    messages.append({"role": "user", "content": context + task.prompt})"""


def _literal(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _fixed_examples(train: Sequence[Task]) -> list[Task]:
    """Choose examples with different answers, taking from each sizeable subset in rotation.

    The last example is from the largest subset.
    """
    sizes = Counter(task.subset for task in train)
    subsets = [name for name, size in sizes.most_common() if size >= 0.05 * len(train)] or [*sizes]
    lengths = sorted(len(task.prompt) for task in train)
    longest = 2 * lengths[len(lengths) // 2] if train else 0
    chosen: list[Task] = []
    for subset in subsets * _EXAMPLES:
        answers = {task.answer for task in chosen}
        fresh = [task for task in train if task.subset == subset and task.answer not in answers]
        if fresh and len(chosen) < _EXAMPLES:
            chosen.append(min(fresh, key=lambda task: max(len(task.prompt), longest)))
    return chosen[::-1]


def fixed_calls(train: Sequence[Task]) -> list[tuple[str, str]]:
    """Return a request and the one call that solves it, for each of the most frequent tools."""
    simple = [task for task in train if len(task.solution) == 1 and not task.later_turns]
    common = Counter(task.solution[0].name for task in simple).most_common(_EXAMPLES)
    tasks = [next(task for task in simple if task.solution[0].name == name) for name, _ in common]
    return [
        (t.prompt, call_line(t.solution[0].name, t.solution[0].arguments.values())) for t in tasks
    ]


def few_shot_source(
    instruction: str, train: Sequence[Task], max_tokens: int, *, with_context: bool
) -> str:
    lines = textwrap.wrap(
        instruction, 88, expand_tabs=False, replace_whitespace=False, drop_whitespace=False,
        break_on_hyphens=False,
    )  # fmt: skip
    examples = [
        f"    ({_literal(t.prompt)}, {_literal(t.answer)})," for t in _fixed_examples(train)
    ]
    return _SOURCE.format(
        instruction="\n".join(f"    {_literal(line)}" for line in lines),
        examples="\n".join(examples),
        max_tokens=max_tokens,
        request=_REQUEST_WITH_CONTEXT if with_context else _BARE_REQUEST,
    )
