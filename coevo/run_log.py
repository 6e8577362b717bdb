"""Sends the log records of coevo's packages to the run's coevo.log, and to stderr for --verbose.

Loggers belong to the whole process, which may hold several runs and the calling program's own
logging. So a context variable says which run a record is from, and the caller's handlers go on
receiving just the records that they would have received anyway.
"""

import logging
import os
import stat
import sys
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from copy import copy
from pathlib import Path

from archive.errors import InputError, Stopped
from archive.layers import OUR_PACKAGES
from archive.secrets import without_keys
from coevo.run_lock import RUN_LOG
from coevo.text import printable
from model_ops.process.streams import TolerantStream

logger = logging.getLogger(__name__)

# A file that does not start with this line is the user's. Later releases must still recognise it.
_FIRST_LINE = b"# This log is written by coevo.\n"
_FORMAT = logging.Formatter(
    "%(asctime)s %(levelname)-7s %(name)s: %(message)s", "%Y-%m-%d %H:%M:%S"
)
_MOST_BUFFERED = 1000  # records from before the file is open


def _redacted(record: logging.LogRecord) -> logging.LogRecord:
    """Return a copy whose message, traceback included, has no keys or control characters."""
    text = without_keys(printable(logging.Formatter().format(copy(record))))
    text = text.replace("\n", "\n    ")  # so that quoted text cannot pass for another record
    message = text.encode(errors="backslashreplace").decode()
    cleared = dict.fromkeys(("args", "exc_info", "exc_text", "stack_info"))
    return logging.makeLogRecord(vars(record) | cleared | {"msg": message})


class _StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # The live progress line replaces sys.stderr with a stream that prints above that line, so
        # the stream is looked up for each record.
        stream = TolerantStream(sys.stderr)
        stream.write(self.format(record) + "\n")
        stream.flush()


def _open_own_log(path: Path) -> int | None:
    """Open the log for appending, and return None if the name is taken by a file of the user's."""
    flags = os.O_RDWR | os.O_APPEND | os.O_NOFOLLOW | os.O_NONBLOCK
    try:
        descriptor = os.open(path, flags | os.O_CREAT | os.O_EXCL, 0o666)
    except FileExistsError:
        descriptor = os.open(path, flags)
        is_regular = stat.S_ISREG(os.fstat(descriptor).st_mode)
        if is_regular and os.pread(descriptor, len(_FIRST_LINE), 0) == _FIRST_LINE:
            return descriptor
        os.close(descriptor)
        return None
    try:
        os.write(descriptor, _FIRST_LINE)
    except OSError:
        os.close(descriptor)
        path.unlink()  # Without its first line, it would be taken for the user's.
        raise
    return descriptor


class _FileHandler(logging.Handler):
    """Appends one run's records to its file. It buffers them until the run holds its folder."""

    def __init__(self) -> None:
        super().__init__(logging.INFO)
        self._descriptor: int | None = None
        self._buffered: deque[logging.LogRecord] = deque(maxlen=_MOST_BUFFERED)
        self._file_lock = threading.RLock()

    def open(self, path: Path) -> bool:
        """Start writing to the file, and return False if it is the user's."""
        with self._file_lock:
            if self._descriptor is None:
                self._descriptor = _open_own_log(path)
            if self._descriptor is None:
                return False
            while self._buffered:
                self.emit(self._buffered.popleft())
            return True

    def emit(self, record: logging.LogRecord) -> None:
        with self._file_lock:
            if self._descriptor is None:
                self._buffered.append(record)
                return
            with suppress(OSError):  # The watchdog reports a full disk, and stops the run.
                os.write(self._descriptor, f"{self.format(record)}\n".encode())

    def close(self) -> None:
        with self._file_lock:
            if self._descriptor is not None:
                os.close(self._descriptor)
                self._descriptor = None
        super().close()


_current_file: ContextVar[_FileHandler | None] = ContextVar("run_log", default=None)


