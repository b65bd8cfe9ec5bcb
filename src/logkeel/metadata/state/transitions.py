"""What each record does to the state.

Kafka replays every record twice: into the controller's own tables, and into the image that brokers and
snapshots use. A record that either refuses kills a controller, so it is refused here, with InvalidChange
and before anything has changed. Where the two disagree about the result, the controller is followed.
Transaction markers are the business of replay.py.
"""

from dataclasses import replace
from typing import TypeVar

from logkeel.metadata.records import definitions as r
from logkeel.metadata.records.partitions import EditablePartition
from logkeel.metadata.records.versions import CONFLUENT_METADATA_VERSION, KRAFT_VERSION, METADATA_VERSION
from logkeel.metadata.state.cluster import ClusterState, InvalidChange, ScramKey, Topic

_T = TypeVar("_T")

NO_LEADER_CHANGE = -2
NO_RECOVERY_CHANGE = -1
FENCE, UNFENCE = 1, -1


def apply(state: ClusterState, record: r.AnyRecord) -> None:
    match record:
        case r.PartitionRecord():
            if record.directories and len(record.directories) != len(record.replicas):
                raise InvalidChange("its numbers of replicas and directories differ")
            state.put_partition(record)
        case r.PartitionChangeRecord():
            state.put_partition(_changed_partition(state.topic_with_id(record.topic_id), record))
        case r.TopicRecord():
            state.add_topic(record.name, record.topic_id, record.unknown_tags)
        case r.RemoveTopicRecord():
            state.remove_topic(record.topic_id)
        case r.ClearElrRecord():
            _clear_elr(state, record.topic_name)
        case r.ConfigRecord():
            state.put_config(record)
        case r.AccessControlEntryRecord():
            state.acls[record.id] = record
        case r.RemoveAccessControlEntryRecord():
            if state.acls.pop(record.id, None) is None:
                raise InvalidChange(f"no ACL has the id {record.id}")
        case r.UserScramCredentialRecord():
            state.scram_credentials[ScramKey(record.name, record.mechanism)] = record
        case r.RemoveUserScramCredentialRecord():
            if state.scram_credentials.pop(ScramKey(record.name, record.mechanism), None) is None:
                raise InvalidChange(f"user {record.name!r} has no such SCRAM credential")
        case r.ClientQuotaRecord():
            state.put_quota(record)
        case r.DelegationTokenRecord():
            state.tokens[record.token_id] = record
        case r.RemoveDelegationTokenRecord():
            state.tokens.pop(record.token_id, None)
        case r.ProducerIdsRecord():
            state.set_next_producer_id(record.next_producer_id, record.unknown_tags)
        case r.RegisterBrokerRecord():
            state.put_broker(record)
        case r.UnregisterBrokerRecord():
            del state.brokers[_broker(state, record.broker_id, record.broker_epoch).broker_id]
        case r.FenceBrokerRecord() | r.UnfenceBrokerRecord():
            broker = _broker(state, record.id, record.epoch)
            state.put_broker(replace(broker, fenced=isinstance(record, r.FenceBrokerRecord)))
        case r.BrokerRegistrationChangeRecord():
            state.put_broker(_changed_broker(_broker(state, record.broker_id, record.broker_epoch), record))
        case r.RegisterControllerRecord():
            state.put_controller(record)
        case r.UnregisterControllerRecord():
            if state.controllers.pop(record.controller_id, None) is None:
                raise InvalidChange(f"controller {record.controller_id} is not registered")
        case r.FeatureLevelRecord():
            _set_feature(state, record)
        case r.ZkMigrationStateRecord():
            state.zk_migration = record
        case r.KRaftVersionRecord():
            state.kraft_version = record.kraft_version
        case r.VotersRecord():
            state.set_voters(record.voters, record.unknown_tags)
        case r.NoOpRecord() | r.LeaderChangeMessage():
            pass
        case _:
            raise InvalidChange("Kafka replays no such record here")


def _changed_partition(topic: Topic, change: r.PartitionChangeRecord) -> r.PartitionRecord:
    old = topic.partitions.get(change.partition_id)
    if old is None:
        raise InvalidChange(f"topic {topic.name!r} has no partition {change.partition_id}")
    if change.replicas is not None and change.directories and len(change.directories) != len(change.replicas):
        raise InvalidChange("its numbers of replicas and directories differ")
    # Naming a leader raises the leader epoch, even if it is the same leader.
    elects = change.leader != NO_LEADER_CHANGE
    recovery = change.leader_recovery_state
    return EditablePartition(
        partition_id=old.partition_id,
        topic_id=old.topic_id,
        replicas=_either(change.replicas, old.replicas),
        isr=_either(change.isr, old.isr),
        removing_replicas=_either(change.removing_replicas, old.removing_replicas),
        adding_replicas=_either(change.adding_replicas, old.adding_replicas),
        leader=change.leader if elects else old.leader,
        leader_recovery_state=old.leader_recovery_state if recovery == NO_RECOVERY_CHANGE else recovery,
        leader_epoch=old.leader_epoch + elects,
        partition_epoch=old.partition_epoch + 1,
        directories=_either(change.directories, old.directories),
        eligible_leader_replicas=_either(change.eligible_leader_replicas, old.eligible_leader_replicas),
        last_known_elr=_either(change.last_known_elr, old.last_known_elr),
        unknown_tags=old.unknown_tags,
    ).freeze()


def _either(new: _T | None, old: _T) -> _T:
    return old if new is None else new


def _clear_elr(state: ClusterState, topic_name: str) -> None:
    named = state.topic_named(topic_name)
    if topic_name and named is None:
        raise InvalidChange(f"no topic is named {topic_name!r}")
    for topic in [named] if topic_name and named else state.topics.values():
        for old in topic.partitions.values():
            if old.eligible_leader_replicas or old.last_known_elr:
                epoch = old.partition_epoch + 1
                state.put_partition(
                    replace(old, eligible_leader_replicas=None, last_known_elr=None, partition_epoch=epoch)
                )


def _broker(state: ClusterState, node: int, epoch: int) -> r.RegisterBrokerRecord:
    broker = state.brokers.get(node)
    if broker is None:
        raise InvalidChange(f"broker {node} is not registered")
    if broker.broker_epoch != epoch:
        raise InvalidChange(f"broker {node} has epoch {broker.broker_epoch}, not {epoch}")
    return broker


def _changed_broker(
    old: r.RegisterBrokerRecord, change: r.BrokerRegistrationChangeRecord
) -> r.RegisterBrokerRecord:
    if change.fenced not in (FENCE, UNFENCE, 0) or change.in_controlled_shutdown not in (0, 1):
        raise InvalidChange("it has an unknown value for fencing or controlled shutdown")
    return replace(
        old,
        fenced=change.fenced == FENCE if change.fenced else old.fenced,
        in_controlled_shutdown=old.in_controlled_shutdown or bool(change.in_controlled_shutdown),
        log_dirs=change.log_dirs or old.log_dirs,
        cordoned_log_dirs=_either(change.cordoned_log_dirs, old.cordoned_log_dirs),
    )


def _set_feature(state: ClusterState, record: r.FeatureLevelRecord) -> None:
    required = record.name == METADATA_VERSION and CONFLUENT_METADATA_VERSION not in state.features
    if record.feature_level < (1 if required else 0):
        raise InvalidChange(f"feature {record.name!r} has no level {record.feature_level}")
    # Only the Raft layer's own control record sets kraft.version.
    if record.name == KRAFT_VERSION:
        return
    if record.feature_level:
        state.features[record.name] = record
    else:
        state.features.pop(record.name, None)
