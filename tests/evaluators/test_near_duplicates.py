"""Copies of a task stay in one split, and tasks that only share a template do not have to."""

import itertools
from collections import Counter
from random import Random

import pytest

from archive.records import content_id
from evaluators.data.splits import make_splits
from evaluators.suites.registry import suite_type
from tests.evaluators import copies
from tests.evaluators.copies import LABELS, WORDS, copied_rows, sentence, write_rows
from tests.evaluators.test_table import split
from tests.rig import task


def split_rows(folder, rows, **settings):
    return split(folder, data=write_rows(folder / "rows.jsonl", rows), **settings)


def leaked_share(splits, rows, text=lambda task: task.prompt):
    """The share of dev and test tasks with a copy in an earlier split."""
    origins = {row["text"]: row["origin"] for row in rows}
    train, dev, test = ([origins[text(one)] for one in some] for some in splits.by_name.values())
    leaked = sum(n in train for n in dev) + sum(n in train or n in dev for n in test)
    return leaked / (len(dev) + len(test))


def group_sizes(splits):
    return Counter(one.group for some in splits.by_name.values() for one in some)


def long_text(random):
    return " ".join(sentence(random, 12) for _ in range(10))


def from_slots(random):
    slots = (random.choice(WORDS[at : at + 12]) for at in (0, 12, 24, 36))
    return "The {} {} in my {} is {}.".format(*slots)


def chinese(random):
    return "".join(chr(0x4E00 + random.randrange(500)) for _ in range(12))


def thai(random):
    return "".join(chr(0x0E01 + random.randrange(45)) for _ in range(30))


@pytest.mark.parametrize("original", [sentence, long_text, from_slots, chinese, thai])
@pytest.mark.parametrize("change", [copies.forwarded, copies.numbered, copies.signed])
def test_copies_with_something_around_them_stay_in_one_split(tmp_path, original, change):
    rows = copied_rows(change, original)
    splits = split_rows(tmp_path, rows)
    assert leaked_share(splits, rows) == 0
    assert len(group_sizes(splits)) >= 90


@pytest.mark.parametrize("original", [sentence, long_text, chinese, thai])
@pytest.mark.parametrize("change", [copies.mistyped, copies.changed_in_several_ways])
def test_copies_with_typing_mistakes_stay_in_one_split(tmp_path, original, change):
    rows = copied_rows(change, original)
    assert leaked_share(split_rows(tmp_path, rows), rows) < 0.03


@pytest.mark.parametrize("original", [sentence, long_text])
def test_copies_with_a_word_more_or_less_stay_in_one_split(tmp_path, original):
    rows = copied_rows(copies.with_a_word_more_or_less, original)
    assert leaked_share(split_rows(tmp_path, rows), rows) == 0


def test_copies_are_found_without_their_original_and_are_counted(tmp_path):
    rows = [row for n, row in enumerate(copied_rows(copies.numbered)) if n % 4]
    splits = split_rows(tmp_path, rows)
    assert leaked_share(splits, rows) == 0
    assert splits.notes == [
        "300 rows have near-duplicates, and are kept in the same split as those to prevent leakage."
    ]


def test_one_text_with_very_many_copies_is_still_a_group(tmp_path):
    rows = copied_rows(texts=1, copies=40) + copied_rows(copies=1, texts=400)[1:]
    assert leaked_share(split_rows(tmp_path, rows), rows) == 0


def test_copies_with_other_labels_are_grouped_too_or_examples_would_mislead(tmp_path):
    random = Random(0)
    rows = [row | {"label": random.choice(LABELS)} for row in copied_rows(copies.forwarded)]
    assert leaked_share(split_rows(tmp_path, rows), rows) == 0


@pytest.mark.parametrize("prompt", ["Classify this", "Classify ticket {}"])
def test_copies_in_the_inputs_of_a_stock_prompt_stay_in_one_split(tmp_path, prompt):
    rows = [row | {"ask": prompt.format(n)} for n, row in enumerate(copied_rows())]
    splits = split_rows(tmp_path, rows, input="ask", context="text")
    assert leaked_share(splits, rows, lambda one: one.inputs["text"]) == 0
    assert len(group_sizes(splits)) == 100


def test_a_copy_of_a_row_in_a_later_file_is_left_out_of_the_earlier_one(tmp_path):
    rows = copied_rows(copies=2)
    parts = {"train": rows[::2], "dev": rows[1:20:2], "test": rows[21:60:2]}
    files = {name: write_rows(tmp_path / f"{name}.jsonl", some) for name, some in parts.items()}
    splits = split(tmp_path, **files)
    assert splits.sizes == {"train": 70, "dev": 10, "test": 20}
    assert splits.notes[-1] == "Rows left out because their text or group is also held out: 30."


