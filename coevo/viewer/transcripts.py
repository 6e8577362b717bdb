"""Gathers the pages that list, filter and show transcripts.

A list's filter goes into the address of each transcript, so that Next and Previous stay within it.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from functools import lru_cache
from typing import Any, NamedTuple

from archive.episodes import Episode, Split, Task
from archive.errors import InputError
from archive.records import Attempt, Pairing
from archive.results import four_pairings
from coevo.inspection.difference import flips_between
from coevo.inspection.listing import in_order, one_of
from coevo.inspection.reader import Reader, split_named
from coevo.inspection.transcript import as_text, entries
from coevo.viewer.paging import Values, paged
from evaluators.arena import Trace
from harness_gen.briefs import diagnosis
from harness_gen.briefs.answer_form import AnswerForm, learn_form

MIXED_CELLS = ("model_only", "harness_only")  # pairings of the test that no attempt need have made
_SPLITS: tuple[Split, ...] = ("train", "dev", "test")
_WITHIN = ("everything", "task", "answer")
_FLIPS = ("gained", "lost")
_MOST_OTHERS, _EXCERPT_MARGIN = 30, 60


class Excerpt(NamedTuple):
    """An excerpt shows where a transcript holds the text that was searched for."""

    place: str
    before: str
    found: str
    after: str


class Row(NamedTuple):
    """A row is one episode of a list."""

    episode: Episode
    task: Task
    failure: str | None = None  # the kind of failure, if it failed
    excerpt: Excerpt | None = None

    @property
    def tags(self) -> list[str]:
        """Return the outcomes under which it is listed."""
        # Rollouts and votes do not count towards the pairing's score, so they are listed apart.
        if self.episode.temperature is not None:
            return ["extra_samples"]
        if self.failure:
            return ["failed", self.failure]
        return ["solved" if self.episode.score else "unscored"]


# For each order: the value to sort by, and whether the highest comes first.
_SORTS: dict[str, tuple[Callable[[Row], Any], bool]] = {
    "result": (lambda row: row.episode.score, False),
    "task": (lambda row: row.task.prompt.casefold(), False),
    "answer": (lambda row: row.episode.answer.casefold(), False),
    "tokens": (lambda row: row.episode.tokens, True),
}


@dataclass(frozen=True)
class Filter:
    """Says which episodes are listed, and in what order. Each field is a query parameter."""

    q: str = ""
    within: str = ""
    only: str = ""  # an outcome, a kind of failure or, side by side, "gained" or "lost"
    subset: str = ""
    sort: str = ""
    reverse: str = ""
    trained: str = ""  # a checkpoint's id, if the list is of its training episodes


@lru_cache(maxsize=4)
def _answer_form(run: Reader, _identity: str) -> AnswerForm:
    """The identity is part of the cache's key, as a failed start can be redone on other data."""
    return learn_form(run.log.tasks("train"))


def rows_of(run: Reader, episodes: list[Episode]) -> list[Row]:
    rows, form = [], _answer_form(run, str(run.setup.identity))
    for episode in episodes:
        task, has_failed = run.task(episode), episode.score not in (None, 1)
        failure = diagnosis.failure_kind(Trace(task, episode), form) if has_failed else None
        rows.append(Row(episode, task, failure))
    return rows


def splits_run(run: Reader, *pairings: Pairing) -> dict[Split, int]:
    """Count the first pairing's episodes in each split that all of the pairings have run."""
    counts = [run.log.counts(pairing) for pairing in pairings]
    return {split: counts[0][split] for split in _SPLITS if all(split in one for one in counts)}


def _texts(run: Reader, row: Row, within: str) -> Iterator[tuple[str, str]]:
    """Yield each text that is searched, with the name of its place."""
    if within != "answer":
        yield "task", row.task.prompt
    if within != "task":
        yield "answer", row.episode.answer
    if within == "everything":
        yield from ((name, as_text(value)) for name, value in row.task.inputs.items())
        yield "reference", row.task.answer or ""
        yield "scorer", row.episode.feedback
        yield from ((entry.title, entry.text) for entry in entries(run, row.episode))


def _excerpt(run: Reader, row: Row, pattern: re.Pattern[str], within: str) -> Excerpt | None:
    for place, text in _texts(run, row, within):
        if match := pattern.search(text):
            before, after = text[: match.start()], text[match.end() :]
            if len(before) > _EXCERPT_MARGIN:
                before = "…" + before[-_EXCERPT_MARGIN:]
            if len(after) > _EXCERPT_MARGIN:
                after = after[:_EXCERPT_MARGIN] + "…"
            return Excerpt(place, before, match[0], after)
    return None


def _sorted(rows: list[Row], chosen: Filter) -> list[Row]:
    if not chosen.sort:
        return rows
    value_of, descending = _SORTS[one_of("order", chosen.sort, list(_SORTS))]
    return in_order(rows, value_of, descending=descending != bool(chosen.reverse))


def _filtered(run: Reader, rows: list[Row], chosen: Filter) -> list[Row]:
    within = one_of("place to search", chosen.within or _WITHIN[0], _WITHIN)
    kept = [row for row in rows if not chosen.only or chosen.only in row.tags]
    kept = [row for row in kept if not chosen.subset or row.task.subset == chosen.subset]
    if words := chosen.q.split():
        pattern = re.compile(r"\s+".join(map(re.escape, words)), re.IGNORECASE)
        searched = (row._replace(excerpt=_excerpt(run, row, pattern, within)) for row in kept)
        kept = [row for row in searched if row.excerpt]
    return kept


