"""Tells whether two queries gave the same result (execution match)."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

Rows = Sequence[tuple[Any, ...]]


def same_rows(wanted: Rows, given: Rows, ordered: bool) -> bool:
    """Compare rows as multisets, or as lists if `ordered`. The columns may be in any order."""
    if not wanted or not given or (len(wanted), len(wanted[0])) != (len(given), len(given[0])):
        return not wanted and not given
    ours, theirs = list(zip(*wanted, strict=True)), list(zip(*given, strict=True))
    if ordered:
        return Counter(ours) == Counter(theirs)

    def extends(chosen: list[tuple[Any, ...]], left: Counter[tuple[Any, ...]]) -> bool:
        so_far = Counter(zip(*ours[: len(chosen)], strict=True))
        if so_far != Counter(zip(*chosen, strict=True)):
            return False
        return not left or any(
            extends([*chosen, column], left - Counter([column])) for column in left
        )

    return extends([], Counter(theirs))


def is_ordered(sql: str) -> bool:
    return bool(re.search(r"\border\s+by\b", sql, re.IGNORECASE))


def without_distinct(sql: str) -> str:
    """Remove DISTINCT as Spider's scorer does, even where the keyword is needed."""
    from sqlglot import TokenType, tokenize
    from sqlglot.errors import TokenError

    try:
        tokens = tokenize(sql, read="sqlite") if "distinct" in sql.lower() else []
    except TokenError:
        return sql
    for token in reversed(tokens):
        if token.token_type == TokenType.DISTINCT:
            sql = sql[: token.start] + sql[token.end + 1 :]
    return sql
