"""Readiness and watchdog messages for `Type=notify` units. Outside systemd they go nowhere."""

import asyncio
import os
import socket
from collections.abc import Callable
from contextlib import suppress


def notify(message: str) -> None:
    address = os.environ.get("NOTIFY_SOCKET", "")
    if address.startswith(("/", "@")):
        with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
            channel.setblocking(False)
            channel.sendto(message.encode(), "\0" + address[1:] if address[0] == "@" else address)


async def feed_watchdog(healthy: Callable[[], bool]) -> None:
    """Like `/healthz`, this says that the process works: a restart would not cure a failing store."""
    period = os.environ.get("WATCHDOG_USEC", "")
    if (
        not period.isdigit()
        or not int(period)
        or os.environ.get("WATCHDOG_PID", "") not in ("", str(os.getpid()))
    ):
        return
    while True:
        if healthy():
            notify("WATCHDOG=1")
        await asyncio.sleep(int(period) / 3e6)
