"""Tuning glibc's allocator for buffers of many MiB.

Left alone, it maps fresh pages for each of them in a catch-up, and yet keeps what a merge has freed in each
thread's own arena for good. So there is one heap, which is reused while busy and trimmed on a timer.
"""

import asyncio
import ctypes
import gc

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
_TRIM_INTERVAL = 20.0
_NEW_OBJECTS = 20_000


def use_one_heap() -> None:
    """Call it before any thread starts."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_ARENA_MAX, 1)
        mallopt(_M_MMAP_THRESHOLD, 32 * 2**20)
        mallopt(_M_TRIM_THRESHOLD, 128 * 2**20)


def collect_seldom() -> None:
    """Each busy topic makes objects that live for a second. By default, they set off full collections."""
    gc.set_threshold(_NEW_OBJECTS)


async def keep_trimming() -> None:
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        while True:
            await asyncio.sleep(_TRIM_INTERVAL)
            trim(0)
