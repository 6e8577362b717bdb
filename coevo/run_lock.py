"""Checks that a folder is safe to run in, locks it, and lets another process ask for a stop.

The lock is a file lock and the request is an empty file, so no process id is stored or trusted.
"""

import fcntl
import os
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from archive.database import FILE_NAME, holds_a_store
from archive.errors import InputError, Stopped
from archive.records import ID_LENGTH
from evaluators.sandbox.mounts import MOUNTS_FOLDER
from model_ops.checkpoints.manager import CHECKPOINT_FOLDER, SCRATCH, SERVING

LOG = "workers.log"  # the output of worker processes
RUN_LOG = "coevo.log"  # the engine's own log
REPORTS, REPORT_HASHES = ("report.html", "report.md"), ".reports.sha256"
_LOCK, _STOP, _INBOX = "lock", "stop", "inbox"
_STORE_FILES = [FILE_NAME + suffix for suffix in ("", "-wal", "-shm", "-journal")]
_POLL_S, _TRIES = 0.05, 10  # `is_running` holds the lock for an instant, so taking it is retried
_STOPPING_S = 30


def _try_lock(descriptor: int, mode: int) -> bool:
    try:
        fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def is_running(run: Path) -> bool:
    """Return whether some process holds the run lock."""
    try:
        descriptor = os.open(run / _LOCK, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    except OSError:
        return False
    try:
        return not _try_lock(descriptor, fcntl.LOCK_SH)
    finally:
        os.close(descriptor)


def _is_empty_file(path: Path) -> bool:
    return path.is_file() and not path.is_symlink() and path.stat().st_size == 0


def refuse_links(paths: Iterable[Path]) -> None:
    """Raise InputError if any of the paths is a symbolic link."""
    for path in paths:
        if path.is_symlink():
            raise InputError(
                f"{path} is a link, and coevo does not write through links. Remove it."
            )


def _names_in_use(folder: Path) -> list[Path]:
    """List the paths that a new run would write and that exist already."""
    checkpoints, inbox = folder / CHECKPOINT_FOLDER, folder / _INBOX
    paths = [folder / name for name in (*REPORTS, REPORT_HASHES, LOG, RUN_LOG, MOUNTS_FOLDER)]
    # An older coevo, given the same folder, would empty the last two.
    paths += [checkpoints / name for name in (SCRATCH, SERVING, "building", "serving")]
    paths += sorted(checkpoints.glob("[0-9a-f]" * ID_LENGTH))
    # A run that was killed in its first moments leaves an empty lock, and perhaps an empty store.
    if not _is_empty_file(folder / _LOCK):
        paths += [folder / _LOCK, folder / _STOP]
    if not (folder / FILE_NAME).exists():
        paths += [folder / name for name in _STORE_FILES]
    # An empty inbox may have been made for an agent to watch.
    if not inbox.is_dir() or any(inbox.iterdir()):
        paths.append(inbox)
    return [path for path in paths if os.path.lexists(path)]


def _names_of_another_kind(folder: Path) -> list[Path]:
    """List the paths that have one of a run's names but the wrong type, such as a folder `lock`."""
    wrong = [folder / name for name in (_LOCK, LOG) if not (folder / name).is_file()]
    if not (folder / CHECKPOINT_FOLDER).is_dir():
        wrong.append(folder / CHECKPOINT_FOLDER)
    if not _is_empty_file(folder / _STOP):
        wrong.append(folder / _STOP)
    return [path for path in wrong if os.path.lexists(path)]


def check_run_folder(run: Path) -> None:
    """Raise InputError if running in this folder could touch a file that coevo did not write."""
    folder = Path(os.path.realpath(run))  # `new/..` names a folder as soon as `new` is made
    written = (_LOCK, LOG, RUN_LOG, CHECKPOINT_FOLDER, MOUNTS_FOLDER, _INBOX, *_STORE_FILES)
    try:
        refuse_links(folder / name for name in written)
        # A run that is just starting writes its store first, so list the names before looking
        # for the store. In the other order, its files would be taken for the user's.
        in_use = _names_in_use(folder)
        taken = _names_of_another_kind(folder) + ([] if holds_a_store(folder) else in_use)
    except OSError as error:
        raise InputError(f"{run} cannot be read: {error.strerror}. Choose another.") from error
    if taken:
        names = ", ".join(sorted({str(path.relative_to(folder)) for path in taken}))
        raise InputError(
            f"{run} holds files that this run did not write, under names that it needs: {names}. "
            "Move them, or give another --out."
        )


def _withdraw_stop(run: Path) -> None:
    """Remove the empty file that asks for a stop. A file with any content is the user's."""
    with suppress(FileNotFoundError):  # the engine and `coevo stop` both do this
        if _is_empty_file(run / _STOP):
            (run / _STOP).unlink()


@contextmanager
def run_lock(run: Path) -> Iterator[None]:
    """Create the run folder if need be, and keep other processes from running in it."""
    check_run_folder(run)
    try:
        run.mkdir(parents=True, exist_ok=True)
        lock = (run / _LOCK).open("a")
    except OSError as error:
        raise InputError(f"{run} cannot be written: {error.strerror}. Choose another.") from error
    with lock:
        for _ in range(_TRIES):
            if _try_lock(lock.fileno(), fcntl.LOCK_EX):
                break
            time.sleep(_POLL_S)
        else:
            raise InputError(f"{run} is being run by another process. Wait, or use `coevo stop`.")
        _withdraw_stop(run)
        try:
            yield
        finally:
            _withdraw_stop(run)


def stop_is_wanted(run: Path) -> bool:
    """Return whether `coevo stop` has asked the run to stop."""
    return os.path.lexists(run / _STOP)


def stop(run: Path) -> bool:
    """Ask a run to stop, and wait until it has. Return False if it was not running."""
    if not holds_a_store(run):  # then a file named `lock` is some other program's
        return False
    deadline, was_running = time.monotonic() + _STOPPING_S, is_running(run)
    while is_running(run):
        try:
            with suppress(FileExistsError):
                (run / _STOP).touch(exist_ok=False)
        except OSError as error:
            raise InputError(f"{run} cannot be written: {error.strerror}.") from error
        if time.monotonic() > deadline:
            raise Stopped(f"{run} has not stopped. It is safe to kill its process.")
        time.sleep(_POLL_S)
    if was_running:
        _withdraw_stop(run)
    return was_running
