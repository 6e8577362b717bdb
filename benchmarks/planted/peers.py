"""Runs other searches on the landscapes, in an environment that has GEPA and OpenEvolve.

It reads a JSON list of jobs, and prints for each the true score of the search's best so far, by
cost: in episodes, or in seconds. Neither is given a language model, so nothing here uses the
network. Both get what coevo has: repeated episodes are free, and where there are weights, some
proposals train or merge them.
"""

import json
import logging
import math
import sys
from random import Random
from typing import Any

from benchmarks.planted.landscapes import (
    BASE,
    CALL_S,
    CONCURRENCY,
    MERGE_COST,
    PROPOSAL_COST,
    PROPOSAL_S,
    SPLITS,
    TRAINING_COST,
    Edits,
    Landscape,
    Weights,
)

_SAMPLED_TASKS, _RETRIES = 64, 3


class Problem:
    """Candidates are text, as both peers want them, and every episode is counted once."""

    def __init__(self, kind: str, seed: int, weight_share: float, dev_size: int, unit: str) -> None:
        self.unit, self.seconds = unit, 0.0
        self.dev = list(SPLITS["dev"])[:dev_size]
        self.landscape, self._random = Landscape(kind, seed), Random(seed)
        self._weight_share = weight_share * self.landscape.trains
        self._weights, self._run = [BASE], set[tuple[str, int, int]]()
        self.episodes, self.seed = 0, self._text(frozenset(), BASE)
        self.curve = [(0.0, self.landscape.true_score(frozenset()))]

    @property
    def cost(self) -> float:
        return getattr(self, self.unit)

    def _text(self, edits: Edits, weights: Weights) -> str:
        self._weights += [weights] * (weights not in self._weights)
        lines = [f"edit {number}" for number in sorted(edits)]
        return "\n".join([f"weights {self._weights.index(weights)}", *lines])

    def _parts(self, text: str) -> tuple[Edits, Weights]:
        first, *rest = (int(line.split()[1]) for line in text.splitlines())
        return frozenset(rest), self._weights[first]

    def solves(self, text: str, tasks: Any, sample: int = 0) -> list[bool]:
        new = {(text, task, sample) for task in tasks} - self._run
        self._run |= new
        self.episodes += len(new)
        edits, weights = self._parts(text)
        return [self.landscape.solves(edits, weights, task, sample) for task in tasks]

    def propose(self, text: str, failed: list[int]) -> str:
        (edits, weights), random = self._parts(text), self._random
        if random.random() >= self._weight_share:
            self.episodes += PROPOSAL_COST
            return self._text(self.landscape.propose(edits, failed, random), weights)
        if weights != BASE and len(self._weights) > 2 and random.random() < 0.25:
            self.episodes += MERGE_COST
            other = random.choice([w for w in self._weights[1:] if w != weights])
            return self._text(edits, self.landscape.merge([weights, other], [0.5, 0.5], True))
        tasks = random.sample(SPLITS["train"], _SAMPLED_TASKS)
        solved = [
            t for t in tasks if any(self.solves(text, [t], n)[0] for n in range(_RETRIES + 1))
        ]
        self.episodes += TRAINING_COST
        return self._text(edits, self.landscape.train(edits, weights, solved))

    def best_is(self, text: str) -> None:
        self.curve.append((self.cost, self.landscape.true_score(*self._parts(text))))


