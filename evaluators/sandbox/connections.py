"""Has the kernel tell the engine when an episode opens a network socket, which is then refused.

A harness's Python code never gets that far, since its sockets are replaced. Native code, such as a
database's driver, and child processes do.
"""

import contextlib
import errno
import fcntl
import os
import select
import socket
import struct
from collections.abc import Callable
from typing import Any

_RECEIVE, _RESPOND = 0xC0502100, 0xC0182101  # the ioctls of seccomp's user notification
_NOTIFICATION, _RESPONSE = struct.Struct("=QIIiIQ6Q"), struct.Struct("=QqiI")


def _filter(action: int) -> Any:
    import pyseccomp as seccomp

    calls = seccomp.SyscallFilter(seccomp.ALLOW)
    # Libraries probe for other kinds, including IPv6, so those are refused without a word.
    calls.add_rule(seccomp.ERRNO(errno.EPERM), "socket", seccomp.Arg(0, seccomp.NE, socket.AF_INET))
    calls.add_rule(action, "socket", seccomp.Arg(0, seccomp.EQ, socket.AF_INET))
    calls.load()
    return calls


def forbid_sockets(engine: socket.socket) -> None:
    """Keep this process and its descendants from opening sockets, and let the engine see tries."""
    import pyseccomp as seccomp

    seccomp.get_api()  # Only after this does libseccomp know that the kernel can notify.
    try:
        calls = _filter(seccomp.NOTIFY)
    except OSError:  # A process can have only one listener, and some containers have taken it.
        _filter(seccomp.ERRNO(errno.EPERM))
        return
    # Without a listener, the kernel itself fails the call.
    if (listener := seccomp._libseccomp.seccomp_notify_fd(calls._filter)) >= 0:
        socket.send_fds(engine, [b"."], [listener])
        os.close(listener)


def refuse_sockets(template: socket.socket, tried_by: Callable[[int], None]) -> None:
    """Refuse each try, and report its thread's id, until the template and its episodes are gone."""
    with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
        for listener in socket.recv_fds(template, 1, 1)[1]:
            stack.callback(os.close, listener)
            os.set_inheritable(listener, False)
            pending = select.poll()
            pending.register(listener, select.POLLIN)
            while pending.poll()[0][1] == select.POLLIN:
                with contextlib.suppress(FileNotFoundError, InterruptedError):  # It was killed.
                    _refuse_one(listener, tried_by)


def _refuse_one(listener: int, tried_by: Callable[[int], None]) -> None:
    notification = bytearray(_NOTIFICATION.size)
    fcntl.ioctl(listener, _RECEIVE, notification)
    number, thread, _, _, _, _, _, kind, *_ = _NOTIFICATION.unpack(notification)
    if kind != socket.SOCK_DGRAM:  # libuuid opens such a one to read the machine's address.
        tried_by(thread)
    fcntl.ioctl(listener, _RESPOND, _RESPONSE.pack(number, 0, -errno.EPERM, 0))
