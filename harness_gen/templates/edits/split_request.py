"""Handles each part of a multi-part request separately, and joins the answers."""

import re
from typing import Any

from .lists import ListForm
from .wrapping import Changed, Run

BOUNDARY = ";"
LIST_FORM = ("", ", ", "")
_SHORTEST_PART = 4  # words


def parts(request: str, boundary: str) -> list[str]:
    """Split the request. A fragment too short to be one, such as "please", joins its neighbour."""
    found, start = [], 0
    for match in re.finditer(boundary, request):
        before = request[start : match.start()]
        after = re.split(boundary, request[match.end() :], maxsplit=1)[0]
        if min(len(before.split()), len(after.split())) >= _SHORTEST_PART:
            found.append(before)
            start = match.end()
    if not found:
        return [request]
    return [part[:1].upper() + part[1:].rstrip(".") + "." for part in [*found, request[start:]]]


def split_request(run: Run) -> Run:
    def edited(task: Any, client: Any, tools: Any) -> str:
        form = ListForm(*LIST_FORM)
        requests = parts(task.prompt, BOUNDARY)
        answers = [run(Changed(task, prompt=request), client, tools) for request in requests]
        if len(answers) == 1:
            return answers[0]
        return form.join([item for answer in answers for item in form.items(answer)])

    return edited
