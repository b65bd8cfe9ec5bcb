"""Keeping a topic's context current, without an object for every move of a log start."""

from dataclasses import replace

from logkeel.base.tasks import monotonic
from logkeel.formats.topics.context import REMOTE_LOG_METADATA, TieredTopic, TopicContext
from logkeel.kafka.brokers.topology import TopicInfo
from logkeel.sources.topics.client import TopicClient, answered, topic_id

_TIERED = "remote.storage.enable"
_EFFECTIVE = (
    "cleanup.policy",
    "compression.type",
    "delete.retention.ms",
    "local.retention.bytes",
    "local.retention.ms",
    "max.compaction.lag.ms",
    "max.message.bytes",
    "message.timestamp.type",
    "min.compaction.lag.ms",
    "min.insync.replicas",
    _TIERED,
    "retention.bytes",
    "retention.ms",
    "unclean.leader.election.enable",
)
_SETTINGS_ROUNDS = 3
_LOG_START_ROUNDS = 6


class ContextReader:
    def __init__(self, client: TopicClient) -> None:
        self._client = client
        self._context: TopicContext | None = None
        self._settings_due = self._starts_due = 0.0
        self._emptied: dict[int, int] = {}

    @property
    def due(self) -> float:
        """When `current` has something to ask again, on the monotonic clock."""
        return 0.0 if self._lacks_a_start() else min(self._settings_due, self._starts_due)

    def note_emptied(self, partition: int, log_start: int) -> None:
        """Readers tell a restore in place by this log start, so it does not wait for its round."""
        self._emptied[partition] = log_start

    def _lacks_a_start(self) -> bool:
        starts = self._context.log_starts if self._context else {}
        return any(start > starts.get(partition, 0) for partition, start in self._emptied.items())

    async def current(self, topic: TopicInfo) -> TopicContext:
        client, known = self._client, self._context
        context = replace(
            known
            or TopicContext(name=topic.name, topic_id=topic_id(topic), partitions=0, replication_factor=0),
            partitions=len(topic.partitions),
            # A partition that is being moved lists its old and its new replicas.
            replication_factor=min(len(partition.replicas) for partition in topic.partitions),
        )
        settings_due, starts_due = self._settings_due, self._starts_due
        if monotonic() >= settings_due:
            config = await client.describe.config(topic.name)
            effective = {key: config.values[key] for key in _EFFECTIVE if key in config.values}
            context = replace(context, overrides=dict(config.overrides), effective=effective)
            settings_due = client.next_round(_SETTINGS_ROUNDS)
        if monotonic() >= starts_due or context != known or self._lacks_a_start():
            starts = context.log_starts | await client.log_starts(topic)
            context = replace(context, log_starts=dict(sorted(starts.items())))
            if topic.name == REMOTE_LOG_METADATA:
                context = replace(context, tiered=await self._tiered(context.tiered))
            starts_due = client.next_round(_LOG_START_ROUNDS)
        self._context, self._settings_due, self._starts_due = context, settings_due, starts_due
        return context

    async def _tiered(self, known: dict[str, TieredTopic]) -> dict[str, TieredTopic]:
        """What cannot be asked now stays as it was."""
        topics = (await self._client.cluster.metadata()).topics
        flags = await tiered_flags(self._client, list(topics))
        names = sorted(name for name in topics if flags.get(name, name in known))
        starts = await answered(names, lambda name: self._client.log_starts(topics[name]))
        tiered = {}
        for name in names:
            own_id, before = topic_id(topics[name]), known.get(name)
            kept = before.log_starts if before and before.topic_id == own_id else {}
            tiered[name] = TieredTopic(
                topic_id=own_id, log_starts=dict(sorted((kept | starts[name]).items()))
            )
        return tiered


async def tiered_flags(client: TopicClient, names: list[str]) -> dict[str, bool]:
    """Whether each topic uses Kafka's tiered storage, for those whose settings can be read."""
    configs = await answered(names, lambda name: client.describe.config(name, _TIERED))
    return {name: config.values.get(_TIERED, "").lower() == "true" for name, config in configs.items()}
