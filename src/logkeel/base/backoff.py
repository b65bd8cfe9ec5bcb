"""How long to wait before trying a thing again. The caller sleeps, so no clock is read here."""

import random
from dataclasses import dataclass, field


@dataclass(slots=True, kw_only=True)
class Backoff:
    """Delays in seconds that grow from `first` up to `limit`."""

    first: float = 0.1
    limit: float
    growth: float = 2.0
    jitter: float = 0.2
    """Up to this share is taken off each delay, so that daemons do not return together."""
    chance: random.Random = field(default_factory=random.SystemRandom)
    _failures: int = field(default=0, init=False)

    def delay(self, failures: int) -> float:
        """After so many failures in a row, for a caller that counts them itself."""
        longest = min(self.limit, self.first * self.growth ** min(failures - 1, 32))
        return longest * self.chance.uniform(1 - self.jitter, 1)

    def next_delay(self) -> float:
        self._failures += 1
        return self.delay(self._failures)

    def reset(self) -> None:
        self._failures = 0
