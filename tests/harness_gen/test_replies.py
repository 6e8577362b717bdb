import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from archive.errors import AttemptFailed
from archive.records import Harness
from harness_gen.briefs.quoting import quoted
from harness_gen.replies.editing import apply_reply

OLD = "max = 10\nx = 1\n\n\ndef run(task, client, tools):\n    return 'old'\n"
NEW = OLD.replace("old", "new")
DRAFT = OLD.replace("old", "draft")
PARENT = Harness(files={"harness.py": OLD, "prompt.md": "Be brief.\nBe kind.\n"})


def edit(search, replace):
    return f"<<<<<<< SEARCH\n{search}\n=======\n{replace}\n>>>>>>> REPLACE\n"


def fenced(code, info="python"):
    return f"```{info}\n{code}```\n"


EDIT = edit("    return 'old'", "    return 'new'")


@pytest.mark.parametrize(
    "reply",
    [
        f"harness.py\n{EDIT}",
        EDIT,
        f"**harness.py**\n{fenced(EDIT)}",
        fenced(f"harness.py\n{EDIT}", ""),
        f"In `harness.py` the trouble is:\n{fenced(OLD)}So:\n{EDIT}That should do it.",
        edit("'old'", "'new'"),
        edit("'old'", "'draft'") + edit("'draft'", "'new'"),
        fenced(NEW),
        fenced(NEW, ""),
        fenced(NEW, "python title='harness.py'"),
        f"### File: `./harness.py`\n\n{fenced(NEW)}",
        f"~~~python\n{NEW}~~~",
        "1. Change it:\n   ```python\n" + "".join(f"   {n}\n" for n in NEW.splitlines()) + "   ```",
        f"This line is wrong:\n{fenced('x = 1' + chr(10))}Here it is:\n{fenced(NEW)}Enjoy!",
        f"{fenced(NEW)}Try harness.py so:\n{fenced('python harness.py' + chr(10), 'sh')}",
        f"{fenced(NEW)}I changed this in harness.py:\n{fenced('x = 1' + chr(10))}",
        f"First:\n{fenced(DRAFT)}No, rather:\n{fenced(NEW)}",
        f"<think>Perhaps\n{fenced(DRAFT)}</think>\n{EDIT}",
        f"<think>Is it 'old'?</think>{fenced(NEW)}",
        f"<think>Use text.split('</think>') or r'.*?</think>\\s'. It is 'old'</think>\n{EDIT}",
        f"<think>An open fence:\n```python\nx = </think>{fenced(NEW)}",
        f"Perhaps\n{edit('x = 1', 'x = 2')}</think>\n\n{EDIT}",
        f"<think>Perhaps\n{edit('x = 1', 'x = 2')}No.\nHYPOTHESIS: it is old\n{fenced(EDIT)}",
        f"HYPOTHESIS: prompt.md is too vague.\n{fenced(NEW)}",
        f"### harness.py\nThis reads from prompt.md.\n{fenced(NEW)}",
        f"Here is the new harness.py:\n{fenced(NEW)}For comparison:\n{fenced(DRAFT)}",
        f"{fenced(NEW)}It was:\n{fenced(OLD)}The key part:\n{fenced(NEW[17:])}",
        f"{fenced(NEW)}Usage:\n{fenced('from harness import run' + chr(10))}",
        f"harness/harness.py\n{EDIT}It now reads:\n{fenced(NEW[17:])}",
        f"task.prompt:\n{fenced('Hello' + chr(10), '')}{fenced(NEW)}",
        edit("'old'", "'a'") + "Cut at </think> in replies.\n" + edit("'a'", "'new'"),
        f"<think>Perhaps\n{fenced(DRAFT)}No, this:\n{fenced(NEW)}",
        f"{EDIT}<think>Or\n{fenced(DRAFT)}",
        NEW,
    ],
)
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_what_models_send_is_understood(reply, line_end):
    child = apply_reply(PARENT, reply.replace("\n", line_end)).harness
    assert child.files == PARENT.files | {"harness.py": NEW}


