"""How the topics in which other systems keep their state are recognised. No I/O.

A topic is known by its default name, by its name and settings, by its first records, or because a
connector's configuration names it. Each function answers with the system that the topic belongs to.
"""

import json
import re
from collections.abc import Mapping
from fnmatch import fnmatchcase

from logkeel.formats.topics.consumer_offsets import TOPIC as CONSUMER_OFFSETS
from logkeel.formats.topics.context import REMOTE_LOG_METADATA
from logkeel.formats.topics.transaction_state import TOPIC as TRANSACTION_STATE

SHARE_STATE = "__share_group_state"
KAFKA = "Kafka"
CONNECT = "Kafka Connect"
SCHEMA_REGISTRY = "Schema Registry"
APICURIO = "Apicurio Registry"
DEBEZIUM = "Debezium"
TELLING_SETTINGS = ("cleanup.policy", "retention.ms")

_NAMES = {
    CONSUMER_OFFSETS: KAFKA,
    SHARE_STATE: KAFKA,
    REMOTE_LOG_METADATA: KAFKA,
    "_confluent-ksql-*_command_topic": "ksqlDB",
    "_confluent-ksql-*_configs": "ksqlDB",
    "_schemas": SCHEMA_REGISTRY,
    "_schema_encoders": SCHEMA_REGISTRY,
    "_dek_registry_keys": SCHEMA_REGISTRY,
    "_exporter_configs": SCHEMA_REGISTRY,
    "_exporter_states": SCHEMA_REGISTRY,
    "kafkasql-journal": APICURIO,
    "kafkasql-snapshots": APICURIO,
    "*.checkpoints.internal": "MirrorMaker",
    "mm2-offset-syncs.*.internal": "MirrorMaker",
    "_confluent-metadata-auth": "Confluent Platform",
    "_confluent-command": "Confluent Platform",
}
_CONNECT_NAME = re.compile(
    r"(.*[._-])?(kafka)?(connect|mm2|mirrormaker2?)([._-].*)?[._-](configs?|offsets?|status(es)?)([._-].*)?",
    re.IGNORECASE,
)
_HISTORY_NAME = re.compile(r"(schema|db)[._-]?history|schema[._-]changes", re.IGNORECASE)
_LONG_RETENTION_MS = 5 * 365 * 86_400_000
"""The least that Debezium accepts without complaint."""
# A Connect key's prefix, and fields of which its value has one.
_CONNECT_RECORDS = (
    (b"session-key", {"algorithm"}),
    (b"connector-", {"properties"}),
    (b"task-", {"properties"}),
    (b"commit-", {"tasks"}),
    (b"target-state-", {"state"}),
    (b"status-connector-", {"worker_id"}),
    (b"status-task-", {"worker_id"}),
    (b"status-topic-", {"topic"}),
)
_CONNECTOR_TOPICS = {
    "schema.history.internal.kafka.topic": DEBEZIUM,
    "database.history.kafka.topic": DEBEZIUM,  # before Debezium 2
    "offsets.storage.topic": CONNECT,
}
_APICURIO_SNAPSHOT = re.compile(rb"([0-9a-f-]{36}) .*\1\.sql(\.gz)?")


def system_by_name(name: str, settings: Mapping[str, str] | None = None) -> str | None:
    """`settings` are those of `TELLING_SETTINGS` that are known."""
    for pattern, system in _NAMES.items():
        if fnmatchcase(name, pattern):
            return system
    if settings and _compacted(settings) and _CONNECT_NAME.fullmatch(name):
        return CONNECT
    if settings and _kept_for_good(settings) and _HISTORY_NAME.search(name):
        return DEBEZIUM
    return None


def system_of_stored(name: str) -> str | None:
    """A topic that was backed up is known by its name alone, for its settings may now be out of reach."""
    if name == TRANSACTION_STATE:  # it is one only where a backed-up topic has transactions
        return KAFKA
    return system_by_name(name, {"cleanup.policy": "compact", "retention.ms": "-1"})


def holds_positions(name: str, system: str | None) -> bool:
    """Whether readers may note in it how far they have got."""
    return name in (CONSUMER_OFFSETS, SHARE_STATE) or system == CONNECT


def may_hold_state(settings: Mapping[str, str]) -> bool:
    """Every one of these systems asks for a topic whose records do not expire."""
    return _compacted(settings) or _kept_for_good(settings)


def system_by_record(key: bytes, value: bytes) -> str | None:
    fields = _json(value)
    if not isinstance(fields, dict):
        fields = {}
    if any(key.startswith(prefix) and wanted & fields.keys() for prefix, wanted in _CONNECT_RECORDS):
        return CONNECT
    if {"source", "position"} <= fields.keys() and {"ddl", "tableChanges"} & fields.keys():
        return DEBEZIUM
    if "encryptedKeyset" in fields:
        return SCHEMA_REGISTRY
    match _json(key):
        case {"keytype": str(), "magic": int()} | {"tenant": str(), "type": "KEK" | "DEK"}:
            return SCHEMA_REGISTRY
        case {"uuid": str(), "messageType": str(), "partitionKey": str()}:
            return APICURIO
        case [str(), dict()] | {"payload": [str(), dict()]} if fields:  # a connector and its source partition
            return CONNECT
    match _json(key[1:]):  # Apicurio 2 puts a message's type first, and writes this one at every start
        case {"bootstrapId": str()}:
            return APICURIO
    return APICURIO if _APICURIO_SNAPSHOT.fullmatch(key + b" " + value) else None


def named_by_connector(key: bytes, value: bytes) -> dict[str, str]:
    """The state topics that a record of Connect's config topic names, each with its system."""
    match _json(value) if key.startswith((b"connector-", b"task-")) else None:
        case {"properties": dict(properties)}:
            named = ((properties.get(setting), system) for setting, system in _CONNECTOR_TOPICS.items())
            return {topic.strip(): system for topic, system in named if isinstance(topic, str)}
        case _:
            return {}


def is_changelog(name: str) -> bool:
    """Kafka Streams and ksqlDB can often rebuild these from their inputs, and they can be very large."""
    return name.endswith("-changelog")


def _compacted(settings: Mapping[str, str]) -> bool:
    return "compact" in settings.get("cleanup.policy", "")


def _kept_for_good(settings: Mapping[str, str]) -> bool:
    retention = settings.get("retention.ms", "").strip()
    return retention == "-1" or (retention.isdecimal() and float(retention) >= _LONG_RETENTION_MS)


def _json(data: bytes) -> object:
    try:
        return json.loads(data)
    except (ValueError, RecursionError):
        return None
