"""Turns that were carried out well, from the tasks' own solutions and from solved episodes."""

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from archive.episodes import SKIPPED, Task, ToolCall
from evaluators.arena import Arena, Trace
from evaluators.suite import SuiteError

_SOLUTIONS = 300


@dataclass(frozen=True)
class Demonstration:
    earlier: list[str]  # the scenario's requests before this one
    request: str
    calls: list[ToolCall]

    @property
    def tools(self) -> tuple[str, ...]:
        return tuple(call.name for call in self.calls)


def _smooth(task: Task, turns: Sequence[list[ToolCall]]) -> Iterator[Demonstration]:
    """What follows an error suits only that error."""
    for at, calls in enumerate(turns):
        if not any(call.failed for call in calls):
            yield Demonstration(task.requests[:at], task.requests[at], calls)


def from_solutions(arena: Arena) -> list[Demonstration]:
    found: list[Demonstration] = []
    tasks = [task for task in arena.train if task.solution and task.environment == "programmatic"]
    for task in tasks[:_SOLUTIONS]:
        with contextlib.suppress(SuiteError):
            score, turns = arena.workshop.play_solution(task)
            found += _smooth(task, turns) if score == 1 else []
    return found


def from_traces(traces: Iterable[Trace]) -> list[Demonstration]:
    found: list[Demonstration] = []
    for trace in traces:
        episode, turns = trace.episode, [list[ToolCall]()]
        if trace.solved and episode.verifier != "simulator" and not episode.metric(SKIPPED):
            for step in episode.steps:
                if step.kind == "turn":
                    turns.append([])
                elif step.kind == "tool":
                    turns[-1].append(step)
            found += _smooth(trace.task, turns)
    return found
