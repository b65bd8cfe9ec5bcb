"""What tests need from the machine: a cache for servers, free ports, recorded data, and patience."""

import contextlib
import fcntl
import os
import random
import socket
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
CACHE = Path(os.environ.get("TEST_SERVER_CACHE", ROOT / ".cache"))
RECORDED = ROOT / "tests" / "data"

_reservations = []


def unavailable(what, how):
    """Skip for want of a server or tool. In CI that is a failure."""
    message = f"{what} is not available: {how}"
    if os.environ.get("CI"):
        pytest.fail(message, pytrace=False)
    pytest.skip(message)


def public_data(name):
    """A directory that someone else's server wrote. These have no licence, so they live outside the tree."""
    path = Path(os.environ.get("TEST_PUBLIC_DATA", ROOT.parent / "shared" / "data" / "public")) / name
    if not path.is_dir():
        pytest.skip(f"third-party sample {name} is absent; TEST_PUBLIC_DATA names its parent folder")
    return path


@contextlib.contextmanager
def cache_entry(name):
    """A folder in the cache, locked against other test runs while it is being filled."""
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield CACHE / name


def free_port():
    """A loopback port that stays ours until this process ends, even while its server is down.

    It lies below the range of outgoing connections, and a bound UDP socket marks it for other test runs.
    """
    while True:
        port = random.SystemRandom().randrange(12000, 32000)
        marker = socket.socket(type=socket.SOCK_DGRAM)
        try:
            marker.bind(("127.0.0.1", port))
            with socket.socket() as probe:
                probe.bind(("127.0.0.1", port))
        except OSError:
            marker.close()
            continue
        _reservations.append(marker)
        return port


def wait_until(condition, what, timeout=120, interval=0.1):
    """The first true value of `condition()`. The timeout only ends a hang: it measures nothing."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"gave up waiting for {what}")
        time.sleep(interval)
    return value
