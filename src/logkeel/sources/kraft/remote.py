"""The KRaft metadata log, fetched from its leader over the controller listener."""

import asyncio
import math
import time
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import closing, suppress

from logkeel.archive.objects.context import Context
from logkeel.archive.objects.ranges import Offsets, Span
from logkeel.archive.objects.runs import Run
from logkeel.archive.reading.timeline import Timeline
from logkeel.archive.rules.catalog import Catalog
from logkeel.archive.source import Continues, Contradicts, Opening, Reading, SnapshotOffer
from logkeel.base.backoff import Backoff
from logkeel.base.tasks import monotonic
from logkeel.errors import SourceCorrupt, SourceDenied, SourceError, SourceUnavailable
from logkeel.formats.log_kinds import KRAFT_LOG
from logkeel.kafka.access import KafkaAccess
from logkeel.kafka.controllers.cluster_id import id_from_brokers, id_from_controller
from logkeel.kafka.controllers.leader_search import LeaderSearch
from logkeel.kafka.controllers.metadata_log import ANSWER_SECONDS, LogLeader, OtherCluster
from logkeel.kafka.controllers.quorum import describe_quorum, sibling_listeners
from logkeel.sources.controller_history import Extent, judge_controller
from logkeel.sources.kraft.common import (
    BUSY_SPACING,
    CORRUPT_TIMEOUT,
    kraft_identity,
    voter_contexts,
    with_release,
)
from logkeel.sources.kraft.remote_log import LeaderConnection, RemoteLog
from logkeel.sources.kraft.remote_snapshots import RemoteSnapshots

_LONG_POLL = 1.0
_ASK_FOR_ID_AGAIN = 300.0
"""A controller logs an error whenever it withholds its cluster's id."""


class KraftRemoteSource:
    log = KRAFT_LOG

    def __init__(self, access: KafkaAccess, cluster_id: str | None = None) -> None:
        self._access = access
        self._search = LeaderSearch(access)
        self._configured_id = cluster_id
        self._last_id: str | None = None
        self._withheld_until = -math.inf

    async def connect(self) -> "KraftRemoteSession":
        if self._configured_id is not None:
            try:
                return await self._open(self._configured_id)
            except OtherCluster as error:
                raise SourceError(
                    f"{error}; correct kraft.cluster_id or kafka.bootstrap_controllers"
                ) from None
        if self._last_id is not None:
            with suppress(OtherCluster):
                return await self._open(self._last_id)
        self._last_id = None
        cluster_id = await self._learn_id()
        try:
            session = await self._open(cluster_id)
        except OtherCluster as error:
            raise SourceError(
                f"{error}; point kafka.bootstrap_servers and kafka.bootstrap_controllers at the same cluster"
            ) from None
        self._last_id = cluster_id
        return session

    async def _open(self, cluster_id: str) -> "KraftRemoteSession":
        session = KraftRemoteSession(RemoteLog(self._search, cluster_id))
        await session.open()
        return session

    async def _learn_id(self) -> str:
        from_brokers: SourceError | None = None
        if self._access.brokers is not None:
            try:
                if (cluster_id := await id_from_brokers(self._access)) is not None:
                    return cluster_id
            except SourceError as error:
                from_brokers = error
        if monotonic() >= self._withheld_until:
            with closing((await self._search.find(None)).connection) as connection:
                if (cluster_id := await id_from_controller(connection)) is not None:
                    return cluster_id
            self._withheld_until = monotonic() + _ASK_FOR_ID_AGAIN
        advice = (
            'set kraft.cluster_id to the cluster.id in any node\'s meta.properties (if that is empty, to "" '
            "in the configuration file)"
        )
        if from_brokers is not None:
            kind = SourceDenied if isinstance(from_brokers, SourceDenied) else SourceUnavailable
            raise kind(f"cannot learn the cluster's id: {from_brokers}. To do without brokers, {advice}")
        raise SourceDenied(
            f"the controllers do not tell the cluster's id to this login; {advice}, or set "
            "kafka.bootstrap_servers, since brokers tell it to anyone"
        )


