"""Waiting for a directory's files to change: by inotify where it works, and always by polling too."""

import asyncio
import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from logkeel.base.tasks import wait_for

if TYPE_CHECKING:
    from asyncinotify import Inotify

_POLL = 0.05
_POLL_WITH_INOTIFY = 0.5
"""inotify misses writers on other hosts, as with NFS."""


class FileWatch:
    def __init__(self, folder: Path) -> None:
        self._changed = asyncio.Event()
        self._inotify = _watch(folder)

    async def wait(self, longest: float) -> None:
        """Return when something may have changed since the previous call returned."""
        if self._inotify is None:
            await asyncio.sleep(min(longest, _POLL))
            return
        # The kernel queues events meanwhile, so a busy log costs nothing while nobody waits.
        loop = asyncio.get_running_loop()
        loop.add_reader(self._inotify.fd, self._changed.set)
        try:
            await wait_for(self._changed, min(longest, _POLL_WITH_INOTIFY))
        finally:
            loop.remove_reader(self._inotify.fd)
        self._changed.clear()
        with suppress(BlockingIOError):
            while os.read(self._inotify.fd, 65536):
                pass

    def close(self) -> None:
        if self._inotify is not None:
            self._inotify.close()
            self._inotify = None


def _watch(folder: Path) -> "Inotify | None":
    if sys.platform != "linux":
        return None
    from asyncinotify import Inotify, Mask

    try:
        inotify = Inotify()
    except OSError:  # its limits are shared by every container of a node
        return None
    try:
        os.set_blocking(inotify.fd, False)
        inotify.add_watch(folder, Mask.MODIFY | Mask.CREATE | Mask.MOVE | Mask.DELETE)
    except OSError:
        inotify.close()
        return None
    return inotify
