"""Shows the model the solved train tasks that are most like this one."""

from typing import Any

from .wrapping import Run, rewriting, with_examples

COUNT = 2


def nearest_examples(run: Run) -> Run:
    def edited(task: Any, client: Any, tools: Any) -> str:
        nearest_last = [(e.prompt, e.answer) for e in reversed(tools.examples(task.prompt, COUNT))]
        framed = not task.inputs  # which would be this task's, and not the example's
        with rewriting(lambda request: with_examples(request, task.prompt, nearest_last, framed)):
            return run(task, client, tools)

    return edited
