"""A suite of your own: tasks, and a scorer."""

from collections.abc import Iterator
from datetime import date, timedelta
from typing import Any

INSTRUCTION = "Write the date as YYYY-MM-DD. Reply with the date only."
STYLES = {"words": "{0:%B} {0.day}, {0.year}", "dots": "{0:%d.%m.%Y}", "short": "{0:%d %b '%y}"}


def tasks() -> Iterator[dict[str, Any]]:
    for number in range(100):
        day = date(2001, 1, 1) + timedelta(days=89 * number)
        for style, form in STYLES.items():
            yield {"prompt": form.format(day), "answer": str(day), "group": number, "subset": style}


def score(task: Any, answer: str) -> tuple[float, str]:
    """An answer scores 1 if it is the date exactly."""
    return answer.strip() == task.answer, f"Expected {task.answer}"
