"""Orders the tasks of a round by the mix that the `agent` proposer asked for."""

from collections import defaultdict

from archive.episodes import Task
from archive.records import Pairing
from evaluators.arena import Arena
from evaluators.data.labels import closed_set


def task_groups(arena: Arena, pairing: Pairing) -> dict[str, set[str]]:
    """Return the ids of the train tasks in each group that a mix may name. Groups overlap."""
    tasks, solved = arena.all_train(), arena.solved_on_train(pairing)
    has_labels = closed_set([task.answer for task in tasks]) is not None
    groups = defaultdict[str, set[str]](set)
    groups["all"] = {task.id for task in tasks}
    groups["failed"] = {key for key, was_solved in solved.items() if not was_solved}
    for task in tasks:
        if task.subset:
            groups[f"subset:{task.subset}"].add(task.id)
        if has_labels:
            groups[f"label:{task.answer}"].add(task.id)
    return {name: members for name, members in groups.items() if members}


def mixed(tasks: list[Task], mix: dict[str, float], groups: dict[str, set[str]]) -> list[Task]:
    """Interleave the groups by their shares, so that the mix holds wherever the round stops.

    It holds until a group runs out. Tasks of no named group are left out.
    """
    ids, places = [task.id for task in tasks], dict[int, float]()
    for name, share in mix.items():
        members = (at for at, key in enumerate(ids) if key in groups.get(name, ()))
        for count, at in enumerate(members, start=1):
            places[at] = min(count / share, places.get(at, count / share))
    return [tasks[at] for at in sorted(places, key=places.__getitem__)]
