"""Writes the report's warnings, and its notes on work that was left undone.

The warnings give reasons to doubt the verdict, and say why proposals came to little.
"""

from collections import Counter

from archive.episodes import ABANDONED, HARMFUL_MEMORY, SKIPPED, TaskResult
from archive.records import Attempt, Outcome
from archive.results import FollowUps, FourCells, Objection, Opening
from coevo.reporting.breakdown import figures
from coevo.reporting.conduct import conduct_phrase
from coevo.text import dev_score, gain_with_interval, percent, points
from evaluators.holdout.comparison import Compared, gain_only_in_simulation
from evaluators.scoring.voting import votes_for
from evaluators.stats import difference_interval
from meta_agent.selection.ranking import Ranking

_CARRIED_OVER = 0.5  # the share of the gain that must transfer, or else it is specialisation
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
    """Return whether the winner's harness and checkpoint are shown to help only each other."""
    gains = [transfer.gain for transfer in follow_ups.transfer]
    threshold = _CARRIED_OVER * result.gain.value
    confined = all(gain.low <= 0 and gain.high < threshold for gain in gains)
    parts_tried = {transfer.part for transfer in follow_ups.transfer}
    return result.verdict == "gain" and len(parts_tried) == 2 and confined


def skipped_check_notes(
    seed: Attempt, winner: Attempt, follow_ups: FollowUps, scores_state: bool
) -> list[str]:
    """Return a note on the checks that should have followed the test, and did not."""
    skipped = []
    if votes_for(seed, winner, scores_state) > 1 and not follow_ups.voting:
        skipped.append("the voting control (the seed's majority vote, at the winner's cost)")
    if seed.child.checkpoint != winner.child.checkpoint and not follow_ups.off_task:
        skipped.append("the off-task check (whether training harmed general ability)")
    if not skipped:
        return []
    return [f"The budget or an outage left out {' and '.join(skipped)}."]


def _reuse_warnings(opening: Opening) -> list[str]:
    if opening.number > 1:
        return [f"The test has been opened {opening.number} times, so this verdict reuses it."]
    if opening.opened_elsewhere:
        return ["A run that this one started from opened the test, so this verdict reuses it."]
    return []


def _control_warnings(result: FourCells) -> list[str]:
    warnings, winner_score = [], result.cells.both.value
    if (controls := result.controls) is None:
        return ["The controls could not be scored on the test, or not within the budget."]
    if winner_score <= controls.constant.value:
        warnings.append("The winner does no better than always giving the same answer.")
    if controls.nearest and winner_score <= controls.nearest.value:
        warnings.append("The winner does no better than copying the nearest train task's answer.")
    return warnings


def _unscored_task_warnings(result: FourCells) -> list[str]:
    warnings = []
    if result.unscored:
        warnings.append(f"{result.unscored} test tasks could not be scored, and are left out.")
    if result.worst_gain != result.gain:
        warnings.append(
            "The baseline has a score on some of the unscored tasks. If the winner scores zero "
            "wherever it got server errors, or broke the scorer or a tool, the gain is "
            f"{gain_with_interval(result.worst_gain)}."
        )
    return warnings


def _follow_up_warnings(result: FourCells, follow_ups: FollowUps) -> list[str]:
    warnings, voting, off_task = [], follow_ups.voting, follow_ups.off_task
    if voting and result.verdict == "gain" and voting.winner_gain.low <= 0:
        warnings.append(
            f"The winner is not shown to beat the seed voting {voting.votes} times, which costs "
            f"about as much, on the {voting.n} tasks where both were scored."
        )
    if specialised(result, follow_ups):
        warnings.append(
            "The gain is specialisation: it is confined to this one pairing, so use its harness "
            "and checkpoint together."
        )
    if off_task and (off_task.change.high < 0 or off_task.change.value <= _NOTABLE_DROP):
        verb = "has" if off_task.change.high < 0 else "may have"
        warnings.append(
            f"Training {verb} cost general ability: from {percent(off_task.base)} to "
            f"{percent(off_task.winner)} on {off_task.n} unrelated questions."
        )
    return warnings


def verdict_warnings(result: FourCells, opening: Opening) -> list[str]:
    """Return the reasons to doubt the test's verdict."""
    return [
        *(_OBJECTIONS[name] for name in result.objections if name in _OBJECTIONS),
        *_reuse_warnings(opening),
        *_control_warnings(result),
        *_unscored_task_warnings(result),
        *_follow_up_warnings(result, opening.follow_ups or FollowUps()),
    ]


def _lapses(result: TaskResult, lapse: str) -> float:
    return result.metrics.get(lapse, (0, 0))[0]


def _has_grown(tasks: list[Compared], lapse: str) -> bool:
    """Return whether a lapse rose significantly, or rose and hit a task that the seed solved."""
    changes = [_lapses(task.best, lapse) - _lapses(task.baseline, lapse) for task in tasks]
    hit_a_solved_task = any(
        change > 0 and task.baseline.score == 1 for change, task in zip(changes, tasks, strict=True)
    )
    growth = difference_interval(changes, [task.group for task in tasks])
    return growth.low > 0 or (growth.value > 0 and hit_a_solved_task)


