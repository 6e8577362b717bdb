"""How badly a model and a harness fit: the share of model turns with an error of form."""

from collections.abc import Iterable

from archive.episodes import Episode
from archive.finish_reasons import is_cut_off


def mismatches(episode: Episode) -> list[bool]:
    """Errors are a refused or cut-off call, a bad tool call after it, or a malformed answer."""
    turns: list[bool] = []
    for step in episode.steps:
        if step.kind == "model":
            turns.append(step.error is not None or is_cut_off(step.finish_reason))
        elif step.kind == "tool" and step.error and turns:
            turns[-1] = True
    if turns and episode.malformed:
        turns[-1] = True
    return turns


def mismatch_rate(episodes: Iterable[Episode]) -> float | None:
    turns = [turn for episode in episodes for turn in mismatches(episode)]
    return sum(turns) / len(turns) if turns else None
