"""When the daemon writes its heartbeat. While the store refuses it, no log counts as in sync."""

import asyncio
from collections.abc import Callable, Mapping
from contextlib import suppress

from logkeel.archive.faults import Faults
from logkeel.archive.follower import Follower
from logkeel.archive.heartbeats import Heartbeats
from logkeel.archive.policy import Policy
from logkeel.archive.progress import Progress
from logkeel.archive.runtime import Runtime
from logkeel.errors import StoreError

_ACTIVITY = "heartbeat"
_FIRST_PAUSE = 30.0
_LAST_BEAT_SECONDS = 2.0


class HeartbeatWriter:
    def __init__(
        self,
        heartbeats: Heartbeats,
        followers: Callable[[], Mapping[str, Follower]],
        policy: Policy,
        runtime: Runtime,
    ) -> None:
        self._heartbeats = heartbeats
        self._followers = followers
        self._policy = policy
        self._faults = Faults(Progress(log=_ACTIVITY), runtime)

    async def run(self) -> None:
        await asyncio.sleep(min(_FIRST_PAUSE, self._policy.heartbeat_interval))
        while True:
            await self._faults.persist(_ACTIVITY, self.beat)
            await asyncio.sleep(self._policy.heartbeat_interval)

    async def beat(self) -> None:
        """The failure is logged once, and not once for each log."""
        said = {log: reached for log, each in self._followers().items() if (reached := each.reached)}
        try:
            if said:
                await self._heartbeats.write(said, allow_delete=self._policy.allow_delete)
        except StoreError as error:
            for follower in self._followers().values():
                follower.progress.problems[_ACTIVITY] = str(error)
                follower.progress.errors["store"] += 1
            raise
        for follower in self._followers().values():
            follower.progress.problems.pop(_ACTIVITY, None)

    async def last_beat(self) -> None:
        with suppress(TimeoutError, StoreError):
            async with asyncio.timeout(_LAST_BEAT_SECONDS):
                await self.beat()
