"""Says why a search's proposals came to little, and what to try."""

from collections import Counter

from archive.records import Attempt, Outcome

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
