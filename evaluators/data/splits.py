"""Divides a suite's tasks into train, dev and test, keeping each group on one side."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from random import Random

from networkx.utils import UnionFind

from archive.episodes import Task
from archive.errors import InputError
from archive.records import EnvironmentKind, content_id
from evaluators.data.near_duplicates.clauses import many_rows
from evaluators.data.near_duplicates.grouping import NearDuplicates, stock_prompts
from evaluators.data.overlap import HeldOut
from evaluators.scoring.text import words
from evaluators.settings import SuiteSettings
from evaluators.suite import Suite

# For a split that has no file and no size: its share of the data, and the most tasks.
_DEFAULT_SIZES = {"test": (0.25, 200), "dev": (0.2, 100)}
_ENOUGH_GROUPS = 30  # an interval counts a group as one draw


@dataclass
class Splits:
    """Holds the train, dev and test tasks, with notes for the user on how they were drawn."""

    train: list[Task]
    dev: list[Task]
    test: list[Task]
    notes: list[str] = field(default_factory=list)
    held_out: HeldOut = field(default_factory=HeldOut, compare=False)
    near_duplicates_grouped: bool = True
    # If near-duplicates were not grouped, these are the test tasks with one in train or dev.
    leaked_test: frozenset[str] = frozenset()

    @property
    def by_name(self) -> dict[str, list[Task]]:
        return {"train": self.train, "dev": self.dev, "test": self.test}

    @property
    def sizes(self) -> dict[str, int]:
        return {name: len(tasks) for name, tasks in self.by_name.items()}

    @property
    def fingerprints(self) -> dict[str, str]:
        """Return a hash of each split's tasks and groups, under the name that a run stores."""
        return {
            f"the {name} tasks": content_id(sorted((task.id, task.group) for task in tasks))
            for name, tasks in self.by_name.items()
        }

    @property
    def environments(self) -> dict[EnvironmentKind, dict[str, int]]:
        """Return the number of tasks in each split, for each kind of environment in use."""
        counts = {
            name: Counter(t.environment for t in tasks) for name, tasks in self.by_name.items()
        }
        kinds = sorted({kind for count in counts.values() for kind in count})
        return {kind: {name: count[kind] for name, count in counts.items()} for kind in kinds}


def _regrouped(files: dict[str, list[Task]]) -> dict[str, list[Task]]:
    """Join groups that share a text, whatever its case and punctuation, and drop repeated rows."""
    all_tasks = [task for tasks in files.values() for task in tasks]
    stock = stock_prompts([task.text for task in all_tasks])

    def keys(task: Task) -> tuple[str, str]:
        rest = content_id(task.inputs, task.private) if task.text in stock else ""
        group = task.group + rest if task.group == task.text else task.group
        return f"group {group}", f"text {' '.join(words(task.text))}{rest}"

    joined: UnionFind[str] = UnionFind()
    for task in all_tasks:
        joined.union(*keys(task))
    names: dict[str, str] = {}
    for members in joined.to_sets():
        names |= dict.fromkeys(members, content_id(min(members)))
    return {
        split: list({t.id: t.changed(group=names[keys(t)[0]]) for t in tasks}.values())
        for split, tasks in files.items()
    }


def _joined_by_family(
    files: dict[str, list[Task]], family_of: dict[str, int]
) -> dict[str, list[Task]]:
    """Join the groups that hold near-duplicates of one another, under the first of their names.

    Copies across the user's own groups can chain most of them together. Such groups stay as they
    are, and the copies are later left out of the earlier split.
    """
    all_tasks = [task for tasks in files.values() for task in tasks]
    joined: UnionFind[str] = UnionFind()
    first: dict[int, str] = {}
    for task in all_tasks:
        if (family := family_of.get(task.id)) is not None:
            joined.union(first.setdefault(family, task.group), task.group)
    sizes = Counter(task.group for task in all_tasks)
    # Groups that are little more than one family are joined, however many rows that family has.
    in_family = Counter(family_of[task.id] for task in all_tasks if task.id in family_of)
    room = defaultdict[str, int](lambda: many_rows(len(all_tasks)))
    for family, group in first.items():
        room[joined[group]] = max(room[joined[group]], 2 * in_family[family])
    names: dict[str, str] = {}
    for groups in joined.to_sets():
        name = min(groups)
        if sum(sizes[group] for group in groups) <= room[joined[name]]:
            names |= dict.fromkeys(groups, name)
    return {
        split: [
            task.changed(group=names[task.group]) if task.group in names else task for task in tasks
        ]
        for split, tasks in files.items()
    }


