"""Shows the model the solved train tasks that are most like this one."""

from typing import Any

from .wrapping import Request, Run, rewriting

COUNT = 2


def nearest_examples(run: Run) -> Run:
    def edited(task: Any, client: Any, tools: Any) -> str:
        turns = []
        for example in reversed(tools.examples(task.prompt, COUNT)):  # the nearest goes last
            turns.append({"role": "user", "content": example.prompt})
            turns.append({"role": "assistant", "content": example.answer})

        def add_examples(request: Request) -> Request:
            messages = list(request["messages"])
            for at, message in reversed(list(enumerate(messages))):
                is_user = isinstance(message, dict) and message.get("role") == "user"
                if is_user and task.prompt in str(message.get("content")):
                    return request | {"messages": messages[:at] + turns + messages[at:]}
            return request

        with rewriting(add_examples):
            return run(task, client, tools)

    return edited
