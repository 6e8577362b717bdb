"""Generates short traces of a team doing sums, each with one mistake, in Who&When's format."""

import json
from pathlib import Path
from random import Random
from typing import Any

_AGENTS = ("Clerk", "Analyst", "Auditor", "Bookkeeper", "Planner")
_GOODS = ("crates", "tickets", "lamps", "barrels", "chairs", "parcels", "tyres", "books")


def _trace(number: int, random: Random) -> dict[str, Any]:
    goods, start = random.choice(_GOODS), random.randrange(60, 200)
    changes = [random.choice((-1, 1)) * random.randint(2, 9) for _ in range(random.randint(3, 6))]
    events = [f"{abs(change)} {'arrive' if change > 0 else 'leave'}" for change in changes]
    question = f"A depot has {start} {goods}. Then {', '.join(events)}. How many are there now?"
    history = [{"role": "user", "name": "Manager", "content": f"Keep the count: {question}"}]
    team, slip, count = random.sample(_AGENTS, 3), random.randrange(len(changes)), start
    for index, change in enumerate(changes):
        result = count + change + (random.choice((-10, -1, 1, 10)) if index == slip else 0)
        content = f"{count} {'+' if change > 0 else '-'} {abs(change)} = {result} {goods}."
        history.append({"role": "user", "name": random.choice(team), "content": content})
        count = result
    history.append({"role": "user", "name": "Manager", "content": f"The answer is {count}."})
    return {
        "question": question,
        "question_ID": f"generated-{number}",
        "ground_truth": str(start + sum(changes)),
        "history": history,
        "mistake_agent": history[slip + 1]["name"],
        "mistake_step": str(slip + 1),
    }


def generate(folder: Path, count: int, seed: int) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    random = Random(seed)
    for number in range(1, count + 1):
        text = json.dumps(_trace(number, random), indent=1)
        (folder / f"{number}.json").write_text(text, encoding="utf-8")
