"""Says how an export reaches a hosted model."""

from typing import Any


def hosting_of(section: dict[str, Any], trusted: bool, own_variable: str) -> dict[str, Any]:
    """Return how to call a model. A variable of None stands for the provider's usual one.

    If someone else's run chose the address or the variable, the user's usual keys must not be sent,
    so the export reads its `own_variable`.
    """
    variable = section.get("api_key_env")
    if not trusted and section["model"] and (variable or section["api_base"]):
        variable = own_variable
    return {"model": section["model"], "api_base": section["api_base"], "api_key_env": variable}
