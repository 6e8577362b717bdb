"""Finds how two pairings differ, in their code and in the tasks that they solve."""

from statistics import fmean

from archive.episodes import Split
from archive.index import harness_diff
from archive.records import Attempt, Pairing, Record
from coevo.inspection.reader import Reader
from coevo.reporting.fields import AttemptSummary, summarise


class Side(Record):
    """A side is one pairing's result on a task whose score flipped."""

    episode: str  # If the task was repeated, this is the run that best shows the flip.
    score: float  # the mean, if the task was repeated
    scores: list[float]  # of each run
    answer: str

    @property
    def repeats(self) -> str:
        """Explain a score that is the mean of several runs."""
        if len(self.scores) == 1:
            return ""
        if set(self.scores) <= {0, 1}:
            return f"solved in {self.scores.count(1)} of {len(self.scores)} runs"
        return f"the mean of {' and '.join(f'{score:.2g}' for score in self.scores)}"


class Flip(Record):
    """A flip is a task on which the two pairings score differently."""

    task: str
    prompt: str
    before: Side
    after: Side

    @property
    def is_a_gain(self) -> bool:
        return self.after.score > self.before.score


class Difference(Record):
    before: AttemptSummary
    after: AttemptSummary
    diff: str
    split: Split
    n: int  # the tasks that both have a score for
    gained: list[Flip]
    lost: list[Flip]


def _scored_runs(run: Reader, pairing: Pairing, split: Split) -> dict[str, dict[str, float]]:
    """Return the score of each episode by its id, for each task that was scored every time."""
    return {
        task: {key: score or 0.0 for key, score in tries}
        for task, tries in run.log.tries(pairing, split).items()
        if all(score is not None for _, score in tries)
    }


def _side(run: Reader, runs: dict[str, float], *, did_better: bool) -> Side:
    episode = run.episode((max if did_better else min)(runs, key=runs.__getitem__))
    return Side(
        episode=episode.id,
        score=fmean(runs.values()),
        scores=list(runs.values()),
        answer=episode.read_as or episode.answer,
    )


def flips_between(
    run: Reader, before: Pairing, after: Pairing, split: Split
) -> tuple[int, list[Flip]]:
    """Return the number of tasks that both pairings have a score for, and those that flipped."""
    old, new = (_scored_runs(run, pairing, split) for pairing in (before, after))
    shared, flips = [task for task in new if task in old], []
    for task in shared:
        if change := fmean(new[task].values()) - fmean(old[task].values()):
            flip = Flip(
                task=task,
                prompt=run.log.task(task).prompt,
                before=_side(run, old[task], did_better=change < 0),
                after=_side(run, new[task], did_better=change > 0),
            )
            flips.append(flip)
    return len(shared), flips


def difference(run: Reader, before: Attempt, after: Attempt, split: Split = "dev") -> Difference:
    code = harness_diff(run.harness(before.id), run.harness(after.id))
    shared, flips = flips_between(run, before.child, after.child, split)
    return Difference(
        before=summarise(before, run.judged_by),
        after=summarise(after, run.judged_by),
        diff=code,
        split=split,
        n=shared,
        gained=[flip for flip in flips if flip.is_a_gain],
        lost=[flip for flip in flips if not flip.is_a_gain],
    )
