"""Checks each item of the answer with a tool, and retries or abstains if the tool rejects it."""

from typing import Any

from .lists import ListForm
from .wrapping import Changed, Request, Run, rewriting

TOOL = ""
ARGUMENT = ""
LIST_FORM = ("", "", "")
RETRIES = 0
ABSTENTION = ""  # replaces a rejected item; if this is empty, the item stays


def rejects(result: Any) -> bool:
    """Return whether a tool's result reads as a rejection."""
    if isinstance(result, dict):
        return bool(result.get("error")) or any(value is False for value in result.values())
    if isinstance(result, str):
        return result.strip().casefold().startswith(("error", "invalid", "false", "no ", "not "))
    return result is False


def without_abstentions(tools: Any, form: ListForm) -> Any:
    """Hide the examples that abstain.

    The tool decides that now, so they would mislead the model.
    """

    def examples(query: str, k: int = 3) -> list[Any]:
        nearest = tools.examples(query, 10 * k)
        return [example for example in nearest if ABSTENTION not in form.items(example.answer)][:k]

    return Changed(tools, examples=examples)


def told_of(answer: str, objections: dict[str, Any]) -> Any:
    """Return a context in which each model request also carries the tool's objections."""
    complaint = " ".join(f"{item} was rejected: {why}" for item, why in objections.items())
    turns = [
        {"role": "assistant", "content": answer},
        {"role": "user", "content": f"{complaint} Answer again."},
    ]

    def add_feedback(request: Request) -> Request:
        return request | {"messages": [*request["messages"], *turns]}

    return rewriting(add_feedback)


def check_with_tool(run: Run) -> Run:
    def edited(task: Any, client: Any, tools: Any) -> str:
        form = ListForm(*LIST_FORM)
        inner_tools = without_abstentions(tools, form) if ABSTENTION else tools

        def objections_to(answer: str) -> dict[str, Any]:
            items = [item for item in form.items(answer) if item != ABSTENTION or not item]
            results = {item: tools.call(TOOL, {ARGUMENT: item}) for item in items}
            return {item: result for item, result in results.items() if rejects(result)}

        answer = run(task, client, inner_tools)
        objections = objections_to(answer)
        for _ in range(RETRIES):
            if objections:
                with told_of(answer, objections):
                    answer = run(task, client, inner_tools)
                objections = objections_to(answer)
        if objections and ABSTENTION:
            return form.join([ABSTENTION if i in objections else i for i in form.items(answer)])
        return answer

    return edited
