"""What each system that keeps its state in a topic needs of a restore."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from logkeel.formats.topics.ksqldb import COMMAND_TOPIC


@dataclass(frozen=True, slots=True, kw_only=True)
class Profile:
    code: str
    system: str
    config: Mapping[str, str] = field(default_factory=dict)
    """The system refuses to start, or loses state, with other values."""
    one_partition: bool = False
    needs_offsets: str | None = None
    """What goes wrong if records get other offsets than they had."""
    filler_key: bytes | None = None
    """A key that the system ignores. It fills unused offsets on a cluster that cannot write bare markers."""
    before: tuple[str, ...] = ()
    after: tuple[str, ...] = ()


_COMPACT = {"cleanup.policy": "compact"}
_STOP_WORKERS = "Stop every Connect worker of this cluster."
_START_WORKERS = (
    "Restore Connect's config topic and its offsets topic to the same point, then start the workers."
)

ORDINARY = Profile(
    code="ordinary",
    system="an ordinary topic",
    before=("Stop the topic's producers and consumers.",),
)
KSQLDB = Profile(
    code="ksqldb",
    system="ksqlDB's command topic",
    config={"cleanup.policy": "delete", "retention.ms": "-1", "unclean.leader.election.enable": "false"},
    one_partition=True,
    needs_offsets="ksqlDB numbers new queries by offset, and could reuse an id and its internal topics",
    before=("Stop every ksqlDB server with this service id.",),
    after=(
        "On every server, move the backup_* files out of ksql.metastore.backup.location, if that is set: "
        "a file that differs from the topic leaves the server DEGRADED.",
        "Start one server, check SHOW QUERIES, then start the others.",
    ),
)
SCHEMA_REGISTRY = Profile(
    code="schema_registry",
    system="a schema registry's topic",
    config=_COMPACT,
    one_partition=True,
    filler_key=b'{"keytype":"NOOP","magic":0}',
    before=("Stop every instance of the schema registry.",),
    after=(
        "Clear the registry's persistent cache, if it has one, then start it.",
        "Restart every producer and consumer that uses it: they remember ids that may now mean another "
        "schema, or none.",
    ),
)
REDPANDA_REGISTRY = replace(
    SCHEMA_REGISTRY,
    code="redpanda_registry",
    system="the topic of Redpanda's schema registry",
    needs_offsets="Redpanda silently ignores a schema whose key names another offset than the one it is at",
    before=(
        "Keep clients away from the schema registry.",
        "Take the topic out of the cluster property kafka_noproduce_topics, if it is there.",
    ),
    after=(
        "Restart the brokers one by one, so that the registry reads the topic anew.",
        SCHEMA_REGISTRY.after[1],
    ),
)
REGISTRIES = (SCHEMA_REGISTRY, REDPANDA_REGISTRY)
CONNECT_CONFIGS = Profile(
    code="connect_configs",
    system="Kafka Connect's config topic",
    config=_COMPACT,
    one_partition=True,
    before=(_STOP_WORKERS,),
    after=(_START_WORKERS,),
)
CONNECT_OFFSETS = Profile(
    code="connect_offsets",
    system="Kafka Connect's offsets topic",
    config=_COMPACT,
    before=(_STOP_WORKERS,),
    after=(_START_WORKERS, "Source connectors will send again what they sent after the restored point."),
)
CONNECT_STATUS = Profile(
    code="connect_status",
    system="Kafka Connect's status topic",
    config=_COMPACT,
    before=(_STOP_WORKERS,),
    after=("Workers rebuild this topic by themselves; it is their config and offsets topics that matter.",),
)

BROKERS_OWN = {
    "__consumer_offsets": "use `logkeel restore groups`",
    "__remote_log_metadata": "use `logkeel restore cluster`",
    "__transaction_state": "transactional producers start afresh without it",
    "__share_group_state": "use `logkeel restore cluster`",
    "__cluster_metadata": "use `logkeel restore kraft`",
}
"""Topics that only brokers may write, each with what to do instead."""

# A compacted topic with a name of the user's choosing is known by its keys, and without any by its name.
_CONNECT_NAME = r"(.*[-._])?(kafka)?connect([-._].*)?[-._]"
_COMPACTED = (
    (SCHEMA_REGISTRY, r"_schemas", rb'\{.*"keytype"\s*:\s*"[A-Z_]+".*\}'),
    (
        CONNECT_CONFIGS,
        _CONNECT_NAME + "configs?",
        rb"session-key|(connector|task|commit|target-state|tasks-fencing|restart-connector|logger-cluster)-.+",
    ),
    (
        CONNECT_OFFSETS,
        _CONNECT_NAME + "offsets?",
        rb'(\{"schema":null,"payload":)?\[".*",\s*(\{.*\}|null)\]\}?',
    ),
    (CONNECT_STATUS, _CONNECT_NAME + "status(es)?", rb"status-(connector|task|topic)-.+"),
)
_CONNECT_ALONE = re.compile(rb"session-key|commit-.+")


def profile_for(topic: str, *, compacted: bool, keys: Sequence[bytes], from_redpanda: bool) -> Profile:
    """`keys` are the first few of the topic."""
    if COMMAND_TOPIC.fullmatch(topic):
        return KSQLDB
    for profile, name, key in _COMPACTED:
        known_by_keys = bool(keys) and all(re.fullmatch(key, each, re.DOTALL) for each in keys)
        if profile is CONNECT_CONFIGS:  # anyone's keys may start with "task-"
            known_by_keys = known_by_keys and any(map(_CONNECT_ALONE.fullmatch, keys))
        if topic == name or (compacted and (known_by_keys if keys else re.fullmatch(name, topic))):
            sequenced = from_redpanda or any(b'"seq"' in each for each in keys)
            return REDPANDA_REGISTRY if profile is SCHEMA_REGISTRY and sequenced else profile
    return ORDINARY
