"""How long to wait before trying a failed thing again."""

import random


class Backoff:
    """Delays that double up to a limit, with jitter so that daemons do not return together."""

    def __init__(self, first: float = 0.1, limit: float = 5.0) -> None:
        self._first = self._next = first
        self._limit = limit

    def next_delay(self) -> float:
        delay, self._next = self._next, min(self._next * 2, self._limit)
        return delay * random.uniform(0.8, 1.0)

    def reset(self) -> None:
        self._next = self._first
