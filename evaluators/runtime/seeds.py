"""The seeds of an episode and of its model calls.

This file is copied into exports, and so imports nothing from coevo.
"""

import hashlib
import json


def _seed(*parts: object) -> int:
    return int(hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:12], 16)


def episode_seed(campaign_seed: int, prompt: str, repeat: int = 0) -> int:
    # Not from the task's id, which is a hash of its answer too and would reach the harness.
    return _seed(campaign_seed, prompt, repeat)


def call_seed(episode: int, number: int, asked_for: int | None) -> int:
    return _seed(episode, number, asked_for)
