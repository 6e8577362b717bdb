import gc
import os
from contextlib import closing
from functools import partial
from pathlib import Path

import pytest
from hypothesis import settings

from evaluators.sandbox.pool import Sandbox
from model_ops.process.startup import collect_garbage_less_often
from tests.rig import Rig

collect_garbage_less_often()
settings.register_profile("seeded", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def state_folder(tmp_path_factory):
    """Keeps the records of started runs out of the user's home, in subprocesses too."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        yield


@pytest.fixture(scope="session")
def sandbox(tmp_path_factory):
    with closing(Sandbox(1024, tmp_path_factory.mktemp("sandbox") / "log")) as started:
        yield started


@pytest.fixture
def rig(tmp_path, sandbox):
    return partial(Rig, tmp_path, sandbox)


@pytest.fixture(scope="session")
def public_data():
    folder = Path(os.environ.get("COEVO_DATA", "data")).resolve()
    if not (folder / "homebench").is_dir():
        pytest.skip("set COEVO_DATA to the folder of public benchmarks")
    return folder


def pytest_collection_finish():
    """Keeps the garbage collector from going through the imported libraries again and again."""
    gc.freeze()
