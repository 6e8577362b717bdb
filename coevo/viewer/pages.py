"""Gathers the values that each page of the viewer shows."""

import math
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from archive.episodes import Episode, Split
from archive.errors import InputError
from archive.records import Attempt
from archive.store import ancestry, by_id, leader
from coevo.inspection import listing
from coevo.inspection.difference import difference
from coevo.inspection.family import KINDS, family
from coevo.inspection.finding import Finder
from coevo.inspection.reader import Reader, split_named
from coevo.inspection.status import status
from coevo.inspection.transcript import entries
from coevo.viewer import code, figures
from coevo.viewer.crowds import CROWD
from coevo.viewer.grid import grid
from evaluators.arena import Trace
from harness_gen.briefs import diagnosis
from harness_gen.briefs.answer_form import AnswerForm, learn_form

Values = dict[str, Any]
_PAGE_SIZE, _MOST_RESULTS, _MOST_STEPS = 100, 20, 30


def _paged(items: Sequence[Any], page: str) -> Values:
    pages = max(math.ceil(len(items) / _PAGE_SIZE), 1)
    if not (page.isdecimal() and len(page) < 9 and 1 <= int(page) <= pages):
        raise InputError(f'There is no page "{page}". The last is {pages}.')
    shown = items[(int(page) - 1) * _PAGE_SIZE :][:_PAGE_SIZE]
    return {"shown": shown, "total": len(items), "page": int(page), "pages": pages}


def _tags(episode: Episode, failure: str | None) -> list[str]:
    """Return the filters under which an episode is listed."""
    # Rollouts and votes do not count towards the pairing's score, so they are listed apart.
    if episode.temperature is not None:
        return ["extra_samples"]
    return ["failed", failure] if failure else ["solved" if episode.score else "unscored"]


