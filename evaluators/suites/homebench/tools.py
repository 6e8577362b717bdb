"""Defines the home's tools. They read only `inputs["home"]`, so they cannot reveal an answer.

This file is copied into exports, and so imports only what is copied with it.
"""

import re
from collections.abc import Callable
from typing import Any

from evaluators.runtime.tool_calls import tool_schema

_CALL = re.compile(r"([\w.]+)\.(\w+)\((.*)\)")


SCHEMAS = [
    tool_schema("list_devices", "List every device in the home, as room.device."),
    tool_schema("get_device", "Show a device's state, settings and methods.", device="room.device"),
    tool_schema(
        "check_call",
        "Say whether the home can carry out one call. It is not carried out.",
        call="room.device.method(argument)",
    ),
]


class Home:
    def __init__(self, description: str) -> None:
        self._devices = dict(line.split(": ", 1) for line in description.splitlines())

    def list_devices(self) -> list[str]:
        return list(self._devices)

    def get_device(self, device: str) -> dict[str, Any]:
        if device not in self._devices:
            return {"error": f"The home has no {device}."}
        state, _, methods = self._devices[device].partition("; methods: ")
        power, *settings = state.split("; ")
        return {
            "state": power,
            "settings": dict(setting.split("=", 1) for setting in settings),
            "methods": methods.split(),
        }

    def check_call(self, call: str) -> dict[str, Any]:
        problem = self._problem(call)
        return {"possible": False, "reason": problem} if problem else {"possible": True}

    def _problem(self, call: str) -> str | None:
        # Ranges are not checked: the published answers themselves go outside them.
        parsed = _CALL.fullmatch("".join(call.split()).strip("{}"))
        if parsed is None:
            return "That is not of the form room.device.method(argument)."
        name, method, argument = parsed.groups()
        device = self.get_device(name)
        if "error" in device:
            return device["error"]
        takes = dict(signature[:-1].split("(") for signature in device["methods"])
        if method not in takes:
            return f"{name} has no {method}. It has: {' '.join(device['methods'])}."
        forms = {"": "", "int": r"-?\d+"}
        if not re.fullmatch(forms.get(takes[method], ".+"), argument):
            return f"The arguments do not fit {method}({takes[method]})."
        return None


def functions(task: Any) -> dict[str, Callable[..., Any]]:
    home = Home(task.inputs["home"])
    return {s["function"]["name"]: getattr(home, s["function"]["name"]) for s in SCHEMAS}
