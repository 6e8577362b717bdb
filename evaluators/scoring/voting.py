"""Gives the seed the winner's inference budget, as a majority vote over several answers."""

from collections import Counter
from collections.abc import Sequence

from archive.episodes import Episode
from archive.records import Attempt
from evaluators.scoring.collapse import normalised

TEMPERATURE = 0.7
_MOST_VOTES = 9
_LEAST_COST_RATIO = 1.5  # of the winner's tokens to the seed's; below it there is no vote


def votes_for(seed: Attempt, winner: Attempt, scores_state: bool) -> int:
    """Return how many of the seed's answers cost about as much as one of the winner's.

    Two votes could never overturn the first, so a winner that costs double faces three. Actions,
    unlike answers, cannot be voted on, so a suite that scores state gets one.
    """
    ratio = (winner.tokens_per_task or 0.0) / (seed.tokens_per_task or float("inf"))
    return (
        1 if scores_state or ratio < _LEAST_COST_RATIO else min(max(round(ratio), 3), _MOST_VOTES)
    )


def majority_score(episodes: Sequence[Episode]) -> float | None:
    """Return the score of the majority answer, or None if any episode is unscored.

    The first episode has the seed's usual answer, which wins a tie.
    """
    if any(episode.score is None for episode in episodes):
        return None
    voters = [episode for episode in episodes if episode.outcome == "answered"]
    answers = [normalised(e.read_as or e.answer) for e in voters]
    if not answers:
        return 0.0
    majority, _ = Counter(answers).most_common(1)[0]
    return voters[answers.index(majority)].score or 0.0
