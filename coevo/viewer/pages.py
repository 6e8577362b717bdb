"""Gathers the values that a run's pages show. Each function is named for its template.

The pages of transcripts are in transcripts.py.
"""

from collections import Counter

from archive.ledger import spent_on
from archive.records import Attempt
from archive.store import ancestry, by_id, leader
from coevo.inspection import listing
from coevo.inspection.difference import difference
from coevo.inspection.family import KINDS, family
from coevo.inspection.finding import Finder
from coevo.inspection.reader import Reader, split_named
from coevo.inspection.status import status
from coevo.viewer import code, figures
from coevo.viewer import grid as grids
from coevo.viewer import timeline as timelines
from coevo.viewer.crowds import CROWD
from coevo.viewer.paging import Values, paged
from coevo.viewer.transcripts import rows_of, splits_run
from harness_gen.briefs import diagnosis

_MOST_RESULTS, _MOST_STEPS = 20, 30


def overview(run: Reader, unit: str = "") -> Values:
    if run.store.setup is None:
        return {"report": None, "status": status(run)}
    report, every = run.report(), run.attempts()
    units = [name for name in figures.UNITS if getattr(report.spent, name)] or ["episodes"]
    unit = listing.one_of("unit", unit or units[0], list(figures.UNITS))
    best = leader(every)
    steps = ancestry(by_id(every), best) if best else []
    return {
        "report": report,
        "status": status(run, report),
        "unit": unit,
        "units": {name: figures.UNITS[name] for name in units},
        "figure": figures.score_against_cost(every, report.costs, unit),
        "uses": Counter(one.operator for one in every),
        "wins": Counter(one.operator for one in every if one.outcome == "improved"),
        "steps": steps[-_MOST_STEPS:],
        "earlier_steps": len(steps[:-_MOST_STEPS]),
    }


def attempts(
    run: Reader,
    sort: str = "newest",
    reverse: str = "",
    operator: str = "",
    outcome: str = "",
    page: str = "1",
) -> Values:
    every = run.attempts()
    kept = listing.select(every, sort, operator.split(), outcome.split(), reverse=bool(reverse))
    return paged(kept, page) | {
        "kept": kept,
        "chosen": {"sort": sort, "reverse": reverse, "operator": operator, "outcome": outcome},
        "sorts": {name: descending for name, (_, descending) in listing.SORTS.items()},
        "choices": {
            "operator": dict(Counter(one.operator for one in every).most_common()),
            "outcome": dict(Counter(one.outcome for one in every).most_common()),
        },
    }


def _failures(run: Reader, shown: Attempt) -> dict[str, tuple[int, list[tuple[str, int]]]]:
    """Return, for dev and train, the number of episodes and the count of each kind of failure."""
    failures = {}
    for split in ("dev", "train"):
        own = [episode for episode in run.episodes(shown.id, split) if episode.temperature is None]
        if kinds := Counter(row.failure for row in rows_of(run, own) if row.failure):
            failures[split] = len(own), kinds.most_common()
    return failures


def attempt(run: Reader, name: str) -> Values:
    shown, every = run.attempt(name), by_id(run.attempts())
    parents = [every[key] for key in shown.parents]
    values = {
        "attempt": shown,
        "parents": parents,
        "turns": run.dialogue(shown.id),
        "children": [other for other in every.values() if shown.id in other.parents],
    }
    if shown.pairing is None:
        return values
    harness = run.harness(shown.id)
    values |= {
        "checkpoint": run.checkpoint(shown.id),
        "files": {name: code.listing(name, text) for name, text in harness.files.items()},
        "splits": splits_run(run, shown.child),
        "failures": _failures(run, shown),
        "kinds": diagnosis.KINDS,
    }
    if parents:
        values["changes"] = code.changes(run.harness(parents[0].id), harness)
        values["difference"] = difference(run, parents[0], shown)
    return values


def diff(run: Reader, before: str = "baseline", after: str = "best", split: str = "dev") -> Values:
    old, new = run.attempt(before), run.attempt(after)
    openings = run.store.openings.all()
    tests = [one.result for one in openings if (one.baseline, one.winner) == (old.id, new.id)]
    return {
        "test": tests[-1] if tests else None,
        "difference": difference(run, old, new, split_named(split)),
        "changes": code.changes(run.harness(old.id), run.harness(new.id)),
        "splits": splits_run(run, old.child, new.child),
    }


def checkpoint(run: Reader, name: str, page: str = "1") -> Values:
    shown = run.stored_checkpoint(name)
    training = shown.training
    uses = [one for one in run.attempts() if one.pairing and one.child.checkpoint == shown.id]
    values = paged(training.episodes if training else [], page)
    return values | {
        "checkpoint": shown,
        "shown": rows_of(run, list(filter(None, map(run.log.get, values["shown"])))),
        "figure": figures.loss_curve(training.losses) if training else None,
        "uses": listing.select(uses, "score")[:_MOST_RESULTS],
    }


def timeline(run: Reader) -> Values:
    every, now = run.attempts(), spent_on(run.database).seconds
    spans = timelines.spans(every, now)
    return {
        "lanes": timelines.lanes(spans),
        "length": max([now, 1.0, *(span.end for span in spans)]),
        "is_reconstructed": any(span.attempt.began_s is None for span in spans),
        "unfinished": [span for span in spans if span.attempt.outcome == "unfinished"],
        "steps": {note.attempt: note.step for note in run.store.state.under_way},
        "rounds": timelines.rounds(run, every),
    }


def lineage(run: Reader, of: str = "attempts", page: str = "1") -> Values:
    members = family(run, of)
    path = [(member, figures.address(member, of)) for member in members if member.leads_to_best]
    figure = figures.family_tree(members, of)
    values = {"of": of, "kinds": KINDS, "figure": figure, "crowded": len(members) > CROWD}
    return paged(path, page) | values


def grid(run: Reader, page: str = "1") -> Values:
    table = grids.grid(run)
    return paged(table.rows, page) | {"grid": table}


def front(run: Reader) -> Values:
    every = run.attempts()
    on_front = [point.attempt for point in figures.pareto_front(figures.by_tokens(every))]
    return {"figure": figures.front(every), "shown": on_front}


def search(run: Reader, finder: Finder, q: str = "") -> Values:
    return {"words": q, "found": finder.find(run, q, _MOST_RESULTS) if q.strip() else None}
