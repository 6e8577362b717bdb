"""The generated homes' rooms and devices, and model-written ways of asking for them."""

from dataclasses import dataclass

ROOMS = {
    "kitchen": ["kitchen"],
    "living_room": ["living room", "living room", "lounge"],
    "master_bedroom": ["master bedroom", "master bedroom", "main bedroom"],
    "guest_bedroom": ["guest bedroom", "guest bedroom", "guest room"],
    "study_room": ["study room", "study"],
    "dining_room": ["dining room"],
    "bathroom": ["bathroom"],
    "corridor": ["corridor", "corridor", "hallway"],
    "balcony": ["balcony"],
    "garage": ["garage"],
    "foyer": ["foyer"],
    "store_room": ["store room", "storage room"],
}


@dataclass(frozen=True)
class Device:
    names: list[str]
    switches: list[str]
    settings: dict[str, range | list[str]]


_POWER = ["turn_on", "turn_off"]
_PERCENT = range(5, 101, 5)
_SPEEDS = ["auto", "low", "medium", "high"]

DEVICES = {
    "light": Device(["light", "light", "lamp"], _POWER, {"brightness": _PERCENT}),
    "air_conditioner": Device(
        ["air conditioner", "air conditioner", "AC"],
        _POWER,
        {"temperature": range(16, 31), "mode": ["cool", "heat", "dry"], "fan_speed": _SPEEDS},
    ),
    "heating": Device(["heating", "heater"], _POWER, {"temperature": range(16, 31)}),
    "fan": Device(["fan"], _POWER, {"speed": _SPEEDS, "swing": ["up", "middle", "down"]}),
    "curtain": Device(["curtain", "curtains"], ["open", "close"], {"degree": _PERCENT}),
    "humidifier": Device(
        ["humidifier"], _POWER, {"intensity": _PERCENT, "mode": ["auto", "sleep"]}
    ),
    "aromatherapy": Device(
        ["aromatherapy", "aromatherapy diffuser"],
        _POWER,
        {"intensity": _PERCENT, "interval": range(10, 61, 5)},
    ),
    "media_player": Device(["media player", "player"], ["play", "pause"], {"volume": _PERCENT}),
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
