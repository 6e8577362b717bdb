"""Divides a suite's tasks into train, dev and test, keeping each group on one side."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from random import Random

from networkx.utils import UnionFind

from archive.episodes import Task
from archive.errors import InputError
from archive.records import EnvironmentKind, content_id
from evaluators.overlap import HeldOut
from evaluators.scorers import words
from evaluators.settings import SuiteSettings
from evaluators.suite import Suite

# For a split that has no file and no size: its share of the data, and the most tasks.
_DEFAULT_SIZES = {"test": (0.25, 200), "dev": (0.2, 100)}
_STOCK_SHARE, _STOCK_COUNT = 0.1, 10  # of tasks that share a prompt
_ENOUGH_GROUPS = 30  # an interval counts a group as one draw


@dataclass
class Splits:
    train: list[Task]
    dev: list[Task]
    test: list[Task]
    notes: list[str] = field(default_factory=list)
    held_out: HeldOut = field(default_factory=HeldOut, compare=False)
    near_duplicates_grouped: bool = True

    @property
    def by_name(self) -> dict[str, list[Task]]:
        return {"train": self.train, "dev": self.dev, "test": self.test}

    @property
    def sizes(self) -> dict[str, int]:
        return {name: len(tasks) for name, tasks in self.by_name.items()}

    @property
    def environments(self) -> dict[EnvironmentKind, dict[str, int]]:
        """The number of tasks in each split, for each kind that there is."""
        counts = {name: Counter(t.environment for t in some) for name, some in self.by_name.items()}
        kinds = sorted({kind for count in counts.values() for kind in count})
        return {kind: {name: count[kind] for name, count in counts.items()} for kind in kinds}


def _stock_prompts(tasks: list[Task]) -> set[str]:
    """Those that are an instruction, such as "Summarise this", with the task in the inputs."""
    counts = Counter(task.text for task in tasks)
    least = max(_STOCK_SHARE * len(tasks), _STOCK_COUNT)
    return {prompt for prompt, count in counts.items() if count >= least}


def _regrouped(files: dict[str, list[Task]]) -> dict[str, list[Task]]:
    """Join groups that share a text, whatever its case and punctuation, and drop repeated rows."""
    every = [task for tasks in files.values() for task in tasks]
    stock = _stock_prompts(every)

    def keys(task: Task) -> tuple[str, str]:
        rest = content_id(task.inputs, task.private) if task.text in stock else ""
        group = task.group + rest * (task.group == task.text)
        return f"group {group}", f"text {' '.join(words(task.text))}{rest}"

    joined: UnionFind[str] = UnionFind()
    for task in every:
        joined.union(*keys(task))
    names: dict[str, str] = {}
    for members in joined.to_sets():
        names |= dict.fromkeys(members, content_id(min(members)))
    return {
        split: list({t.id: t.changed(group=names[keys(t)[0]]) for t in tasks}.values())
        for split, tasks in files.items()
    }


def _draw(tasks: list[Task], size: int, room: int, random: Random) -> list[Task]:
    """Whole groups at random, up to the size; or the smallest group, if none fits.

    Where that would be only a few large groups, it is a sample from as many as fit the room.
    """
    by_group = defaultdict(list)
    for task in tasks:
        by_group[task.group].append(task)
    groups = [by_group[name] for name in sorted(by_group)]
    random.shuffle(groups)
    drawn = _filled(groups, size, size)
    if len(drawn) < min(_ENOUGH_GROUPS, size // 2) and room > size:
        drawn = _filled(groups, room, size)
    rows = [task for group in drawn for task in group] or min(groups, key=len, default=[])
    return random.sample(rows, size) if len(rows) > size else rows


def _filled(groups: list[list[Task]], room: int, size: int) -> list[list[Task]]:
    taken: list[list[Task]] = []
    rows = 0
    for group in groups:
        if rows + len(group) <= room and (rows < size or len(taken) < _ENOUGH_GROUPS):
            taken.append(group)
            rows += len(group)
    return taken


def _without(tasks: list[Task], held_out: list[Task]) -> list[Task]:
    groups = {task.group for task in held_out}
    return [task for task in tasks if task.group not in groups]


def _shuffled(tasks: list[Task], random: Random) -> list[Task]:
    return random.sample(sorted(tasks, key=lambda task: task.id), len(tasks))


def make_splits(suite: Suite, settings: SuiteSettings, seed: int) -> Splits:
    """Each split is in random order, so any first part of it is a fair sample."""
    paths, read = settings.sources, suite.gather(settings, seed)
    tasks = _regrouped(read)
    notes = suite.notes()
    if repeated := sum(len(read[name]) - len(tasks[name]) for name in read):
        notes.append(f"Rows left out because they repeat another exactly: {repeated}.")

    random, total, overlap, unused = Random(seed), len(tasks["train"]), 0, 0
    for name, size in (("test", settings.test_size), ("dev", settings.dev_size)):
        if paths[name] or read[name]:
            tasks[name] = _draw(tasks[name], size or len(tasks[name]), len(tasks[name]), random)
        else:
            share, most = _DEFAULT_SIZES[name]
            room, before = round(share * total), len(tasks["train"])
            tasks[name] = _draw(tasks["train"], size or min(room, most), room, random)
            tasks["train"] = _without(tasks["train"], tasks[name])
            unused += before - len(tasks["train"]) - len(tasks[name])
        for other in ("train", "dev") if name == "test" else ("train",):
            kept = _without(tasks[other], tasks[name])
            overlap += len(tasks[other]) - len(kept)
            tasks[other] = kept
    if unused:
        notes.append(f"Rows unused because dev and test take a sample of their groups: {unused:,}.")
    if overlap:
        notes.append(f"Rows left out because their text or group is also held out: {overlap}.")

    if empty := [name for name in tasks if not tasks[name]]:
        files = ", ".join(str(path) for path in paths[empty[0]] or paths["train"]) or settings.name
        raise InputError(
            f"{files}: no tasks are left for {' or '.join(empty)} once each group is kept in one "
            "split. Add rows that differ, or lower suite.dev_size and suite.test_size."
            + "".join(f" {note}" for note in notes)
        )
    train, dev, test = (_shuffled(tasks[name], random) for name in ("train", "dev", "test"))
    # As they were read, since a new task names its group as the suite does.
    ids = {task.id for task in dev + test}
    every = [task for some in read.values() for task in some]
    held_out = HeldOut((task for task in every if task.id in ids), _stock_prompts(every))
    return Splits(train, dev, test, notes, held_out)
