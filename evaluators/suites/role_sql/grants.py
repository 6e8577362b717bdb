"""Converts what a role may read to and from GRANT statements.

This file is copied into exports, and so imports nothing from coevo.
"""

import re

Grants = dict[str, list[str]]  # columns by table, in lower case; ["*"] means all of them

_NAME = r'(?:"(?:[^"]|"")*"|[^\s",.();]+)'
_GRANT = re.compile(
    rf"GRANT\s+SELECT\s*(\((?:\s*{_NAME}\s*,)*(?:\s*{_NAME})?\s*\))?\s*ON\s+(?:TABLE\s+)?"
    rf"(?:{_NAME}\.)?({_NAME})(?:\s+TO\s+({_NAME}))?\s*(?:;|$)",
    re.IGNORECASE | re.MULTILINE,
)


def quoted(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z_]\w*", name) else '"' + name.replace('"', '""') + '"'


def _bare(name: str) -> str:
    return (name[1:-1].replace('""', '"') if name.startswith('"') else name).lower()


def parse_grants(text: str) -> dict[str, Grants]:
    """Return the grants by grantee, which is "" where a statement names none."""
    by_grantee: dict[str, Grants] = {}
    for columns, table, grantee in _GRANT.findall(text):
        names = [_bare(name) for name in re.findall(_NAME, columns)] if columns else ["*"]
        by_grantee.setdefault(_bare(grantee), {}).setdefault(_bare(table), []).extend(names)
    return by_grantee


def grants_text(grants: Grants) -> str:
    """Write GRANT statements with no grantee, since in Spider-AC that nearly reveals the label."""
    return "\n".join(
        f"GRANT SELECT ON {quoted(table)};"
        if "*" in columns
        else f"GRANT SELECT ({', '.join(map(quoted, columns))}) ON {quoted(table)};"
        for table, columns in grants.items()
    )
