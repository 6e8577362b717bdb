import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from model_ops.checkpoints.hub import fetch_model
from tests.cluster import ISOLATED
from tests.coevo.campaigns import cli, write_campaign


def test_campaigns_on_a_two_node_cluster():
    """They are in `on_ray.py`, and need a process of their own in which to have no network."""
    if (
        not shutil.which("unshare")
        or subprocess.run([*ISOLATED, "true"], capture_output=True, check=False).returncode
    ):
        pytest.skip("this system allows no network namespace")
    fetch_model("sentence-transformers/all-MiniLM-L6-v2")
    fetch_model("HuggingFaceTB/SmolLM2-135M-Instruct")
    inner = [sys.executable, "-m", "pytest", "-xq", Path(__file__).with_name("on_ray.py")]
    done = subprocess.run([*ISOLATED, *inner], capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout[-6000:]


def test_a_cluster_that_is_not_there_stops_the_run_at_once(tmp_path):
    file = write_campaign(tmp_path)
    file.write_text(f'ray = "127.0.0.1:9"\n{file.read_text()}')
    assert "No Ray cluster" in cli("run", file, "--out", tmp_path / "run", status=3).stderr
