"""Wiring for the `topics:` section: a log for each selected topic that falls to this replica."""

import asyncio
from collections.abc import Collection, Iterator
from dataclasses import replace

import structlog
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from logkeel.archive.objects.keys import TOPICS
from logkeel.archive.rules.flush_policy import FlushPolicy
from logkeel.archive.writing.progress import Progress
from logkeel.archive.writing.retrier import Retrier
from logkeel.base.tasks import monotonic
from logkeel.config.kafka.access import kafka_access
from logkeel.config.settings import Settings
from logkeel.config.topics import TopicsSettings
from logkeel.daemon import journal
from logkeel.daemon.supervisor import Supervisor
from logkeel.daemon.wiring.cut_evidence import CutEvidence
from logkeel.daemon.wiring.tiered_warning import warn_if_uncaptured
from logkeel.daemon.wiring.topic_group import TopicGroup
from logkeel.errors import ConfigError, LogkeelError, SourceError
from logkeel.formats.topics.consumer_offsets import TOPIC as CONSUMER_OFFSETS
from logkeel.inspection.coverage.record import CoverageRecord, DaemonNote, TopicNote
from logkeel.inspection.coverage.rules import StoredTopic
from logkeel.kafka.brokers.cluster import retrying
from logkeel.sources.topics.client import Timing, TopicClient
from logkeel.sources.topics.discovery import Discovery
from logkeel.sources.topics.source import TopicSource

_TIERED_ROUNDS = 30
_SEARCH = "topics"


async def set_up(settings: Settings, topics: TopicsSettings, supervisor: Supervisor) -> "TopicLogs":
    access = kafka_access(settings.kafka)
    if access.brokers is None:
        raise ConfigError("`topics` needs kafka.bootstrap_servers, such as 127.0.0.1:9092")
    client = TopicClient(access, Timing(refresh=topics.refresh_interval))
    supervisor.resources.push_async_callback(client.close)
    logs = TopicLogs(client, topics, supervisor, settings.policy(topics))
    if supervisor.once:
        await logs.add_all(give_up_after=settings.archive.once_timeout)
    else:
        logs.start()
    return logs


