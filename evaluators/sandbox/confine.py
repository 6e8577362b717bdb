"""Confines the calling process, irreversibly, with Landlock, seccomp and resource limits.

Afterwards it can read Python's and the system's libraries, read and write its scratch folder,
start threads, and use the descriptors that it holds. It cannot open a socket, start a program,
or signal or inspect another process. If it is allowed to start programs, they inherit all of this.

It can still tell whether a path exists and how large it is, read anything that was installed
into site-packages, and use the CPU until its time is up. `usage.py` watches its disk and threads.
"""

import contextlib
import ctypes
import errno
import os
import resource
import site
import socket
import sys
import sysconfig
from pathlib import Path
from typing import Any

from evaluators.sandbox.connections import forbid_sockets

_SYSTEM_FOLDERS = ["/lib", "/lib64", "/usr/lib", "/usr/lib64", "/usr/share/zoneinfo"]
_LARGEST_FILE = 64 << 20
_MOST_OPEN_FILES = 256
_CLONE_THREAD = 0x10000
_F_SETOWN = 8
_ALLOWED = """
    read write readv writev pread64 pwrite64 open openat close close_range lseek dup dup2 dup3
    stat fstat lstat newfstatat statx statfs fstatfs access faccessat faccessat2 getdents getdents64
    readlink readlinkat getcwd chdir fchdir mkdir mkdirat rmdir unlink unlinkat rename renameat
    renameat2 ftruncate fsync fdatasync flock umask sendfile pipe pipe2 socketpair sendto recvfrom
    sendmsg recvmsg shutdown getsockname getpeername getsockopt setsockopt poll ppoll select
    pselect6 epoll_create epoll_create1 epoll_ctl epoll_wait epoll_pwait epoll_pwait2 eventfd2
    mmap munmap mremap mprotect madvise mbind brk futex set_robust_list rseq set_tid_address
    rt_sigaction rt_sigprocmask rt_sigreturn rt_sigtimedwait sigaltstack restart_syscall alarm
    setitimer getitimer nanosleep clock_nanosleep clock_gettime clock_getres gettimeofday time times
    getpid gettid getppid getuid geteuid getgid getegid getrusage getrlimit getrandom uname sysinfo
    sched_yield sched_getaffinity getcpu membarrier exit exit_group symlink symlinkat
"""
_ALLOWED_WITH_PROCESSES = """
    fork vfork execve execveat wait4 waitid pidfd_open arch_prctl setsid setpgid getpgid getpgrp
    getsid getgroups getresuid getresgid getpriority pause rt_sigsuspend rt_sigpending link linkat
    creat truncate fadvise64 copy_file_range timer_create timer_settime timer_delete
"""
# Landlock does not cover these, so they could change any file. They report success and do nothing,
# since copying a file fails otherwise, and so does pytest's cache.
_IGNORED = "chmod fchmod fchmodat fchmodat2"
_EXTENDED_ATTRIBUTES = "listxattr llistxattr flistxattr"  # A copy does without, if unsupported.
_PROGRAM_FOLDERS = ["/bin", "/usr/bin", "/usr/libexec", "/usr/share", "/usr/include"]
_PROGRAM_FOLDERS += ["/usr/local/bin", "/usr/local/lib", "/etc/ld.so.cache"]
_CLONE_ELSEWHERE = 0x7E028000  # the flags for new namespaces, and CLONE_PARENT
_SIGNAL_SCOPE, _SIGNAL_SCOPE_ABI = 2, 6  # That version came with Linux 6.12.
_ALLOWED_IOCTLS = (0x5401, 0x5413, 0x541B, 0x5421, 0x5450, 0x5451)  # isatty, blocking, inheriting


def missing_isolation() -> str | None:
    """Return why this system cannot confine a process, or None if it can."""
    if sys.platform != "linux":
        return "it needs Linux"
    try:
        import landlock
        import pyseccomp  # noqa: F401

        landlock.landlock_abi_version()
    except Exception as error:  # each binding has its own way to say that it cannot work
        return f"it needs Landlock (Linux 5.13 or later) and libseccomp: {error}"
    return None


