"""Runs one campaign twice: against a sound provider, and against one whose calls often fail."""

from dataclasses import dataclass
from pathlib import Path

from benchmarks.faults.stage import TOKENS_A_CALL, Engine, Provider

FAILING = 0.2


@dataclass(frozen=True)
class Compared:
    episodes: int
    differing: int  # in score, or run in only one of the two
    failures: int
    unbilled: int  # calls


def with_and_without_failures(folder: Path, dev: int = 40) -> Compared:
    scores = []
    for failing in (0.0, FAILING):
        with Provider(calls=2, failing=failing) as provider:
            budget, place = f"episodes = {10 * dev}", folder / f"failing-{failing}"
            engine = Engine(provider.write_campaign(place, budget, dev, timeout_s=3))
            engine.process.wait()
        scores.append({(key, episode["score"]) for key, episode in engine.episodes().items()})
    billed = int(engine.total("SELECT total(tokens) FROM ledger")) // TOKENS_A_CALL
    differing = len({key for key, _ in scores[0] ^ scores[1]})
    return Compared(
        len(scores[0]), differing, provider.failures, provider.answered.total() - billed
    )
