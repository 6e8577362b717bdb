"""Writes a campaign's data files and its [suite] section, for each public set."""

import csv
import json
from collections.abc import Callable, Iterable
from pathlib import Path
from random import Random
from typing import Any

Section = dict[str, Any]
_SNIPS_TRAIN, _DEV, _SPARE = 2000, 100, 700
SPARE_FILE = "spare.csv"


def _write(file: Path, header: list[str], rows: Iterable[Iterable[Any]]) -> str:
    with file.open("w", newline="", encoding="utf-8") as output:
        csv.writer(output).writerows([header, *rows])
    return str(file)


def _frames(files: Iterable[Path]) -> list[tuple[str, str]]:
    """Return each request with its whole frame, as in `PlayMusic; artist=X; year=1960`."""
    frames = {}
    for file in sorted(files):
        # One of the published files is not valid UTF-8.
        ((intent, rows),) = json.loads(file.read_text("utf-8", errors="replace")).items()
        for parts in (row["data"] for row in rows):
            slots = [f"{p['entity']}={' '.join(p['text'].split())}" for p in parts if "entity" in p]
            frames[" ".join("".join(p["text"] for p in parts).split())] = "; ".join(
                [intent, *slots]
            )
    return list(frames.items())


def snips(data: Path, folder: Path, seed: int) -> Section:
    """Train and dev are drawn from the published train files. The test is the published one.

    Some spare rows of the train files are never drawn. Settings are chosen on those, since dev is
    too small for that.
    """
    rows = _frames(data.glob("snips/train_*.json"))
    Random(0).shuffle(rows)
    _write(folder / SPARE_FILE, ["text", "frame"], rows[:_SPARE])
    drawn = Random(seed).sample(rows[_SPARE:], _SNIPS_TRAIN + _DEV)
    splits = {
        "train": drawn[_DEV:],
        "dev": drawn[:_DEV],
        "test": _frames(data.glob("snips/validate_*.json")),
    }
    files = {
        name: _write(folder / f"{name}.csv", ["text", "frame"], splits[name]) for name in splits
    }
    return {"name": "table", "input": "text", "target": "frame", **files}


def banking77(data: Path, folder: Path, seed: int) -> Section:
    files = {name: str(data / "banking77" / f"{name}.csv") for name in ("train", "test")}
    return {"name": "table", "input": "text", "target": "category", "test_size": 700, **files}


def homebench(data: Path, folder: Path, seed: int) -> Section:
    """All three splits are drawn from the train and valid files. The published test is not read."""
    return {"name": "homebench", "data": str(data / "homebench"), "test_size": 400}


def _with_numbers(row: dict[str, str]) -> tuple[str, str]:
    text = row["Question"]
    for index, number in reversed(list(enumerate(row["Numbers"].split()))):
        text = text.replace(f"number{index}", f"{float(number):g}")
    return text, f"{float(row['Answer']):.10g}"


def svamp(data: Path, folder: Path, seed: int) -> Section:
    """Train is MAWPS, with only the final numbers as labels. Dev and test are drawn from SVAMP."""
    train = []
    for file in sorted(data.glob("svamp/mawps/*.csv")):
        with file.open(encoding="utf-8") as rows:
            train += map(_with_numbers, csv.DictReader(rows))
    problems = json.loads((data / "svamp" / "SVAMP.json").read_text("utf-8"))
    held_out = [(f"{p['Body']} {p['Question']}", f"{p['Answer']:.10g}") for p in problems]
    Random(seed).shuffle(held_out)
    splits = {"train": train, "dev": held_out[:_DEV], "test": held_out[_DEV:]}
    header = ["problem", "answer"]
    files = {name: _write(folder / f"{name}.csv", header, splits[name]) for name in splits}
    return {"name": "table", "input": "problem", "target": "answer", "scorer": "numeric", **files}


SETS: dict[str, Callable[[Path, Path, int], Section]] = {
    "snips": snips,
    "banking77": banking77,
    "homebench": homebench,
    "svamp": svamp,
}