def _cut_corners(tasks: list[Compared]) -> list[str]:
    grown = [lapse for lapse in (SKIPPED, ABANDONED) if _has_grown(tasks, lapse)]
    if not grown:
        return []
    seed = figures([task.baseline for task in tasks])
    winner = figures([task.best for task in tasks])
    lapses = " and ".join(conduct_phrase(lapse, seed, winner) for lapse in grown)
    if winner.tokens < seed.tokens or winner.calls < seed.calls:
        return [f"The winner is cheaper than the seed, but it {lapses}."]
    return [f"The winner {lapses}."]


def _harmful_records(tasks: list[Compared], split: str) -> list[str]:
    harmed = [task for task in tasks if _lapses(task.best, HARMFUL_MEMORY)]
    if not harmed:
        return []
    solved = sum(task.best.score == 1 for task in harmed)
    return [
        f"The winner left a stale or unwanted record in memory after {len(harmed)} {split} tasks, "
        f"of which it solved {solved}."
    ]


def _only_in_simulation(tasks: list[Compared]) -> list[str]:
    if (gain := gain_only_in_simulation(tasks)) is None:
        return []
    if gain.elsewhere is None:
        return ["The gain exists only in simulation: no task ran anywhere else."]
    return [
        f"The gain is shown only in simulation: {points(gain.simulated)} points there, and "
        f"{gain_with_interval(gain.elsewhere)} on the other {gain.other_tasks} tasks."
    ]


def conduct_warnings(tasks: list[Compared], split: str) -> list[str]:
    """Warn if the winner cuts corners, leaves harmful memories or gains only in simulation."""
    return _cut_corners(tasks) + _harmful_records(tasks, split) + _only_in_simulation(tasks)


def unconfirmed_candidate_notes(attempts: list[Attempt], search_ended: bool) -> list[str]:
    """Return a note if the top-ranked candidate cannot win, because it has not run all of dev."""
    top_ranked = next(iter(Ranking(attempts).ranked), None)
    if top_ranked is None or top_ranked.complete:
        return []
    advice = "Raise the budget" if search_ended else "The run, or `coevo test`, has yet"
    return [
        f"Attempt {top_ranked.id} looks better than the best ({dev_score(top_ranked)} on dev), but "
        f"has not run all of dev. {advice} to confirm it."
    ]


def collapsed_rival_warnings(attempts: list[Attempt], best: Attempt | None) -> list[str]:
    """Explain why an attempt with a higher dev score is not the best."""
    collapsed = [attempt for attempt in attempts if attempt.contends and attempt.one_answer_share]
    rival = max(collapsed, key=lambda attempt: attempt.dev_score or 0.0, default=None)
    if rival is None or best is None or (rival.dev_score or 0.0) <= (best.dev_score or 0.0):
        return []
    return [
        f"Attempt {rival.id} scores higher on dev ({dev_score(rival)}), but it gives the same "
        "answer to nearly everything, and gets no credit for that answer."
    ]


def unscored_episode_warnings(by_outcome: dict[str, int]) -> list[str]:
    invalid = by_outcome.get("reset_failed", 0)
    counts = {
        "have no score, after outages or scorer errors": sum(by_outcome.values()) - invalid,
        "are invalid and have no score, because the environment's reset failed": invalid,
    }
    return [f"{count} episodes {text}." for text, count in counts.items() if count]


_FEWEST = 2  # Fewer proposals than this show no pattern.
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


def cost_warnings(attempts: list[Attempt], best: Attempt | None) -> list[str]:
    """Say if the highest dev score lost for its cost, or if nothing was within the cost limits."""
    if best is None:
        return []
    if best.passed_over:
        return [f"No pairing was within the cost limits, so the seed stays. {best.passed_over}"]
    confirmed = (attempt for attempt in attempts if attempt.contends)
    highest = max(confirmed, key=lambda attempt: attempt.credited_score)
    if not highest.passed_over or highest.credited_score <= best.credited_score:
        return []
    return [
        f"Attempt {highest.id} scored higher on dev ({highest.credited_score:.1%}), but was passed "
        f"over for its cost. {highest.passed_over} `coevo export RUN {highest.id}` exports it."
    ]


def proposal_warnings(attempts: list[Attempt], proposer_kind: str) -> list[str]:
    """Warn if most proposals gave nothing to score, or if none beat its parent."""
    proposals = [one for one in attempts if one.is_finished_edit]
    proposals = [one for one in proposals if one.outcome not in ("held_back", "delegated")]
    adapted = [one for one in attempts if one.operator == "adapt"]
    wasted = [attempt for attempt in proposals if attempt.outcome in _WASTED]
    scored = len(proposals) - len(wasted)
    warnings = []
    if len(wasted) >= max(_FEWEST, scored):
        counts = Counter(attempt.outcome for attempt in wasted).most_common()
        causes = ", ".join(f"{count} {_WASTED[outcome]}" for outcome, count in counts)
        text = f"{len(wasted)} of {len(proposals)} proposals gave nothing to score: {causes}."
        most_frequent, _ = counts[0]
        if proposer_kind in ("llm", "agent") and most_frequent != "failed":
            text += " A stronger proposer model should do better."
        warnings.append(f"{text} `coevo show RUN {wasted[-1].id} --dialogue` has the latest.")
    if scored >= _FEWEST and not any((one.dev_gain or 0.0) > 0 for one in proposals + adapted):
        warnings.append(f"None of the {scored} proposals that were scored beat its parent on dev.")
    return warnings
