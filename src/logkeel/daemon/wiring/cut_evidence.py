"""Capturing what a restore needs to cut its topics at one moment, without being asked to."""

import asyncio
import math
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

import structlog

from logkeel.archive.backup import Backup
from logkeel.archive.objects.keys import TOPICS
from logkeel.archive.objects.runs import Run
from logkeel.archive.reading.timeline import Timeline
from logkeel.base.tasks import monotonic
from logkeel.daemon.wiring.segment_ends import SegmentEnds
from logkeel.errors import LogkeelError, SourceError, StoreError
from logkeel.formats.topics.context import REMOTE_LOG_METADATA
from logkeel.formats.topics.transaction_state import TOPIC as TRANSACTION_STATE
from logkeel.inspection.coverage.stored import stored_names
from logkeel.kafka.brokers.leaders import leader_of
from logkeel.kafka.brokers.topology import TopicInfo
from logkeel.sources.topics.client import TopicClient, answered, topic_id
from logkeel.sources.topics.cut_evidence import FOLDER, Evidence, EvidenceFolder, TopicWatermarks, Watermarks
from logkeel.sources.topics.discovery import Discovery
from logkeel.sources.topics.state_topics import holds_positions, system_by_name

_PATIENCE = 5.0
"""A leader that is silent delays a part by this long. Its partitions keep their older watermarks."""


class CutEvidence:
    def __init__(
        self,
        client: TopicClient,
        discovery: Discovery,
        backup: Backup,
        on_selected: Callable[[], object],
        *,
        allow_delete: bool,
    ) -> None:
        self._client = client
        self._discovery = discovery
        self._backup = backup
        self._on_selected = on_selected
        self._allow_delete = allow_delete
        self._topics: dict[str, TopicInfo] = {}
        self._topics_due = -math.inf
        self._watermarks: dict[str, TopicWatermarks] = {}
        self._folders: dict[str, EvidenceFolder] = {}
        self._segment_ends: dict[str, SegmentEnds] = {}
        self._asking = asyncio.Lock()
        self._warned = False

    async def resume(self) -> None:
        """For a catch-up, which may meet no new transaction, and recalls what is stored only at its end."""
        with suppress(StoreError):  # each log reports that
            if TRANSACTION_STATE in await stored_names(self._backup):
                await self._select_transaction_state()

    async def before_write(self, timeline: Timeline, runs: Sequence[Run]) -> None:
        """It never fails, since the records matter more."""
        name, systems = timeline.info.log.removeprefix(TOPICS), self._discovery.systems
        if name in self._client.transactional and name not in systems and TRANSACTION_STATE not in systems:
            await self._select_transaction_state()
        if holds_positions(name, systems.get(name)):
            await self._store_watermarks(timeline)
        elif name == REMOTE_LOG_METADATA:
            await self._store_segment_ends(timeline, runs)

    async def _select_transaction_state(self) -> None:
        with suppress(SourceError):  # the next search finds it
            await self._discovery.add_transaction_state()
        self._on_selected()

    async def _store_segment_ends(self, timeline: Timeline, runs: Sequence[Run]) -> None:
        with suppress(LogkeelError):
            if timeline.folder not in self._segment_ends:
                stored = await self._folder(timeline).read()
                self._segment_ends = {timeline.folder: SegmentEnds(self._client, stored.segments)}
            if ends := await self._segment_ends[timeline.folder].learn(runs, patience=_PATIENCE):
                await self._store(timeline, Evidence(segments=ends))

    async def _store_watermarks(self, timeline: Timeline) -> None:
        discovery = self._discovery
        others = (discovery.found - discovery.missing).difference(discovery.systems, [TRANSACTION_STATE])
        if not (names := {name for name in others if not system_by_name(name)}):
            with suppress(LogkeelError):  # older ones would show topics that are no longer selected as behind
                await self._folder(timeline).clear(allow_delete=self._allow_delete)
            return
        with suppress(SourceError, TimeoutError):
            async with asyncio.timeout(_PATIENCE), self._asking:
                await self._ask(names | discovery.found & {TRANSACTION_STATE})
        await self._store(timeline, Evidence(watermarks=self._watermarks))

    def _folder(self, timeline: Timeline) -> EvidenceFolder:
        if timeline.folder not in self._folders:
            self._folders[timeline.folder] = EvidenceFolder(self._backup, timeline)
        return self._folders[timeline.folder]

    async def _store(self, timeline: Timeline, evidence: Evidence) -> None:
        try:
            await self._folder(timeline).write(evidence, allow_delete=self._allow_delete)
        except LogkeelError as error:
            if not self._warned:
                structlog.get_logger().warning(
                    f"cannot write under {FOLDER}, so a restore can prove less of its cut: {error}"
                )
            self._warned = True
        else:
            self._warned = False

    async def _ask(self, names: set[str]) -> None:
        client, asked_at = self._client, int(time.time() * 1000)
        if monotonic() >= self._topics_due or names != self._topics.keys():
            self._topics = dict((await client.cluster.metadata(sorted(names))).topics)
        known = self._watermarks
        self._watermarks = {
            name: known[name]
            if name in known and known[name].topic_id == topic_id(topic)
            else TopicWatermarks(topic_id=topic_id(topic))
            for name, topic in self._topics.items()
        }
        partitions = [(name, each.index) for name, topic in self._topics.items() for each in topic.partitions]

        async def ask(partition: tuple[str, int]) -> None:
            name, number = partition
            end = await client.leaders.high_watermark(leader_of(self._topics[name], number))
            own = self._watermarks[name].partitions
            own[number] = own.get(number, Watermarks()).seen(end, asked_at)

        self._topics_due = -math.inf  # unless every leader is still the one that was asked
        if len(await answered(partitions, ask)) == len(partitions):
            self._topics_due = client.next_round()
