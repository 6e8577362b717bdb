"""What each page shows. A method gathers the values for the template of its own name."""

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
from coevo.inspection.reader import Reader
from coevo.inspection.status import status
from coevo.inspection.transcript import entries
from coevo.run_folder import split_named
from coevo.viewer import code, figures
from coevo.viewer.crowds import CROWD
from coevo.viewer.grid import grid
from evaluators.arena import Trace
from harness_gen.briefs import diagnosis
from harness_gen.briefs.answer_form import AnswerForm, learn_form

Values = dict[str, Any]
_PAGE, _RESULTS, _STEPS = 100, 20, 30


def _paged(items: Sequence[Any], page: str) -> Values:
    pages = max(math.ceil(len(items) / _PAGE), 1)
    if not (page.isdecimal() and len(page) < 9 and 1 <= int(page) <= pages):
        raise InputError(f'There is no page "{page}". The last is {pages}.')
    shown = items[(int(page) - 1) * _PAGE :][:_PAGE]
    return {"shown": shown, "total": len(items), "page": int(page), "pages": pages}


def _tags(episode: Episode, failure: str | None) -> list[str]:
    """What was sampled for training or for voting is no part of the pairing's own score."""
    if episode.temperature is not None:
        return ["extra_samples"]
    return ["failed", failure] if failure else ["solved" if episode.score else "unscored"]


class Pages:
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
        if episode.score in (None, 1):
            return None
        return diagnosis.failure_kind(Trace(self._run.task(episode), episode), self._form)

    def _splits(self, *attempts: Attempt) -> dict[Split, int]:
        counts = [self._run.log.counts(attempt.child) for attempt in attempts]
        order: tuple[Split, ...] = ("train", "dev", "test")
        return {s: counts[0][s] for s in order if all(s in count for count in counts)}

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
            "wins": Counter(a.operator for a in attempts if a.outcome == "improved"),
            "steps": steps[-_STEPS:],
            "earlier_steps": len(steps[:-_STEPS]),
        }

    def attempts(
        self, sort: str = "newest", operator: str = "", outcome: str = "", page: str = "1"
    ) -> Values:
        every = self._run.attempts()
        kept = listing.select(every, sort, operator.split(), outcome.split())
        chosen = {"sort": sort, "operator": operator, "outcome": outcome}
        choices = {
            "sort": list(listing.SORTS),
            "operator": sorted({"", *operator.split(), *(a.operator for a in every)}),
            "outcome": sorted({"", *outcome.split(), *(a.outcome for a in every)}),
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
            episodes = [e for e in run.episodes(attempt.id, split) if e.temperature is None]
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
        counts = Counter(tag for some in tags for tag in some)
        kept = [row for row, some in zip(rows, tags, strict=True) if not only or only in some]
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
        owners = {a.child.id: a for a in reversed(attempts) if a.pairing}
        others = [
            (key, owners.get(pairing), score)
            for key, pairing, score in run.log.on_task(this.split, this.task)
            if key != this.id
        ]
        # Of many, the first few are the seeds', and the last are the most evolved.
        others[_RESULTS // 2 : -_RESULTS] = []
        order = run.log.ids(this.pairing, this.split)
        at = order.index(this.id)
        return {
            "task": run.task(this),
            "episode": this,
            "transcripts": [self._transcript(episode, attempts) for episode in episodes],
            "others": others,
            "previous": order[at - 1] if at else None,
            "next": next(iter(order[at + 1 :]), None),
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
        found = [one for one in run.store.checkpoints.all() if one.id.startswith(name)]
        if len(found) != 1:
            raise InputError(f'{len(found)} checkpoints start with "{name}".')
        training = found[0].training
        uses = [a for a in run.attempts() if a.pairing and a.child.checkpoint == found[0].id]
        values = _paged(training.episodes if training else [], page)
        return values | {
            "checkpoint": found[0],
            "shown": [(episode, None) for key in values["shown"] if (episode := run.log.get(key))],
            "figure": figures.loss_curve(training.losses) if training else None,
            "uses": listing.select(uses, "score")[:_RESULTS],
        }

    def lineage(self, of: str = "attempts", page: str = "1") -> Values:
        members = family(self._run, of)
        path = [(m, figures.address(m, of)) for m in members if m.leads_to_best]
        figure = figures.family_tree(members, of)
        values = {"of": of, "kinds": KINDS, "figure": figure, "crowded": len(members) > CROWD}
        return _paged(path, page) | values

    def grid(self, page: str = "1") -> Values:
        table = grid(self._run)
        return _paged(table.rows, page) | {"grid": table}

    def front(self) -> Values:
        attempts = self._run.attempts()
        on_it = [point.attempt for point in figures.records(figures.by_tokens(attempts))]
        return {"figure": figures.front(attempts), "shown": on_it}

    def search(self, q: str = "") -> Values:
        return {"words": q, "found": self._finder.find(q, _RESULTS) if q.strip() else None}
