import itertools
import json
from collections import Counter
from random import Random

import pytest

from archive.records import Harness
from harness_gen.checks.pasting import Pasting
from tests.rig import DIRECT, task

PLAIN = Harness(files={"harness.py": DIRECT})
WORDS = ["".join(parts) for parts in itertools.product("bdfgklmnpr", "aeiou", "stvz", "aeiou")]
VERBS = ["open", "close", "start", "stop", "check", "dim", "lock", "reset"]
DEVICES = ["light", "fan", "door", "oven", "radio", "blind", "heater", "pump", "alarm", "screen"]
ROOMS = ["kitchen", "hall", "garage", "study", "attic", "cellar", "porch", "den", "bath", "loft"]


def varied():
    random = Random(0)
    prompts = (f"why is my {' '.join(random.sample(WORDS, 7))}" for _ in range(2000))
    return [task(prompt, f"team_{n % 9}") for n, prompt in enumerate(prompts)]


def templated():
    slots = list(itertools.product(VERBS, DEVICES, ROOMS, range(13)))
    Random(0).shuffle(slots)
    prompts = ("please {} the {} in the {} at {} sharp".format(*slot) for slot in slots)
    return [task(prompt, f"team_{n % 9}") for n, prompt in enumerate(prompts)]


@pytest.fixture(scope="module", params=[varied, templated])
def guarded(request):
    train = request.param()
    return train, Pasting(train)


def holding(*values):
    files = {f"part{n}.json": json.dumps(value) for n, value in enumerate(values)}
    return Harness(files=PLAIN.files | files)


CHANGES = {
    "first word dropped": lambda words: words[1:],
    "middle word dropped": lambda words: words[:4] + words[5:],
    "last word dropped": lambda words: words[:-1],
    "every third word dropped": lambda words: [w for n, w in enumerate(words) if n % 3],
    "word added": lambda words: [*words[:4], "kindly", *words[4:]],
    "word replaced": lambda words: [*words[:4], "KINDLY", *words[5:]],
    "reordered": sorted,
    "cut short": lambda words: words[:7],
}


@pytest.mark.parametrize("change", CHANGES)
def test_pasted_rows_are_refused_however_they_are_altered(guarded, change):
    train, pasting = guarded
    table = {" ".join(CHANGES[change](t.prompt.split())): t.answer for t in train[:60]}
    assert "train tasks" in (pasting.problem([PLAIN], holding(table)) or "")


def test_rows_that_are_split_over_files_are_refused(guarded):
    train, pasting = guarded
    rows = [t.prompt.split() for t in train[:60]]
    starts, ends = [" ".join(row[:5]) for row in rows], [" ".join(row[5:]) for row in rows]
    assert pasting.problem([PLAIN], holding(starts, ends, [t.answer for t in train[:60]]))


def test_labels_vocabulary_keywords_and_the_allowed_examples_pass_together(guarded):
    train, pasting = guarded
    labels = sorted({t.answer for t in train})
    vocabulary = sorted({word for t in train for word in t.prompt.split()})
    keywords = {}
    for label in labels:
        counts = Counter(w for t in train if t.answer == label for w in t.prompt.split())
        keywords[label] = [word for word, _ in counts.most_common(20)]
    examples = [(t.prompt, t.answer) for t in train[:24]]
    assert pasting.problem([PLAIN], holding(labels, vocabulary, keywords, examples)) is None


def test_a_child_may_keep_its_seeds_table_but_not_add_to_it(guarded):
    train, pasting = guarded
    table = {t.prompt: t.answer for t in train[:1200]}
    more = {t.prompt.partition(" ")[2]: t.answer for t in train[1200:1300]}
    assert pasting.problem([holding(table)], holding(table, "Be brief.")) is None
    assert pasting.problem([holding(table)], holding(table | more))


def test_long_answers_with_a_word_dropped_are_refused_without_their_questions():
    train = [task(f"question {n}", t.prompt) for n, t in enumerate(varied()[:80])]
    answers = [t.answer.rpartition(" ")[0] for t in train]
    assert Pasting(train).problem([PLAIN], holding(answers))
