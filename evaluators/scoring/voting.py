"""The seed given the winner's inference budget: several answers, of which the commonest counts."""

from collections import Counter
from collections.abc import Sequence

from archive.episodes import Episode
from archive.records import Attempt
from evaluators.scoring.collapse import normalised

TEMPERATURE = 0.7
_MOST_VOTES = 9
_DEARER = 1.5  # times the seed's tokens


def votes_for(seed: Attempt, winner: Attempt, scores_state: bool) -> int:
    """Two votes could never overturn the first, so a winner that costs double faces three.
    What has been done, unlike an answer, cannot be voted on."""
    ratio = (winner.tokens_per_task or 0.0) / (seed.tokens_per_task or float("inf"))
    return 1 if scores_state or ratio < _DEARER else min(max(round(ratio), 3), _MOST_VOTES)


def majority_score(episodes: Sequence[Episode]) -> float | None:
    """The first is the seed's usual answer, which wins a tie. A lost vote leaves no score."""
    if any(episode.score is None for episode in episodes):
        return None
    voters = [episode for episode in episodes if episode.outcome == "answered"]
    answers = [normalised(e.read_as or e.answer) for e in voters]
    if not answers:
        return 0.0
    return voters[answers.index(Counter(answers).most_common(1)[0][0])].score or 0.0
