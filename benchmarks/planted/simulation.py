"""coevo's own search, store, ledger and test, around a landscape in place of a model."""

import math
import re
import tempfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from random import Random
from statistics import NormalDist
from typing import Any
from unittest import mock

import numpy as np

from archive.concurrency import CancelToken
from archive.database import Database
from archive.episode_log import EpisodeLog
from archive.episodes import Episode, ModelCall, Sampled, Task
from archive.index import DesignIndex
from archive.ledger import Ledger
from archive.records import Checkpoint, Harness, MergeRecipe, Pairing, Spend, content_id
from archive.results import FourCells
from archive.search_lock import waiting
from archive.store import Store, baseline, leader
from benchmarks.planted.clock import SkippingClock
from benchmarks.planted.landscapes import (
    BASE,
    CALL_S,
    CONCURRENCY,
    MERGE_COST,
    MERGE_S,
    PROPOSAL_COST,
    PROPOSAL_S,
    SPLITS,
    TRAINING_COST,
    TRAINING_S,
    Edits,
    Landscape,
    Weights,
)
from evaluators.arena import Arena
from evaluators.data.examples import ExamplePool
from evaluators.episodes.limits import Limits
from evaluators.episodes.player import Job
from evaluators.episodes.runner import Runner
from evaluators.holdout.frozen import FrozenTest
from evaluators.suites.table.settings import TableSettings
from evaluators.suites.table.suite import Table
from harness_gen.assignment import Assignment
from harness_gen.proposal import Proposal
from meta_agent.loop.search_loop import SearchLoop
from meta_agent.operators.table import USUAL_OPERATORS
from meta_agent.search import Search
from meta_agent.training.filtering import Row
from meta_agent.training.settings import SamplingSettings
from meta_agent.width import Parallelism, capacity_for
from model_ops.checkpoints.facts import ModelFacts
from model_ops.jobs import SftSettings

_SEED = Harness(files={"harness.py": "def run(task, client, tools): ...\n"})


def _edited(harness: Harness, edits: Edits) -> Harness:
    """Add and remove only the lines that it takes, since a join may have left them in any order."""
    *lines, last = harness.files["harness.py"].splitlines(keepends=True)
    numbers = [int(re.findall(r"\d+", line)[0]) for line in lines]
    numbers = [number for number in numbers if number in edits]
    for new in sorted(edits - set(numbers)):
        numbers.insert(next((at for at, n in enumerate(numbers) if n > new), len(numbers)), new)
    return Harness(files={"harness.py": "".join(f"EDIT_{n} = True\n" for n in numbers) + last})


def _edits(harness: Harness) -> Edits:
    return frozenset(map(int, re.findall(r"EDIT_(\d+)", harness.files["harness.py"])))


def _embed(texts: Sequence[str]) -> Any:
    vectors = np.full((len(texts), 64), 1e-6, dtype=np.float32)
    for row, text in enumerate(texts):
        for word in text.split():
            vectors[row, zlib.crc32(word.encode()) % 64] += 1
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


class World:
    """Stands in for the agent, the proposer, the trainer and the merger."""

    tries, writes_code, metered = 1, True, True

    def __init__(self, landscape: Landscape, store: Store, ledger: Ledger, recalls: bool) -> None:
        self.landscape, self._store, self._ledger = landscape, store, ledger
        self._recalls, self._weights = recalls, {"base": BASE}
        self.sleep: Callable[[float], None] = lambda seconds: None
        self.calls = 0
        store.checkpoints.put("base", Checkpoint(id="base", kind="base"))

    def parts(self, pairing: Pairing) -> tuple[Edits, Weights]:
        return _edits(self._store.harnesses[pairing.harness]), self._weights[pairing.checkpoint]

    def _pay(self, episodes: int, seconds: float) -> None:
        self._ledger.reserve_episodes(episodes)
        self._ledger.settle_episodes(episodes, episodes, lambda: None)
        with waiting():
            self.sleep(seconds)

    def propose(self, assignment: Assignment) -> Proposal:
        self._pay(PROPOSAL_COST, PROPOSAL_S)
        brief, edits = assignment.brief, _edits(assignment.brief.parent)
        if brief.mate:
            return Proposal(_edited(brief.parent, edits | _edits(brief.mate.harness)), "both")
        failed = [trace.task.private["number"] for _, trace in brief.diagnosis.failures]
        shown = [m.attempt for m in (*brief.recalled, *brief.failed)] if self._recalls else []
        avoided = {attempt.edit for attempt in shown if attempt.outcome != "improved"}
        for _ in range(10):
            child = self.landscape.propose(edits, failed, assignment.random)
            name = " ".join(f"{'add' if n in child else 'drop'} {n}" for n in child ^ edits)
            if name not in avoided:
                break
        return Proposal(_edited(brief.parent, child), name, name)

    def keep_only(self, wanted: Any) -> None:
        """Its checkpoints take no room."""

    def adds_adapters(self, parents: list[str]) -> bool:
        return False

    def _keep(self, weights: Weights, **fields: Any) -> Checkpoint:
        checkpoint = Checkpoint(id=content_id(len(self._weights)), **fields)
        self._weights[checkpoint.id] = weights
        self._store.checkpoints.put(checkpoint.id, checkpoint)
        return checkpoint

    def train(self, parent: str, rows: list[Row], *_: Any, **__: Any) -> Checkpoint:
        self._pay(TRAINING_COST, TRAINING_S)
        edits, solved = frozenset(rows[0][1].prompt_ids), [row.completion_ids[0] for _, row in rows]
        weights = self.landscape.train(edits, self._weights[parent], solved)
        return self._keep(weights, kind="adapter", parents=[parent])

    def merge(self, parents: list[str], recipe: MergeRecipe) -> Checkpoint:
        self._pay(MERGE_COST, MERGE_S)
        sources, sparse = [self._weights[key] for key in parents], "ties" in recipe.method
        weights = self.landscape.merge(sources, recipe.weights, sparse)
        return self._keep(weights, kind="merge", parents=parents, recipe=recipe)

    def play(self, job: Job) -> Episode:
        self.sleep(CALL_S)
        self.calls += 1
        edits, weights = _edits(job.harness), self._weights[job.pairing.checkpoint]
        number = job.task.private["number"]
        solved = self.landscape.solves(edits, weights, number, job.repeat if job.temperature else 0)
        answer = job.task.answer if solved else "wrong"
        confidence = NormalDist(sigma=0.6).cdf(self.landscape.margins(edits, weights)[number])
        row = Sampled(prompt_ids=sorted(edits), completion_ids=[number], logprob=confidence - 1)
        return Episode(
            id=job.id,
            pairing=job.pairing,
            task=job.task.id,
            split=job.split,
            repeat=job.repeat,
            temperature=job.temperature,
            outcome="answered",
            answer=answer,
            score=solved,
            steps=[ModelCall(request={"messages": [], "temperature": 0}, text=answer, sampled=row)],
        )


