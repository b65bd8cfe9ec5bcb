"""What a stretch of the log did to each item. No I/O.

Invariants:
- A step is a committed record that changed an item's value.
- What a cluster was founded or migrated with, and what a poll saw for the first time, is no step. To undo
  that would empty the cluster.
- A new topic's partitions are part of its creation.
"""

from dataclasses import dataclass, field

from logkeel.live.settings import Acl
from logkeel.metadata.records import definitions as r
from logkeel.metadata.records.ids import Uuid
from logkeel.metadata.records.versions import CONFLUENT_METADATA_VERSION, KRAFT_VERSION, METADATA_VERSION
from logkeel.metadata.state.cluster import ClusterState, ConfigResource, ScramKey, quota_entity
from logkeel.metadata.state.replay import Fault
from logkeel.restore.metadata.items import (
    AclItem,
    Config,
    Credential,
    Feature,
    Item,
    PartitionCount,
    Quota,
    Replicas,
    Token,
    TopicItem,
    Value,
    Values,
    differing,
    same,
)

_BASELINES = ("Bootstrap records", "ZK Migration", "First seen")
"""How the names of such transactions start."""
_PRE_MIGRATION = 2


@dataclass(frozen=True, slots=True, kw_only=True)
class Step:
    item: Item
    before: Value = field(repr=False)
    after: Value = field(repr=False)
    offset: int
    timestamp: int
    topic_id: Uuid | None = None
    """Of the topic that the item is a part of."""
    founding: bool = False
    """A config that its topic was created with."""
    earliest: int | None = None
    """Set if it lies in a gap: it happened between this time and `timestamp`."""


class StepRecorder:
    """An observer for `Replay`. It records from the offset `start` on."""

    def __init__(self, start: int) -> None:
        self.steps: list[Step] = []
        self.faults: list[Fault] = []
        self._start = start
        self._transaction: tuple[str, list[Step]] | None = None
        self._founded_at: int | None = None
        self._creating: tuple[Uuid, int] | None = None
        self._pending: tuple[ClusterState, r.AnyRecord, int, int, list[tuple[Item, Value]]] | None = None

    def before(self, state: ClusterState, record: r.AnyRecord, offset: int, timestamp: int) -> None:
        if _founds(state, record):
            self._founded_at = timestamp
        baseline = timestamp == self._founded_at or state.zk_migration.zk_migration_state == _PRE_MIGRATION
        watched = [] if baseline or offset < self._start else _watched(state, record)
        self._pending = state, record, offset, timestamp, watched

    def applied(self) -> None:
        if self._pending is None:
            return
        (state, record, offset, timestamp, watched), self._pending = self._pending, None
        founding = self._follow_creation(state, record, timestamp)
        self._follow_transaction(record)
        if founding and isinstance(record, r.PartitionRecord):
            return
        for item, before in watched:
            if isinstance(item, AclItem):
                after = True if isinstance(record, r.AccessControlEntryRecord) else None
            else:
                after = item.value_in(state)
            if not same(before, after):
                step = Step(
                    item=item,
                    before=before,
                    after=after,
                    offset=offset,
                    timestamp=timestamp,
                    topic_id=state.topic_ids.get(item.topic or ""),
                    founding=founding,
                )
                (self._transaction[1] if self._transaction else self.steps).append(step)

    def failed(self, fault: Fault) -> None:
        self._pending = None
        if fault.offset >= self._start:
            self.faults.append(fault)

    def _follow_creation(self, state: ClusterState, record: r.AnyRecord, timestamp: int) -> bool:
        """Kafka writes a topic, its configs and its partitions in that order, in one batch."""
        match record:
            case r.TopicRecord():
                self._creating = record.topic_id, timestamp
                return False
            case r.PartitionRecord() if self._creating == (record.topic_id, timestamp):
                return True
            case r.ConfigRecord() if topic := state.topic_named(record.resource_name):
                if self._creating == (topic.id, timestamp) and not topic.partitions:
                    return True
        self._creating = None
        return False

    def _follow_transaction(self, record: r.AnyRecord) -> None:
        if isinstance(record, r.BeginTransactionRecord):
            self._transaction = record.name or "", []
        elif isinstance(record, r.EndTransactionRecord | r.AbortTransactionRecord) and self._transaction:
            (name, steps), self._transaction = self._transaction, None
            if isinstance(record, r.EndTransactionRecord) and not name.startswith(_BASELINES):
                self.steps += steps


def steps_across_gap(
    before: ClusterState, after: ClusterState, *, offset: int, earliest: int, timestamp: int
) -> list[Step]:
    """The states on both sides tell what changed, but not when."""
    old, new = Values(before), Values(after)
    return [
        Step(
            item=item,
            before=old[item],
            after=new[item],
            offset=offset,
            timestamp=timestamp,
            topic_id=after.topic_ids.get(item.topic or ""),
            earliest=earliest,
        )
        for item in differing(old, new)
    ]


def _founds(state: ClusterState, record: r.AnyRecord) -> bool:
    """Before 3.6 no transaction marks the first batch."""
    versions = (METADATA_VERSION, CONFLUENT_METADATA_VERSION)
    is_version = isinstance(record, r.FeatureLevelRecord) and record.name in versions
    return is_version and not any(name in state.features for name in versions) and not state.topics


def _watched(state: ClusterState, record: r.AnyRecord) -> list[tuple[Item, Value]]:
    """The items that a record may change, with their values until then."""
    items: list[Item]
    match record:
        case r.AccessControlEntryRecord():
            return [(AclItem(Acl.of(record)), True if record.id in state.acls else None)]
        case r.RemoveAccessControlEntryRecord() if acl := state.acls.get(record.id):
            return [(AclItem(Acl.of(acl)), True)]
        case r.TopicRecord():
            items = [TopicItem(record.name)]
        case r.RemoveTopicRecord() if topic := state.topics.get(record.topic_id):
            items = [TopicItem(topic.name)]
        case r.PartitionRecord() | r.PartitionChangeRecord() if topic := state.topics.get(record.topic_id):
            known = record.partition_id in topic.partitions
            items = [Replicas(topic.name, record.partition_id) if known else PartitionCount(topic.name)]
        case r.ConfigRecord():
            items = [Config(ConfigResource(record.resource_type, record.resource_name), record.name)]
        case r.ClientQuotaRecord():
            items = [Quota(quota_entity(record), record.key)]
        case r.UserScramCredentialRecord() | r.RemoveUserScramCredentialRecord():
            items = [Credential(ScramKey(record.name, record.mechanism))]
        case r.FeatureLevelRecord():
            items = [Feature(record.name)]
        case r.KRaftVersionRecord() if state.features:
            items = [Feature(KRAFT_VERSION)]
        case r.DelegationTokenRecord() | r.RemoveDelegationTokenRecord():
            items = [Token(record.token_id)]
        case _:
            items = []
    return [(item, item.value_in(state)) for item in items]
