"""Runs role-aware text-to-SQL: answer with a query, or refuse what the role may not read."""
