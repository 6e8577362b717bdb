"""Decides which episodes may be trained on, and turns their model calls into rows."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from archive.episodes import SKIPPED, Episode, ModelCall, Sampled, Task
from archive.finish_reasons import is_cut_off
from archive.records import RowSource, Verifier
from archive.training_data import Admission, Refusal, Regime
from meta_agent.training.credit import Counterfactuals, WhatIf, failed_calls, targets

Row = tuple[RowSource, Sampled]
Tokens = tuple[int, ...]  # a row's prompt and completion, by which repeats are recognised


def _shows_as_an_example(call: ModelCall, task: Task) -> bool:
    """Return whether the prompt has the task's request followed by its answer, and then goes on."""
    messages = call.request["messages"]
    texts = [str(message.get("content") or "") for message in messages]
    for (asked, _), (answered, message) in pairwise(zip(texts, messages, strict=True)):
        is_a_reply = message.get("role") == "assistant" and answered.strip() == task.answer
        if is_a_reply and task.prompt in asked:
            return True
    # Otherwise the example may be inside one message, in which case the request comes again.
    *earlier, _ = "\n".join(texts).split(task.prompt)
    return any(task.answer in after.strip().partition("\n\n")[0][:300] for after in earlier[1:])


def shows_its_answer(episode: Episode, task: Task) -> bool:
    """Return whether the harness showed the model this very task as a worked example.

    Once the model has given the answer, a later prompt may quote that, so those are not checked.
    """
    for call in episode.model_calls if task.answer and task.prompt else []:
        if _shows_as_an_example(call, task):
            return True
        if task.answer in call.text:
            break
    return False


@dataclass(frozen=True)
class RolloutFilter:
    trusted: Collection[Verifier]
    scores_state: bool
    task_of: Callable[[Episode], Task] | None = None
    what_if: WhatIf | None = None
    _others: Sequence[Episode] = ()

    def among(self, episodes: Sequence[Episode]) -> "RolloutFilter":
        """Return the filter for one batch, whose replies it uses in its counterfactuals."""
        return replace(self, _others=[one for one in episodes if not one.replayed])

    def rows(self, episode: Episode) -> dict[Tokens, Row]:
        """Return a row for each of the episode's targets, with its tokens exactly as served."""
        counterfactuals = self.what_if and Counterfactuals(self.what_if, self._others)
        rows = {}
        for position, call in targets(episode, self.scores_state, counterfactuals).items():
            if (tokens := call.sampled) and tokens.completion_ids:
                source = RowSource(
                    episode=episode.id,
                    step=position,
                    source=call.source,
                    environment=episode.environment,
                    verifier=episode.verifier,
                )
                rows[*tokens.prompt_ids, *tokens.completion_ids] = source, tokens
        return rows

    def flaw(self, episode: Episode) -> Refusal | None:
        """Return why the episode must not be trained on, whatever its score."""
        if episode.verifier not in self.trusted:
            return "untrusted_verifier"
        if episode.metric(SKIPPED):
            return "skipped_prerequisite"
        stopped_short = any(is_cut_off(call.finish_reason) for call in episode.model_calls)
        if stopped_short or episode.outcome != "answered":
            return "cut_off"
        if self.task_of and shows_its_answer(episode, self.task_of(episode)):
            return "answer_in_prompt"
        return None

    def admit(
        self, episode: Episode, regime: Regime | None, seen: set[Tokens]
    ) -> tuple[Admission, dict[Tokens, Row]]:
        """Return the decision on an episode, and its rows. Admitted rows are added to `seen`."""
        refused = self.flaw(episode)
        rows = {} if refused else self.rows(episode)
        if not refused and rows.keys() <= seen:
            refused = "duplicate" if rows else "no_target"
        if not refused:
            seen.update(rows)
        given = (call.source for call in episode.model_calls if call.source != "own")
        admission = Admission(
            episode=episode.id,
            source=next(given, "own"),
            environment=episode.environment,
            verifier=episode.verifier,
            verified=episode.score == 1,
            refused=refused,
            masked=0 if refused else len(failed_calls(episode)),
            regime=regime,
        )
        return admission, rows
