"""Reads HomeBench's homes and describes each in text, one device to a line."""

from collections import defaultdict
from pathlib import Path
from typing import Any

from archive.errors import InputError
from evaluators.rows import read_rows

HOMES_FILE = "home_status_method.jsonl"
REFUSAL = "error_input"  # the answer for an action that a home cannot carry out


def _attribute(name: str, details: dict[str, Any]) -> str:
    text = f"{name.strip()}={details['value']}"
    if "options" in details:
        return f"{text} ({'|'.join(details['options'])})"
    if "lowest" in details:
        return f"{text} ({details['lowest']}..{details['highest']})"
    return text


def _devices(status: dict[str, Any]) -> dict[str, dict[str, Any]]:
    devices = {}
    for room, contents in status.items():
        if room == "VacuumRobot":  # it is in no room, and has a device's shape
            devices["vacuum_robot"] = contents
        else:
            devices |= {f"{room}.{name}": d for name, d in contents.items() if name != "room_name"}
    return devices


def describe(status: dict[str, Any], methods: list[dict[str, Any]]) -> str:
    """Describe a home in lines such as `hall.fan: on; speed=low (low|high); methods: turn_on()`."""
    offered = defaultdict(list)
    for method in methods:
        room, device = method["room_name"], method["device_name"]
        types = ",".join(p["type"] if p["type"].isalpha() else "rgb" for p in method["parameters"])
        name = device if room == "None" else f"{room}.{device}"
        offered[name].append(f"{method['operation']}({types})")
    lines = []
    for name, device in _devices(status).items():
        facts = [_attribute(*item) for item in device.get("attributes", {}).items()]
        parts = [device["state"], *facts, f"methods: {' '.join(offered[name])}"]
        lines.append(f"{name}: {'; '.join(parts)}")
    return "\n".join(lines)


def read_homes(path: Path, encoding: str | None = None) -> dict[str, str]:
    if not path.is_file():
        raise InputError(f"{path} is missing. Put it beside the instructions, or set suite.homes.")
    homes = {}
    for row in read_rows(path, encoding=encoding):
        try:
            homes[row.text("home_id")] = describe(row.value("home_status"), row.value("method"))
        except (KeyError, TypeError, AttributeError) as error:
            raise InputError(
                f"{row.place}: not a home in HomeBench's format ({error!r}). Compare it with a "
                f"line of the published {HOMES_FILE}."
            ) from error
    return homes
