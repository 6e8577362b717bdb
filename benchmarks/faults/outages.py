"""Runs a campaign, with several attempts in flight, against a provider whose calls often fail."""

from dataclasses import dataclass
from pathlib import Path

from benchmarks.faults.stage import IN_FLIGHT, TOKENS_A_CALL, Engine, Provider, planted_answer

FAILING = 0.2


@dataclass(frozen=True)
class Compared:
    episodes: int
    differing: int  # from what a sound provider would have answered
    failures: int
    unbilled: int  # calls


def with_failures(folder: Path, dev: int = 40) -> Compared:
    with Provider(calls=2, failing=FAILING) as provider:
        budget, place = f"episodes = {12 * dev}", folder / "failing"
        engine = Engine(
            provider.write_campaign(place, budget, dev, timeout_s=3, parallel=IN_FLIGHT)
        )
        assert engine.process.wait() == 0, f"The run failed. See {place}."
    episodes, differing = engine.episodes().values(), 0
    for episode in episodes:
        expected = planted_answer(episode["steps"][0]["request"]["messages"][0]["content"])
        differing += episode["score"] is None or episode["answer"] != expected
    billed = int(engine.total("SELECT total(tokens) FROM ledger")) // TOKENS_A_CALL
    unbilled = provider.answered.total() - billed
    return Compared(len(episodes), differing, provider.failures, unbilled)