def _mixed_cells(run: Reader) -> dict[str, Pairing]:
    cells = four_pairings(run.attempt("baseline").child, run.attempt("best").child)
    return {name: cells[name] for name in MIXED_CELLS}


def _list_name(run: Reader, pairing: Pairing, attempts: list[Attempt]) -> str | None:
    """Return the name under which a pairing's episodes are listed, if they are."""
    if owner := next((attempt for attempt in attempts if attempt.pairing == pairing), None):
        return owner.id
    cells = _mixed_cells(run) if run.store.openings.all() else {}
    return next((name for name, cell in cells.items() if cell == pairing), None)


def episodes(run: Reader, chosen: Filter, name: str, split: str = "dev", page: str = "1") -> Values:
    if name in MIXED_CELLS:
        pairing = _mixed_cells(run)[name]
    else:
        name, pairing = run.attempt(name).id, run.pairing(name)
    rows = rows_of(run, run.log.of(pairing, split_named(split)))
    outcomes = Counter(tag for row in rows for tag in row.tags)
    subsets = Counter(row.task.subset for row in rows if row.task.subset)
    return paged(_filtered(run, _sorted(rows, chosen), chosen), page) | {
        "name": name,
        "split": split,
        "splits": splits_run(run, pairing),
        "unfiltered": len(rows),
        "chosen": asdict(chosen),
        "places": _WITHIN,
        "outcomes": dict(outcomes.most_common()),
        "subsets": dict(sorted(subsets.items())),
        "sorts": {order: descending for order, (_, descending) in _SORTS.items()},
    }


class Target(NamedTuple):
    """A target is a page that Next or Previous can lead to."""

    episode: str
    beside: str | None = None


def _targets_through_flips(run: Reader, this: Episode, other: Episode, only: str) -> list[Target]:
    _, flips = flips_between(run, other.pairing, this.pairing, this.split)
    wanted = [flip for flip in flips if flip.is_a_gain == (only == "gained")]
    return [Target(flip.after.episode, flip.before.episode) for flip in wanted]


def _targets_through_a_list(
    run: Reader, rows: list[Row], other: Episode | None, chosen: Filter
) -> list[Target]:
    """Beside another pairing, the tasks that it has not run are skipped."""
    kept = _filtered(run, rows, chosen)
    if other is None:
        return [Target(row.episode.id) for row in kept]
    theirs = run.log.tries(other.pairing, other.split)
    targets = []
    for episode in (row.episode for row in kept):
        runs = [(key, score) for key, score in theirs.get(episode.task, []) if key != episode.id]
        # Of several runs, show one whose score differs from this episode's, if there is one.
        runs.sort(key=lambda entry: entry[1] == episode.score)
        targets += [Target(episode.id, key) for key, _ in runs[:1]]
    return targets


def _listed_with(run: Reader, this: Episode, chosen: Filter) -> list[Episode]:
    if chosen.trained:
        training = run.stored_checkpoint(chosen.trained).training
        return list(filter(None, map(run.log.get, training.episodes if training else [])))
    return [this] if this.replayed else run.log.of(this.pairing, this.split)


def _neighbours(run: Reader, this: Episode, other: Episode | None, chosen: Filter) -> Values:
    """Find the targets before and after this episode, which need not pass the filter itself."""
    if other and chosen.only in _FLIPS:
        targets = _targets_through_flips(run, this, other, chosen.only)
        tasks = run.log.tries(this.pairing, this.split).values()
        place = {key: number for number, tries in enumerate(tasks) for key, _ in tries}
    else:
        rows = _sorted(rows_of(run, _listed_with(run, this, chosen)), chosen)
        targets = _targets_through_a_list(run, rows, other, chosen)
        place = {row.episode.id: number for number, row in enumerate(rows)}
    here = place.get(this.id, -1)
    earlier = [target for target in targets if place.get(target.episode, here) < here]
    later = [target for target in targets if place.get(target.episode, here) > here]
    is_listed = len(earlier) + len(later) < len(targets)
    return {
        "previous": earlier[-1] if earlier else None,
        "next": later[0] if later else None,
        "position": len(earlier) + 1 if is_listed else None,
        "listed": len(targets),
    }


def _transcript(run: Reader, episode: Episode, attempts: list[Attempt]) -> Values:
    tries = run.log.tries(episode.pairing, episode.split).get(episode.task, [])
    return {
        "episode": episode,
        "owner": _list_name(run, episode.pairing, attempts),
        "entries": entries(run, episode),
        "runs": tries if len(tries) > 1 and episode.id in dict(tries) else [],
    }


def episode(run: Reader, chosen: Filter, name: str, beside: str = "") -> Values:
    this, attempts = run.episode(name), run.attempts()
    other = run.episode(beside) if beside else None
    if other and other.task != this.task:
        raise InputError(f"Episodes {name} and {beside} are on different tasks.")
    owners = {attempt.child.id: attempt.id for attempt in reversed(attempts) if attempt.pairing}
    if this.split == "test":
        owners = {cell.id: label for label, cell in _mixed_cells(run).items()} | owners
    others = [
        (key, owners.get(pairing), score)
        for key, pairing, score in run.log.on_task(this.split, this.task)
        if key != this.id
    ]
    # If there are many, keep the first, which are the seeds', and the most recent.
    others[_MOST_OTHERS // 3 : -2 * _MOST_OTHERS // 3] = []
    return _neighbours(run, this, other, chosen) | {
        "task": run.task(this),
        "episode": this,
        "other": other,
        "transcripts": [_transcript(run, one, attempts) for one in (other, this) if one],
        "others": others,
        "chosen": asdict(chosen),
        "through_flips": bool(other) and chosen.only in _FLIPS,
    }
