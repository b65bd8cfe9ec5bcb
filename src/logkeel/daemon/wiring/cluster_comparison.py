"""Wiring for `verify`: the sources that the settings give an address for, as the daemon would read them."""

import asyncio
import os
from collections.abc import Sequence
from contextlib import AsyncExitStack, suppress
from functools import partial

from logkeel.archive.backup import Backup
from logkeel.archive.objects.keys import TOPICS
from logkeel.archive.objects.ranges import Offsets
from logkeel.archive.source import Source
from logkeel.config.controllers import KraftSettings
from logkeel.config.kafka.access import kafka_access
from logkeel.config.metadata import MetadataSettings
from logkeel.config.settings import Settings
from logkeel.config.topics import TopicsSettings
from logkeel.errors import ConfigError, SourceDenied, SourceError, UnsupportedVersion
from logkeel.formats.log_kinds import CLUSTER_LOGS, KRAFT_LOG, METADATA_LOG, REDPANDA_LOG
from logkeel.formats.topics.consumer_offsets import TOPIC as CONSUMER_OFFSETS
from logkeel.inspection.verify.source_comparison import (
    Comparison,
    Look,
    Shortfall,
    compare,
    look_at_quorum,
    look_at_source,
)
from logkeel.kafka.access import KafkaAccess
from logkeel.kafka.brokers.cluster import Cluster
from logkeel.kafka.controllers.quorum import QuorumClient
from logkeel.sources.kraft.files import KraftFileSource
from logkeel.sources.kraft.remote import KraftRemoteSource
from logkeel.sources.topics.client import Timing, TopicClient
from logkeel.sources.topics.discovery import Discovery
from logkeel.sources.topics.source import TopicSource

_UPLOAD_SECONDS = 5.0


async def compare_with_cluster(
    settings: Settings, backup: Backup, stored: Sequence[str], add_unstored: bool
) -> Comparison:
    """A login that cannot be loaded only means that nothing is compared: the backup may be all there is."""
    looks: dict[str, Look] = {}
    failures: dict[str, str] = {}
    sections = ((log, getattr(settings, kind.section)) for log, kind in CLUSTER_LOGS.items())
    configured = (log for log, section in sections if section and getattr(section, "enabled", True))
    logs = {*stored, *(configured if add_unstored else ())}
    topics = [log for log in stored if log.startswith(TOPICS)]
    async with AsyncExitStack() as resources:
        for log in (log for log in CLUSTER_LOGS if log in logs):
            try:
                looks |= await _LOOKS[log](settings, backup, resources)
            except ConfigError as error:
                failures[log] = str(error)
        try:
            looks |= await _topics(settings, backup, resources, topics, add_unstored)
        except (ConfigError, SourceError, UnsupportedVersion) as error:
            failures |= dict.fromkeys(topics, str(error))
        patience = _give_up_after(
            settings, new_topics=not looks.keys() <= logs, offsets=TOPICS + CONSUMER_OFFSETS in looks
        )
        if METADATA_LOG in looks:
            patience += (settings.metadata or MetadataSettings()).interval
        result = await compare(looks, give_up_after=patience)
    result.failures.update(failures)
    return result


def _give_up_after(settings: Settings, *, new_topics: bool, offsets: bool = False) -> float:
    """How long a working daemon may take to store a change, should its writer die just then."""
    topics = settings.topics or TopicsSettings()
    controllers = (each.flush_interval for each in (settings.kraft, settings.redpanda) if each)
    flush = max([topics.offsets_interval() if offsets else topics.flush_interval, *controllers])
    return flush + settings.archive.takeover_after + _UPLOAD_SECONDS + new_topics * topics.refresh_interval


async def _kraft(settings: Settings, backup: Backup, resources: AsyncExitStack) -> dict[str, Look]:
    access = kafka_access(settings.kafka)
    if not (access.brokers or access.controllers):
        return {}
    quorum = await resources.enter_async_context(QuorumClient(access))
    source = await _kraft_source(settings, backup, access, quorum)
    noop_wait = 1.2 * (settings.kraft or KraftSettings(remote=True)).noop_interval + _give_up_after(
        settings, new_topics=False
    )

    async def look(target: Offsets | None) -> Shortfall | None:
        if source:
            with suppress(SourceDenied):  # a sidecar's login may only ask the quorum
                return await look_at_source(backup, source, target)
        return await look_at_quorum(backup, KRAFT_LOG, await quorum.describe(), noop_wait=noop_wait)

    return {KRAFT_LOG: look}


async def _kraft_source(
    settings: Settings, backup: Backup, access: KafkaAccess, quorum: QuorumClient
) -> Source | None:
    kraft = settings.kraft
    folder = kraft.metadata_log_dir if kraft else None
    if folder is not None and await asyncio.to_thread(os.path.isdir, folder):
        return KraftFileSource(folder, quorum)
    if not access.controllers:
        return None
    ids = [timeline.info.identity.cluster_id for timeline in (await backup.timelines(KRAFT_LOG)).readable]
    return KraftRemoteSource(access, (kraft and kraft.cluster_id) or (ids[-1] if ids else None))


async def _redpanda(settings: Settings, backup: Backup, resources: AsyncExitStack) -> dict[str, Look]:
    if (redpanda := settings.redpanda) is None:
        return {}
    from logkeel.sources.redpanda.admin import AdminClient
    from logkeel.sources.redpanda.source import RedpandaSource

    admin = AdminClient(redpanda.access)
    resources.push_async_callback(admin.close)
    source = RedpandaSource(redpanda.paths(running=True), admin, kvstore_interval=redpanda.kvstore_interval)
    return {REDPANDA_LOG: partial(look_at_source, backup, source)}


async def _metadata(settings: Settings, backup: Backup, resources: AsyncExitStack) -> dict[str, Look]:
    if (access := kafka_access(settings.kafka)).brokers is None:
        return {}
    from logkeel.inspection.verify.polled_comparison import PolledLook

    return {METADATA_LOG: PolledLook(backup, await resources.enter_async_context(Cluster(access)))}


_LOOKS = {KRAFT_LOG: _kraft, REDPANDA_LOG: _redpanda, METADATA_LOG: _metadata}


async def _topics(
    settings: Settings, backup: Backup, resources: AsyncExitStack, stored: Sequence[str], add_unstored: bool
) -> dict[str, Look]:
    wanted = settings.captured_topics() if add_unstored and settings.topics else None
    if not (stored or wanted) or (access := kafka_access(settings.kafka)).brokers is None:
        return {}
    client = TopicClient(access, Timing())
    resources.push_async_callback(client.close)
    existing = (await client.cluster.metadata()).topics
    names = {log.removeprefix(TOPICS) for log in stored}
    if wanted:
        discovery = Discovery(client, wanted.choice())
        await discovery.search()
        names |= discovery.found
    sources = (TopicSource(client, name, once=True) for name in sorted(names.intersection(existing)))
    return {source.log: partial(look_at_source, backup, source) for source in sources}