def _draw(tasks: list[Task], size: int, room: int, random: Random) -> list[Task]:
    """Draw whole groups at random up to `size` tasks, or the smallest group if none fits.

    If that gives only a few large groups, sample the tasks from as many groups as fit in `room`.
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


def _outside_groups(tasks: list[Task], held_out: list[Task]) -> list[Task]:
    groups = {task.group for task in held_out}
    return [task for task in tasks if task.group not in groups]


def _outside_families(
    tasks: list[Task], others: list[Task], family_of: dict[str, int]
) -> list[Task]:
    if not family_of:
        return tasks
    families = {family_of.get(task.id) for task in others} - {None}
    return [task for task in tasks if family_of.get(task.id) not in families]


def _shuffled(tasks: list[Task], random: Random) -> list[Task]:
    return random.sample(sorted(tasks, key=lambda task: task.id), len(tasks))


def _hold_out(
    tasks: dict[str, list[Task]], settings: SuiteSettings, family_of: dict[str, int], random: Random
) -> list[str]:
    """Draw the test and then dev, take what overlaps them out of `tasks`, and return the notes."""
    given = {name for name in tasks if settings.sources[name] or tasks[name]}
    total, overlap, copies, unused = len(tasks["train"]), 0, 0, 0
    for name, size in (("test", settings.test_size), ("dev", settings.dev_size)):
        if name in given:
            tasks[name] = _draw(tasks[name], size or len(tasks[name]), len(tasks[name]), random)
        else:
            share, most = _DEFAULT_SIZES[name]
            room, before = round(share * total), len(tasks["train"])
            tasks[name] = _draw(tasks["train"], size or min(room, most), room, random)
            tasks["train"] = _outside_groups(tasks["train"], tasks[name])
            unused += before - len(tasks["train"]) - len(tasks[name])
        for other in ("train", "dev") if name == "test" else ("train",):
            kept = _outside_groups(tasks[other], tasks[name])
            overlap += len(tasks[other]) - len(kept)
            tasks[other] = _outside_families(kept, tasks[name], family_of)
            copies += len(kept) - len(tasks[other])
    counts = {
        f"Rows unused because dev and test take a sample of their groups: {unused:,}.": unused,
        f"Rows left out because their text or group is also held out: {overlap}.": overlap,
        f"Rows left out because a near-duplicate in another group is held out: {copies:,}.": copies,
    }
    return [note for note, count in counts.items() if count]


def _families(ids: list[str], near: NearDuplicates, files: dict[str, list[Task]]) -> dict[str, int]:
    """Return the family of each task, by id, that has a near-duplicate in another group."""
    if not near.families:
        return {}
    groups = {task.id: task.group for tasks in files.values() for task in tasks}
    family_of: dict[str, int] = {}
    for number, positions in enumerate(near.families):
        members = [ids[position] for position in positions]
        if len({groups[member] for member in members}) > 1:
            family_of |= dict.fromkeys(members, number)
    return family_of


def make_splits(
    suite: Suite, settings: SuiteSettings, seed: int, *, group_near_duplicates: bool = True
) -> Splits:
    """Read the suite's tasks and split them. Any prefix of a split is a random sample of it.

    If a run's splits were drawn without grouping near-duplicates, turning `group_near_duplicates`
    off draws the same ones again, and reports which test tasks leak.
    """
    paths, read = settings.sources, suite.gather(settings, seed)
    tasks = _regrouped(read)
    notes = suite.notes()
    if repeated := sum(len(read[name]) - len(tasks[name]) for name in read):
        notes.append(f"Rows left out because they repeat another exactly: {repeated}.")

    all_tasks = [task for split in read.values() for task in split]
    ids, near = [task.id for task in all_tasks], NearDuplicates(all_tasks)
    family_of = _families(ids, near, tasks)
    if family_of and group_near_duplicates:
        tasks = _joined_by_family(tasks, family_of)
        notes.append(
            f"{len(family_of):,} rows have near-duplicates, and are kept in the same split as "
            "those to prevent leakage."
        )
    random = Random(seed)
    notes += _hold_out(tasks, settings, family_of if group_near_duplicates else {}, random)

    if empty := [name for name in tasks if not tasks[name]]:
        files = ", ".join(str(path) for path in paths[empty[0]] or paths["train"]) or settings.name
        raise InputError(
            f"{files}: no tasks are left for {' or '.join(empty)} once each group is kept in one "
            "split. Add rows that differ, or lower suite.dev_size and suite.test_size."
            + "".join(f" {note}" for note in notes)
        )
    train, dev, test = (_shuffled(tasks[name], random) for name in ("train", "dev", "test"))
    clean = _outside_families(test, train + dev, family_of)
    leaked = frozenset(task.id for task in test) - {task.id for task in clean}

    # Use the tasks as they were read, since a generated task names its group as the suite does.
    hidden = {task.id for task in dev + test}
    positions = [position for position, key in enumerate(ids) if key in hidden]
    near.keep_only(positions)
    held_out = HeldOut(
        [all_tasks[position] for position in positions],
        stock_prompts([task.text for task in all_tasks]),
        near.copies_any,
    )
    return Splits(train, dev, test, notes, held_out, group_near_duplicates, leaked)
