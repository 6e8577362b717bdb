"""The text of `lineage`."""

from collections import defaultdict

from coevo.inspection.family import Member, trunk
from coevo.terminal.output import with_note
from coevo.text import dev_score

_LEGEND = "★ best  ● leads to it  ○ other  ✗ no score. A parent stands above, in the same column."


def _line(start: str, member: Member) -> str:
    plain = "✗" if member.dev_score is None else "○"
    mark = "★" if member.best else "●" if member.leads_to_best else plain
    others = "".join(f"(with {parent[:8]}) " for parent in member.parents[1:])
    figures = f"{start}{mark} {member.id[:8]} {member.operator:<9} {dev_score(member):>6}  "
    return with_note(figures, others + member.hypothesis)


def tree_text(members: list[Member]) -> str:
    """One child carries on its parent's column, so that a long line of descent is not indented."""
    line, known = trunk(members), {member.id for member in members}
    children: dict[str | None, list[Member]] = defaultdict(list)
    size: dict[str | None, int] = defaultdict(int)
    for member in reversed(members):
        parent = next((key for key in member.parents[:1] if key in known), None)
        children[parent].insert(0, member)
        size[parent] += size[member.id] + 1
    lines: list[str] = []
    stack = [(root, "", "") for root in reversed(children[None])]
    while stack:
        member, start, indent = stack.pop()
        lines += [""] * (bool(lines) and not (member.parents and member.parents[0] in known))
        lines.append(_line(start, member))
        if brood := children[member.id]:
            heir = max(reversed(brood), key=lambda child: (child.id in line, size[child.id]))
            stack.append((heir, indent, indent))
            stack += [(c, f"{indent}├─", f"{indent}│ ") for c in reversed(brood) if c is not heir]
    return "\n".join([*lines, "", _LEGEND]) if lines else "There is nothing yet."
