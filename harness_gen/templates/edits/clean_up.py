"""Extracts the answer from any other text that the model wrote around it."""

import re
from typing import Any

from .lists import ListForm
from .wrapping import Run

ITEM_PATTERN = ""  # a regex for one item of an answer, if its format is known
LIST_FORM = ("", "", "")
ONE_LINE = True


def cleaned(reply: str) -> str:
    form = ListForm(*LIST_FORM)
    text = reply.rpartition("</think>")[2].strip()
    if fenced := re.findall(r"```(?:\w*\n)?(.*?)```", text, re.DOTALL):
        text = fenced[-1].strip()
    text = re.split(r"(?i)\banswer(?: is:?|:)", text)[-1].strip().strip("*").strip()
    if ITEM_PATTERN and (items := re.findall(rf"(?<!\w)(?:{ITEM_PATTERN})(?!\w)", text)):
        return form.join(items if form.separator else items[-1:])
    return text.partition("\n")[0].strip(" \"'`*.") if ONE_LINE else text


def clean_up(run: Run) -> Run:
    def edited(task: Any, client: Any, tools: Any) -> str:
        return cleaned(run(task, client, tools))

    return edited
