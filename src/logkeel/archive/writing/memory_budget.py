"""What all logs of a process share, so that its memory is bounded however many there are."""

import asyncio

from logkeel.archive.rules.flush_policy import MIB
from logkeel.archive.writing.backlog import Backlog

_READ_BYTES = 4 * MIB
_TRICKLE_BYTES = 32 * 1024


class MemoryBudget:
    def __init__(self, buffer_bytes: int = 64 * MIB) -> None:
        self._buffer_bytes = buffer_bytes
        self._weights: dict[Backlog, int] = {}
        self._used = 0
        self.heavy_work = asyncio.Lock()
        """Held for a merge, a repair or a replay: each holds several segments in memory."""

    def update(self, backlog: Backlog) -> None:
        self._used += backlog.weight - self._weights.get(backlog, 0)
        self._weights[backlog] = backlog.weight

    def release(self, backlog: Backlog) -> None:
        self._used -= self._weights.pop(backlog, 0)

    def room(self, backlog: Backlog, segment_bytes: int, depth: int) -> int:
        """How much a log may read now: `depth` segments that are on their way, and one to fill.

        A log with nothing waiting may always read a little, so logs that are stuck cannot stop it.
        """
        free = min(self._buffer_bytes - self._used, (depth + 1) * segment_bytes - backlog.weight)
        room = min(free, _READ_BYTES, segment_bytes)
        if backlog.size >= segment_bytes and room < min(_READ_BYTES, segment_bytes):
            return 0  # an upload will make room for a full read, and scraps cost a request each
        least = min(_TRICKLE_BYTES, segment_bytes)
        return room if room >= least else 0 if backlog.captures else least
