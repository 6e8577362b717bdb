"""The report's warnings: reasons to doubt the verdict, and why proposals came to little."""

from collections import Counter

from archive.records import Attempt, Outcome
from archive.results import FollowUps, FourCells, Objection, Opening
from coevo.text import gain_with_interval, percent
from evaluators.scoring.voting import votes_for

_CARRIED_OVER = 0.5  # of the gain
_NOTABLE_DROP = -0.1
# The other objections have warnings with figures, which are given before the test too.
_OBJECTIONS: dict[Objection, str] = {
    "ignores_input": (
        "The winner's answers score as well when they are shuffled among the tasks. That happens "
        "if it gives the same answer to everything, guesses, or lists every label."
    ),
    "does_nothing": (
        "Nearly all of the gain is on tasks that pass without any action, and the winner is not "
        "shown to beat doing nothing."
    ),
    "leaked_tasks": (
        "The winner's harness holds test tasks with their answers, or this run's older splits put "
        "near-duplicates of them in train or dev. The gain does not hold on the other test tasks."
    ),
}


def specialised(result: FourCells, follow_ups: FollowUps) -> bool:
    """Whether each half of the winner is shown to give other partners little of the gain."""
    gains = [transfer.gain for transfer in follow_ups.transfer]
    confined = all(g.low <= 0 and g.high < _CARRIED_OVER * result.gain.value for g in gains)
    halves = {transfer.part for transfer in follow_ups.transfer}
    return result.verdict == "gain" and len(halves) == 2 and confined


def omissions(
    seed: Attempt, winner: Attempt, follow_ups: FollowUps, scores_state: bool
) -> list[str]:
    due = {
        "the voting control": votes_for(seed, winner, scores_state) > 1 and not follow_ups.voting,
        "the off-task check": seed.child.checkpoint != winner.child.checkpoint
        and not follow_ups.off_task,
    }
    missing = " and ".join(name for name, lacking in due.items() if lacking)
    return [f"The budget or an outage left out {missing}."] * bool(missing)


def _of_reuse(opening: Opening) -> list[str]:
    if opening.number > 1:
        return [f"The test has been opened {opening.number} times, so this verdict reuses it."]
    elsewhere = "A run that this one started from opened the test, so this verdict reuses it."
    return [elsewhere] * opening.opened_elsewhere


def _of_controls(result: FourCells) -> list[str]:
    doubts, both = [], result.cells.both.value
    if (controls := result.controls) is None:
        return ["The controls could not be scored on the test, or not within the budget."]
    if both <= controls.constant.value:
        doubts.append("The winner does no better than always giving the same answer.")
    if controls.nearest and both <= controls.nearest.value:
        doubts.append("The winner does no better than copying the nearest train task's answer.")
    return doubts


def _of_unscored(result: FourCells) -> list[str]:
    doubts = []
    if result.unscored:
        doubts.append(f"{result.unscored} test tasks could not be scored, and are in no cell.")
    if result.worst_gain != result.gain:
        doubts.append(
            "The baseline has a score for some of those. Counting the ones on which the winner "
            "drew server errors, or broke the scorer or a tool, as its failures, the gain is "
            f"{gain_with_interval(result.worst_gain)}."
        )
    return doubts


def _of_follow_ups(result: FourCells, follow_ups: FollowUps) -> list[str]:
    doubts, voting, general = [], follow_ups.voting, follow_ups.off_task
    if voting and result.verdict == "gain" and voting.winner_gain.low <= 0:
        doubts.append(
            f"The winner is not shown to beat the seed voting {voting.votes} times, which costs "
            f"about as much, on the {voting.n} tasks where both were scored."
        )
    if specialised(result, follow_ups):
        doubts.append(
            "The gain is specialisation: it is confined to this one pairing, so use its harness "
            "and checkpoint together."
        )
    if general and (general.change.high < 0 or general.change.value <= _NOTABLE_DROP):
        how = "has" if general.change.high < 0 else "may have"
        doubts.append(
            f"Training {how} cost general ability: from {percent(general.base)} to "
            f"{percent(general.winner)} on {general.n} unrelated questions."
        )
    return doubts


def doubts(result: FourCells, opening: Opening) -> list[str]:
    later = _of_follow_ups(result, opening.follow_ups or FollowUps())
    objections = [_OBJECTIONS[name] for name in result.objections if name in _OBJECTIONS]
    return objections + _of_reuse(opening) + _of_controls(result) + _of_unscored(result) + later


_FEWEST = 2  # proposals, to speak of a pattern
_WASTED: dict[Outcome, str] = {
    "cut_off": "cut off (raise proposer.max_tokens)",
    "empty_reply": "empty (a reasoning model may need a higher proposer.max_tokens)",
    "unapplied": "held no edit that could be applied",
    "invalid": "failed a check",
    "no_change": "changed nothing",
    "duplicate": "repeated an earlier harness",
    "exhausted": "found no edit left to try (an llm proposer can write others)",
    "failed": "ended in an error",
}


def setbacks(attempts: list[Attempt], kind: str) -> list[str]:
    proposals = [attempt for attempt in attempts if attempt.is_finished_edit]
    wasted = [attempt for attempt in proposals if attempt.outcome in _WASTED]
    scored = len(proposals) - len(wasted)
    found = []
    if len(wasted) >= max(_FEWEST, scored):
        counts = Counter(attempt.outcome for attempt in wasted).most_common()
        advice = " A stronger proposer model should do better." * (
            kind == "llm" and counts[0][0] != "failed"
        )
        found.append(
            f"{len(wasted)} of {len(proposals)} proposals gave nothing to score: "
            f"{', '.join(f'{count} {_WASTED[outcome]}' for outcome, count in counts)}.{advice} "
            f"`coevo show RUN {wasted[-1].id} --dialogue` has the latest."
        )
    if scored >= _FEWEST and not any((attempt.dev_gain or 0.0) > 0 for attempt in proposals):
        found.append(f"None of the {scored} proposals that were scored beat its parent on dev.")
    return found
