"""Giving memory back. glibc keeps what a merge has freed, in each thread's own arena, for good."""

import asyncio
import ctypes

_M_ARENA_MAX = -8
_TRIM_INTERVAL = 20.0


def use_one_arena() -> None:
    """Call it before any thread starts. Only the main arena can be trimmed to its end."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_ARENA_MAX, 1)


async def keep_trimming() -> None:
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        while True:
            await asyncio.sleep(_TRIM_INTERVAL)
            trim(0)
