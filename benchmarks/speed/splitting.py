"""Measures the CPU time that finding near-duplicates takes, which every start of a run pays."""

import time
from collections.abc import Callable
from itertools import accumulate
from random import Random
from string import ascii_lowercase

from archive.episodes import Task
from benchmarks.planted.running import print_row
from evaluators.data.near_duplicates.grouping import NearDuplicates

SIZES = (10_000, 100_000)
_SPELLING = Random(0)
_WORDS = ["".join(_SPELLING.choices(ascii_lowercase, k=4 + n % 6)) for n in range(20_000)]
_ZIPF = list(accumulate(1 / rank for rank in range(1, len(_WORDS) + 1)))
_INSTRUCTION = " ".join(_WORDS[:60])


def _sentence(random: Random, length: int = 12) -> str:
    return " ".join(random.choices(_WORDS, cum_weights=_ZIPF, k=length))


def _label(random: Random) -> str:
    return random.choice("abcd")


def _distinct(number: int) -> tuple[str, str]:
    random = Random(number)
    return _sentence(random), _label(random)


def _copies(number: int) -> tuple[str, str]:
    text, label = _distinct(number // 4)
    return ("", "Fwd: ", "Re: ", f"Ticket {number}: ")[number % 4] + text, label


def _one_slot(number: int) -> tuple[str, str]:
    topic = _WORDS[number % 6]
    return f"Ticket {number}: I have a problem with my {topic}, please help.", topic


def _slots(number: int) -> tuple[str, str]:
    random = Random(number)
    name, town, item, day = (random.choice(_WORDS[at : at + 30]) for at in range(0, 120, 30))
    return f"This is {name}. I live in {town}. My {item} broke. It was on {day}.", item


def _sums(number: int) -> tuple[str, str]:
    first, second = divmod(number, 317)
    return f"Is the sum of {first} and {second} even?", str((first + second) % 2)


def _instructed(number: int) -> tuple[str, str]:
    random = Random(number)
    return f"{_INSTRUCTION}. {_sentence(random, 4)}", _label(random)


DATA: dict[str, Callable[[int], tuple[str, str]]] = {
    "distinct sentences": _distinct,
    "four copies of each": _copies,
    "one template, one slot": _one_slot,
    "one template, four slots": _slots,
    "sums": _sums,
    "a 60-word instruction": _instructed,
}


def main() -> None:
    print_row(["data", "rows", "CPU s", "families", "largest"], heading=True)
    for name, make in DATA.items():
        for size in SIZES:
            rows = map(make, range(size))
            tasks = [Task(prompt=text, answer=label, group=text) for text, label in rows]
            start = time.process_time()
            families = NearDuplicates(tasks).families
            seconds, largest = time.process_time() - start, max(map(len, families), default=0)
            print_row([name, f"{size:,}", f"{seconds:.1f}", f"{len(families):,}", largest])


if __name__ == "__main__":
    main()
