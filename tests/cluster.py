"""A real two-node Ray cluster, in a network namespace that has only loopback."""

import fcntl
import os
import secrets
import socket
import struct
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

ADDRESS = "127.0.0.1:6379"
# Whatever is started in these namespaces ends with their first process.
ISOLATED = ["unshare", "--map-root-user", "--net", "--pid", "--kill-child", "--mount-proc"]
_RAY = str(Path(sys.executable).with_name("ray"))
_SET_FLAGS, _UP = 0x8914, 0x41


def raise_loopback():
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "run this under ISOLATED"
    with socket.socket() as handle:
        fcntl.ioctl(handle, _SET_FLAGS, struct.pack("16sH22x", b"lo", _UP))


@contextmanager
def _node(home, unseen, *options, namespaces=()):
    """It has a temporary folder of its own, and cannot see what is in `unseen`."""
    hiding = ["sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', unseen]
    start = ["start", "--block", "--node-ip-address=127.0.0.1", "--disable-usage-stats"]
    sizes = ["--num-cpus=2", "--object-store-memory=200000000"]
    scratch = tempfile.mkdtemp(dir=home)
    with (Path(scratch) / "output").open("w+") as output:
        process = subprocess.Popen(
            ["unshare", "--mount", *namespaces, *hiding, _RAY, *start, *sizes, *options],
            env=os.environ | {"HOME": home, "TMPDIR": scratch, "PYTHONUNBUFFERED": "1"},
            stdout=output, stderr=output,
        )  # fmt: skip
        try:
            while "Ray runtime started" not in (said := Path(output.name).read_text()):
                assert process.poll() is None, said
                time.sleep(0.2)
            process.scratch = Path(scratch)
            yield process
        finally:
            process.kill()
            process.wait()


@contextmanager
def two_nodes(unseen):
    """Yields both. Killing the second ends all its processes at once, as a power cut would."""
    raise_loopback()
    os.environ |= {
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_health_check_period_ms": "1000",
        "HF_HUB_OFFLINE": "1",
    }
    with ExitStack() as stack:
        home = stack.enter_context(
            tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True)
        )
        # Without this file, a head node asks cloud metadata addresses where it is running.
        Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        head = ["--head", "--include-dashboard=false", f"--temp-dir={home}/ray"]
        first = stack.enter_context(_node(home, unseen, *head))
        own = ["--pid", "--kill-child", "--mount-proc"]
        ports = ["--min-worker-port=20002", "--max-worker-port=20999"]
        yield (
            first,
            stack.enter_context(
                _node(home, unseen, f"--address={ADDRESS}", *ports, namespaces=own)
            ),
        )
