"""The archive's contact with clocks, chance and threads, gathered so that a simulation can replace it.

Intervals run on the event loop's monotonic clock. The wall clock only labels things.
"""

import asyncio
import random
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeVar

Result = TypeVar("Result")


@dataclass(frozen=True, slots=True, kw_only=True)
class Runtime:
    wall: Callable[[], float] = time.time
    chance: random.Random = field(default_factory=random.SystemRandom)
    thread_above: float = 64 * 1024
    """Work on fewer bytes than this is quicker than the hand-over to a thread."""

    def wall_ms(self) -> int:
        return int(self.wall() * 1000)

    async def compute(self, size: int, work: Callable[[], Result]) -> Result:
        return await asyncio.to_thread(work) if size > self.thread_above else work()
