"""Makes training episodes from reference answers, by replaying tasks with them as the replies.

A replay is kept only if it succeeds. That shows that the harness, given this reply to this prompt,
gives a right answer.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from archive.episodes import Episode, Task
from archive.records import Pairing
from evaluators.arena import Arena, Trace
from evaluators.episodes.script import Reply, Script, prompt_id
from evaluators.scoring.calls import calls_in, offers_functions
from evaluators.scoring.text import words
from harness_gen.briefs.answer_form import AnswerForm
from harness_gen.templates.edits.check_with_tool import rejects
from meta_agent.training.native_calls import calls_as_offered, native_replies

_SLACK = 20  # characters by which a plain answer may exceed twice its reference's length


class Frame(NamedTuple):
    """Holds the text that a harness expects around the answer, such as JSON syntax."""

    before: str = ""
    after: str = ""

    def around(self, answer: str) -> str:
        return self.before + answer + self.after


def usual_frame(traces: Sequence[Trace]) -> Frame:
    """Return the text that at least half of these episodes' replies have around their answers."""
    frames = Counter[Frame]()
    for episode in (trace.episode for trace in traces if trace.episode.answer):
        for call in episode.model_calls[-1:]:
            before, found, after = call.text.strip().rpartition(episode.answer)
            if found:
                frames[Frame(before, after)] += 1
    frame, count = max(frames.items(), key=lambda item: item[1], default=(Frame(), 0))
    return frame if count >= max(2, len(traces) / 2) else Frame()


def shows_working(traces: Sequence[Trace], form: AnswerForm) -> bool:
    """Return whether the model's own replies hold what a reference lacks, so that sampling pays.

    They do if it calls tools, or if it succeeds by reasoning, or with replies that the harness has
    to turn into the answer. Calls that are themselves the answer do not count, and nor does the
    wording of a reply that rightly makes none.
    """
    executing = [trace for trace in traces if not offers_functions(trace.task)]
    if any(call.tool_calls for trace in executing for call in trace.episode.model_calls):
        return True
    frame, working = usual_frame(traces), []
    for trace in traces:
        answer = trace.episode.answer
        if offers_functions(trace.task) and not calls_in(answer):
            continue
        if trace.solved and form.abstention not in form.lists.items(answer):
            said = {word for call in trace.episode.model_calls for word in words(call.text)}
            is_long = len(answer) > 2 * len(trace.task.answer) + _SLACK
            working.append(is_long or not said <= set(words(frame.around(answer))))
    return 2 * sum(working) > len(working)


def has_a_reference(arena: Arena, task: Task) -> bool:
    """Where actions are scored, or there are several turns, a final answer alone is no solution."""
    return bool(task.answer) and not task.later_turns and not arena.workshop.scores_actions(task)


def _prompt_numbers(episode: Episode) -> list[int]:
    """Number the episode's calls by their prompts, so that samples for one prompt share one."""
    prompts = [prompt_id(call.request["messages"]) for call in episode.model_calls]
    distinct = list(dict.fromkeys(prompts))
    return [distinct.index(prompt) for prompt in prompts]


def _has_several_prompts(episode: Episode) -> bool:
    return any(_prompt_numbers(episode))


def _has_the_right_form(replay: Trace) -> bool:
    return not offers_functions(replay.task) or calls_as_offered(replay.episode)


def _given(text: str) -> Reply:
    return Reply(text=text, source="reference")


@dataclass(frozen=True)
class References:
    arena: Arena
    form: AnswerForm

    def replay(
        self, pairing: Pairing, tasks: list[Task], frame: Frame, rollouts: Mapping[str, Episode]
    ) -> list[Trace]:
        """Return a successful replay of each task that has one.

        `rollouts` holds the model's own failed episodes, by task id, where it has been run.
        """
        tasks = [task for task in tasks if has_a_reference(self.arena, task)]
        several = {key: one for key, one in rollouts.items() if _has_several_prompts(one)}

        def needs_one_reply(trace: Trace) -> bool:
            # A harness may ask again only because it could not use a reply of that form.
            if _has_several_prompts(trace.episode) and _has_the_right_form(trace):
                several[trace.task.id] = trace.episode
            return trace.task.id not in several

        at_once = [(t, self._whole(t, frame)) for t in tasks if t.id not in several]
        done = self._first_successes(pairing, at_once, needs_one_reply)
        in_steps = [
            (task, self._in_steps(task, several[task.id], frame))
            for task in tasks
            if task.id in several
        ]
        return done + self._first_successes(pairing, in_steps, lambda trace: True)

    def _replies(self, task: Task, answers: list[str], frame: Frame) -> Iterator[list[Reply]]:
        """Yield the ways to give these answers as replies, one for each prompt.

        A harness may abstain by itself when a tool rejects a reply. The model then need not learn
        to, and often cannot see what it would need. So an empty reply is tried first.
        """
        if offers_functions(task):
            yield from native_replies(answers)
        abstains = [self.form.lists.items(text) == [self.form.abstention] for text in answers]
        replies = [_given(frame.around(answer)) for answer in answers]
        if any(abstains) and self.arena.tools(task).schemas:
            yield [_given("") if blank else r for r, blank in zip(replies, abstains, strict=True)]
        yield replies
        if any(frame):
            yield [_given(answer) for answer in answers]

    def _whole(self, task: Task, frame: Frame) -> Iterator[Script]:
        for (reply,) in self._replies(task, [task.answer], frame):
            yield Script(afterwards=reply)

    def _in_steps(self, task: Task, episode: Episode, frame: Frame) -> Iterator[Script]:
        """Give each prompt one item of the answer, or else replace a rollout's last reply."""
        lists, calls, numbers = self.form.lists, episode.model_calls, _prompt_numbers(episode)
        items = [lists.join([item]) for item in lists.items(task.answer)]
        if len(items) == max(numbers) + 1:
            for replies in self._replies(task, items, frame):
                yield Script.for_calls(calls, [replies[n] for n in numbers], Reply())
        if not episode.replayed:
            earlier = calls[: numbers.index(numbers[-1])]
            for (reply,) in self._replies(task, [task.answer], frame):
                yield Script.for_calls(calls, [Reply.of(call) for call in earlier], reply)

    def _first_successes(
        self,
        pairing: Pairing,
        waiting: list[tuple[Task, Iterator[Script]]],
        is_suited: Callable[[Trace], bool],
    ) -> list[Trace]:
        """Try each task's scripts in turn, until one succeeds or shows that they do not suit it."""
        successes = []
        while tries := [(t, script, rest) for t, rest in waiting if (script := next(rest, None))]:
            traces = self.arena.replay(pairing, [(task, script) for task, script, _ in tries])
            waiting = []
            for trace, (task, _, rest) in zip(traces, tries, strict=True):
                if not is_suited(trace):
                    continue
                if self._succeeded(trace):
                    successes.append(trace)
                else:
                    waiting.append((task, rest))
        return successes

    def _succeeded(self, trace: Trace) -> bool:
        episode, score = trace.episode, trace.episode.score or 0.0
        if not _has_the_right_form(trace):
            return False
        given = [call for call in episode.model_calls if call.source != "own"]
        left_blank = any(not call.text and not call.tool_calls for call in given)
        if left_blank and not any(s.kind == "tool" and rejects(s.result) for s in episode.steps):
            return False  # The answer was only the harness's default.
        if 0 < score < 1:  # A graded scorer, such as a judge, may not give any answer full marks.
            return score >= self.arena.workshop.score(trace.task, trace.task.answer)
        return score == 1