class KraftRemoteSession:
    def __init__(self, log: RemoteLog) -> None:
        self.identity = kraft_identity(log.cluster_id)
        self._log = log
        self._tail, self._side = LeaderConnection(log), LeaderConnection(log)
        self._snapshots = RemoteSnapshots(self._side)
        self._committed: int | None = None
        self._released = -math.inf
        self._commit_backoff = Backoff(first=0.005, limit=0.25, jitter=0)
        self._corrupt_since: float | None = None

    async def open(self) -> None:
        try:
            await self._side.ask(LogLeader.bounds)
        except BaseException:
            await self.close()
            raise

    async def extent(self) -> Extent:
        return await self._side.ask(self._log.extent)

    async def judge(self, timeline: Timeline, catalog: Catalog) -> Continues | Contradicts:
        return await judge_controller(self, timeline, catalog)

    async def opening(self) -> Opening:
        extent = await self.extent()
        return Opening(starts={0: extent.start}, origin=extent.tip)

    async def read(self, cursor: Offsets, room: Callable[[], int]) -> Reading:
        offset = cursor.get(0, 0)
        if self._caught_up(offset):
            await asyncio.sleep(self._released + BUSY_SPACING - monotonic())
        return await self._tail.ask(lambda leader: self._read(leader, offset, room))

    async def reread(self, span: Span, limit: int) -> Run:
        async def reread(leader: LogLeader) -> Run:
            page = await self._log.page(leader, span.start, limit=limit)
            return (await self._log.committed(leader, page, end=span.end, limit=limit)).run

        return await self._side.ask(reread)

    async def snapshots(self) -> Sequence[SnapshotOffer]:
        return await self._snapshots.offers()

    def read_snapshot(self, offer: SnapshotOffer) -> AsyncGenerator[Run, None]:
        return self._snapshots.read(offer)

    async def contexts(self) -> Sequence[Context]:
        async def voters(leader: LogLeader) -> list[Context]:
            state, nodes = await describe_quorum(leader.connection, timeout=ANSWER_SECONDS)
            search = self._log.search
            search.learn(sibling_listeners([*search.given, leader.connection.address], nodes))
            return voter_contexts(state)

        return await self._side.ask(voters)

    async def close(self) -> None:
        self._tail.close()
        self._side.close()

    def _caught_up(self, offset: int) -> bool:
        return self._committed is not None and offset >= self._committed

    async def _read(self, leader: LogLeader, offset: int, room: Callable[[], int]) -> Reading:
        asked_at = time.time()
        if not (limit := room()):
            return self._reading((await leader.bounds()).high_watermark, offset, asked_at)
        if self._caught_up(offset):
            try:
                page = await self._log.page(
                    leader, offset, limit=limit, wait=_LONG_POLL, timeout=_LONG_POLL + ANSWER_SECONDS
                )
            except SourceError:
                self._committed = None  # a large batch on a slow link needs the usual deadline
                raise
        else:
            page = await self._log.page(leader, offset, limit=limit)
        committed = page.reply.high_watermark
        reading = self._reading(committed, offset, asked_at)
        if page.offset == offset >= committed:
            if page.reply.data:  # it awaits its commit, and no long poll ends at one
                await asyncio.sleep(self._commit_backoff.next_delay())
            return reading
        if not (limit := room()):
            return reading
        try:
            released = await self._log.committed(leader, page, end=committed, limit=limit)
        except SourceCorrupt as error:
            if self._corrupt_since is None:
                self._corrupt_since = monotonic()
                return reading  # so that the lag counts from here
            if monotonic() > self._corrupt_since + CORRUPT_TIMEOUT:
                raise self._log.end(f"searching the backup for a way past this: {error}") from None
            raise
        if released.run.start < offset:
            raise self._log.end(f"the leader has no batch that starts at offset {offset}")
        self._corrupt_since = None
        self._commit_backoff.reset()
        if released.changes:
            self._released = monotonic()
        return with_release(reading, released, at_hand=committed)

    def _reading(self, high_watermark: int, offset: int, asked_at: float) -> Reading:
        """A deposed leader may not know of commits that were read from its successor."""
        self._committed = max(high_watermark, offset)
        return Reading(committed={0: self._committed}, asked_at=asked_at)
