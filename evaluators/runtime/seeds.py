"""Derives the random seeds of an episode and of its model calls."""

import hashlib
import json


def _seed(*parts: object) -> int:
    return int(hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:12], 16)


def episode_seed(campaign_seed: int, prompt: str, repeat: int = 0) -> int:
    # The task's id is not used, since it is a hash of the answer too and the harness sees the seed.
    return _seed(campaign_seed, prompt, repeat)


def call_seed(episode: int, prompt_id: str, repeat: int, asked_for: int | None) -> int:
    # The call's position is not used, since concurrent calls arrive in any order.
    return _seed(episode, prompt_id, repeat, asked_for)
