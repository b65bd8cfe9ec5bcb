"""Finding the topics that a choice means, in a live cluster."""

import asyncio
import time
import uuid
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import islice

from logkeel.archive.objects.ranges import Span
from logkeel.archive.objects.runs import Run
from logkeel.base.tasks import monotonic
from logkeel.errors import MalformedData, SourceCorrupt, SourceDenied
from logkeel.formats.kafka.batch import walk
from logkeel.formats.kafka.records import Record, read_records
from logkeel.formats.topics.context import REMOTE_LOG_METADATA
from logkeel.formats.topics.transaction_state import TOPIC as TRANSACTION_STATE
from logkeel.kafka.brokers.leaders import Leader, leader_of
from logkeel.kafka.brokers.topology import TopicInfo
from logkeel.sources.topics.client import TopicClient, answered
from logkeel.sources.topics.context import tiered_flags
from logkeel.sources.topics.selector import TopicSelector, Unmatched
from logkeel.sources.topics.state_topics import (
    CONNECT,
    KAFKA,
    TELLING_SETTINGS,
    is_changelog,
    may_hold_state,
    named_by_connector,
    system_by_name,
    system_by_record,
    system_of_stored,
)

_PEEK_BYTES = 16 * 1024
_PEEK_FETCHES = 5
_PEEK_RECORDS = 20
_CONFIG_BYTES = 2**20
_UNDECIDED_ROUNDS = 6
_UNLIKELY_ROUNDS = 30
_ORDINARY = ""

_Key = tuple[str, uuid.UUID | None]


