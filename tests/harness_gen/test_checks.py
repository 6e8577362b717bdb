import pytest

from archive.records import Harness
from harness_gen.checks.fingerprint import fingerprint
from harness_gen.checks.pasting import Pasting
from harness_gen.checks.protection import marker_problem, protection_problem
from tests.rig import DIRECT, task, tickets


def harness(source, **others):
    return Harness(files={"harness.py": source} | {f"{k}.txt": v for k, v in others.items()})


@pytest.mark.parametrize(
    "source",
    [
        f"# A comment.\n{DIRECT}\n\n",
        f'"""A docstring."""\n{DIRECT}',
        DIRECT.replace(":\n", ':\n    "Answers."\n', 1),
        DIRECT.replace('"', "'").replace("\n", "\r\n"),
        DIRECT.replace("reply", "response"),
    ],
)
def test_rewording_is_not_a_change(source):
    assert fingerprint(harness(source)) == fingerprint(harness(DIRECT))


def test_constants_text_files_and_docstrings_that_are_read_are_changes():
    tool = "def look():\n    '{}'\nTOOLS = [look]\n" + DIRECT
    own_prompt = "'{}'\nPROMPT = __doc__\n" + DIRECT
    harnesses = [
        *(harness(DIRECT.replace("model=", f"seed={seed}, model=")) for seed in ("1", "2", "1.0")),
        *(harness(DIRECT, prompt=text) for text in ("Be brief.", "Be brief. ")),
        *(harness(source.format(t)) for source in (tool[:35], own_prompt[:22]) for t in "ab"),
    ]
    assert len(set(map(fingerprint, harnesses))) == len(harnesses)


GUARDED = f"# coevo: protect\nLIMIT = 3\n# coevo: end\n{DIRECT}"


@pytest.mark.parametrize(
    ("child", "problem"),
    [
        (harness(f"import re\n{GUARDED}# more\n", rules="No."), None),
        (harness(GUARDED.replace("= 3", "= 3 "), rules="No."), "lines of harness.py"),
        (harness(GUARDED.replace("# coevo", "#"), rules="No."), "lines of harness.py"),
        (harness(GUARDED, rules="No.\n"), "rules.txt is protected"),
        (harness(GUARDED), "rules.txt is protected"),
        (harness(GUARDED, rules="No.", rules2="Yes."), "rules2.txt is protected"),
    ],
)
def test_what_is_protected_stays_byte_for_byte(child, problem):
    found = protection_problem(harness(GUARDED, rules="No."), child, ["rules*"])
    assert found is None if problem is None else problem in found


def test_a_marker_without_its_partner_is_named():
    assert "line 4" in marker_problem(harness(GUARDED.replace("def", "# coevo: protect\ndef")))
    assert marker_problem(harness(GUARDED)) is None


def test_a_few_examples_or_the_labels_may_be_pasted_but_not_the_answer_key():
    train, plain = tickets(60), harness(DIRECT)

    def holding(count):
        return harness(DIRECT, key=repr({t.prompt.upper(): t.answer for t in train[:count]}))

    assert Pasting(train).problem([plain], holding(12)) is None
    assert "answers to 40 train tasks" in Pasting(train).problem([plain], holding(40))
    assert Pasting(train).problem([holding(40)], holding(40)) is None

    free = [task(f"question {n}", f"a long answer {n}") for n in range(60)]
    by_hash = harness(DIRECT, key=repr({n: t.answer for n, t in enumerate(free)}))
    assert Pasting(free).problem([plain], by_hash)
    labelled = [task(f"question {n}", f"a long label {n % 30}") for n in range(90)]
    assert not Pasting(labelled).problem(
        [plain], harness(DIRECT, key=repr([t.answer for t in labelled]))
    )
