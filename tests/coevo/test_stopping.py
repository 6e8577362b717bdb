"""A signal always ends a run, and the exit status holds whatever becomes of its output."""

import os
import signal
import subprocess
from functools import partial

import pytest

import coevo
from meta_agent.loop.scheduler import Scheduler
from tests.coevo.campaigns import command, write_campaign
from tests.coevo.quick_cli import quick_cli, quick_command
from tests.rig import copies_the_last_example

# Python discards whatever a finaliser raises, and so the signal's KeyboardInterrupt.
SIGNALLED_IN_A_FINALISER = """
import signal
from {module} import {parent}

class Finalised:
    def __del__(self):
        signal.raise_signal({number})

def signalled_once(*arguments, original={parent}.{function}):
    {parent}.{function} = original
    Finalised()
    return original(*arguments)

{parent}.{function} = signalled_once
"""


def signalled_in(place, number):
    module, parent, function = place.rsplit(".", 2)
    return SIGNALLED_IN_A_FINALISER.format(
        module=module, parent=parent, function=function, number=int(number)
    )


@pytest.mark.parametrize(
    ("place", "number"),
    [
        ("meta_agent.loop.scheduler.Scheduler.choose", signal.SIGTERM),
        ("meta_agent.loop.scheduler.Scheduler.choose", signal.SIGHUP),
        ("coevo.running.reading.read_inputs", signal.SIGINT),
    ],
)
def test_a_signal_whose_interrupt_is_swallowed_stops_the_run(tmp_path, server, place, number):
    arguments = "run", write_campaign(tmp_path, server.url), "--out", tmp_path / "run"
    said = quick_cli(*arguments, prelude=signalled_in(place, number), status=3).stderr
    assert "Interrupted" in said and "TEST" not in repr(server.bodies)


def test_a_swallowed_signal_ends_a_wait_for_a_command_proposer(tmp_path, server):
    proposer = "[proposer]\nkind = 'command'\ncommand = ['sleep', '600']\ntimeout_s = 5"
    file = write_campaign(tmp_path, server.url, more=proposer)
    prelude = signalled_in("meta_agent.operators.mutate.Mutate.apply", signal.SIGTERM)
    quick_cli("run", file, "--out", tmp_path / "run", prelude=prelude, status=3)
    run = coevo.open(tmp_path / "run")
    assert (run.report().phase, run.report().stop_reason) == ("stopped", "interrupted")
    assert [attempt.outcome for attempt in run.attempts()] == ["scored", "unfinished"]


def test_ctrl_c_under_python_is_raised_even_if_it_was_caught(
    tmp_path, server, embedded, monkeypatch
):
    def caught(scheduler, committed, choose=Scheduler.choose):
        with pytest.raises(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)
        return choose(scheduler, committed)

    monkeypatch.setattr(Scheduler, "choose", caught)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            coevo.run(write_campaign(tmp_path, server.url), tmp_path / "run", progress=False)
    finally:
        assert signal.signal(signal.SIGINT, previous) is signal.default_int_handler
    assert coevo.open(tmp_path / "run").report().stop_reason == "interrupted"


def close_both():
    os.close(1)
    os.close(2)


def redirect_both(make_descriptor):
    descriptor = make_descriptor()
    os.dup2(descriptor, 1)
    os.dup2(descriptor, 2)


def without_its_other_end(make_pair):
    other_end, ours = make_pair()
    os.close(other_end)
    return ours


LOST_OUTPUT = {
    "closed": close_both,
    "broken pipe": partial(redirect_both, partial(without_its_other_end, os.pipe)),
    "terminal gone": partial(redirect_both, partial(without_its_other_end, os.openpty)),
    "full disk": partial(redirect_both, partial(os.open, "/dev/full", os.O_WRONLY)),
}


@pytest.mark.parametrize("fate", LOST_OUTPUT)
def test_the_exit_status_holds_without_stdout_and_stderr(tmp_path, server, fate):
    def status(words):
        done = subprocess.run(words, preexec_fn=LOST_OUTPUT[fate], check=False, timeout=100)
        return done.returncode

    file = write_campaign(tmp_path, server.url, 50)
    file.write_text(file.read_text().replace('"label"', '"label"\nscorer = "mine.py"'))
    # With the streams closed, what a scorer prints could land in a file or a channel.
    (tmp_path / "mine.py").write_text("def score(t, a):\n    print('noise')\n    return 0.5")
    run = quick_command("run", file, "--out", tmp_path / "run")
    assert status(command("status", tmp_path)) == status(command("no-such-command")) == 2
    if fate in ("closed", "terminal gone"):  # with no stream at all, and with one that fails
        server.reply = lambda _: 401
        assert status(run) == 3
    server.reply = copies_the_last_example
    assert status(run) == 0 and coevo.open(tmp_path / "run").report().verdict
    assert coevo.open(tmp_path / "run").attempt("baseline").dev_score == 0.5
    assert not (tmp_path / "run" / "lock").read_text()


def test_output_that_a_full_disk_loses_is_an_error(invented):
    with open("/dev/full", "w") as full:  # noqa: PTH123
        words = command("report", invented, "--json")
        done = subprocess.run(words, stdout=full, stderr=subprocess.PIPE, text=True, check=False)
    assert done.returncode == 2 and "No space left" in done.stderr
