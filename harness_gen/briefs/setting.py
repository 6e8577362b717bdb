"""Writes the sections of a brief that describe the job, the contract, tasks, tools and model."""

import json
from collections import Counter
from collections.abc import Iterator
from typing import Any

from evaluators.sandbox.mounts import MANIFEST
from evaluators.sandbox.packages import imported_by
from harness_gen.briefs.brief import Brief
from harness_gen.briefs.diagnosis import KINDS
from harness_gen.briefs.quoting import quoted, shortened
from harness_gen.checks.pasting import most_examples
from harness_gen.checks.protection import END, START, protected_files, protected_regions

_AREAS = (
    "what the model is shown: the instruction, the examples and the context",
    "how the work is divided among model calls, tools and code",
    "what is done with the model's reply: constraining, checking and repairing it",
    "a design unlike the current one",
    "a simpler or cheaper harness that does as well",
)


def _focus(brief: Brief) -> str:
    """Return a different focus for each of the proposals that are written in parallel.

    Given a free choice, good proposers all make the same obvious change, so only the first has one.
    """
    if not brief.seat:
        return "the most promising single change"
    rarer = [f"the failures where {KINDS[kind]}" for kind, _ in brief.diagnosis.counts[1:2]]
    areas = [*_AREAS, *rarer]
    return areas[(brief.earlier_children - 1) % len(areas)]


def job(brief: Brief) -> str:
    text = (
        "Improve an LLM agent's harness, which is the code around its model. Read the failures "
        "below, form one hypothesis about their cause, and change the harness to test it. The "
        "change may be as large as the hypothesis needs. It is then scored on held-out tasks of "
        "the same kind, so fix causes, not these particular cases."
    )
    if brief.mate:
        text = (
            "Two harnesses (the code around an LLM agent's model) each solve tasks that the other "
            "fails. Change the first so that it gains what makes the second work, and keeps its "
            "own strengths. It is then scored on held-out tasks of the same kind."
        )
    if brief.will_be_trained:
        text += (
            "\n\nBefore it is scored, the model will be fine-tuned under your harness, with each "
            "train task's reference answer as its reply. So write the harness that will do best "
            "after training. The harness must return a right answer when the model's last reply is "
            "the reference. Training time goes with prompt length, and a trained model needs no "
            "worked examples or long instructions. It can learn to use short hints."
        )
    if brief.request:
        text += f"\n\nYou chose this harness to work on, and said:\n{quoted(brief.request)}"
    elif brief.seat is not None:
        text += (
            "\n\nOther proposals are written in parallel, each with another focus, and a duplicate "
            f"is wasted. Focus on **{_focus(brief)}**. Edits that win side by side are joined, so "
            "leave alone the lines that yours does not need to change."
        )
    if left := _budget_left(brief):
        text += f"\n\nThe search has {left} left."
    return text


def _budget_left(brief: Brief) -> str:
    left = {unit: max(amount, 0) for unit, amount in brief.budget_left.items()}
    texts = {
        "episodes": f"{left.get('episodes', 0):,.0f} episodes (an episode is one run on one task)",
        "tokens": f"{left.get('tokens', 0):,.0f} tokens",
        "usd": f"${left.get('usd', 0):,.2f}",
        "seconds": f"{left.get('seconds', 0) / 60:,.0f} minutes",
    }
    return " and ".join(texts[unit] for unit in left)


def aims(brief: Brief) -> str:
    """State the user's goals in their own words, and their limits on cost."""
    aims, parts = brief.aims, [brief.aims.goals.strip()]
    if aims.max_tokens_per_task:
        parts.append(f"A harness above {aims.max_tokens_per_task:,} tokens a task cannot win.")
    if aims.max_seconds_per_task:
        parts.append(f"A harness above {aims.max_seconds_per_task:g} s a task cannot win.")
    if brief.attempt.passed_over:
        parts.append(f"The harness to change cannot win as it is. {brief.attempt.passed_over}")
    return "\n\n".join(filter(None, parts))


