"""Places a family on a grid: a column for each generation, and the winner's line straight."""

from collections import defaultdict

from coevo.inspection.family import Member, trunk


def _descendants(members: list[Member]) -> dict[str, int]:
    counts: dict[str, int] = defaultdict(int)
    for member in reversed(members):
        for parent in member.parents[:1]:
            counts[parent] += counts[member.id] + 1
    return counts


def lay_out(members: list[Member]) -> dict[str, tuple[int, int]]:
    """A branch keeps to its side of the line, and a child sits as near its parent as it can."""
    depth: dict[str, int] = {}
    generations = defaultdict(list)
    for member in members:
        depth[member.id] = 1 + max((depth.get(key, -1) for key in member.parents), default=-1)
        generations[depth[member.id]].append(member)
    line, sizes, row = trunk(members), _descendants(members), dict[str, int]()

    def parents_row(member: Member) -> int:
        return row.get(member.parents[0], 0) if member.parents else 0

    for column, generation in sorted(generations.items()):
        taken = {1: 0, -1: 0}  # how far out each side is filled
        # Leaves stay near the line, which leaves room outside them for branches to go on.
        for member in sorted(generation, key=lambda one: (abs(parents_row(one)), sizes[one.id])):
            if member.id in line:
                row[member.id] = 0
                continue
            wanted, first = parents_row(member), 1 if column % 2 else -1
            side = (
                min(first, -first, key=taken.__getitem__) if not wanted else 1 if wanted > 0 else -1
            )
            taken[side] = max(taken[side] + 1, abs(wanted))
            row[member.id] = side * taken[side]
    return {key: (column, row[key]) for key, column in depth.items()}