def readable_folders() -> list[str]:
    folders = [
        *(sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib", "platlib")),
        *site.getsitepackages(),
        site.getusersitepackages(),
        f"{sys.base_prefix}/lib",
        *_SYSTEM_FOLDERS,
    ]
    return [folder for folder in folders if Path(folder).is_dir()]


def program_paths(hidden: list[Path]) -> list[str]:
    """Return the system's programs and Python's, except for a folder that holds a hidden path."""
    python = Path(sys.executable)
    paths = [python.parent, python.resolve(), Path(sys.prefix, "pyvenv.cfg")]
    return [
        str(path)
        for path in (*paths, *map(Path, _PROGRAM_FOLDERS))
        if path.exists() and not any(one.is_relative_to(path.resolve()) for one in hidden)
    ]


def limit_resources(memory_mb: int) -> None:
    limits = {resource.RLIMIT_CORE: 0, resource.RLIMIT_FSIZE: _LARGEST_FILE}
    limits[resource.RLIMIT_NOFILE] = _MOST_OPEN_FILES
    if sys.platform == "linux":
        limits[resource.RLIMIT_DATA] = memory_mb << 20
    for which, most in limits.items():
        with contextlib.suppress(ValueError):  # a lower hard limit is already in force
            resource.setrlimit(which, (most, most))


def _file_rules(scratch: str, readable: list[str], processes: bool) -> Any:
    from landlock import FSAccess, Ruleset

    files = Ruleset()
    reading = FSAccess.READ_FILE | (FSAccess.EXECUTE if processes else FSAccess(0))
    for path in (*readable, "/dev/urandom"):
        listing = FSAccess.READ_DIR if Path(path).is_dir() else FSAccess(0)
        files.allow(path, rules=reading | listing)
    files.allow(os.devnull, rules=FSAccess.READ_FILE | FSAccess.WRITE_FILE)
    files.allow(scratch)
    return files


def _scope_signals() -> None:
    """Let this process signal only itself and its descendants."""
    from landlock import plumbing

    # The binding's Ruleset has only the first of these fields: files, network and scope.
    attributes = (ctypes.c_uint64 * 3)(0, 0, _SIGNAL_SCOPE)
    pointer = ctypes.cast(attributes, ctypes.POINTER(plumbing.RulesetAttr))
    ruleset = plumbing.get_create_ruleset()(pointer, ctypes.sizeof(attributes), 0)
    plumbing.get_restrict_self()(ruleset, 0)
    os.close(ruleset)


class Confinement:
    """Confines an episode. The template prepares it, so that each episode has little left to do."""

    def __init__(self, readable: list[str], processes: bool) -> None:
        from landlock import landlock_abi_version

        self.readable = sorted({*readable, *map(os.path.realpath, readable)})
        self._ruled, self._processes = readable, processes
        self._may_signal_children = processes and landlock_abi_version() >= _SIGNAL_SCOPE_ABI
        self._calls = _system_call_filter(processes)

    def apply(self, scratch: str) -> None:
        """Confine this process, whose template must have called `isolate_template`."""
        import pyseccomp as seccomp

        _file_rules(scratch, self._ruled, self._processes).apply()
        whom = [seccomp.Arg(0, seccomp.EQ, os.getpid())]
        if self._may_signal_children:
            _scope_signals()
            whom = []
        for name in ("kill", "tgkill"):
            self._calls.add_rule(seccomp.ALLOW, name, *whom)
        self._calls.load()


def isolate_template(
    scratch: str, readable: list[str], processes: bool, engine: socket.socket
) -> None:
    """Confine the template process to an episode's files, but let it start and end episodes."""
    from landlock import FSAccess

    files = _file_rules(scratch, readable, processes)
    files.allow(Path(scratch).parent, rules=FSAccess.REMOVE_DIR)  # to clear up after itself
    if processes:
        files.allow("/proc", rules=FSAccess.READ_DIR)  # to find what an episode leaves running
    files.apply()
    forbid_sockets(engine)


def _system_call_filter(processes: bool) -> Any:
    import pyseccomp as seccomp

    calls = seccomp.SyscallFilter(seccomp.ERRNO(errno.EPERM))
    rules = [(seccomp.ALLOW, _ALLOWED), (seccomp.ERRNO(0), _IGNORED)]
    rules.append((seccomp.ERRNO(errno.ENOTSUP), _EXTENDED_ATTRIBUTES))
    if processes:
        rules.append((seccomp.ALLOW, _ALLOWED_WITH_PROCESSES))
    for action, names in rules:
        for name in names.split():
            if seccomp.resolve_syscall(seccomp.Arch.NATIVE, name) >= 0:
                calls.add_rule(action, name)
    # Setting given times, or an open file's, is ignored in the same way. Setting a path's to the
    # present has to fail, or `Path.touch` would take the file to exist.
    for condition in (seccomp.Arg(2, seccomp.NE, 0), seccomp.Arg(1, seccomp.EQ, 0)):
        calls.add_rule(seccomp.ERRNO(0), "utimensat", condition)
    # clone3's flags are behind a pointer, out of a filter's sight. ENOSYS makes libc use clone.
    calls.add_rule(seccomp.ERRNO(errno.ENOSYS), "clone3")
    flags = (_CLONE_ELSEWHERE, 0) if processes else (_CLONE_THREAD, _CLONE_THREAD)
    calls.add_rule(seccomp.ALLOW, "clone", seccomp.Arg(0, seccomp.MASKED_EQ, *flags))
    # The template's filter refuses this, and tells the engine. A refusal here would come first.
    calls.add_rule(seccomp.ALLOW, "socket", seccomp.Arg(0, seccomp.EQ, socket.AF_INET))
    only_reading = seccomp.Arg(0, seccomp.EQ, 0), seccomp.Arg(2, seccomp.EQ, 0)
    calls.add_rule(seccomp.ALLOW, "prlimit64", *only_reading)
    for request in _ALLOWED_IOCTLS:
        calls.add_rule(seccomp.ALLOW, "ioctl", seccomp.Arg(1, seccomp.EQ, request))
    # F_SETOWN is left out, since it would let a descriptor send signals to another process.
    for command in (*range(_F_SETOWN), 1030):  # 1030 is F_DUPFD_CLOEXEC
        calls.add_rule(seccomp.ALLOW, "fcntl", seccomp.Arg(1, seccomp.EQ, command))
    return calls
