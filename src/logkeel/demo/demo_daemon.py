"""The daemon at work on a player's files, with a store that can be switched off."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from logkeel.archive.backup import Backup
from logkeel.archive.objects.keys import Kind
from logkeel.archive.rules.flush_policy import FlushPolicy
from logkeel.daemon.supervisor import Supervisor
from logkeel.demo.recorded_controller import RecordedController
from logkeel.errors import LogkeelError
from logkeel.formats.framings import FRAMINGS
from logkeel.formats.log_kinds import KRAFT_LOG
from logkeel.sources.kraft.files import KraftFileSource
from logkeel.stores.counting import CountingStore
from logkeel.stores.opening import StoreOptions, open_store
from logkeel.stores.protocol import Store

_POLICY = FlushPolicy(flush_interval=0.1, noop_interval=0.5, consolidate_interval=3600, grace=0)
_BATCH_INTERVAL = 0.025
_GIVE_UP_AFTER = 60.0


@dataclass(frozen=True, slots=True, kw_only=True)
class DemoStatus:
    committed: int
    durable: int
    lag_seconds: float
    parts: int
    segments: int


class _SwitchedStore(CountingStore):
    def __init__(self, store: Store) -> None:
        super().__init__(store)
        self.answering = asyncio.Event()
        self.answering.set()

    async def put(self, key: str, data: bytes, *, turn: asyncio.Event | None = None) -> None:
        await self.answering.wait()
        await super().put(key, data, turn=turn)


class DemoDaemon:
    def __init__(self, player: RecordedController, store: _SwitchedStore, supervisor: Supervisor) -> None:
        self._player = player
        self._store = store
        self._supervisor = supervisor

    async def play_until(self, offset: int) -> None:
        while self._player.committed < min(offset, self._player.end):
            self._player.advance()
            await asyncio.sleep(_BATCH_INTERVAL)

    def freeze_store(self) -> None:
        self._store.answering.clear()

    def thaw_store(self) -> None:
        self._store.answering.set()

    async def wait_durable(self) -> None:
        for _ in range(int(_GIVE_UP_AFTER / _BATCH_INTERVAL)):
            if self._metric("durable_offset") >= self._player.committed:
                return
            await asyncio.sleep(_BATCH_INTERVAL)
        problems = self._supervisor.log_backups[KRAFT_LOG].progress.problems
        raise LogkeelError(
            f"the demo's backup did not catch up: {'; '.join(problems.values()) or 'no cause'}"
        )

    async def consolidate(self) -> None:
        if active := self._supervisor.log_backups[KRAFT_LOG].active:
            await active.maintenance.run_pass(eager=True)

    async def glance(self) -> DemoStatus:
        keys = [found.key for found in await self._store.list("")]
        return DemoStatus(
            committed=self._player.committed,
            durable=int(self._metric("durable_offset")),
            lag_seconds=self._metric("durability_lag_seconds"),
            parts=sum(key.endswith(f".{Kind.PART}") for key in keys),
            segments=sum(key.endswith(f".{Kind.SEGMENT}") for key in keys),
        )

    def _metric(self, name: str) -> float:
        return self._supervisor.registry.get_sample_value(f"logkeel_{name}", {"log": KRAFT_LOG}) or 0.0


@asynccontextmanager
async def staged(player: RecordedController, store_path: Path) -> AsyncIterator[DemoDaemon]:
    store = _SwitchedStore(await open_store(StoreOptions(url=str(store_path)), create=True))
    supervisor = Supervisor(Backup(store, FRAMINGS), once=None, shutdown_timeout=_GIVE_UP_AFTER)
    supervisor.add(KraftFileSource(player.directory, player), _POLICY)
    try:
        stage = DemoDaemon(player, store, supervisor)
        await stage.wait_durable()
        yield stage
    finally:
        store.answering.set()
        await supervisor.stop()
        await store.close()
