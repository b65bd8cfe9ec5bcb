"""Whether a poll of the brokers sees everything."""

import asyncio
from collections.abc import AsyncIterator

from logkeel.base.checks import Check, failed, passed, skipped, warned
from logkeel.config.kafka.access import kafka_access
from logkeel.config.kafka.settings import KafkaSettings
from logkeel.errors import ConfigError, SourceError
from logkeel.kafka.brokers.cluster import Cluster
from logkeel.live.reader import read_cluster
from logkeel.metadata.state.cluster import ClusterState

_NAME = "acl.metadata"


async def polled_checks(kafka: KafkaSettings) -> AsyncIterator[Check]:
    """The cluster's own checks report a wrong login, or brokers that do not answer."""
    try:
        access = await asyncio.to_thread(kafka_access, kafka)
    except ConfigError:
        return
    if access.brokers is None:
        detail = "the `metadata` log is polled from the brokers, and no address is given"
        yield failed("config.kafka", detail, "Set kafka.bootstrap_servers.")
        return
    try:
        async with Cluster(access) as cluster:
            served = await read_cluster(cluster, ClusterState())
    except SourceError as error:
        yield skipped(_NAME, f"the brokers cannot be polled: {error}")
        return
    for each in served.unseen:
        if each.cause.fails:
            yield failed(
                _NAME, f"polling {each.reason}", "Cure that, or do without this log: `metadata: false`."
            )
        else:
            yield warned(_NAME, f"polling {each.reason}", "Keep a record of these elsewhere.")
    if not served.unseen:
        topics = len(served.info.topics)
        yield passed(
            _NAME, f"{cluster.principal} sees {topics} topic(s), and configs, ACLs, quotas and users"
        )
