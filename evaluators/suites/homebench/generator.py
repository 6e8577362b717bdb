"""Writes small homes and instructions for them in HomeBench's format, for the demo and tests."""

import json
from pathlib import Path
from random import Random
from typing import Any

from evaluators.suites.homebench import phrases
from evaluators.suites.homebench.homes import HOMES_FILE, REFUSAL
from evaluators.suites.homebench.phrases import DEVICES, ROOMS

Home = dict[tuple[str, str], list[str]]  # the settings that each room's device has
_HOMES = 20
_IMPOSSIBLE = 0.17  # the share of actions that the home cannot carry out
_COMPOUND = 0.12  # the share of instructions with two actions


def _home(random: Random) -> Home:
    return {
        (room, device): [name for name in DEVICES[device].settings if random.random() < 0.8]
        for room in ROOMS
        for device in random.sample(list(DEVICES), 5)
    }


def _home_row(number: int, home: Home, random: Random) -> dict[str, Any]:
    status: dict[str, Any] = {room: {"room_name": room} for room in ROOMS}
    methods = []
    for (room, device), settings in home.items():
        attributes: dict[str, Any] = {}
        operations: dict[str, list[Any]] = {name: [] for name in DEVICES[device].switches}
        for name in settings:
            values: Any = DEVICES[device].settings[name]
            numeric = isinstance(values, range)
            bounds = (
                {"lowest": values[0], "highest": values[-1]} if numeric else {"options": values}
            )
            attributes[name] = {"value": random.choice(values), **bounds}
            operations[f"set_{name}"] = [{"name": name, "type": "int" if numeric else "str"}]
        status[room][device] = {"state": random.choice(["on", "off"]), "attributes": attributes}
        methods += [
            {"room_name": room, "device_name": device, "operation": name, "parameters": parameters}
            for name, parameters in operations.items()
        ]
    return {"home_id": number, "home_status": status, "method": methods}


def _action(home: Home, random: Random) -> tuple[str, str, str]:
    """Return the wording, the call and HomeBench's type of one random action."""
    possible = random.random() >= _IMPOSSIBLE
    while True:
        room, device = random.choice(list(ROOMS)), random.choice(list(DEVICES))
        kind = DEVICES[device]
        setting = random.choice(list(kind.settings)) if random.random() < 0.65 else None
        present = (room, device) in home
        if possible == (present and (setting is None or setting in home[room, device])):
            break
    it = random.choice(phrases.NAMING).format(
        room=random.choice(ROOMS[room]), device=random.choice(kind.names)
    )
    if setting is None:
        switch = random.choice(kind.switches)
        words, call = random.choice(phrases.SWITCHING[switch]).format(it=it), f"{switch}()"
    else:
        value = random.choice(list(kind.settings[setting]))
        template = random.choice(phrases.SETTING)
        words = template.format(it=it, setting=setting.replace("_", " "), value=value)
        call = f"set_{setting}({value})"
    if possible:
        return words, f"{room}.{device}.{call}", "normal"
    return words, REFUSAL, "unexist_attribute" if present else "unexist_device"


def _instruction(number: int, homes: list[Home], random: Random) -> dict[str, Any]:
    home = random.randrange(len(homes))
    count = 2 if random.random() < _COMPOUND else 1
    words, calls, kinds = zip(*(_action(homes[home], random) for _ in range(count)), strict=True)
    framing = "{}." if any(w.startswith("I ") for w in words) else random.choice(phrases.FRAMING)
    text = framing.format(random.choice(phrases.JOINING).join(words))
    kind = "mix" if 0 < kinds.count("normal") < count else kinds[0]
    return {
        "id": f"home{home}_{number}",
        "input": text[0].upper() + text[1:],
        "output": f"'''{','.join(calls)}'''",
        "home_id": home,
        "type": kind if count == 1 else f"multi{count}_{kind}",
    }


def generate(folder: Path, tasks: int, seed: int) -> None:
    """Write homes and instructions to a folder that can be a homebench campaign's `data`."""
    random = Random(seed)
    homes = [_home(random) for _ in range(_HOMES)]
    files = {
        HOMES_FILE: [_home_row(number, home, random) for number, home in enumerate(homes)],
        "train_data.jsonl": [_instruction(number, homes, random) for number in range(tasks)],
    }
    folder.mkdir(parents=True, exist_ok=True)
    for name, rows in files.items():
        (folder / name).write_text("".join(json.dumps(row) + "\n" for row in rows))
