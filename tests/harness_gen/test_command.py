import json
import sys
import threading

import psutil
import pytest

from archive.errors import AttemptFailed, Stopped
from harness_gen.proposers.command import CommandProposer
from tests.rig import DIRECT

# Tries to read each path, and to write to the last.
PROBE = """
import json, sys
def can(path, mode):
    try:
        open(path, mode).close()
    except OSError:
        return False
    return True
*paths, last = json.loads(sys.argv[1])
print(json.dumps([can(path, "r") for path in paths] + [can(last, "a")]))
"""


def test_a_command_edits_a_copy_with_the_brief_in_hand(assigned):
    _, assignment = assigned
    script = (
        "import os, shutil, sys; shutil.copy(os.environ['COEVO_BRIEF'], 'b.md'); "
        "open('c.md', 'w').write(sys.stdin.read()); print('so\\nHYPOTHESIS: A guess\\nBye')"
    )
    proposal = CommandProposer([sys.executable, "-c", script], 60, []).propose(assignment)
    (turn,) = assignment.dialogue.turns
    brief = turn.sent[0]["content"]
    assert proposal.harness.files == {"harness.py": DIRECT, "b.md": brief, "c.md": brief}
    assert (proposal.hypothesis, turn.reply) == ("A guess", "so\nHYPOTHESIS: A guess\nBye\n")


@pytest.mark.parametrize("confined", [True, False])
def test_the_data_and_the_run_are_out_of_reach_and_all_else_is_not(assigned, tmp_path, confined):
    _, assignment = assigned
    for name in ("data/test.csv", "dev.csv", "run/store", "settings.json", "data/probe.py"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(PROBE)
    (tmp_path / "soft.csv").symlink_to(tmp_path / "dev.csv")
    (tmp_path / "hard.csv").hardlink_to(tmp_path / "dev.csv")
    names = [
        "settings.json",
        "data/test.csv",
        "dev.csv",
        "soft.csv",
        "hard.csv",
        "run/store",
        "run/store",
    ]
    command = [
        sys.executable,
        str(tmp_path / "data/probe.py"),
        json.dumps([str(tmp_path / n) for n in names]),
    ]
    hidden = (
        [tmp_path / name for name in ("data", "dev.csv", "run", "absent")] if confined else None
    )
    reached = CommandProposer(command, 60, hidden).propose(assignment).hypothesis
    assert json.loads(reached) == [True] + [not confined] * 6


@pytest.mark.parametrize(
    ("script", "timeout_s", "message"),
    [
        ("raise SystemExit('no key')", 60, "status 1. no key"),
        ("import time; time.sleep(60)", 0.3, "over 0.3 s"),
        ("import os; os.remove('harness.py')", 60, "has no harness.py"),
        ("import os; os.symlink('../brief.md', 'link')", 60, "is a link"),
    ],
)
def test_a_command_that_goes_wrong_fails_one_attempt(assigned, script, timeout_s, message):
    _, assignment = assigned
    with pytest.raises(AttemptFailed, match=message):
        CommandProposer([sys.executable, "-c", script], timeout_s).propose(assignment)


def test_a_finished_command_is_not_run_again_when_the_run_continues(assigned):
    _, assignment = assigned
    first = CommandProposer(["sh", "-c", "echo $$ | tee id.txt"], 60).propose(assignment)
    assert CommandProposer(["false"], 60).propose(assignment) == first


def test_a_command_is_ended_with_the_search(assigned):
    _, assignment = assigned
    threading.Timer(0.2, assignment.cancel.cancel, [Stopped("The search has ended.")]).start()
    with pytest.raises(Stopped):
        CommandProposer(["sleep", "60"], 30).propose(assignment)


def test_what_a_command_leaves_running_is_ended_even_if_it_has_detached(assigned):
    _, assignment = assigned
    script = "from subprocess import *; print(Popen(['sleep', '60'], start_new_session=True).pid)"
    proposer = CommandProposer([sys.executable, "-c", script], 60)
    assert not psutil.pid_exists(int(proposer.propose(assignment).hypothesis))
