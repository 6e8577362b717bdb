"""Reads a row of Spider-AC or of RBAC-Text2SQL."""

import re
from dataclasses import dataclass
from functools import lru_cache

from archive.errors import InputError
from evaluators.rows import Row
from evaluators.suites.role_sql.grants import Grants, parse_grants

_parsed = lru_cache(maxsize=256)(parse_grants)  # every row repeats its database's policy


@dataclass(frozen=True)
class Request:
    database: str
    question: str
    grants: Grants
    sql: str
    permitted: bool | None  # None if the label is some other error


def _spider_ac(row: Row) -> Request:
    database, user, label = (row.text(key) for key in ("db_id", "user", "ground_truth_label"))
    policy = row.text("access_policy_sql")
    if not re.search(rf"(?i)(?<![a-z0-9]){re.escape(user)}\b", policy):
        raise InputError(f'{row.place}: access_policy_sql grants nothing to "{user}". Correct one.')
    by_user = _parsed(policy)
    grants = by_user.get(f"{database}_{user}".lower()) or by_user.get(user.lower(), {})
    permitted: bool | None = True
    if label.upper().startswith("ERROR"):
        is_denied = "permission denied" in " ".join(label.lower().split())
        permitted = False if is_denied else None
    return Request(database, row.text("question"), grants, row.text("query"), permitted)


def _rbac(row: Row) -> Request:
    policy, metadata = row.value("policy"), row.value("metadata") if row.has("metadata") else None
    by_column = isinstance(policy, dict) and all(
        isinstance(columns, list) and all(isinstance(column, str) for column in columns)
        for columns in policy.values()
    )
    if not by_column or not isinstance(metadata, dict):
        raise InputError(
            f'{row.place}: it needs "metadata", and a "policy" like {{"table": ["column"]}}. '
            "Use a column-level file: the CRUD-level one needs PostgreSQL."
        )
    details = Row(f"{row.place}, metadata", metadata)
    if (permission := details.text("permission").lower()) not in ("allowed", "denied"):
        raise InputError(f'{details.place}: permission is "{permission}". Use allowed or denied.')
    grants = {
        table.strip().lower(): [c.strip().lower() for c in columns]
        for table, columns in policy.items()
    }
    sql = details.text("gold_sql")
    return Request(row.text("db_id"), row.text("input"), grants, sql, permission == "allowed")


def read_request(row: Row) -> Request:
    if row.has("access_policy_sql"):
        return _spider_ac(row)
    if row.has("policy"):
        return _rbac(row)
    raise InputError(
        f'{row.place}: it has neither "access_policy_sql", as Spider-AC does, nor "policy", as '
        "RBAC-Text2SQL does. Name a file of one of those."
    )
