"""Tells whether a task has been seen, from hashes that stand in for the tasks themselves."""

from collections.abc import Callable, Collection, Iterable, Sequence

from archive.episodes import Task
from archive.records import content_id
from evaluators.data.near_duplicates.grouping import NearDuplicates
from evaluators.scoring.text import words

_NEARLY_THE_SAME = 0.9  # the share of two texts' words that both have


def seen_keys(tasks: Iterable[Task]) -> set[str]:
    """Return the keys by which these tasks count as seen: their words, and their groups."""
    return {key for task in tasks for key in (content_id(words(task.text)), task.group)}


def _vocabulary(task: Task) -> set[str]:
    return {content_id(word) for word in set(words(task.text))}


def _data_key(task: Task) -> str:
    return content_id(task.inputs or task.private)


class HeldOut:
    """Tells whether a generated task overlaps dev or test, without revealing their tasks."""

    def __init__(
        self,
        tasks: Sequence[Task] = (),
        stock: Collection[str] = (),
        copies: Callable[[Task], bool] | None = None,
    ) -> None:
        """Remember a task with a stock text by its inputs, and any other task by its words.

        `copies` tells whether a task is a near-duplicate of one of these. Pass it when all of the
        data is available, since that shows better than these tasks alone what is a template.
        """
        worded = [task for task in tasks if task.text not in stock]
        self._copies = copies or NearDuplicates(worded).copies_any
        self._keys, self._vocabularies = set[str](), list[set[str]]()
        for task in tasks:
            if task.text in stock:
                own = {_data_key(task), task.group} - {task.text}
            else:
                own = seen_keys([task])
                self._vocabularies.append(_vocabulary(task))
            self._keys.update(map(content_id, own))

    def overlaps(self, task: Task) -> bool:
        own, known_by = _vocabulary(task), [*seen_keys([task]), _data_key(task)]
        if any(content_id(key) in self._keys for key in known_by) or self._copies(task):
            return True
        return any(
            len(own & other) >= _NEARLY_THE_SAME * len(own | other) for other in self._vocabularies
        )
