"""Decides which sampled episodes may be trained on, which is more than their being verified."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from archive.curriculum import Admission, Refusal, Regime
from archive.episodes import SKIPPED, Episode, Sampled
from archive.finish_reasons import is_cut_off
from archive.records import RowSource, Verifier
from meta_agent.care import Care
from meta_agent.curation import error_turns, targets

Row = tuple[RowSource, Sampled]
Tokens = tuple[int, ...]
_ALWAYS_KEPT = 24


@dataclass(frozen=True)
class Lesson:
    admissions: list[Admission]
    rows: list[Row]


def _by_task(episodes: Iterable[Episode]) -> list[list[Episode]]:
    groups = defaultdict(list)
    for episode in episodes:
        if episode.score is not None:
            groups[episode.task].append(episode)
    return list(groups.values())


@dataclass(frozen=True)
class Gate:
    trusted: Collection[Verifier]
    scores_state: bool
    care: Care

    def _rows(self, episode: Episode) -> dict[Tokens, Row]:
        place = episode.model_dump(include={"environment", "verifier"})
        source = partial(RowSource, episode=episode.id, **place)
        return {
            (*tokens.prompt_ids, *tokens.completion_ids): (source(step=at), tokens)
            for at, call in targets(episode, self.scores_state).items()
            if (tokens := call.sampled)
        }

    def _unsound(self, episode: Episode) -> Refusal | None:
        if episode.verifier not in self.trusted:
            return "untrusted_verifier"
        if episode.metric(SKIPPED):
            return "skipped_prerequisite"
        stopped_short = any(is_cut_off(call.finish_reason) for call in episode.model_calls)
        return "cut_off" if stopped_short or episode.outcome != "answered" else None

    def _decide(
        self, episodes: Sequence[Episode], regime: Regime | None, seen: set[Tokens]
    ) -> Iterator[Admission]:
        for episode in episodes:
            rows, refused = self._rows(episode), self._unsound(episode)
            if not refused and rows.keys() <= seen:
                refused = "duplicate" if rows else "no_target"
            if not refused:
                seen.update(rows)
            yield Admission(
                episode=episode.id,
                environment=episode.environment,
                verifier=episode.verifier,
                verified=episode.score == 1,
                refused=refused,
                masked=0 if refused else len(error_turns(episode)),
                regime=regime,
            )

    def for_sft(self, episodes: Iterable[Episode], share: float = 1.0) -> Lesson:
        """Successes only, and of a mastered task only the cheapest that are admitted.

        Only the share of replies that the model was least sure of is returned: one that it would
        give anyway costs as much to train on as any other, and teaches it next to nothing.
        """
        admissions, rows, seen = list[Admission](), dict[Tokens, Row](), set[Tokens]()
        for samples in _by_task(episodes):
            regime, solved = self.care.regime(samples), [one for one in samples if one.score == 1]
            decided = list(zip(solved, self._decide(solved, regime, seen), strict=True))
            cheapest = min((one.tokens for one, said in decided if not said.refused), default=0)
            thrifty = regime == "mastered" and self.care.cost_weight > 0
            for episode, admission in decided:
                passed_over = thrifty and not admission.refused and episode.tokens > cheapest
                admissions.append(admission.changed(passed_over=passed_over))
                if not admission.refused and not passed_over:
                    rows |= {k: row for k, row in self._rows(episode).items() if k not in rows}
        ranked = sorted(rows.values(), key=lambda row: row[1].logprob)
        return Lesson(admissions, ranked[: max(math.ceil(share * len(ranked)), _ALWAYS_KEPT)])

    def for_rl(self, episodes: Iterable[Episode]) -> Lesson:
        """Failures too. An unsound episode is not compared with either, or one that saved a call
        by skipping a prerequisite would count against those that did not. A repeated reply is
        one row with the advantages added up, so that a duplicate still counts as a sample."""
        admissions, rows, seen = list[Admission](), dict[Tokens, Row](), set[Tokens]()
        sums: dict[Tokens, float] = defaultdict(float)
        for samples in _by_task(episodes):
            regime = self.care.regime(samples)
            admissions += self._decide(samples, regime, seen)
            if sound := [one for one in samples if not self._unsound(one)]:
                for episode, gain in zip(sound, self.care.advantages(sound, regime), strict=True):
                    for key, row in self._rows(episode).items():
                        rows.setdefault(key, row)
                        sums[key] += gain
        weighted = [(source.changed(advantage=sums[k]), row) for k, (source, row) in rows.items()]
        return Lesson(admissions, [row for row in weighted if abs(row[0].advantage or 0) > 1e-6])
