"""Holds the solved train tasks that a harness can retrieve with `tools.examples`."""

import threading
from collections import Counter
from collections.abc import Sequence

from archive.episodes import Task
from archive.records import content_id
from archive.vectors import Embed, TextIndex


class ExamplePool:
    """Finds the train tasks nearest to a query. The index is built on first use."""

    def __init__(self, tasks: Sequence[Task], embed: Embed) -> None:
        self.tasks = list(tasks)
        self.id = content_id([(task.prompt, task.answer, task.group) for task in tasks])
        self._embed = embed
        self._group_sizes = Counter(task.group for task in tasks)
        self._index: TextIndex | None = None
        self._building = threading.Lock()

    def build(self) -> TextIndex:
        with self._building:
            if self._index is None:
                self._index = TextIndex(self._embed, [task.prompt for task in self.tasks])
            return self._index

    def nearest(self, query: str, k: int, *, outside_group: str) -> list[Task]:
        rows = self.build().nearest(query, k + self._group_sizes[outside_group])
        return [self.tasks[row] for row, _ in rows if self.tasks[row].group != outside_group][:k]
