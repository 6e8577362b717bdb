"""Calls the suite's tools on a train task, since a schema does not say what a tool returns."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from archive.episodes import Task, ToolCall
from evaluators.suite import SuiteError, Toolbox
from harness_gen.briefs.answer_form import AnswerForm
from harness_gen.briefs.diagnosis import Diagnosis
from harness_gen.templates.edits.check_with_tool import rejects


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list | dict):
        for item in list(value.values() if isinstance(value, dict) else value)[:2]:
            yield from _strings(item)


def sample_calls(
    diagnosis: Diagnosis, form: AnswerForm, tools: Callable[[Task], Toolbox]
) -> list[ToolCall]:
    """Return an accepted and a rejected call for each tool with at most one required argument.

    The arguments are guesses: items of right and wrong answers, and what other tools returned.
    """
    traces = [trace for _, trace in diagnosis.failures] or diagnosis.traces
    answered = [
        trace for trace in traces if form.abstention not in form.lists.items(trace.task.answer)
    ]
    trace = next(iter(answered or traces), None)
    if not trace:
        return []
    guesses = [
        *form.lists.items(trace.task.answer)[:1],
        *form.lists.items(trace.episode.answer)[:1],
    ]
    functions = [schema["function"] for schema in tools(trace.task).schemas]
    samples: dict[tuple[str, bool], ToolCall] = {}
    for function in sorted(functions, key=lambda f: len(f["parameters"].get("required", []))):
        names = function["parameters"].get("required", [])
        if len(names) > 1:
            continue
        for arguments in [{names[0]: guess[:200]} for guess in guesses] if names else [{}]:
            with contextlib.suppress(SuiteError):
                call = tools(trace.task).call_once(function["name"], arguments)
                if not call.error:
                    samples.setdefault((call.name, rejects(call.result)), call)
                    if not names:
                        guesses += _strings(call.result)
    return [samples[key] for key in sorted(samples)]