def _allowances(brief: Brief) -> Iterator[str]:
    """Yield what this campaign lets a harness use, beyond the policy and the suite's tools."""
    limits = brief.limits
    if limits.pinned:
        yield (
            f"These models are pinned: {', '.join(limits.pinned)}. They are never trained, their "
            "cost is reported apart, and moving the policy's work to one is not an improvement."
        )
    if limits.allow_hosts:
        yield f"It may send HTTP requests to {', '.join(limits.allow_hosts)}."
    if limits.env:
        yield f"It may read the environment variables {', '.join(limits.env)}."
    if limits.allow_processes:
        yield "It may run programs, which have no network."
    if MANIFEST in brief.parent.files:
        yield f"The files that {MANIFEST} lists are in its folder too, read-only. Do not edit it."


def contract(brief: Brief) -> str:
    limits, used = brief.limits, {name.partition(".")[0] for name in imported_by([brief.parent])}
    packages = ", ".join(sorted({"numpy", "openai", "pydantic", *used}))
    rules = [
        "`task.prompt` is the request, and `task.inputs` a dict of context.",
        '`client` is an `openai.OpenAI`, and `model="policy"` means the policy model. So does any '
        "other name that the harness uses now, unless it is listed here as pinned.",
        *_allowances(brief),
    ]
    if brief.tool_schemas:
        rules.append(
            "`tools.schemas` lists the tools below, and `tools.call(name, arguments)` returns a "
            "tool's result as plain Python values. Your code may call them as well as the model."
        )
    if brief.has_examples:
        rules.append(
            "`tools.examples(query, k)` gives up to 200 solved train tasks, nearest in meaning "
            "first, each with only `.prompt` and `.answer`. It costs no tokens."
        )
    if any(task.later_turns for task in brief.train):
        rules.append(
            "A task may have several turns. `run` is called for each in a fresh process, with that "
            "turn's request. Only the tools' state and `tools.memory` carry over: "
            '`write(key, value, source="user", scope="scenario")`, `forget(key)`, and `read()` for '
            "the entries, each with `.key`, `.value`, `.source`, `.scope` and `.time` (the turn)."
        )
    if brief.scores_state:
        rules.append(
            "What it does with the tools is scored, so every call counts. It may keep skills "
            "(notes on how a kind of request is done) in `skills/`, and build tools of its own "
            "from the suite's in `own_tools.py`. Its code has to show them to the model."
        )
    denied = "other network access" if limits.allow_hosts else "network"
    denied += "" if limits.allow_processes else " or subprocess"
    unless = " unless `max_tokens` says more" if limits.own_token_limits else ""
    rules += [
        "It may hold other .py and text files, and runs in its own folder. Each task gets a fresh "
        f"process, with no {denied}. It can import the standard library, {packages}.",
        f"One task may take {limits.max_calls} model calls, of up to {limits.max_tokens:,} tokens "
        f"of reply each{unless}, and {limits.timeout_s:g} s outside those calls. A crash scores "
        "zero.",
        f"It may hold the answers to at most {most_examples(len(brief.train))} train tasks. "
        "Near copies count.",
    ]
    if names := protected_files(brief.parent, brief.protected):
        rules.append(f"These files are protected, and must not change: {', '.join(names)}.")
    if any(map(protected_regions, brief.parent.files.values())):
        rules.append(f'Lines from "{START}" to "{END}" are protected, and must not change.')
    listed = "\n".join(f"- {rule}" for rule in rules)
    return f"`harness.py` must define `run(task, client, tools) -> str`.\n\n{listed}"


