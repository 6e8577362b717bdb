import signal
import subprocess
import threading
import time

import coevo
from tests.coevo.campaigns import write_campaign
from tests.coevo.quick_cli import quick_command
from tests.made_up_secrets import random_text

INBOX = '[proposer]\nkind = "inbox"\n'
UNTIL_A_GAIN = "[search]\ntarget_score = 0.01\n"
BETTER = """def run(task, client, tools):
    return 'team_1' if 'loan' in task.prompt else task.prompt
"""


def waiting_folder(inbox):
    for _ in range(1200):
        for brief in inbox.glob("[!.]*/brief.md"):
            if not brief.with_name("reply.md").exists():
                return brief.parent
        time.sleep(0.1)
    raise TimeoutError


def test_a_run_stops_while_it_waits_and_takes_the_answer_when_continued(tmp_path, server, embedded):
    arguments = (
        "run",
        write_campaign(tmp_path, server.url, 55, UNTIL_A_GAIN + INBOX),
        "--out",
        tmp_path / "run",
        "--no-test",
    )
    with subprocess.Popen(quick_command(*arguments), stderr=subprocess.PIPE, text=True) as process:
        folder = waiting_folder(tmp_path / "run" / "inbox")
        process.send_signal(signal.SIGINT)
        said = process.communicate(timeout=30)[1]
    assert process.returncode == 3 and f"Waiting for an answer to {folder}" in said

    (folder / "harness" / "harness.py").write_text(BETTER)
    (folder / "reply.md").write_text(
        "HYPOTHESIS: One team.\r\nAUTHOR: Ada\r\n", encoding="utf-8-sig"
    )
    run = coevo.run(tmp_path / "campaign.toml", tmp_path / "run", test=False, progress=False)
    best, (turn,) = run.attempt("best"), run.dialogue("best")
    assert (best.id, best.hypothesis, best.author) == (folder.name, "One team.", "Ada")
    assert turn.sent[0]["content"] == (folder / "brief.md").read_text()


def test_an_answer_that_fails_a_check_is_handed_back_with_the_reason(tmp_path, server, embedded):
    more = f'{UNTIL_A_GAIN}{INBOX}folder = "post"\ntimeout_s = 60'
    file = write_campaign(tmp_path, server.url, 55, more)
    briefs = []

    def answer():
        for source in (BETTER.replace("):", ")"), BETTER):
            folder = waiting_folder(tmp_path / "post")
            briefs.append((folder / "brief.md").read_text())
            (folder / "reply.md").write_text(f"One team will do here.\n```python\n{source}```")

    threading.Thread(target=answer, daemon=True).start()
    run = coevo.run(file, tmp_path / "run", test=False, progress=False)
    assert run.harness("best").files == {"harness.py": BETTER}
    assert "harness.py line 1" in briefs[1].removeprefix(briefs[0])
    assert [turn.sent[0]["content"] for turn in run.dialogue("best")] == briefs


def test_the_users_own_files_in_the_inbox_are_left_alone(tmp_path, server, embedded):
    more = f'{INBOX}folder = "post"\ntimeout_s = 0.1\n[search]\npatience = 1'
    file = write_campaign(tmp_path, server.url, 55, more)
    first = coevo.run(file, tmp_path / "first", test=False, progress=False).attempts()[1].id
    (notes := tmp_path / "post" / f".{first}" / "notes.md").parent.mkdir()
    notes.write_text("Mine.")
    coevo.run(file, tmp_path / "second", test=False, progress=False)
    assert notes.read_text() == "Mine."
    assert {first, f"{first}-2"} <= {path.name for path in (tmp_path / "post/expired").iterdir()}


def test_a_secret_in_an_answer_is_handed_back_and_not_stored(tmp_path, server, embedded):
    more = f'{UNTIL_A_GAIN}{INBOX}folder = "post"\ntimeout_s = 60'
    file = write_campaign(tmp_path, server.url, 55, more)
    token, folders = random_text(30), []

    def answer():
        for source in (f"CRM_TOKEN = '{token}'\n{BETTER}", BETTER):
            folders.append(folder := waiting_folder(tmp_path / "post"))
            (folder / "rejected-1.md").touch()
            (folder / "harness/harness.py").write_text(source)
            (folder / "reply.md").write_text(f"HYPOTHESIS: One team.\n{source}")

    threading.Thread(target=answer, daemon=True).start()
    run = coevo.run(file, tmp_path / "run", test=False, progress=False)
    assert token.encode() not in b"".join(p.read_bytes() for p in run.path.glob("archive.sqlite*"))
    assert "harness.py line 1 holds a key" in (folders[0] / "brief.md").read_text()
    assert (folders[0] / "rejected-1.md").read_text() == ""
    assert run.harness("best").files == {"harness.py": BETTER}
