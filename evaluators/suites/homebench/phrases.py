"""Lists the generated homes' rooms and devices, and model-written ways of asking for them."""

from dataclasses import dataclass

# Names are short, because on a CPU a campaign's cost is the length of its prompts.
# As in real homes, people call some rooms and devices by other names than the system does.
ROOMS = {
    "kitchen": ["kitchen"],
    "bedroom": ["bedroom"],
    "garage": ["garage"],
    "hall": ["hall", "hallway"],
    "porch": ["porch"],
    "gym": ["gym"],
    "lounge": ["living room"],
    "office": ["study"],
    "basement": ["cellar"],
    "attic": ["loft"],
    "shed": ["workshop"],
}


@dataclass(frozen=True)
class Device:
    names: list[str]
    switches: list[str]
    settings: dict[str, range | list[str]]


_POWER = ["turn_on", "turn_off"]
_PERCENT = range(5, 101, 5)
_SPEEDS = ["auto", "low", "medium", "high"]
_DEGREES = range(16, 31)

DEVICES = {
    "light": Device(
        ["light", "lamp"],
        _POWER,
        {"brightness": _PERCENT, "color": ["red", "blue", "green", "white"]},
    ),
    "cooler": Device(["AC"], _POWER, {"temperature": _DEGREES, "speed": _SPEEDS}),
    "heater": Device(
        ["heater", "heating"], _POWER, {"temperature": _DEGREES, "mode": ["eco", "boost", "night"]}
    ),
    "fan": Device(["fan"], _POWER, {"speed": _SPEEDS, "timer": range(10, 61, 10)}),
    "curtain": Device(["curtain", "curtains"], ["open", "close"], {"position": _PERCENT}),
    "window": Device(["window"], ["open", "close"], {"position": _PERCENT}),
    "camera": Device(["camera"], _POWER, {"zoom": range(1, 9), "mode": ["day", "night"]}),
    "radio": Device(["radio"], ["play", "pause"], {"volume": _PERCENT, "channel": range(1, 10)}),
    "tv": Device(["TV", "TV", "television"], _POWER, {"volume": _PERCENT, "channel": range(1, 10)}),
}

# {it} is a device with its room, as in "the kitchen fan" or "the fan in the kitchen".
SWITCHING = {
    "turn_on": [
        "turn on {it}",
        "switch on {it}",
        "turn {it} on",
        "power up {it}",
        "I need {it} on",
    ],
    "turn_off": [
        "turn off {it}",
        "switch off {it}",
        "turn {it} off",
        "shut off {it}",
        "I want {it} off",
    ],
    "open": ["open {it}", "open up {it}", "I want {it} open"],
    "close": ["close {it}", "shut {it}", "I want {it} closed"],
    "play": ["play {it}", "start {it}", "play something on {it}"],
    "pause": ["pause {it}", "put {it} on pause"],
}
SETTING = [
    "set the {setting} of {it} to {value}",
    "change the {setting} of {it} to {value}",
    "put {it} on {setting} {value}",
    "I want the {setting} at {value} on {it}",
    "make the {setting} {value} for {it}",
    "for {it}, use {value} as the {setting}",
    "adjust {it} so its {setting} is {value}",
]
NAMING = ["the {room} {device}", "the {device} in the {room}"]
FRAMING = ["{}.", "{}.", "{}.", "please {}.", "{}, please.", "{} now.", "{}, thanks."]
JOINING = [" and ", ", then ", "; ", " and also "]
