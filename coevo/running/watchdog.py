"""Bills a running campaign's time, and watches for reasons to stop it, on a background thread."""

import shutil
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from archive.concurrency import CancelToken
from archive.errors import Stopped
from archive.ledger import Ledger
from archive.records import Spend
from coevo.run_lock import stop_is_wanted
from coevo.running.signals import cancelling_on_signals, in_main_thread, interrupt_main_thread_until

_LEAST_ROOM = 32 << 20  # bytes, which leaves enough to record why it stopped
_POLL_S, _BILLING_S = 0.25, 2.0
_OVERTIME_S = 3.0
_LAST_REPLIES_S = 2.0


def _reason_to_stop(run: Path, ledger: Ledger, timed: bool) -> Stopped | None:
    if stop_is_wanted(run):
        return Stopped("Stopped, as asked.", "interrupted")
    if shutil.disk_usage(run).free < _LEAST_ROOM:
        return Stopped(f"The disk that holds {run} is full. Make room.", "disk_full")
    if timed and ledger.spent.seconds > ledger.caps.get("seconds", float("inf")) + _OVERTIME_S:
        return Stopped("budget.minutes has run out. Raise it.", "budget_minutes")
    return None


def _watch(
    run: Path,
    ledger: Ledger,
    cancel: CancelToken,
    timed: bool,
    done: threading.Event,
    may_interrupt: bool,
) -> None:
    billed_at = time.monotonic()
    while not cancel.reason and not done.wait(_POLL_S):
        try:
            if reason := _reason_to_stop(run, ledger, timed):
                cancel.cancel(reason)
            elif time.monotonic() > billed_at + _BILLING_S:
                billed_at = time.monotonic()
                ledger.charge(Spend())  # Otherwise a kill would lose a long step's time.
        except Stopped as reason:
            cancel.cancel(reason)
        except OSError as error:
            cancel.cancel(Stopped(f"{run} has gone: {error.strerror}."))
    # Most waits notice the cancellation, but a download or a user's scorer may not.
    if may_interrupt:
        interrupt_main_thread_until(done)


@contextmanager
def watched(run: Path, ledger: Ledger, cancel: CancelToken, *, timed: bool) -> Iterator[None]:
    """Run the block under the watchdog. If `timed`, stop it once budget.minutes has run out."""
    done = threading.Event()
    watchdog = threading.Thread(
        target=_watch, args=[run, ledger, cancel, timed, done, in_main_thread()], daemon=True
    )
    watchdog.start()
    try:
        try:
            with cancelling_on_signals(cancel):
                yield
        finally:
            done.set()
            watchdog.join()
    except KeyboardInterrupt:
        if cancel.reason:
            raise cancel.reason from None
        raise
    finally:
        cancel.cancel(Stopped("the run is shutting down"))
        ledger.wait_for_replies(_LAST_REPLIES_S)
