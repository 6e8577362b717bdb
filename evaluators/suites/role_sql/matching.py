"""Execution match: whether two queries gave the same result."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

Rows = Sequence[tuple[Any, ...]]


def same_rows(wanted: Rows, given: Rows, ordered: bool) -> bool:
    """As multisets, unless order counts, and with the columns in any order."""
    if not wanted or not given or (len(wanted), len(wanted[0])) != (len(given), len(given[0])):
        return not wanted and not given
    ours, theirs = list(zip(*wanted, strict=True)), list(zip(*given, strict=True))
    if ordered:
        return Counter(ours) == Counter(theirs)

    def extends(chosen: list[tuple[Any, ...]], left: Counter[tuple[Any, ...]]) -> bool:
        so_far = Counter(zip(*ours[: len(chosen)], strict=True))
        if so_far != Counter(zip(*chosen, strict=True)):
            return False
        return not left or any(extends([*chosen, one], left - Counter([one])) for one in left)

    return extends([], Counter(theirs))


def is_ordered(sql: str) -> bool:
    return bool(re.search(r"\border\s+by\b", sql, re.IGNORECASE))


def without_distinct(sql: str) -> str:
    """Spider's scorer deletes the keyword from both queries, and so cannot tell if it is needed."""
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
