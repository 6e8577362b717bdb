"""What macOS needs, as far as that can be tried on another system."""

import tomllib
from contextlib import closing
from pathlib import Path
from unittest.mock import Mock

import psutil
import pytest
from packaging.requirements import Requirement

from evaluators.sandbox import pool, usage
from tests.rig import DIRECT, Rig

ROOT = Path(__file__).parents[2]


def required_on(platform, lines):
    wanted = [Requirement(line) for line in lines if not line.startswith("#")]
    on = {"sys_platform": platform}
    return {
        r.name.lower().replace("_", "-"): r for r in wanted if not r.marker or r.marker.evaluate(on)
    }


@pytest.mark.parametrize("platform", ["linux", "darwin"])
def test_each_systems_pins_are_in_the_allowed_ranges(platform):
    pins = required_on(platform, (ROOT / "requirements.txt").read_text().splitlines())
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    for name, allowed in required_on(platform, project["dependencies"]).items():
        (pin,) = pins[name].specifier
        assert allowed.specifier.contains(pin.version, prereleases=True), name
    if platform == "darwin":
        assert not {"landlock", "pyseccomp"} & pins.keys()
        assert not pins["faiss-cpu"].specifier.contains("1.16.1")


def test_an_episode_never_asks_the_system_for_its_proxies(rig):
    # On macOS, Python asks the system only if the environment has no proxy setting at all.
    harness = """import urllib.request as u
def run(task, client, tools):
    return repr([u.getproxies_environment(), u.proxy_bypass("a.invalid")])
"""
    assert rig().play(harness).answer == "[{'no': '*'}, True]"


def test_holding_a_socket_in_transit_neither_stalls_episodes_nor_hides_a_dead_template(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(pool, "_DISCARDS_SOCKETS_IN_TRANSIT", True)
    with closing(pool.Sandbox(1024, tmp_path / "log")) as sandbox:
        sandbox._template._popen.kill()
        with pytest.raises(pool.SandboxLost), sandbox.episode():
            pass
        assert Rig(tmp_path, sandbox).play(DIRECT).score == 1


def test_a_childs_memory_is_counted_where_its_details_need_root():
    child = Mock(memory_full_info=Mock(side_effect=psutil.AccessDenied()))
    child.memory_info.return_value.rss = 123
    assert usage._own_memory(child) == 123
