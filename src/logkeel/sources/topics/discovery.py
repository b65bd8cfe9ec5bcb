"""Finding the topics that a choice means, in a live cluster."""

import asyncio
import uuid
from collections.abc import Sequence
from itertools import islice

from logkeel.archive.ranges import Span
from logkeel.archive.runtime import monotonic
from logkeel.errors import MalformedData, SourceCorrupt
from logkeel.formats.kafka_batch import walk
from logkeel.formats.kafka_records import read_records
from logkeel.formats.topic_context import REMOTE_LOG_METADATA
from logkeel.kafka.leaders import Leader, leader_of
from logkeel.kafka.topology import TopicInfo
from logkeel.sources.topics.choice import Choice, is_state_record, named_like_connect
from logkeel.sources.topics.client import TopicClient, answered
from logkeel.sources.topics.context import tiered_flags

_PEEK_BYTES = 16 * 1024
_PEEK_FETCHES = 5
_PEEK_RECORDS = 20
_UNDECIDED_ROUNDS = 6
_UNCOMPACTED_ROUNDS = 30


class Discovery:
    def __init__(self, client: TopicClient, choice: Choice) -> None:
        self.found = set(choice.named)
        """It never shrinks: a topic that has been deleted is missing, and must not just drop out of sight."""
        self._client = client
        self._choice = choice
        self._ordinary: set[tuple[str, uuid.UUID | None]] = set()
        """Compacted topics whose records are not those of a state topic."""
        self._undecided: dict[tuple[str, uuid.UUID | None], float] = {}
        """When to look again at a topic that was empty, could not be read, or was not compacted."""
        self._peeking = asyncio.Lock()

    async def search(self) -> None:
        choice = self._choice
        topics = (await self._client.cluster.metadata(None if choice.searches else ())).topics
        self.found.update(filter(choice.matches, topics))
        if choice.include is None:
            others = (t for t in topics.values() if not (t.name in self.found or choice.excludes(t.name)))
            await self._recognise([topic for topic in others if not topic.is_internal])

    async def uncaptured_tiered(self) -> list[str]:
        """The tiered topics, if the topic without which their remote data is unusable is not selected."""
        if REMOTE_LOG_METADATA in self.found:
            return []
        names = sorted((await self._client.cluster.metadata()).topics)
        if REMOTE_LOG_METADATA in names and self._choice.matches(REMOTE_LOG_METADATA):
            return []
        return [name for name, tiered in (await tiered_flags(self._client, names)).items() if tiered]

    async def _recognise(self, topics: Sequence[TopicInfo]) -> None:
        existing = {(topic.name, topic.id): topic for topic in topics}
        self._ordinary &= existing.keys()
        self._undecided = {
            key: due for key, due in self._undecided.items() if key in existing and due > monotonic()
        }
        asked = [key for key in existing if key not in self._ordinary and key not in self._undecided]
        # Connect and the registries refuse to work on a topic until it is compacted.
        configs = await answered(asked, lambda key: self._client.describe.config(key[0], "cleanup.policy"))
        compacted = [key for key, config in configs.items() if config.compacted]
        verdicts = await answered(compacted, lambda key: self._holds_state(existing[key]))
        for key in asked:
            if key in configs and not configs[key].compacted:
                self._undecided[key] = self._client.next_round(_UNCOMPACTED_ROUNDS)
            elif (verdict := verdicts.get(key)) is None:
                self._undecided[key] = self._client.next_round(_UNDECIDED_ROUNDS)
            elif verdict:
                self.found.add(key[0])
            else:
                self._ordinary.add(key)

    async def _holds_state(self, topic: TopicInfo) -> bool | None:
        if named_like_connect(topic.name):
            return True
        leaders = [leader_of(topic, each.index) for each in topic.partitions if each.leader is not None]
        ends = await answered(leaders, self._client.leaders.high_watermark)
        for leader, end in ends.items():
            if end:
                async with self._peeking:
                    if (verdict := await self._peek(leader, end)) is not None:
                        return verdict
        return None

    async def _peek(self, leader: Leader, end: int) -> bool | None:
        """Judge by the partition's first records that have a value."""
        span = Span(partition=leader.partition, start=0, end=end)
        for _ in range(_PEEK_FETCHES):
            try:
                run = await self._client.read_span(leader, span, _PEEK_BYTES)
                batches = (batch for header, batch in walk(run.data) if not header.is_control)
                records = (record for batch in batches for record in read_records(batch) if record.value)
                first = list(islice(records, _PEEK_RECORDS))
            except (MalformedData, SourceCorrupt):
                return None
            if first:
                return any(is_state_record(record.key or b"", record.value or b"") for record in first)
            if run.end >= end:
                break
            span = Span(partition=leader.partition, start=run.end, end=end)
        return None
