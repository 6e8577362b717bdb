"""Confines the calling process, irreversibly, with Landlock, seccomp and resource limits.

Afterwards it can read Python's and the system's libraries, read and write its scratch folder,
start threads, and use the descriptors that it holds. It cannot open a socket, start a program,
or signal or inspect another process.

It can still tell whether a path exists and how large it is, read anything that was installed
into site-packages, and use the CPU until its time is up. `usage.py` watches its disk and threads.
"""

import contextlib
import errno
import os
import resource
import site
import sys
import sysconfig
from pathlib import Path
from typing import Any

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
    sched_yield sched_getaffinity getcpu membarrier exit exit_group
"""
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


def limit_resources(memory_mb: int) -> None:
    limits = {resource.RLIMIT_CORE: 0, resource.RLIMIT_FSIZE: _LARGEST_FILE}
    limits[resource.RLIMIT_NOFILE] = _MOST_OPEN_FILES
    if sys.platform == "linux":
        limits[resource.RLIMIT_DATA] = memory_mb << 20
    for which, most in limits.items():
        with contextlib.suppress(ValueError):  # a lower hard limit is already in force
            resource.setrlimit(which, (most, most))


def _file_rules(scratch: str, readable: list[str]) -> Any:
    from landlock import FSAccess, Ruleset

    files = Ruleset()
    for path in (*readable, "/dev/urandom"):
        listing = FSAccess.READ_DIR if Path(path).is_dir() else FSAccess(0)
        files.allow(path, rules=FSAccess.READ_FILE | listing)
    files.allow(os.devnull, rules=FSAccess.READ_FILE | FSAccess.WRITE_FILE)
    files.allow(scratch)
    return files


def isolate(scratch: str, readable: list[str]) -> None:
    _file_rules(scratch, readable).apply()
    _system_call_filter().load()


def isolate_template(scratch: str, readable: list[str]) -> None:
    """Confine the template process to an episode's files, but let it start and end episodes."""
    import pyseccomp as seccomp
    from landlock import FSAccess

    files = _file_rules(scratch, readable)
    files.allow(Path(scratch).parent, rules=FSAccess.REMOVE_DIR)  # to clear up after itself
    files.apply()
    calls = seccomp.SyscallFilter(seccomp.ALLOW)
    calls.add_rule(seccomp.ERRNO(errno.EPERM), "socket")
    calls.load()


def _system_call_filter() -> Any:
    import pyseccomp as seccomp

    calls = seccomp.SyscallFilter(seccomp.ERRNO(errno.EPERM))
    for name in _ALLOWED.split():
        if seccomp.resolve_syscall(seccomp.Arch.NATIVE, name) >= 0:
            calls.add_rule(seccomp.ALLOW, name)
    # clone3's flags are behind a pointer, out of a filter's sight. ENOSYS makes libc use clone.
    calls.add_rule(seccomp.ERRNO(errno.ENOSYS), "clone3")
    thread = seccomp.Arg(0, seccomp.MASKED_EQ, _CLONE_THREAD, _CLONE_THREAD)
    calls.add_rule(seccomp.ALLOW, "clone", thread)
    for name in ("kill", "tgkill"):
        calls.add_rule(seccomp.ALLOW, name, seccomp.Arg(0, seccomp.EQ, os.getpid()))
    only_reading = seccomp.Arg(0, seccomp.EQ, 0), seccomp.Arg(2, seccomp.EQ, 0)
    calls.add_rule(seccomp.ALLOW, "prlimit64", *only_reading)
    for request in _ALLOWED_IOCTLS:
        calls.add_rule(seccomp.ALLOW, "ioctl", seccomp.Arg(1, seccomp.EQ, request))
    # F_SETOWN is left out, since it would let a descriptor send signals to another process.
    for command in (*range(_F_SETOWN), 1030):  # 1030 is F_DUPFD_CLOEXEC
        calls.add_rule(seccomp.ALLOW, "fcntl", seccomp.Arg(1, seccomp.EQ, command))
    return calls
