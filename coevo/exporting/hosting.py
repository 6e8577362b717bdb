"""Says how an export reaches a hosted model."""

from typing import Any


def hosting_of(section: dict[str, Any], trusted: bool, own_variable: str) -> dict[str, Any]:
    """Return how to call a model. A variable of None stands for the provider's usual one.

    If someone else's run chose the address, the variable or the headers, the user's usual keys must
    not be sent, so the export reads its `own_variable`, and its own variables for the headers.
    """
    variable, headers = section.get("api_key_env"), dict(section.get("headers") or {})
    if not trusted and section["model"] and (variable or section["api_base"] or headers):
        variable = own_variable
    for name, value in headers.items():
        if not trusted and not isinstance(value, str):
            headers[name] = {"env": f"AGENT_{value['env']}"}
    return {
        "model": section["model"],
        "api_base": section["api_base"],
        "api_key_env": variable,
        "api_version": section.get("api_version"),
        "base_model": section.get("base_model"),
        "headers": headers,
    }
