"""Pages through and searches a trace. These tools read only `inputs["steps"]`.

This file is copied into exports, and so imports only what is copied with it.
"""

import re
from collections.abc import Callable
from typing import Any

from evaluators.runtime.tool_calls import tool_schema

_PAGE = {"type": "integer", "minimum": 1, "default": 1}
SCHEMAS = [
    tool_schema("list_steps", "List the steps, each with its agent, length and start.", page=_PAGE),
    tool_schema(
        "read_step", "Read one step, a page at a time.", step={"type": "integer"}, page=_PAGE
    ),
    tool_schema(
        "search_trace",
        "Find the steps that hold a text, in any case.",
        text="What to find.",
        page=_PAGE,
    ),
]
_STEPS_A_PAGE = 25
_PAGE_CHARACTERS = 3000
_AROUND = 80  # characters


def _paged(name: str, items: Any, size: int, page: float) -> dict[str, Any]:
    pages, start = max(-(-len(items) // size), 1), (int(page) - 1) * size
    if page > pages:
        return {"error": f"The last page is {pages}."}
    return {name: items[start : start + size], "page": int(page), "pages": pages}


def _head(step: dict[str, Any]) -> dict[str, Any]:
    return {"step": step["step"], "agent": step["agent"]}


class Trace:
    def __init__(self, steps: list[dict[str, Any]]) -> None:
        self._steps = {step["step"]: step for step in steps}

    def list_steps(self, page: int = 1) -> dict[str, Any]:
        listed = [
            _head(step) | {"characters": len(step["text"]), "start": step["text"][:_AROUND]}
            for step in self._steps.values()
        ]
        return _paged("steps", listed, _STEPS_A_PAGE, page)

    def read_step(self, step: int, page: int = 1) -> dict[str, Any]:
        if step not in self._steps:
            return {"error": f"The steps are numbered {min(self._steps)} to {max(self._steps)}."}
        record = self._steps[step]
        return _head(record) | _paged("text", record["text"], _PAGE_CHARACTERS, page)

    def search_trace(self, text: str, page: int = 1) -> dict[str, Any]:
        if not text.strip():
            return {"error": "Give some text to find."}
        pattern, hits = re.compile(re.escape(text), re.IGNORECASE), []
        for step in self._steps.values():
            if match := pattern.search(step["text"]):
                around = step["text"][max(match.start() - _AROUND, 0) : match.end() + _AROUND]
                hits.append(
                    _head(step)
                    | {"on_page": match.start() // _PAGE_CHARACTERS + 1, "around": around}
                )
        return _paged("hits", hits, _STEPS_A_PAGE, page)


def functions(task: Any) -> dict[str, Callable[..., Any]]:
    trace = Trace(task.inputs["steps"])
    return {s["function"]["name"]: getattr(trace, s["function"]["name"]) for s in SCHEMAS}
