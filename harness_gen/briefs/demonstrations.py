"""Collects turns that were carried out correctly, from task solutions and solved episodes."""

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from archive.episodes import SKIPPED, Task, ToolCall
from evaluators.arena import Arena, Trace
from evaluators.suite import SuiteError

_SOLUTIONS = 300


@dataclass(frozen=True)
class Demonstration:
    """Holds one request and the tool calls that carried it out."""

    earlier: list[str]  # the scenario's requests before this one
    request: str
    calls: list[ToolCall]

    @property
    def tools(self) -> tuple[str, ...]:
        return tuple(call.name for call in self.calls)


def _error_free_turns(task: Task, turns: Sequence[list[ToolCall]]) -> Iterator[Demonstration]:
    """Yield the turns with no failed call. The calls after an error suit only that error."""
    for index, calls in enumerate(turns):
        if not any(call.failed for call in calls):
            yield Demonstration(task.requests[:index], task.requests[index], calls)


def from_solutions(arena: Arena) -> list[Demonstration]:
    """Replay the train tasks' own solutions, and return the turns of those that score 1."""
    demonstrations: list[Demonstration] = []
    tasks = [task for task in arena.train if task.solution and task.environment == "programmatic"]
    for task in tasks[:_SOLUTIONS]:
        with contextlib.suppress(SuiteError):
            score, turns = arena.workshop.play_solution(task)
            if score == 1:
                demonstrations += _error_free_turns(task, turns)
    return demonstrations


def from_traces(traces: Iterable[Trace]) -> list[Demonstration]:
    """Return the turns of solved episodes, except simulated episodes and any that skipped work."""
    demonstrations: list[Demonstration] = []
    for trace in traces:
        episode, turns = trace.episode, [list[ToolCall]()]
        if trace.solved and episode.verifier != "simulator" and not episode.metric(SKIPPED):
            for step in episode.steps:
                if step.kind == "turn":
                    turns.append([])
                elif step.kind == "tool":
                    turns[-1].append(step)
            demonstrations += _error_free_turns(trace.task, turns)
    return demonstrations
