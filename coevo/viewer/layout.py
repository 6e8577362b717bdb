"""Lays out a family tree: a column for each generation and the winner's ancestors in row 0."""

from collections import defaultdict

from coevo.inspection.family import Member, trunk


def _descendants(members: list[Member]) -> dict[str, int]:
    counts: dict[str, int] = defaultdict(int)
    for member in reversed(members):
        for parent in member.parents[:1]:
            counts[parent] += counts[member.id] + 1
    return counts


def lay_out(members: list[Member]) -> dict[str, tuple[int, int]]:
    """Return each member's column and row.

    A branch stays on one side of row 0, and a child sits as near its parent as it can.
    """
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
        # Leaves go nearest to row 0, so that longer branches have room to grow outside them.
        for member in sorted(
            generation, key=lambda child: (abs(parents_row(child)), sizes[child.id])
        ):
            if member.id in line:
                row[member.id] = 0
                continue
            wanted = parents_row(member)
            if wanted:
                side = 1 if wanted > 0 else -1
            else:  # A new branch takes the emptier side. Ties alternate between columns.
                first = 1 if column % 2 else -1
                side = min(first, -first, key=taken.__getitem__)
            taken[side] = max(taken[side] + 1, abs(wanted))
            row[member.id] = side * taken[side]
    return {key: (column, row[key]) for key, column in depth.items()}
