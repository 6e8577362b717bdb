"""Watches a running episode's use of the resources that cannot be limited without root."""

import contextlib
import errno
import os
from pathlib import Path

import psutil

_MOST_DISK = 256 << 20
_MOST_FILES = 10_000
_MOST_THREADS = 256
_MOST_PROCESSES = 64


def _unnamed_bytes(pid: int) -> int:
    """Return the size of the files that the process has deleted but still holds open."""
    total = 0
    with contextlib.suppress(OSError):
        for descriptor in Path(f"/proc/{pid}/fd").iterdir():
            with contextlib.suppress(OSError):
                stat = descriptor.stat()
                total += 0 if stat.st_nlink else stat.st_blocks * 512
    return total


def _disk_excess(pids: list[int], scratch: Path) -> str | None:
    files, size, folders = 0, sum(map(_unnamed_bytes, pids)), [str(scratch)]
    while folders and size <= _MOST_DISK:
        try:
            with os.scandir(folders.pop()) as entries:
                for entry in entries:
                    files += 1
                    if files > _MOST_FILES:
                        return f"making over {_MOST_FILES:,} files"
                    with contextlib.suppress(FileNotFoundError):
                        size += entry.stat(follow_symlinks=False).st_blocks * 512
                    if entry.is_dir(follow_symlinks=False):
                        folders.append(entry.path)
        except OSError as error:
            if error.errno in (errno.EACCES, errno.ENAMETOOLONG):
                return "making folders that cannot be looked into"
    return f"writing over {_MOST_DISK >> 20} MB" if size > _MOST_DISK else None


def _own_memory(child: psutil.Process) -> int:
    """Return a child's memory. On Linux, pages that it shares after a fork count only in part."""
    try:
        memory = child.memory_full_info()
    except psutil.AccessDenied:  # macOS gives those details only to root.
        return child.memory_info().rss
    return getattr(memory, "pss", memory.uss)


class Usage:
    """Counts an episode's process together with any that it has started."""

    def __init__(self, pid: int, scratch: Path, memory_mb: int, has_children: bool) -> None:
        self.pid, self._scratch, self._memory_mb = pid, scratch, memory_mb
        self._has_children = has_children
        self._process: psutil.Process | None = None
        self._cpu_s, self._inherited = 0.0, 0

    def excess(self) -> str | None:
        """Return which limit the episode is exceeding, in words, or None."""
        try:
            if self._process is None:
                self._process = psutil.Process(self.pid)
                self._inherited = psutil.Process(self._process.ppid()).memory_info().rss
            children = self._process.children(recursive=True) if self._has_children else []
            cpu_s = sum(self._process.cpu_times()[:4])  # with the children that have ended
            if cpu_s == self._cpu_s and not children:
                return None  # it has only been waiting
            self._cpu_s = cpu_s
            # Shared mappings escape RLIMIT_DATA, and each child has that limit to itself.
            memory = self._process.memory_info().rss - self._inherited
            threads = self._process.num_threads()
        except psutil.Error:
            return None
        if len(children) > _MOST_PROCESSES:
            return f"running over {_MOST_PROCESSES} processes"
        for child in children:
            with contextlib.suppress(psutil.Error):
                memory, threads = memory + _own_memory(child), threads + child.num_threads()
        if memory > self._memory_mb << 20:
            return f"using over {self._memory_mb:,} MB of memory"
        if threads > _MOST_THREADS:
            return f"starting over {_MOST_THREADS} threads"
        return _disk_excess([self.pid, *(child.pid for child in children)], self._scratch)
