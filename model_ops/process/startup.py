"""Shortens the start and the end of a command that imports large libraries."""

import atexit
import gc

_OBJECTS_BETWEEN_COLLECTIONS = 50_000  # Python's default is 700


def collect_garbage_less_often() -> None:
    """Save about a quarter of the time that importing LiteLLM and exiting take.

    This affects the whole process, so only a program's entry point may call it.
    """
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)
