"""Tells whether a task has been seen, from hashes that stand in for the tasks themselves."""

from collections.abc import Callable, Collection, Iterable, Sequence

from archive.episodes import Task
from archive.records import content_id
from evaluators.data.near_duplicates.grouping import NearDuplicates
from evaluators.scoring.scorers import words

_NEARLY_THE_SAME = 0.9  # the share of two texts' words that both have


def marks(tasks: Iterable[Task]) -> set[str]:
    """A task counts as seen if its text was, whatever the punctuation, or any of its group."""
    return {mark for task in tasks for mark in (content_id(words(task.text)), task.group)}


def _vocabulary(task: Task) -> set[str]:
    return {content_id(word) for word in set(words(task.text))}


def _particulars(task: Task) -> str:
    return content_id(task.inputs or task.private)


class HeldOut:
    """All that the flywheel is given of dev and test."""

    def __init__(
        self,
        tasks: Sequence[Task] = (),
        stock: Collection[str] = (),
        copies: Callable[[Task], bool] | None = None,
    ) -> None:
        """A task with a stock text is known by its inputs, and any other by its words.

        `copies` tells whether a task is a near-duplicate of one of them. Give it where all of the
        data is at hand, which shows better than these tasks alone what is a template.
        """
        worded = [task for task in tasks if task.text not in stock]
        self._copies = copies or NearDuplicates(worded).copies_any
        self._marks, self._vocabularies = set[str](), list[set[str]]()
        for task in tasks:
            if task.text in stock:
                own = {_particulars(task), task.group} - {task.text}
            else:
                own = marks([task])
                self._vocabularies.append(_vocabulary(task))
            self._marks.update(map(content_id, own))

    def overlaps(self, task: Task) -> bool:
        own, known_by = _vocabulary(task), [*marks([task]), _particulars(task)]
        if any(content_id(mark) in self._marks for mark in known_by) or self._copies(task):
            return True
        return any(
            len(own & other) >= _NEARLY_THE_SAME * len(own | other) for other in self._vocabularies
        )
