"""Time in which the engine is suspended is charged to nobody."""

import signal
import subprocess
import sys
import time

import psutil

# The harness says that it has begun by calling the model, and then works for a moment.
ENGINE = """
import sys
from contextlib import closing
from pathlib import Path
from evaluators.sandbox.pool import Sandbox
from tests.rig import Rig

HARNESS = '''
import time
def run(task, client, tools):
    client.chat.completions.create(model="m", messages=[{"role": "user", "content": "Go"}])
    for _ in range(20):
        time.sleep(0.05)
    return "yes"
'''
folder = Path(sys.argv[1])
with closing(Sandbox(1024, folder / "log")) as sandbox:
    rig = Rig(folder, sandbox, lambda _: print("begun", flush=True) or "OK", timeout_s=4)
    print(rig.play(HARNESS).outcome, rig.ledger.spent.seconds)
"""


def test_a_harness_is_not_timed_out_by_a_suspension_nor_the_budget_charged(tmp_path):
    started = time.monotonic()
    command = [sys.executable, "-c", ENGINE, tmp_path]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as engine:
        assert engine.stdout.readline() == "begun\n"
        time.sleep(0.4)
        family = [psutil.Process(engine.pid), *psutil.Process(engine.pid).children(recursive=True)]
        for process in family:
            process.send_signal(signal.SIGSTOP)
        time.sleep(5)
        for process in family:
            process.send_signal(signal.SIGCONT)
        outcome, billed_s = engine.stdout.readline().split()
    assert outcome == "answered" and float(billed_s) < time.monotonic() - started - 5
