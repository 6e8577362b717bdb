"""Measures how badly a model and a harness fit, as the share of model calls with a format error."""

from collections.abc import Iterable

from archive.episodes import Episode
from archive.finish_reasons import is_cut_off


def mismatches(episode: Episode) -> list[bool]:
    """Return, for each model call, whether it had a format error.

    That means it was refused or cut off, or it led to a bad tool call or a malformed answer.
    """
    errors: list[bool] = []
    for step in episode.steps:
        if step.kind == "model":
            errors.append(step.error is not None or is_cut_off(step.finish_reason))
        elif step.kind == "tool" and step.error and errors:
            errors[-1] = True
    if errors and episode.malformed:
        errors[-1] = True
    return errors


def mismatch_rate(episodes: Iterable[Episode]) -> float | None:
    errors = [error for episode in episodes for error in mismatches(episode)]
    return sum(errors) / len(errors) if errors else None
