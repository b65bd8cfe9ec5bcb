"""How long to wait for a store."""

# The slowest transfer that still counts as working. It gives a 64 MiB segment four minutes.
_SLOWEST_BYTES_PER_SECOND = 256 * 1024


def allowance(timeout: float, size: int) -> float:
    """Seconds for one attempt that moves `size` bytes."""
    return timeout + size / _SLOWEST_BYTES_PER_SECOND