class Pages:
    """Each public method but `close` returns the values for the template of the same name."""

    def __init__(self, run: Reader) -> None:
        self._run = run

    @cached_property
    def _finder(self) -> Finder:
        return Finder(self._run)

    def close(self) -> None:
        if "_finder" in vars(self):
            self._finder.close()

    @cached_property
    def _form(self) -> AnswerForm:
        return learn_form(self._run.log.tasks("train"))

    def _failure(self, episode: Episode) -> str | None:
        """Return the kind of failure, or None if the episode was solved or has no score."""
        if episode.score in (None, 1):
            return None
        return diagnosis.failure_kind(Trace(self._run.task(episode), episode), self._form)

    def _splits(self, *attempts: Attempt) -> dict[Split, int]:
        """Count the first attempt's episodes in each split that all of the attempts have run."""
        counts = [self._run.log.counts(attempt.child) for attempt in attempts]
        order: tuple[Split, ...] = ("train", "dev", "test")
        return {
            split: counts[0][split] for split in order if all(split in count for count in counts)
        }

    def overview(self, unit: str = "") -> Values:
        run = self._run
        report, attempts = run.report(), run.attempts()
        units = [name for name in figures.UNITS if getattr(report.spent, name)] or ["episodes"]
        unit = listing.one_of("unit", unit or units[0], list(figures.UNITS))
        best = leader(attempts)
        steps = ancestry(by_id(attempts), best) if best else []
        return {
            "report": report,
            "status": status(run, report),
            "unit": unit,
            "units": {name: figures.UNITS[name] for name in units},
            "figure": figures.score_against_cost(attempts, report.costs, unit),
            "uses": Counter(attempt.operator for attempt in attempts),
            "wins": Counter(
                attempt.operator for attempt in attempts if attempt.outcome == "improved"
            ),
            "steps": steps[-_MOST_STEPS:],
            "earlier_steps": len(steps[:-_MOST_STEPS]),
        }

    def attempts(
        self, sort: str = "newest", operator: str = "", outcome: str = "", page: str = "1"
    ) -> Values:
        every = self._run.attempts()
        kept = listing.select(every, sort, operator.split(), outcome.split())
        chosen = {"sort": sort, "operator": operator, "outcome": outcome}
        choices = {
            "sort": list(listing.SORTS),
            "operator": sorted({"", *operator.split(), *(attempt.operator for attempt in every)}),
            "outcome": sorted({"", *outcome.split(), *(attempt.outcome for attempt in every)}),
        }
        return _paged(kept, page) | {"kept": kept, "chosen": chosen, "choices": choices}

    def attempt(self, name: str) -> Values:
        run = self._run
        attempt = run.attempt(name)
        values = {
            "attempt": attempt,
            "turns": run.dialogue(attempt.id),
            "children": [other for other in run.attempts() if attempt.id in other.parents],
        }
        if attempt.pairing is None:
            return values
        harness, failures = run.harness(attempt.id), {}
        for split in ("dev", "train"):
            episodes = [
                episode
                for episode in run.episodes(attempt.id, split)
                if episode.temperature is None
            ]
            if kinds := Counter(filter(None, map(self._failure, episodes))):
                failures[split] = len(episodes), kinds.most_common()
        values |= {
            "checkpoint": run.checkpoint(attempt.id),
            "files": {name: code.listing(name, text) for name, text in harness.files.items()},
            "splits": self._splits(attempt),
            "failures": failures,
            "kinds": diagnosis.KINDS,
        }
        for parent in map(run.attempt, attempt.parents[:1]):
            values["changes"] = code.changes(run.harness(parent.id), harness)
            values["difference"] = difference(run, parent, attempt)
        return values

    def episodes(self, name: str, split: str = "dev", only: str = "", page: str = "1") -> Values:
        run = self._run
        attempt = run.attempt(name)
        rows = [(episode, self._failure(episode)) for episode in run.episodes(attempt.id, split)]
        tags = [_tags(*row) for row in rows]
        counts = Counter(tag for row_tags in tags for tag in row_tags)
        kept = [
            row for row, row_tags in zip(rows, tags, strict=True) if not only or only in row_tags
        ]
        values = {"attempt": attempt, "split": split, "only": only, "counts": counts.most_common()}
        return _paged(kept, page) | values | {"splits": self._splits(attempt)}

    def _transcript(self, episode: Episode, attempts: list[Attempt]) -> Values:
        owner = next((attempt for attempt in attempts if attempt.pairing == episode.pairing), None)
        return {"episode": episode, "attempt": owner, "entries": entries(self._run, episode)}

    def episode(self, name: str, beside: str = "") -> Values:
        run = self._run
        episodes = [run.episode(key) for key in filter(None, [beside, name])]
        this, attempts = episodes[-1], run.attempts()
        if episodes[0].task != this.task:
            raise InputError(f"Episodes {name} and {beside} are on different tasks.")
        owners = {attempt.child.id: attempt for attempt in reversed(attempts) if attempt.pairing}
        others = [
            (key, owners.get(pairing), score)
            for key, pairing, score in run.log.on_task(this.split, this.task)
            if key != this.id
        ]
        # If there are many, keep the first, which are the seeds', and the most recent.
        others[_MOST_RESULTS // 2 : -_MOST_RESULTS] = []
        order = [this.id] if this.replayed else run.log.ids(this.pairing, this.split)
        index = order.index(this.id)
        return {
            "task": run.task(this),
            "episode": this,
            "transcripts": [self._transcript(episode, attempts) for episode in episodes],
            "others": others,
            "previous": order[index - 1] if index else None,
            "next": next(iter(order[index + 1 :]), None),
        }

    def diff(self, before: str = "baseline", after: str = "best", split: str = "dev") -> Values:
        run = self._run
        old, new = run.attempt(before), run.attempt(after)
        return {
            "difference": difference(run, old, new, split_named(split)),
            "changes": code.changes(run.harness(old.id), run.harness(new.id)),
            "splits": self._splits(old, new),
        }

    def checkpoint(self, name: str, page: str = "1") -> Values:
        run = self._run
        matches = [stored for stored in run.store.checkpoints.all() if stored.id.startswith(name)]
        if len(matches) != 1:
            raise InputError(f'{len(matches)} checkpoints start with "{name}".')
        (checkpoint,) = matches
        training = checkpoint.training
        paired = [attempt for attempt in run.attempts() if attempt.pairing]
        uses = [attempt for attempt in paired if attempt.child.checkpoint == checkpoint.id]
        values = _paged(training.episodes if training else [], page)
        episodes = [run.log.get(key) for key in values["shown"]]
        return values | {
            "checkpoint": checkpoint,
            "shown": [(episode, None) for episode in episodes if episode],
            "figure": figures.loss_curve(training.losses) if training else None,
            "uses": listing.select(uses, "score")[:_MOST_RESULTS],
        }

    def lineage(self, of: str = "attempts", page: str = "1") -> Values:
        members = family(self._run, of)
        path = [(member, figures.address(member, of)) for member in members if member.leads_to_best]
        figure = figures.family_tree(members, of)
        values = {"of": of, "kinds": KINDS, "figure": figure, "crowded": len(members) > CROWD}
        return _paged(path, page) | values

    def grid(self, page: str = "1") -> Values:
        table = grid(self._run)
        return _paged(table.rows, page) | {"grid": table}

    def front(self) -> Values:
        attempts = self._run.attempts()
        on_front = [point.attempt for point in figures.pareto_front(figures.by_tokens(attempts))]
        return {"figure": figures.front(attempts), "shown": on_front}

    def search(self, q: str = "") -> Values:
        return {"words": q, "found": self._finder.find(q, _MOST_RESULTS) if q.strip() else None}