class _Router(logging.Handler):
    """Takes over the packages' loggers for as long as any run, or --verbose, wants their records.

    Their levels have to be lowered for that. Propagation is switched off meanwhile, or the extra
    records would be printed by a caller who has asked the root logger only for warnings.
    """

    def __init__(self) -> None:
        super().__init__()
        self._handlers: tuple[logging.Handler, ...] = ()
        self._as_configured: dict[str, tuple[int, bool]] = {}  # each level and `propagate`
        self._change_lock = threading.Lock()

    @contextmanager
    def sending_to(self, handler: logging.Handler) -> Iterator[None]:
        handler.setFormatter(_FORMAT)
        try:
            with self._change_lock:
                self._set_handlers((*self._handlers, handler))
            yield
        finally:
            with self._change_lock:
                self._set_handlers(tuple(other for other in self._handlers if other is not handler))
            handler.close()

    def _set_handlers(self, handlers: tuple[logging.Handler, ...]) -> None:
        for name in OUR_PACKAGES:
            package = logging.getLogger(name)
            if self not in package.handlers:
                self._as_configured[name] = package.level, package.propagate
            level, propagate = self._as_configured[name]
            if handlers:
                package.addHandler(self)
                package.propagate = False
                wanted = [level or logging.root.level, *(handler.level for handler in handlers)]
                package.setLevel(min(wanted))
            else:
                package.setLevel(level)
                package.propagate = propagate
                package.removeHandler(self)
        self._handlers = handlers

    def handle(self, record: logging.LogRecord) -> bool:
        try:
            redacted = _redacted(record)
        except Exception:  # A faulty log call must not end the run.
            self.handleError(record)
            return True
        for handler in [*self._own_handlers(), *self._callers_handlers(record)]:
            if record.levelno >= handler.level:
                handler.handle(redacted)
        return True

    def _own_handlers(self) -> list[logging.Handler]:
        handlers = self._handlers
        files = [handler for handler in handlers if isinstance(handler, _FileHandler)]
        own_file = _current_file.get()
        # A plain thread inherits no context, so its run is known only if there is just one.
        if own_file is None and len(files) == 1:
            own_file = files[0]
        return [handler for handler in handlers if handler is own_file or handler not in files]

    def _callers_handlers(self, record: logging.LogRecord) -> list[logging.Handler]:
        """Return the root logger's handlers, if the caller's own levels let the record through."""
        source = logging.getLogger(record.name)
        while not source.level and source.parent and source.name not in OUR_PACKAGES:
            source = source.parent
        level, propagate = self._as_configured[record.name.partition(".")[0]]
        if source.name not in OUR_PACKAGES:
            level = source.level
        if propagate and record.levelno >= (level or logging.root.level):
            return logging.root.handlers
        return []


_router = _Router()


@contextmanager
def printing_log() -> Iterator[None]:
    """Print every record to stderr, including DEBUG."""
    with _router.sending_to(_StderrHandler(logging.DEBUG)):
        yield


@contextmanager
def logging_a_run() -> Iterator[None]:
    """Collect the block's records for the file that `open_log_file` opens, and log how it ends."""
    file = _FileHandler()
    token = _current_file.set(file)
    with _router.sending_to(file):
        try:
            yield
        except KeyboardInterrupt:
            logger.warning("The run was interrupted. The same command resumes it.")
            raise
        except Stopped as error:
            logger.warning("The run stopped, and can be resumed: %s", error)
            raise
        except InputError as error:
            logger.error("The run ended because of its input: %s", error)
            raise
        except Exception:
            logger.exception("The run ended with an unexpected error.")
            raise
        else:
            logger.info("The run finished.")
        finally:
            _current_file.reset(token)


def open_log_file(run: Path) -> str | None:
    """Start writing the current run's log, and return a note for the user if that is impossible.

    Call it while holding the run lock, so that a command that is refused writes nothing.
    """
    file, path = _current_file.get(), run / RUN_LOG
    try:
        if file is None or file.open(path):  # `coevo check` keeps no folder, and so no log.
            return None
        problem = "was not written by coevo, and is left as it is"
    except OSError as error:
        problem = f"cannot be written ({error.strerror})"
    return f"{path} {problem}, so this run keeps no log. Move the file, or use --verbose."
