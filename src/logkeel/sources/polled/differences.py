"""The records that lead from one poll's state to the next. No I/O.

Invariants:
- Replaying them on the old state gives the new one, so the next poll finds nothing.
- What may have been there all along, unseen, is inside a transaction named `FIRST_SEEN`. It is no change that
  anybody made, and must not be undone.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

from logkeel.formats.kafka.records import Record, build_batch
from logkeel.live.unseen import Subject, Unseen
from logkeel.metadata.describe.history import FIRST_SEEN
from logkeel.metadata.records import definitions as r
from logkeel.metadata.records import versions
from logkeel.metadata.records.codec import encode
from logkeel.metadata.state.cluster import ClusterState, ConfigResource, ConfigType, quota_order

EPOCH = 0

_K = TypeVar("_K")
_V = TypeVar("_V")
_CONFIG_SUBJECTS: Mapping[int, Subject] = {
    ConfigType.TOPIC: Subject.TOPIC_CONFIGS,
    ConfigType.BROKER: Subject.BROKER_CONFIGS,
}


@dataclass(slots=True)
class _Records:
    blind: set[tuple[Subject, str | None]]
    """None stands for every name."""
    changes: list[r.MetadataRecord] = field(default_factory=list)
    first_seen: list[r.MetadataRecord] = field(default_factory=list)

    def of(self, subject: Subject, name: str | None = None, *, known: object) -> list[r.MetadataRecord]:
        """Where an addition goes. If something was `known`, the subject has been seen before."""
        was_blind = (subject, None) in self.blind or (subject, name) in self.blind
        return self.first_seen if was_blind and not known else self.changes


def records_between(old: ClusterState, new: ClusterState, unseen: Sequence[Unseen]) -> list[r.MetadataRecord]:
    """`unseen` is what the poll before this one could not see."""
    out = _Records({(each.subject, name) for each in unseen for name in each.names or (None,)})
    out.changes += (
        r.FeatureLevelRecord(name=name, feature_level=0) for name in _gone(old.features, new.features)
    )
    out.changes += _fresh(old.features, new.features)
    out.changes += _fresh(old.brokers, new.brokers)
    created = _topics(old, new, out)
    for resource in sorted(old.configs.keys() | new.configs.keys()):
        if resource.type != ConfigType.TOPIC or (
            resource.name in new.topic_ids and resource.name not in created
        ):
            _configs(old, new, resource, out)
    out.changes += (r.RemoveAccessControlEntryRecord(id=each) for each in _gone(old.acls, new.acls))
    out.of(Subject.ACLS, known=old.acls).extend(_fresh(old.acls, new.acls))
    for entity in sorted(old.quotas.keys() | new.quotas.keys(), key=quota_order):
        before, after = old.quotas.get(entity, {}), new.quotas.get(entity, {})
        out.changes += (replace(before[key], value=0.0, remove=True) for key in _gone(before, after))
        out.of(Subject.QUOTAS, known=old.quotas).extend(_fresh(before, after))
    out.changes += (
        r.RemoveUserScramCredentialRecord(name=key.user, mechanism=key.mechanism)
        for key in _gone(old.scram_credentials, new.scram_credentials)
    )
    out.of(Subject.USERS, known=old.scram_credentials).extend(
        _fresh(old.scram_credentials, new.scram_credentials)
    )
    if not out.first_seen:
        return out.changes
    return [
        *out.changes,
        r.BeginTransactionRecord(name=FIRST_SEEN),
        *out.first_seen,
        r.EndTransactionRecord(),
    ]


def batch_of(records: Sequence[r.MetadataRecord], new: ClusterState, *, offset: int, timestamp: int) -> bytes:
    """One batch, so that no point of the log lies inside a poll."""
    written = new.record_versions

    def encoded(record: r.MetadataRecord) -> tuple[bytes | None, bytes]:
        if not isinstance(record, r.PartitionRecord):
            return encode(record, 0)
        if written.partition < versions.partition_record_version(versions.DIRECTORIES):
            record = replace(record, directories=())
        return encode(record, written.partition)

    raw = [Record(offset + index, timestamp, *encoded(each)) for index, each in enumerate(records)]
    return build_batch(raw, leader_epoch=EPOCH)


def _topics(old: ClusterState, new: ClusterState, out: _Records) -> set[str]:
    """Returns the names of those that were created."""
    out.changes += (r.RemoveTopicRecord(topic_id=each) for each in _gone(old.topics, new.topics))
    created = set()
    for topic in new.topics.values():
        if before := old.topics.get(topic.id):
            out.changes += _fresh(before.partitions, topic.partitions)
            continue
        created.add(topic.name)
        out.of(Subject.TOPICS, topic.name, known=topic.name in old.topic_ids).extend(
            [
                r.TopicRecord(name=topic.name, topic_id=topic.id),
                *new.configs_of(ConfigType.TOPIC, topic.name).values(),
                *topic.partitions.values(),
            ]
        )
    return created


def _configs(old: ClusterState, new: ClusterState, resource: ConfigResource, out: _Records) -> None:
    before, after = old.configs_of(*resource), new.configs_of(*resource)
    if before == after:
        return
    out.changes += (replace(before[name], value=None) for name in _gone(before, after))
    subject = _CONFIG_SUBJECTS.get(resource.type, Subject.CLIENT_CONFIGS)
    # A broker that was down at the first poll comes with the configs that it had all along.
    newcomer = subject is Subject.BROKER_CONFIGS and resource.name not in ("", *map(str, old.brokers))
    (out.first_seen if newcomer else out.of(subject, resource.name, known=before)).extend(
        _fresh(before, after)
    )


def _gone(old: Mapping[_K, object], new: Mapping[_K, object]) -> Iterator[_K]:
    return (key for key in old if key not in new)


def _fresh(old: Mapping[_K, _V], new: Mapping[_K, _V]) -> Iterator[_V]:
    """Unchanged records are shared between the states, which spares comparing them."""
    return (value for key, value in new.items() if old.get(key) is not value and old.get(key) != value)
