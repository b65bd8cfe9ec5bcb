"""Wiring for the `topics:` section: a log for each selected topic that falls to this replica."""

import asyncio
import time
from collections.abc import Iterator

import structlog
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from logkeel.archive.faults import Faults
from logkeel.archive.policy import Policy
from logkeel.archive.progress import Progress
from logkeel.archive.runtime import monotonic
from logkeel.config.settings import Settings
from logkeel.config.topics import TopicsSettings
from logkeel.daemon.roster import Roster
from logkeel.daemon.topic_group import TopicGroup
from logkeel.daemon.topic_tiered import warn_if_uncaptured
from logkeel.errors import ConfigError, LogkeelError
from logkeel.kafka.cluster import retrying
from logkeel.sources.topics.choice import Choice
from logkeel.sources.topics.client import Timing, TopicClient
from logkeel.sources.topics.discovery import Discovery
from logkeel.sources.topics.source import TopicSource

_TIERED_ROUNDS = 30


async def enrol(settings: Settings, topics: TopicsSettings, roster: Roster) -> None:
    access = settings.kafka.access()
    if access.brokers is None:
        raise ConfigError("`topics` needs kafka.bootstrap_servers, such as 127.0.0.1:9092")
    client = TopicClient(access, Timing(refresh=topics.refresh_interval))
    roster.resources.push_async_callback(client.close)
    logs = TopicLogs(client, topics, roster, settings.policy(topics))
    if roster.once:
        await logs.add_all(patience=settings.archive.once_timeout)
    else:
        logs.start()


class TopicLogs(Collector):
    def __init__(self, client: TopicClient, topics: TopicsSettings, roster: Roster, policy: Policy) -> None:
        self._client = client
        self._topics = topics
        self._roster = roster
        self._policy = policy
        self._choice = Choice(include=topics.include, exclude=topics.exclude)
        self._discovery = Discovery(client, self._choice)
        self._sources: dict[str, TopicSource] = {}
        self._group: TopicGroup | None = None
        self._changed = asyncio.Event()
        self._searched_at = 0.0
        self._logger = structlog.get_logger()

    async def add_all(self, *, patience: float) -> None:
        """For a catch-up, which joins no group."""
        if self._choice.searches:
            await retrying(self._search, patience=patience)
        self._add_share()
        await self._warn_of_tiered_topics()

    def start(self) -> None:
        roster, topics = self._roster, self._topics
        if topics.group:
            self._group = TopicGroup(
                self._client.cluster,
                topics.group,
                topics.group_timeout,
                self._discovery.found,
                self._changed.set,
            )
            roster.resources.push_async_callback(self._group.leave)
            roster.spawn(self._group.run)
        self._add_share()
        roster.registry.register(self)
        roster.spawn(self._keep_searching)
        roster.spawn(self._keep_share)
        roster.spawn(self._watch_tiered_topics)

    def collect(self) -> Iterator[Metric]:
        missing = GaugeMetricFamily(
            "logkeel_topic_missing", "1 while a selected topic does not exist in the cluster.", labels=["log"]
        )
        for source in list(self._sources.values()):
            missing.add_metric([source.log], source.missing)
        yield missing
        yield GaugeMetricFamily(
            "logkeel_topics_selected",
            "Topics that the settings select, those of other replicas included.",
            len(self._discovery.found),
        )
        yield GaugeMetricFamily(
            "logkeel_topics_last_search_timestamp_seconds",
            "When the cluster last answered the search for topics; 0 until then.",
            self._searched_at,
        )
        if self._group:
            meaning = "1 while this replica has its share from the group; 0 while it works alone."
            yield GaugeMetricFamily("logkeel_topics_group_joined", meaning, self._group.joined)

    async def _search(self) -> None:
        await self._discovery.search()
        if not self._discovery.found and not self._searched_at:
            self._logger.warning(
                "no topic is selected yet; check topics.include and topics.exclude, and that this user may "
                "describe the topics"
            )
        self._searched_at = time.time()
        self._changed.set()

    async def _keep_searching(self) -> None:
        faults = Faults(Progress(log="topics"), self._roster.backup.runtime)
        while True:
            await faults.persist("search", self._search)
            await asyncio.sleep(self._client.next_round() - monotonic())

    async def _keep_share(self) -> None:
        while True:
            await self._changed.wait()
            self._changed.clear()
            share = self._add_share()
            leaving = [self._sources.pop(name) for name in self._sources.keys() - share]
            await asyncio.gather(*(self._roster.remove(source.log) for source in leaving))

    def _add_share(self) -> set[str]:
        share = set(self._group.share if self._group else self._discovery.found)
        for name in sorted(share - self._sources.keys()):
            self._sources[name] = TopicSource(self._client, name, once=self._roster.once)
            self._roster.add(self._sources[name], self._policy)
        return share

    async def _watch_tiered_topics(self) -> None:
        warned = False
        while True:
            warned = warned or await self._warn_of_tiered_topics()
            await asyncio.sleep(self._client.next_round(_TIERED_ROUNDS) - monotonic())

    async def _warn_of_tiered_topics(self) -> bool:
        try:
            tiered = await self._discovery.uncaptured_tiered()
            return await warn_if_uncaptured(self._roster.backup.store, tiered)
        except LogkeelError:
            return False  # the topics' own logs report a cluster or a store that does not answer
