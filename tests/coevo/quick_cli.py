"""The real command line in a process of its own, without the start of an embedding model."""

import json
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import coevo

_SCRIPT = """
import sys
sys.path.insert(0, {root!r})
from coevo.running import engine
from coevo.running import workers
from tests.rig import embed_words
workers.LocalWorker.start = lambda self: None
engine.WorkerEmbedder = lambda *_: embed_words
{prelude}
from coevo.terminal.cli import main
main()
"""


def quick_command(*arguments, prelude=""):
    script = _SCRIPT.format(root=str(Path(coevo.__file__).parents[1]), prelude=prelude)
    return [sys.executable, "-c", script, *map(str, arguments)]


def quick_cli(*arguments, status=0, prelude=""):
    words = quick_command(*arguments, prelude=prelude)
    done = subprocess.run(words, capture_output=True, text=True, check=False, timeout=200)
    assert done.returncode == status, done.stderr
    return done


def edit_stored_campaign(run, change):
    """Calls `change` with the run's stored settings, and stores what it makes of them."""
    with closing(sqlite3.connect(run / "archive.sqlite")) as store, store:
        setup = json.loads(
            store.execute("SELECT record FROM meta WHERE id = 'setup'").fetchone()[0]
        )
        change(setup["campaign"])
        store.execute("UPDATE meta SET record = ? WHERE id = 'setup'", [json.dumps(setup)])
