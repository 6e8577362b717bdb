"""Who is running a run folder, and how to ask them to stop. No process id is stored or trusted."""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from archive.database import FILE_NAME
from archive.errors import InputError, Stopped

LOG = "workers.log"
_LOCK, _STOP = "lock", "stop"
_POLL_S, _TRIES = 0.05, 10  # a reader holds the lock for an instant
_STOPPING_S = 30


def _take(descriptor: int, how: int) -> bool:
    try:
        fcntl.flock(descriptor, how | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def is_running(run: Path) -> bool:
    try:
        descriptor = os.open(run / _LOCK, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    except OSError:
        return False
    try:
        return not _take(descriptor, fcntl.LOCK_SH)
    finally:
        os.close(descriptor)


@contextmanager
def occupying(run: Path) -> Iterator[None]:
    for path in (run / name for name in (_LOCK, LOG, FILE_NAME)):
        if path.is_symlink():
            raise InputError(f"{path} is a link, and would be written through. Remove it.")
    try:
        run.mkdir(parents=True, exist_ok=True)
        lock = (run / _LOCK).open("w")
    except OSError as error:
        raise InputError(f"{run} cannot be written: {error.strerror}. Choose another.") from error
    with lock:
        for _ in range(_TRIES):
            if _take(lock.fileno(), fcntl.LOCK_EX):
                break
            time.sleep(_POLL_S)
        else:
            raise InputError(f"{run} is being run by another process. Wait, or use `coevo stop`.")
        (run / _STOP).unlink(missing_ok=True)
        try:
            yield
        finally:
            (run / _STOP).unlink(missing_ok=True)


def stop_is_wanted(run: Path) -> bool:
    return (run / _STOP).exists()


def stop(run: Path) -> bool:
    """Returns once it has stopped; False if it was not running."""
    deadline, was_running = time.monotonic() + _STOPPING_S, is_running(run)
    while is_running(run):
        try:
            os.close(os.open(run / _STOP, os.O_CREAT | os.O_WRONLY | os.O_NOFOLLOW, 0o666))
        except OSError as error:
            raise InputError(f"{run} cannot be written: {error.strerror}.") from error
        if time.monotonic() > deadline:
            raise Stopped(f"{run} has not stopped. It is safe to kill its process.")
        time.sleep(_POLL_S)
    if was_running:
        (run / _STOP).unlink(missing_ok=True)
    return was_running