def run_gepa(problem: Problem, seed: int, budget: int, **settings: Any) -> None:
    import gepa
    from gepa.strategies.proposal_sampling import IndependentSampling

    if parallel := settings.pop("parallel", None):
        settings["sampling_strategy"] = IndependentSampling(parallel)

    class Adapter:
        """Evaluations that GEPA asks for together run in parallel, and so do its proposals."""

        is_proposing = False

        def evaluate(self, batch: Any, candidate: Any, capture_traces: bool = False) -> Any:
            return self.batch_evaluate([(candidate, batch)])[0]

        def batch_evaluate(self, items: Any) -> Any:
            before, results, self.is_proposing = problem.episodes, [], False
            for candidate, batch in items:
                scores = [float(one) for one in problem.solves(candidate["agent"], batch)]
                results.append(gepa.EvaluationBatch(scores, scores, list(batch)))
            problem.seconds += CALL_S * math.ceil((problem.episodes - before) / CONCURRENCY)
            return results

        def make_reflective_dataset(self, candidate: Any, batch: Any, components: Any) -> Any:
            seen = zip(batch.trajectories, batch.scores, strict=True)
            return {"agent": [{"task": task, "score": score} for task, score in seen]}

        def propose_new_texts(self, candidate: Any, dataset: Any, components: Any) -> Any:
            problem.seconds += 0 if self.is_proposing else PROPOSAL_S
            self.is_proposing = True
            failed = [row["task"] for row in dataset["agent"] if not row["score"]]
            return {"agent": problem.propose(candidate["agent"], failed)}

    class Watcher:
        def on_valset_evaluated(self, event: Any) -> None:
            if event["is_best_program"]:
                problem.best_is(event["candidate"]["agent"])

        def log(self, message: str) -> None:
            pass

    gepa.optimize(
        seed_candidate={"agent": problem.seed},
        trainset=list(SPLITS["train"]),
        valset=problem.dev,
        adapter=Adapter(),
        stop_callbacks=lambda state: problem.cost >= budget or state.i > budget,
        callbacks=[Watcher()],
        logger=Watcher(),
        track_best_outputs=False,
        seed=seed,
        **settings,
    )


def run_openevolve(problem: Problem, seed: int, budget: int, **settings: Any) -> None:
    """Its own database picks parents, islands and migrants, called as its controller calls it."""
    from openevolve.config import DatabaseConfig
    from openevolve.database import Program, ProgramDatabase

    database = ProgramDatabase(DatabaseConfig(random_seed=seed, **settings))
    dev, islands = problem.dev, len(database.islands)

    def add(number: int, text: str, parent: Any, island: int) -> None:
        score = sum(problem.solves(text, dev)) / len(dev)
        child = Program(id=str(number), code=text, metrics={"combined_score": score})
        if parent:
            child.parent_id, child.generation = parent.id, parent.generation + 1
        database.add(child, iteration=number, target_island=island)
        problem.best_is(database.get_best_program().code)

    add(number := 0, problem.seed, None, 0)
    while problem.cost < budget:
        number, island = number + 1, number % islands
        parent, _ = database.sample_from_island(island_id=island, num_inspirations=2)
        scores = zip(dev, problem.solves(parent.code, dev), strict=True)
        failed = [task for task, solved in scores if not solved]
        add(number, problem.propose(parent.code, failed), parent, island)
        database.increment_island_generation(island_idx=island)
        if database.should_migrate():
            database.migrate_programs()


def run_paired_race(problem: Problem, seed: int, budget: int, lead: int, most_tasks: int) -> None:
    """A hill climber with no library behind it, and no diagnosis or confirmation to pay for.

    Child and parent run dev tasks one at a time, until either is `lead` tasks ahead.
    """
    random, best = Random(seed), problem.seed
    while problem.cost < budget:
        child, ahead = problem.propose(best, []), 0
        for task in random.sample(problem.dev, min(most_tasks, len(problem.dev))):
            ahead += problem.solves(child, [task])[0] - problem.solves(best, [task])[0]
            if abs(ahead) == lead:
                break
        if ahead > 0:
            problem.best_is(best := child)


_PEERS: dict[str, Any] = {"gepa": run_gepa, "openevolve": run_openevolve, "race": run_paired_race}


def main() -> None:
    logging.disable(logging.CRITICAL)
    curves = []
    for peer, kind, seed, budget, settings in json.load(sys.stdin):
        share, dev_size = settings.pop("weight_share", 0.0), settings.pop("dev_size", 200)
        problem = Problem(kind, seed, share, dev_size, settings.pop("unit", "episodes"))
        _PEERS[peer](problem, seed, budget, **settings)
        curves.append(problem.curve)
    json.dump(curves, sys.stdout)


if __name__ == "__main__":
    main()