@pytest.mark.parametrize(
    ("reply", "outcome", "message"),
    [
        (" \n", "empty_reply", "empty"),
        (f"<think>{fenced(NEW)}</think>", "empty_reply", "thinking"),
        ("Hmm.</think>", "empty_reply", "thinking"),
        (f"<think>Perhaps\n{fenced(DRAFT)}But then", "cut_off", "still thinking"),
        (f"```python\n{NEW}", "cut_off", "middle of a block"),
        (EDIT + EDIT[:40], "cut_off", "middle of a block"),
        ("I would add examples.", "unapplied", "no SEARCH/REPLACE edit"),
        (fenced("-old\n+new\n", "diff"), "unapplied", "no SEARCH/REPLACE edit"),
        (edit("  return 'olde'", "x"), "unapplied", "closest line is \"    return 'old'\""),
        (EDIT + edit("missing", "x"), "unapplied", "not in harness.py"),
        ("prompt.md\n" + edit("Be", "x"), "unapplied", "matches 2 places"),
        ("other.py\n" + EDIT, "unapplied", "no other.py to edit"),
        (EDIT.replace("=======\n", ""), "unapplied", "one ======= line"),
        (EDIT.replace(">>>>>>> REPLACE\n", "") + EDIT, "unapplied", "one ======= line"),
        (edit("ax = 1", "ax = 2"), "unapplied", "not in harness.py"),
        (f"<think>Hypothesis: old\n{EDIT}No, wait", "cut_off", "still thinking"),
        ("Add this to prompt.md:\n```\nBe right.\n```", "unapplied", "no SEARCH/REPLACE edit"),
        (f"{EDIT}Add this to prompt.md:\n```\nBe right.\n```", "unapplied", "neither"),
        (EDIT + fenced("-x = 1\n+x = 2\n", "diff"), "unapplied", "neither"),
        ("prompt.md\n```\nSay:\n```\nthis\n```\nonly.\n```", "unapplied", "four backticks"),
        ("prompt.md\n```\nNew.\n[... rest unchanged ...]\n```", "unapplied", "leaves part"),
        (fenced(f"# ... (other functions remain the same)\n{NEW}"), "unapplied", "leaves part"),
        (f"{EDIT}DELETE: ./other.py", "unapplied", "no other.py to delete"),
        (fenced("# ... rest unchanged\n" + NEW), "unapplied", "leaves part of itself out"),
        (f"../outside.py\n{fenced(NEW)}", "invalid", "not a path inside"),
        (f"/tmp/outside.py\n{fenced(NEW)}", "invalid", "not a path inside"),
        (f"prompt.md/inner.py\n{fenced(NEW)}", "invalid", "both a file and a folder"),
        ("DELETE: harness.py", "invalid", "no harness.py"),
    ],
)
def test_a_reply_that_cannot_be_used_says_why(reply, outcome, message):
    with pytest.raises(AttemptFailed, match=message) as failure:
        apply_reply(PARENT, reply)
    assert failure.value.outcome == outcome


def test_nothing_is_taken_from_a_reply_that_hit_the_token_limit():
    with pytest.raises(AttemptFailed) as failure:
        apply_reply(PARENT, EDIT, "length")
    assert failure.value.outcome == "cut_off"


def test_several_files_are_edited_written_and_deleted_at_once():
    skill = "# Notes\n```json\n{}\n```\nMore.\n"
    reply = (
        "**Hypothesis:** it lacks a skill,\nwhich this adds.\n\n"
        f"harness.py\n{edit('x = 1', 'x = 2')}\nskills/a.md\n{fenced(skill, 'markdown')}"
        f"{fenced('# lib/b.py' + chr(10))}DELETE: prompt.md"
    )
    proposal = apply_reply(PARENT, reply)
    assert proposal.hypothesis == "it lacks a skill, which this adds."
    assert proposal.harness.files == {
        "harness.py": OLD.replace("\nx = 1", "\nx = 2"),
        "skills/a.md": skill,
        "lib/b.py": "# lib/b.py\n",
    }


def test_think_tags_and_fences_in_the_code_itself_are_left_alone():
    code = f'PROMPT = """\n<think>\nsteps\n</think>\n```\nanswer\n```\n"""\nEND = "</think>"\n{NEW}'
    assert apply_reply(PARENT, f"Here:\n{fenced(code)}").harness.files["harness.py"] == code


def test_a_file_keeps_its_line_ends():
    parent = Harness(files={"harness.py": OLD.replace("\n", "\r\n")})
    for reply in (EDIT, fenced(NEW)):
        assert apply_reply(parent, reply).harness.files["harness.py"] == NEW.replace("\n", "\r\n")


PIECES = [*EDIT.splitlines(), "```", "```python", "<think>", "</think>", "a.py", "HYPOTHESIS:", NEW]


@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=8), max_size=12))
def test_any_reply_gives_a_harness_or_an_outcome(pieces):
    with contextlib.suppress(AttemptFailed):
        assert "harness.py" in apply_reply(PARENT, "\n".join(pieces)).harness.files


@given(st.lists(st.sampled_from(["```", "````", "```json", "text", "", "# a"]), max_size=8))
def test_a_file_quoted_as_in_a_brief_comes_back_the_same(lines):
    text = "".join(f"{line}\n" for line in ["Title", *lines])
    assert apply_reply(PARENT, f"notes.md\n{quoted(text)}").harness.files["notes.md"] == text
