"""Finds how two pairings differ, in their code and in the tasks that they solve."""

from archive.episodes import Split
from archive.index import harness_diff
from archive.records import Attempt, Record
from coevo.inspection.reader import Reader
from coevo.reporting.fields import AttemptSummary, summarise


class Side(Record):
    """A side is one pairing's result on a task whose score flipped."""

    episode: str
    score: float  # the mean, if the task was repeated
    answer: str


class Flip(Record):
    """A flip is a task on which the two pairings score differently."""

    task: str
    prompt: str
    before: Side
    after: Side


class Difference(Record):
    before: AttemptSummary
    after: AttemptSummary
    diff: str
    split: Split
    n: int  # the tasks that both have a score for
    gained: list[Flip]
    lost: list[Flip]


def difference(run: Reader, before: Attempt, after: Attempt, split: Split = "dev") -> Difference:
    code = harness_diff(run.harness(before.id), run.harness(after.id))
    old, new = (run.log.task_results(attempt.child, split) for attempt in (before, after))
    old_ids, new_ids = (run.log.first_episodes(attempt.child, split) for attempt in (before, after))
    shared = [task for task in new if task in old]
    flips = [
        Flip(
            task=task,
            prompt=run.log.task(task).prompt,
            before=Side(episode=old_ids[task], score=old[task].score, answer=old[task].answer),
            after=Side(episode=new_ids[task], score=new[task].score, answer=new[task].answer),
        )
        for task in shared
        if old[task].score != new[task].score
    ]
    return Difference(
        before=summarise(before, run.judged_by),
        after=summarise(after, run.judged_by),
        diff=code,
        split=split,
        n=len(shared),
        gained=[flip for flip in flips if flip.after.score > flip.before.score],
        lost=[flip for flip in flips if flip.after.score < flip.before.score],
    )