class Discovery:
    def __init__(self, client: TopicClient, choice: TopicSelector) -> None:
        self.found = set(choice.named)
        """A topic that is deleted or hidden stays until it is retired, and never just drops out of sight."""
        self.visible: set[str] = set()
        self.searched_at = 0.0
        """When the cluster showed those, in seconds since the epoch."""
        self.systems: dict[str, str] = {}
        """The state topics, selected or not. One that a connector names may be in another cluster."""
        self.unmatched: list[Unmatched] = []
        self._client = client
        self._choice = choice
        self._stored: set[str] = set()
        """Apart from `found`, so that a replica is never given a topic that only its peers can see."""
        self._named_before: set[str] = set()
        """The topics of the last search, whose names have been looked at."""
        self._ordinary: set[_Key] = set()
        """Topics whose records are not those of a state topic."""
        self._undecided: dict[_Key, float] = {}
        """When to look again at a topic that was empty, could not be read, or lets its records expire."""
        self._connectors_read: dict[_Key, int | None] = {}
        """How far each of Connect's topics has been read; None for one that holds no configurations."""
        self._on_demand = set() if TRANSACTION_STATE in choice.named else {TRANSACTION_STATE}
        """Kafka creates it for the first transaction, so a cluster may well be without it."""
        self._peeking = asyncio.Lock()

    async def search(self) -> None:
        choice = self._choice
        names = {*choice.named, *(self.systems.keys() & {TRANSACTION_STATE})}
        topics = (await self._client.cluster.metadata(None if choice.searches else sorted(names))).topics
        self.visible, self.searched_at = set(topics), time.time()
        unmatched = choice.unmatched(topics)
        self.unmatched = [each for each in unmatched if choice.searches or each.setting == "include"]
        unknown = [name for name in topics if name not in self._named_before and name not in self.systems]
        self._named_before = set(topics)
        self.systems.update({name: system for name in unknown if (system := system_by_name(name))})
        self._select()  # before the slower work
        if choice.state_topics:
            others = (t for t in topics.values() if not (t.name in self.systems or choice.excludes(t.name)))
            await self._recognise([topic for topic in others if not topic.is_internal])
            await self._read_connectors([t for t in topics.values() if self.systems.get(t.name) == CONNECT])
            self._select()

    async def add_transaction_state(self) -> None:
        """A selected topic has transactions, and only their coordinators' log tells what each wrote to."""
        self.systems[TRANSACTION_STATE] = KAFKA
        self.visible.update((await self._client.cluster.metadata([TRANSACTION_STATE])).topics)
        self._select()

    def recall(self, stored: Collection[str], systems: Mapping[str, str], retired: Collection[str]) -> None:
        """Expect the stored topics that are still selected, and none that is retired and out of sight."""
        for name in stored:
            if system := systems.get(name) or system_of_stored(name):
                self.systems.setdefault(name, system)
        given_up = set(retired).difference(self.visible, self._choice.named)
        self._stored = {
            name for name in stored if self._choice.selects(name, self.systems.get(name))
        } - given_up
        self.found -= given_up
        self._select()

    @property
    def missing(self) -> set[str]:
        """The topics that are expected, and that the last search did not show."""
        expected = (self.found | self._stored).difference(self._on_demand)
        return expected.difference(self.visible) if self.searched_at else set()

    @property
    def left_out(self) -> tuple[str, ...]:
        """The state topics and changelogs that the cluster shows, and the settings do not select."""
        others = self.visible - self.found
        return tuple(sorted(name for name in others if name in self.systems or is_changelog(name)))

    @property
    def meant(self) -> tuple[str, ...]:
        """The topics that `include` would select if it took regular expressions."""
        names = {name for each in self.unmatched if each.setting == "include" for name in each.meant}
        return tuple(sorted(name for name in names - self.found if not self._choice.excludes(name)))

    async def uncaptured_tiered(self) -> list[str]:
        """The tiered topics, if the topic without which their remote data is unusable is not selected."""
        if REMOTE_LOG_METADATA in self.found:
            return []
        names = sorted((await self._client.cluster.metadata()).topics)
        if REMOTE_LOG_METADATA in names and self._choice.selects(REMOTE_LOG_METADATA):
            return []
        return [name for name, tiered in (await tiered_flags(self._client, names)).items() if tiered]

    def _select(self) -> None:
        new = (name for name in self.visible if name not in self.found)
        self.found.update([name for name in new if self._choice.selects(name, self.systems.get(name))])

    async def _recognise(self, topics: Sequence[TopicInfo]) -> None:
        existing = {(topic.name, topic.id): topic for topic in topics}
        self._ordinary &= existing.keys()
        self._undecided = {
            key: due for key, due in self._undecided.items() if key in existing and due > monotonic()
        }
        asked = [key for key in existing if key not in self._ordinary and key not in self._undecided]
        settings = await answered(asked, lambda key: self._settings(key[0]))
        likely = [key for key, values in settings.items() if values is None or may_hold_state(values)]
        verdicts = await answered(likely, lambda key: self._system_of(existing[key], settings[key]))
        for key in asked:
            if verdict := verdicts.get(key):
                self.systems[key[0]] = verdict
            elif verdict == _ORDINARY:
                self._ordinary.add(key)
            else:
                slow = key in settings and not may_hold_state(settings[key] or {})
                self._undecided[key] = self._client.next_round(
                    _UNLIKELY_ROUNDS if slow else _UNDECIDED_ROUNDS
                )

    async def _settings(self, name: str) -> Mapping[str, str] | None:
        """None if they are denied. The records must then tell, or a state topic would be passed over."""
        try:
            return (await self._client.describe.config(name, *TELLING_SETTINGS)).values
        except SourceDenied:
            return None

    async def _system_of(self, topic: TopicInfo, settings: Mapping[str, str] | None) -> str | None:
        if system := system_by_name(topic.name, settings):
            return system
        leaders = [leader_of(topic, each.index) for each in topic.partitions if each.leader is not None]
        ends = await answered(leaders, self._client.leaders.high_watermark)
        for leader, end in ends.items():
            if end:
                async with self._peeking:
                    if (verdict := await self._peek(leader, end)) is not None:
                        return verdict
        return None

    async def _peek(self, leader: Leader, end: int) -> str | None:
        """Judge by the partition's first records. Tombstones alone never show a topic to be ordinary."""
        span = Span(partition=leader.partition, start=0, end=end)
        for _ in range(_PEEK_FETCHES):
            try:
                run = await self._client.read_span(leader, span, _PEEK_BYTES)
                valued = list(islice((record for record in _records(run) if record.value), _PEEK_RECORDS))
                first = [*islice(_records(run), _PEEK_RECORDS), *valued]
            except (MalformedData, SourceCorrupt):
                return None
            systems = (system_by_record(record.key or b"", record.value or b"") for record in first)
            if system := next(filter(None, systems), None):
                return system
            if valued:
                return _ORDINARY
            if run.end >= end:
                break
            span = Span(partition=leader.partition, start=run.end, end=end)
        return None

    async def _read_connectors(self, topics: Sequence[TopicInfo]) -> None:
        """Connect's config topic has exactly one partition."""
        single = {(topic.name, topic.id): topic for topic in topics if len(topic.partitions) == 1}
        self._connectors_read = {key: self._connectors_read.get(key, 0) for key in single}
        await answered(single, lambda key: self._read_on(key, leader_of(single[key], 0)))

    async def _read_on(self, key: _Key, leader: Leader) -> None:
        if (offset := self._connectors_read[key]) is None:
            return
        end = await self._client.leaders.high_watermark(leader)
        while offset < end:
            async with self._peeking:
                span = Span(partition=0, start=offset, end=end)
                run = await self._client.read_span(leader, span, _CONFIG_BYTES)
            try:
                for record in _records(run):
                    if record.key and record.key.startswith((b"[", b"{", b"status-")):
                        self._connectors_read[key] = None  # offsets or statuses
                        return
                    self.systems.update(named_by_connector(record.key or b"", record.value or b""))
            except MalformedData:
                pass  # Connect cannot read past it either
            offset = self._connectors_read[key] = run.end


def _records(run: Run) -> Iterator[Record]:
    return (
        record for header, batch in walk(run.data) if not header.is_control for record in read_records(batch)
    )
