"""Draws the tree that `lineage` prints."""

from collections import defaultdict

from coevo.inspection.family import Member, trunk
from coevo.terminal.output import with_note
from coevo.text import dev_score

_LEGEND = (
    "Key: ★ best  ● ancestor of the best  ○ other  ✗ no score. Scores are on dev (~ estimated).\n"
    "Each line descends from the one above it in its column. (with ID) names a second parent."
)


def _line(prefix: str, member: Member) -> str:
    plain = "✗" if member.dev_score is None else "○"
    symbol = "★" if member.best else "●" if member.leads_to_best else plain
    others = "".join(f"(with {parent[:8]}) " for parent in member.parents[1:])
    figures = f"{prefix}{symbol} {member.id[:8]} {member.operator:<9} {dev_score(member):>6}  "
    return with_note(figures, others + member.hypothesis)


def tree_text(members: list[Member]) -> str:
    """Draw the tree. One child stays in its parent's column, so a long chain is not indented."""
    main_line, known = trunk(members), {member.id for member in members}
    children: dict[str | None, list[Member]] = defaultdict(list)
    size: dict[str | None, int] = defaultdict(int)
    for member in reversed(members):
        parent = next((key for key in member.parents[:1] if key in known), None)
        children[parent].insert(0, member)
        size[parent] += size[member.id] + 1
    lines: list[str] = []
    stack = [(root, "", "") for root in reversed(children[None])]
    while stack:
        member, prefix, indent = stack.pop()
        is_root = not (member.parents and member.parents[0] in known)
        if lines and is_root:
            lines.append("")
        lines.append(_line(prefix, member))
        if newest_first := children[member.id][::-1]:
            main = max(newest_first, key=lambda child: (child.id in main_line, size[child.id]))
            stack.append((main, indent, indent))
            branches = [child for child in newest_first if child is not main]
            stack += [(child, f"{indent}├─", f"{indent}│ ") for child in branches]
    return "\n".join([*lines, "", _LEGEND]) if lines else "There is nothing yet."
