"""Shows the model the skills that are most like this request.

A skill is a file in `skills/`: a request, an empty line, and the steps that carried it out.
"""

from pathlib import Path
from typing import Any

from .wording import likenesses
from .wrapping import Request, Run, place_of, rewriting, with_examples

COUNT = 2
_FOLDER = Path(__file__).parent.parent / "skills"


def nearest(prompt: str) -> list[tuple[str, str]]:
    """Return the skills that are most like the prompt, with the nearest last."""
    texts = [file.read_text(encoding="utf-8").strip() for file in sorted(_FOLDER.glob("*.md"))]
    known = [(request, steps) for request, _, steps in (t.rpartition("\n\n") for t in texts)]
    scores = likenesses(prompt, [request.rpartition("\n")[2] for request, _ in known])
    return [known[at] for at in sorted(range(len(known)), key=scores.__getitem__)[-COUNT:]]


def skills(run: Run) -> Run:
    def edited(task: Any, client: Any, tools: Any) -> str:
        shown = nearest(task.prompt)

        def add_skills(request: Request) -> Request:
            messages = list(request["messages"])
            if not request.get("tools") or (at := place_of(task.prompt, messages)) is None:
                return with_examples(request, task.prompt, shown)
            # As example messages, the skills would teach the model to write its tool calls as text.
            ways = "".join(
                f"For the request: {a}\nthe tools called were:\n{s}\n\n" for a, s in shown
            )
            messages[at] = messages[at] | {"content": f"{ways}Now:\n{messages[at]['content']}"}
            return request | {"messages": messages}

        with rewriting(add_skills):
            return run(task, client, tools)

    return edited