class TopicLogs(Collector):
    def __init__(
        self, client: TopicClient, topics: TopicsSettings, supervisor: Supervisor, policy: FlushPolicy
    ) -> None:
        self._client = client
        self._topics = topics
        self._supervisor = supervisor
        self._policy = policy
        self._rounds = journal.set_up(supervisor, policy)
        self._choice = topics.choice()
        self._discovery = Discovery(client, self._choice)
        self._sources: dict[str, TopicSource] = {}
        self._group: TopicGroup | None = None
        self._changed = asyncio.Event()
        self._evidence = CutEvidence(
            client,
            self._discovery,
            supervisor.backup,
            self._add_share if supervisor.once else self._changed.set,
            allow_delete=policy.allow_delete,
        )
        self._missed_at: dict[str, int] = {}
        self._logger = structlog.get_logger()

    async def add_all(self, *, give_up_after: float) -> None:
        """For a catch-up, which joins no group. What fails here does not hold the other logs back."""
        try:
            await retrying(self._search, give_up_after=give_up_after)
        except SourceError as error:
            self._supervisor.failures[_SEARCH] = error
            return
        if mistaken := [str(each) for each in self._discovery.unmatched if each.glob]:
            self._supervisor.failures[_SEARCH] = ConfigError("; ".join(mistaken))
        await self._evidence.resume()
        self._add_share()
        await self._warn_of_tiered_topics()

    def start(self) -> None:
        supervisor, topics = self._supervisor, self._topics
        if topics.group:
            self._group = TopicGroup(
                self._client.cluster,
                topics.group,
                topics.group_timeout,
                self._discovery.found,
                self._changed.set,
            )
            supervisor.resources.push_async_callback(self._group.leave)
            supervisor.spawn(self._group.run)
        self._add_share()
        supervisor.registry.register(self)
        supervisor.spawn(self._keep_searching)
        supervisor.spawn(self._keep_share)
        supervisor.spawn(self._watch_tiered_topics)

    @property
    def searched(self) -> bool:
        return self._discovery.searched_at > 0

    def recall(self, stored: Collection[str], record: CoverageRecord) -> None:
        systems = {name: note.system for name, note in record.topics.items() if note.system}
        self._discovery.recall(
            stored, systems, [name for name, note in record.topics.items() if note.retired]
        )
        if not self._supervisor.once:
            self._note_missing()
            self._changed.set()

    def missing(self) -> dict[str, LogkeelError]:
        return {name: self._missing_topic_error(name) for name in sorted(self._discovery.missing)}

    def in_sync(self) -> dict[str, StoredTopic]:
        """The store learns this only with the next heartbeat."""
        own = {
            log.removeprefix(TOPICS): log_backup.progress
            for log, log_backup in self._supervisor.log_backups.items()
        }
        return {
            name: StoredTopic(topic_id=progress.identity.topic_id, synced_at=int(progress.last_synced * 1000))
            for name, progress in own.items()
            if progress.log.startswith(TOPICS) and progress.identity and progress.last_synced
        }

    def news(self, own: DaemonNote) -> CoverageRecord:
        """What this daemon has to add to the coverage record."""
        discovery, seen_at = self._discovery, int(self._discovery.searched_at * 1000)
        seen = discovery.found & discovery.visible
        notes = {name: TopicNote(system=discovery.systems.get(name), seen_at=seen_at) for name in seen}
        for name in discovery.missing:
            # Dated when it was first missed, so that a peer with other rights can say that it is there.
            missing_at = self._missed_at.get(name, seen_at)
            notes[name] = TopicNote(system=discovery.systems.get(name), missing_at=missing_at)
        # One that a connector names may be hidden from this login. The controller log then shows it.
        hidden = discovery.systems.keys() - discovery.visible - notes.keys()
        notes |= {name: TopicNote(system=discovery.systems[name]) for name in hidden}
        own = replace(own, left_out=discovery.left_out, meant=discovery.meant)
        return CoverageRecord(daemons=(own,), topics=notes)

    def collect(self) -> Iterator[Metric]:
        missing = GaugeMetricFamily(
            "logkeel_topic_missing", "1 while the cluster does not show a selected topic.", labels=["log"]
        )
        unseen, log_backups = self._discovery.missing, self._supervisor.log_backups
        for name in sorted(unseen | self._sources.keys()):
            source, log_backup = self._sources.get(name), log_backups.get(TOPICS + name)
            # A topic that is back is read before the next search shows it.
            at_work = log_backup and log_backup.progress.last_synced > self._discovery.searched_at
            missing.add_metric(
                [TOPICS + name], bool(source and source.missing) or (name in unseen and not at_work)
            )
        yield missing
        unmatched = GaugeMetricFamily(
            "logkeel_topics_pattern_unmatched",
            "1 for each name or glob that matches no topic. `glob` is what to write, if it would match as a "
            "regular expression.",
            labels=["setting", "pattern", "glob"],
        )
        for each in self._discovery.unmatched:
            unmatched.add_metric([each.setting, each.pattern, each.glob or ""], 1)
        yield unmatched
        yield GaugeMetricFamily(
            "logkeel_topics_selected",
            "Topics that the settings select, those of other replicas included.",
            len(self._discovery.found),
        )
        yield GaugeMetricFamily(
            "logkeel_topics_last_search_timestamp_seconds",
            "When the cluster last answered the search for topics; 0 until then.",
            self._discovery.searched_at,
        )
        if self._group:
            meaning = "1 while this replica has its share from the group; 0 while it works alone."
            yield GaugeMetricFamily("logkeel_topics_group_joined", meaning, self._group.joined)

    async def _search(self) -> None:
        discovery = self._discovery
        said, first = {(each.pattern, each.glob) for each in discovery.unmatched}, not discovery.searched_at
        warned = self._choice.half_matched(discovery.visible)
        await discovery.search()
        for warning in self._choice.half_matched(discovery.visible):
            if warning not in warned:
                self._logger.warning(warning)
        for each in discovery.unmatched:
            fails_anyway = self._supervisor.once and (each.glob or each.pattern in self._choice.named)
            if (each.pattern, each.glob) not in said and not fails_anyway:
                (self._logger.error if each.glob else self._logger.warning)(str(each))
        if first and not discovery.found:
            self._logger.warning(
                "no topic is selected yet; check topics.include and topics.exclude, and that this user may "
                "describe the topics"
            )
        if not self._supervisor.once:
            self._note_missing()
        self._changed.set()

    def _note_missing(self) -> None:
        before, now = self._missed_at, int(self._discovery.searched_at * 1000)
        self._missed_at = {name: before.get(name, now) for name in self._discovery.missing}
        for name in sorted(self._missed_at.keys() - before.keys() - set(self._choice.named)):
            self._logger.error(str(self._missing_topic_error(name)), log=TOPICS + name)

    def _missing_topic_error(self, name: str) -> SourceError:
        way_out = (
            "take it out of topics.include" if name in self._choice.named else "`logkeel retire` ends this"
        )
        return SourceError(
            f"the cluster does not show topic {name!r}: it was deleted, or an ACL hides it from "
            f"{self._client.cluster.principal}. `logkeel restore topic` brings a deleted one back; if it is "
            f"not needed, {way_out}"
        )

    async def _keep_searching(self) -> None:
        retrier = Retrier(Progress(log=_SEARCH), self._supervisor.backup.runtime)
        while True:
            await retrier.persist("search", self._search)
            await asyncio.sleep(self._client.next_round() - monotonic())

    async def _keep_share(self) -> None:
        while True:
            await self._changed.wait()
            self._changed.clear()
            share = self._add_share()
            leaving = [self._sources.pop(name) for name in self._sources.keys() - share]
            await asyncio.gather(*(self._supervisor.remove(source.log) for source in leaving))

    def _add_share(self) -> set[str]:
        share = set(self._group.share if self._group else self._discovery.found)
        for name in sorted(share - self._sources.keys()):
            self._sources[name] = TopicSource(
                self._client, name, once=self._supervisor.once, on_missing=self._supervisor.beat_soon
            )
            interval = (
                self._topics.offsets_interval() if name == CONSUMER_OFFSETS else self._topics.flush_interval
            )
            policy = replace(self._policy, flush_interval=interval, noop_interval=interval)
            self._supervisor.add(self._sources[name], policy, self._evidence.before_write, self._rounds)
        return share

    async def _watch_tiered_topics(self) -> None:
        warned = False
        while True:
            warned = warned or await self._warn_of_tiered_topics()
            await asyncio.sleep(self._client.next_round(_TIERED_ROUNDS) - monotonic())

    async def _warn_of_tiered_topics(self) -> bool:
        try:
            tiered = await self._discovery.uncaptured_tiered()
            return await warn_if_uncaptured(self._supervisor.backup.store, tiered)
        except LogkeelError:
            return False  # the topics' own logs report a cluster or a store that does not answer
