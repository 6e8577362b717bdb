"""How badly a model and a harness fit: the share of model turns with an error of form."""

from collections.abc import Iterable

from archive.episodes import Episode


def mismatch_rate(episodes: Iterable[Episode]) -> float | None:
    """Errors are a refused or cut-off call, a bad tool call after it, or a malformed answer."""
    turns: list[bool] = []
    for episode in episodes:
        own: list[bool] = []
        for step in episode.steps:
            if step.kind == "model":
                own.append(step.error is not None or step.finish_reason == "length")
            elif step.kind == "tool" and step.error and own:
                own[-1] = True
        if own and episode.malformed:
            own[-1] = True
        turns += own
    return sum(turns) / len(turns) if turns else None
