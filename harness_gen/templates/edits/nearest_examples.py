"""Shows the model the solved train tasks that are most like this one."""

from typing import Any

from .wrapping import Run, rewriting, with_examples

COUNT = 2


def nearest_examples(run: Run) -> Run:
    def edited(task: Any, client: Any, tools: Any) -> str:
        nearest_last = [(e.prompt, e.answer) for e in reversed(tools.examples(task.prompt, COUNT))]
        # Text around the prompt may hold this task's inputs, which no example shares.
        framed = not task.inputs
        with rewriting(lambda request: with_examples(request, task.prompt, nearest_last, framed)):
            return run(task, client, tools)

    return edited