def tasks(brief: Brief, longest: int, samples: int) -> str:
    train, form = brief.train, brief.form
    parts = [f"The suite's own instruction:\n{quoted(brief.instruction, longest)}"]
    facts = [f"{brief.scoring} Train has {len(train):,} tasks.".strip()]
    subsets = Counter(task.subset for task in train if task.subset).most_common(12)
    if subsets:
        shares = ", ".join(f"{name} {count / len(train):.0%}" for name, count in subsets)
        facts.append(f"Subsets, which the harness cannot see: {shares}.")
    if form.labels:
        facts.append(f"Each answer is one of {len(form.labels)} labels.")
    if form.compound_share:
        facts.append(f"{form.compound_share:.0%} of the answers have several items.")
    answer, count = Counter(task.answer for task in train).most_common(1)[0]
    what = "The most frequent answer is" if answer else "There is no reference answer for"
    parts.append(" ".join([*facts, f"{what} {count / len(train):.0%} of them."]))
    if samples and (pattern := form.any_item):
        parts.append(f"Nearly every item of a train answer fits:\n{quoted(pattern, longest)}")
    # Each child of a parent sees different tasks, so that a campaign covers more of train.
    start = samples * (brief.attempt.number + brief.earlier_children)
    drawn = {(start + n) % len(train) for n in range(samples)}
    lines = [
        "\n  -> ".join(
            shortened(text, 700) for text in (train[~index].prompt, train[~index].answer)
        )
        for index in sorted(drawn)
    ]
    if lines:
        parts.append("A random sample, with their answers:\n" + quoted("\n".join(lines)))
    return "\n\n".join(parts)


def tool_signatures(brief: Brief) -> str:
    functions: list[Any] = [schema["function"] for schema in brief.tool_schemas]
    return ", ".join(
        f"{f['name']}({', '.join(f['parameters'].get('properties', []))})" for f in functions
    )


def suite_tools(brief: Brief, longest: int) -> str:
    functions = [json.dumps(schema.get("function", schema)) for schema in brief.tool_schemas]
    text = quoted("\n".join(functions)) if functions else ""
    most = max(longest // 20, 120)
    calls = [
        f"tools.call({call.name!r}, {call.arguments!r})\n  -> {shortened(repr(call.result), most)}"
        for call in brief.tool_samples
    ]
    if calls:
        text += "\n\nWhat they returned on one train task:\n" + quoted("\n".join(calls), longest)
    if checker := brief.diagnosis.checker:
        text += (
            f"\n\nOn train tasks, `{checker.tool}` accepts nearly all items of the reference "
            f"answers. It rejects this harness's answer on {checker.catches:.0%} of the tasks."
        )
    return text


def policy(brief: Brief) -> str:
    model, cost = brief.policy, brief.cost_of_100
    size = f", {model.parameters / 1e6:,.0f}M parameters" if model.parameters else ""
    tuned = ", fine-tuned on these tasks" if brief.fine_tuned else ""
    context = f"holds {model.context_tokens:,} tokens" if model.context_tokens else "is not known"
    lines = [f"{model.name}{size}{tuned}. Its context {context}."]
    if model.parameters and model.is_small:
        lines.append(
            "A model this small copies the pattern of nearby examples well, but follows "
            "instructions, reasons and reads long context poorly."
        )
    if model.thinks:
        lines.append("It thinks before it answers, and that counts towards `max_tokens`.")
    if not model.reads_quickly:
        lines.append("It runs on a CPU, so the length of a prompt sets the cost of a call.")
    if not model.hosted:
        lines.append(
            "It runs locally, and decodes greedily unless given a temperature. Its reply can be "
            'constrained with `extra_body={"structured_outputs": {"choice": [...]}}`, or with '
            '`{"regex": "..."}` (no look-around), or with a JSON schema as `response_format`. It '
            "gives `logprobs` if asked. A prefix that several prompts share is cached."
        )
    if not model.calls_tools and brief.tool_schemas:
        lines.append(
            "Its chat template has no place for `tools=`, so they are described in its system "
            "message, and it may call them badly."
        )
    traces = brief.diagnosis.traces
    calling = sum(bool(trace.episode.model_calls) for trace in traces)
    if calling < len(traces):
        lines.append(f"This harness called it on only {calling} of {len(traces)} train tasks.")
    if cost.tokens:
        lines.append(
            f"With this harness a task takes {cost.tokens / 100:,.0f} tokens and "
            f"{cost.seconds / 100:.2f} s of the budget. A harness with over twice the tokens has "
            "to score clearly higher, and one with under half of them need only tie."
        )
    return "\n".join(f"- {line}" for line in lines)