def test_copies_across_the_users_groups_neither_leak_nor_chain_the_groups_together(tmp_path):
    random = Random(0)
    rows = [row | {"who": random.randrange(80)} for row in copied_rows(texts=200, copies=2)]
    splits = split_rows(tmp_path, rows, group="who")
    who = {row["text"]: row["who"] for row in rows}
    sides = [{who[one.prompt] for one in some} for some in splits.by_name.values()]
    assert sum(map(len, sides)) == len(set.union(*sides))
    assert leaked_share(splits, rows) == 0
    assert len({one.group for one in splits.test}) > 10
    assert "a near-duplicate in another group is held out" in splits.notes[-1]


def templated():
    random, pairs = Random(0), list(itertools.product(range(20), repeat=2))
    passages, things = [long_text(random) for _ in range(20)], WORDS[:20]
    yes_or_no = iter(random.choices(["yes", "no"], k=800))
    return {
        "sums": [(f"What is {a} + {b}?", a + b) for a, b in pairs],
        "parity": [(f"Is the sum of {a} and {b} even?", (a + b) % 2) for a, b in pairs],
        "rooms": [(f"Turn on the {things[a]} in the {WORDS[50 + b]}", a) for a, b in pairs],
        "orders": [(f"Order just enough {things[a]} to have {b}.", "Done") for a, b in pairs],
        "instruction": [(f"{passages[0]} {sentence(random, 3)}", next(yes_or_no)) for _ in pairs],
        "questions": [(f"{passages[a]} {sentence(random)}", next(yes_or_no)) for a, _ in pairs],
        "one slot": [
            (f"Ticket {7000 + n}: hello, my {things[n % 6]} has stopped working.", n % 6)
            for n in range(400)
        ],
        "stock sentences": [(f"Ticket {n}: {passages[n % 8][:60]}", n % 8) for n in range(400)],
    }


@pytest.mark.parametrize("name", templated())
def test_tasks_from_a_template_stay_apart(tmp_path, name):
    rows = [{"text": text, "label": str(label)} for text, label in templated()[name]]
    splits = split_rows(tmp_path, rows)
    assert len(group_sizes(splits)) >= 396 and sum(splits.sizes.values()) == 400


def test_a_chain_of_small_changes_does_not_become_one_group(tmp_path):
    rows = [{"text": " ".join(WORDS[n : n + 20]), "label": "red"} for n in range(400)]
    assert max(group_sizes(split_rows(tmp_path, rows)).values()) <= 20


def drawn(splits):
    return content_id([[(one.id, one.group) for one in some] for some in splits.by_name.values()])


def test_data_without_copies_is_split_as_it_always_was(tmp_path):
    assert drawn(split_rows(tmp_path, copied_rows(copies=1))) == "ed3b000ff7986713"


def test_data_with_copies_is_split_alike_in_any_order_and_by_every_release(tmp_path):
    """A continued run draws its splits again, and is refused if they have changed."""
    rows = copied_rows(copies.changed_in_several_ways, from_slots)
    assert (
        drawn(split_rows(tmp_path, rows))
        == drawn(split_rows(tmp_path, rows[::-1]))
        == "e678dae9a0ba8da2"
    )


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(
    ("name", "sizes"), [("table", [132, 48, 60]), ("planner", [400, 100, 200])]
)
def test_the_generated_samples_keep_their_sizes(tmp_path, name, sizes, seed):
    kind = suite_type(name)
    values = kind.write_sample(tmp_path) | {"name": name}
    settings = kind.settings_type.model_validate(values, context=tmp_path)
    assert list(make_splits(kind(settings), settings, seed).sizes.values()) == sizes


def test_the_flywheel_may_not_make_a_copy_of_a_held_out_task(tmp_path):
    splits, random = split_rows(tmp_path, copied_rows(copies=1)), Random(0)

    def overlaps(one):
        text = copies.changed_in_several_ways(one.prompt, random)
        return splits.held_out.overlaps(task(text, one.answer))

    assert all(map(overlaps, splits.dev + splits.test))
    assert not any(map(overlaps, splits.train))


@pytest.mark.parametrize("text", ["?!", "\u0e01\u0e02", "7", "a " * 5000, "\U0001f600"])
def test_texts_with_hardly_any_words_are_split(tmp_path, text):
    rows = [*copied_rows(copies=1, texts=20), {"text": text, "label": "red"}]
    assert sum(split_rows(tmp_path, rows).sizes.values()) == 21
