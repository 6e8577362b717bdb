"""Turns a signal into a stop that cannot be lost.

A KeyboardInterrupt alone is not enough. Python discards one that is raised in a finaliser or a
weakref callback, and a library may catch it. So the signal is recorded first, and the main thread
is interrupted again until it stops.
"""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from archive.concurrency import CancelToken
from archive.errors import Stopped
from coevo.running.notebook import in_a_notebook

_POLL_S = 0.25
_GRACE_S = 2.0  # for the main thread to stop by itself, before it is interrupted


@dataclass
class _Handler:
    """Records a signal. It only sets attributes, since the interrupted code may hold any lock."""

    received: bool = False
    token: CancelToken | None = None
    reminding: bool = False  # whether the next SIGINT is one that coevo has sent to itself
    raising: bool = True

    def __call__(self, number: int, _frame: object) -> None:
        if self.reminding and number == signal.SIGINT:
            self.reminding = False
            if _is_handling_an_interrupt():
                return  # the clean-up is under way, and must not be cut short
        else:
            self.received = True
            self.cancel_if_received()
        if self.raising:
            raise KeyboardInterrupt

    def cancel_if_received(self) -> None:
        if self.received and self.token:
            self.token.cancel(Stopped("Interrupted.", "interrupted"))


def _is_handling_an_interrupt() -> bool:
    error = sys.exception()
    while error and not isinstance(error, KeyboardInterrupt):
        error = error.__context__
    return error is not None


def _installed() -> _Handler | None:
    handler = signal.getsignal(signal.SIGINT)
    return handler if isinstance(handler, _Handler) else None


def in_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


def interrupt_main_thread_until(done: threading.Event) -> None:
    """Interrupt the main thread every few seconds, unless the caller has its own SIGINT handler."""
    while not done.wait(_GRACE_S) and (handler := _installed()):
        handler.reminding = True
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)


def _remind_after_a_signal(handler: _Handler, done: threading.Event) -> None:
    while not done.wait(_POLL_S):
        if handler.received:
            interrupt_main_thread_until(done)


@contextmanager
def _interrupted_by(numbers: list[signal.Signals], ignore_afterwards: bool) -> Iterator[None]:
    """Raise KeyboardInterrupt if one of the signals arrives, however the block then ends."""
    handler, done = _Handler(), threading.Event()
    previous = {number: signal.getsignal(number) for number in numbers}
    reminder = threading.Thread(target=_remind_after_a_signal, args=[handler, done], daemon=True)
    reminder.start()
    try:
        for number in numbers:
            signal.signal(number, handler)
        yield
    except Exception:
        # After a signal, an error is most likely the death of a child that was sent it too.
        if not handler.received:
            raise
    finally:
        handler.raising = False
        done.set()
        reminder.join()
        for number, action in previous.items():
            signal.signal(number, signal.SIG_IGN if ignore_afterwards else action)
    if handler.received:
        raise KeyboardInterrupt


@contextmanager
def stopping_on_signals(*, ignore_afterwards: bool = False) -> Iterator[None]:
    """End a command's block with KeyboardInterrupt after Ctrl-C, SIGTERM or SIGHUP."""
    numbers = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as it is under `nohup`
        numbers.append(signal.SIGHUP)
    with _interrupted_by(numbers, ignore_afterwards):
        yield


@contextmanager
def stopping_on_ctrl_c() -> Iterator[None]:
    """End the block with KeyboardInterrupt after Ctrl-C, unless the caller has its own handler."""
    # In a cell that uses `await`, the kernel's handler waits for a loop that this call blocks.
    is_free = signal.getsignal(signal.SIGINT) is signal.default_int_handler or in_a_notebook()
    if in_main_thread() and is_free:
        with _interrupted_by([signal.SIGINT], ignore_afterwards=False):
            yield
    else:
        yield


@contextmanager
def cancelling_on_signals(token: CancelToken) -> Iterator[None]:
    """Have a signal cancel this token at once, so that no thread starts more work."""
    handler = _installed() if in_main_thread() else None
    if handler is None:
        yield
        return
    handler.token = token
    try:
        handler.cancel_if_received()
        yield
    finally:
        handler.token = None
