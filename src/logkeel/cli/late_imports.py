"""Keeping the garbage collector away from the libraries that load once the settings are known."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def late_imports() -> Iterator[None]:
    """What `main` does for the first imports. A process that did not come through it is left alone."""
    if not (gc.isenabled() and gc.get_freeze_count()):
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
