"""How long to wait for a store."""

# The slowest transfer that still counts as working. It gives a 64 MiB segment four minutes.
_SLOWEST_BYTES_PER_SECOND = 256 * 1024
_FIRST_PAUSE = 0.1
_LONGEST_PAUSE = 5.0


def allowance(timeout: float, size: int) -> float:
    """Seconds for one attempt that moves `size` bytes."""
    return timeout + size / _SLOWEST_BYTES_PER_SECOND


def pause(failures: int, jitter: float) -> float:
    """Seconds before the next attempt, for a `jitter` between 0 and 1."""
    return min(_LONGEST_PAUSE, _FIRST_PAUSE * 3.0 ** min(failures - 1, 8)) * (0.5 + jitter / 2)
