import pytest

from archive.errors import AttemptFailed
from archive.records import Harness
from harness_gen.replies.editing import apply_reply, last_object

SOURCE = '''PROMPT = """Sort it. Be brief."""


def run(task, client, tools):
    seen = []
    for word in task.prompt.split():
        seen.append(word)
    if not seen: seen.clear()
    size = len(seen)  # in words
    text = max(
        seen, default="", key=len,
    )
    return text.strip()
'''
IN_LOOP = "        word = word.lower()\n        seen.append(word)"


def edit(search, replace):
    return f"<<<<<<< SEARCH\n{search}\n=======\n{replace}\n>>>>>>> REPLACE\n"


def applied(reply, source=SOURCE, finish_reason="stop"):
    parent = Harness(files={"harness.py": source})
    return apply_reply(parent, reply, finish_reason).harness.files["harness.py"]


@pytest.mark.parametrize("indent", [0, 4, 12])
def test_an_edit_at_another_indentation_stays_in_its_block(indent):
    pad = " " * indent
    reply = edit(f"{pad}seen.append(word)", f"{pad}word = word.lower()\n{pad}seen.append(word)")
    assert applied(reply) == SOURCE.replace("        seen.append(word)", IN_LOOP)


def test_an_edit_with_too_few_tabs_stays_in_its_block():
    source = SOURCE.replace("    ", "\t")
    reply = edit("\tseen.append(word)", "\tword = word.lower()\n\tseen.append(word)")
    assert "\t\tword = word.lower()\n\t\tseen.append(word)\n" in applied(reply, source)


@pytest.mark.parametrize(
    ("search", "replace"),
    [
        ("word in", "word, in"),
        ("Be brief.", "Be brief.\nBe kind."),
        ("seen.append(word)", IN_LOOP.lstrip()),
        ("text.strip()", "(\n        text\n    )"),
        ("    size = len(seen)", "    seen.sort()\n    size = len(seen)"),
    ],
)
def test_an_edit_of_part_of_a_line_is_made_as_written(search, replace):
    assert applied(edit(search, replace)) == SOURCE.replace(search, replace)


@pytest.mark.parametrize(
    ("search", "replace", "cause"),
    [
        ("    seen.append(word)", "seen.append(word)", "indented differently"),
        ("seen.append(word)", "        seen.append(word * 2)", "indented differently"),
        ("    seen.append(word)", "    seen.append(word)\nprint(seen)", "indented differently"),
        ("seen.clear()", "seen.clear()\n    seen.append('x')", "middle of a line"),
        ("append(word)", "append(word)\n    seen.sort()", "middle of a line"),
        ("    return text", "    text = text.lower()\n    return 'a', text", "middle of a line"),
        ('default="",', 'default="?",  # unknown', "middle of a line"),
    ],
)
def test_an_edit_that_can_be_read_in_two_ways_is_refused(search, replace, cause):
    with pytest.raises(AttemptFailed, match=cause) as failure:
        applied(edit(search, replace))
    assert failure.value.outcome == "unapplied"


EDIT = edit("    seen = []", "    seen = ['']")


@pytest.mark.parametrize("reason", ["error", "abort", "recitation", "insufficient_resource"])
def test_a_reply_with_an_abnormal_ending_is_not_adopted(reason):
    with pytest.raises(AttemptFailed, match=reason) as failure:
        applied(EDIT, finish_reason=reason)
    assert failure.value.outcome == "cut_off"


@pytest.mark.parametrize(
    "reply",
    [
        f"{EDIT}\nquery.sql\n```sql\nSELECT REPLACE(name, 'a', 'b')",
        f"{EDIT}\nnotes.md\n```markdown\nReply so:\n```json\n{{}}\n```\nAnd never",
        f"{EDIT}\nThen change the prompt to match:",
        f"{EDIT}\nprompt.md\n",
        f"{EDIT}\n<<<<<<< SEA",
        f"```python\n{EDIT}",
    ],
)
def test_a_reply_that_visibly_breaks_off_is_not_adopted(reply):
    with pytest.raises(AttemptFailed) as failure:
        applied(reply)
    assert failure.value.outcome == "cut_off"


def test_a_closing_remark_is_not_taken_for_a_break():
    assert applied(f"```\n{EDIT}```\nFiles changed:\n- harness.py") != SOURCE


def test_a_draft_does_not_stand_in_for_an_unfinished_json_object():
    assert last_object('With {braces} or {"a": ...}, take {"a": "}"}') == {"a": "}"}
    with pytest.raises(ValueError, match="middle of a JSON object"):
        last_object('Not {"checkpoint": "a"}, but {"checkpoint": "b", "why": "it is')