@dataclass(frozen=True)
class Outcome:
    seed_score: float  # true scores
    score: float
    # Of each race's gain, as estimated and as a plain mean; and whether the child was kept.
    errors: list[tuple[float, float, bool]]
    test: FourCells | None
    spent: Spend
    calls: int  # of the simulated model
    rounds: int  # of training


def _errors(world: World, search: Search) -> list[tuple[float, float, bool]]:
    errors, dev = [], list(SPLITS["dev"])[: search.arena.dev_size]
    for attempt in search.store.attempts.all():
        if attempt.parents and attempt.dev_gain is not None:
            pair = attempt.child, search.population.parents_of(attempt)[0].child
            ours, theirs = (world.landscape.margins(*world.parts(one))[dev] > 0 for one in pair)
            plain = np.nanmean(np.subtract(*map(search.arena.dev_scores, pair)))
            true = ours.mean() - theirs.mean()
            errors.append((attempt.dev_gain - true, float(plain - true), attempt.dev_gain > 0))
    return errors


def _tasks(landscape: Landscape, split: str) -> list[Task]:
    return [
        Task(
            prompt=f"task {n} on topic{landscape.topic[n]}",
            answer=f"answer {n} in full words",
            group=str(n),
            subset=str(landscape.topic[n]),
            private={"number": n},
        )
        for n in SPLITS[split]
    ]


@contextmanager
def _skipping_clock() -> Iterator[SkippingClock]:
    clock = SkippingClock()
    with mock.patch("archive.clock._CLOCK", clock), clock.running():
        yield clock


def simulate(
    kind: str,
    seed: int,
    budget: int,
    test_size: int = 0,
    recalls: bool = False,
    dev_size: int | None = None,
    timed: bool = False,
    unit: str = "episodes",
    **settings: Any,
) -> Outcome:
    """Run one campaign. If it is `timed`, everything takes the time that landscapes.py says."""
    landscape = Landscape(kind, seed)
    dev, test = _tasks(landscape, "dev")[:dev_size], _tasks(landscape, "test")[:test_size]
    with (
        tempfile.TemporaryDirectory() as folder,
        _skipping_clock() if timed else nullcontext() as clock,
        closing(Database(Path(folder), writable=True)) as database,
    ):
        database.rows("PRAGMA journal_mode = MEMORY")
        database.rows("PRAGMA synchronous = OFF")
        store, ledger = Store(database), Ledger(database, {unit: budget})
        world, train = World(landscape, store, ledger, recalls), _tasks(landscape, "train")
        if clock:
            world.sleep = clock.sleep
            settings = {"parallelism": Parallelism(capacity=capacity_for(CONCURRENCY))} | settings
        unused: Any = None
        runner = Runner(
            suite=Table(TableSettings(name="table", data=[Path(folder)], input=["text"])),
            store=store,
            log=EpisodeLog(database),
            ledger=ledger,
            player=world,
            examples=ExamplePool([], _embed),
            limits=Limits(timeout_s=1, max_calls=1, max_tokens=1, memory_mb=1),
            concurrency=CONCURRENCY if timed else 1,
            seed=seed,
        )
        defaults: dict[str, Any] = {"operators": USUAL_OPERATORS}
        search = Search(
            store=store,
            ledger=ledger,
            cancel=CancelToken(ledger.check_time),
            arena=Arena(runner, Random(seed).sample(train, len(train)), dev),
            index=DesignIndex(store, _embed),
            proposer=world,
            checkpoints=world if landscape.trains else unused,
            policy=ModelFacts("planted", hosted=not landscape.trains),
            sampling=SamplingSettings(),
            sft=SftSettings(),
            seed=seed,
            test_size=test_size,
            **defaults | settings,
        )
        search.add_seeds({"seed": _SEED}, "base")
        SearchLoop(search).run()
        start, winner, result = baseline(store.attempts.all()), leader(store.attempts.all()), None
        assert start and winner and ledger.spent.episodes <= ledger.caps.get("episodes", math.inf)
        if test_size:
            ledger.held_back = Spend()
            result = FrozenTest(runner, unused, runner.examples, test).open(start, winner).result
        scores = [landscape.true_score(*world.parts(one.child)) for one in (start, winner)]
        errors, rounds = _errors(world, search), len(search.population.by_operator["sft"])
        return Outcome(scores[0], scores[1], errors, result, ledger.spent, world.calls, rounds)
