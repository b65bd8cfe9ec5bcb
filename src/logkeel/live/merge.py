"""Bringing a state up to what running brokers tell. No I/O.

Invariants:
- What the brokers did not tell stays as it was: secrets, ids, controllers, and all that is unseen.
- Merging the same answers again changes nothing.
"""

from dataclasses import replace

from logkeel.kafka.brokers.partitions import Partition
from logkeel.kafka.brokers.topology import PartitionInfo, TopicInfo
from logkeel.live import settings
from logkeel.live.served import Reassignment, Served
from logkeel.metadata.describe.diff import RETIRED_TOPIC_CONFIGS
from logkeel.metadata.records import definitions as r
from logkeel.metadata.records import versions
from logkeel.metadata.records.ids import (
    UNASSIGNED_DIRECTORY,
    ZERO_ID,
    derived_id,
    id_text,
    is_made_up,
    made_up_id,
)
from logkeel.metadata.state.cluster import NO_LEADER, ClusterState, Topic

_NEVER_REMOVED = (versions.METADATA_VERSION, versions.CONFLUENT_METADATA_VERSION)
_AT_REST = Reassignment((), ())


def merged(known: ClusterState, served: Served) -> ClusterState:
    """A secret config that `known` lacks gets the value `HIDDEN`, and such a credential gets empty keys."""
    state = known.copy()
    take_definitions(state, served)
    _take_brokers(state, served)
    _take_hidden_configs(state, served)
    _take_users(state, served)
    return state


def take_definitions(state: ClusterState, served: Served) -> None:
    """All that a controller could serve again: no secret, and no broker's registration."""
    _take_features(state, served)
    _take_topics(state, served)
    _take_configs(state, served)
    _take_acls(state, served)
    _take_quotas(state, served)


def is_same_topic(known: Topic, live: TopicInfo) -> bool:
    """Without ids, only the loss of partitions shows that a topic was created again."""
    if live.id is None or is_made_up(known.id):
        return len(live.partitions) >= len(known.partitions)
    return id_text(live.id.bytes) == known.id


def _take_features(state: ClusterState, served: Served) -> None:
    for name in state.features.keys() - {*served.features, *_NEVER_REMOVED} if served.features else ():
        del state.features[name]
    for name, level in served.features.items():
        if name == versions.KRAFT_VERSION or level == state.feature_level(name):
            continue
        if level:
            state.features[name] = r.FeatureLevelRecord(name=name, feature_level=level)
        else:
            del state.features[name]


def _take_topics(state: ClusterState, served: Served) -> None:
    hidden = served.hidden_topics
    for old in list(state.topics.values()):
        live = served.info.topics.get(old.name)
        if not (is_same_topic(old, live) if live else old.name in hidden):
            state.remove_topic(old.id)
    for name, live in served.info.topics.items():
        topic = state.topic_named(name) or state.add_topic(
            name, id_text(live.id.bytes) if live.id else made_up_id(f"{name} {served.asked_at}")
        )
        for each in live.partitions:
            moving = None if served.reassignments is None else _AT_REST
            if served.reassignments:
                moving = served.reassignments.get(Partition(name, each.index), _AT_REST)
            _take_partition(state, topic, each, moving)


def _take_partition(
    state: ClusterState, topic: Topic, live: PartitionInfo, moving: Reassignment | None
) -> None:
    old = topic.partitions.get(live.index) or r.PartitionRecord(
        topic_id=topic.id,
        partition_id=live.index,
        replicas=(),
        isr=(),
        removing_replicas=(),
        adding_replicas=(),
    )
    before = (old.adding_replicas, old.removing_replicas)
    adding, removing = moving or (before if set(live.replicas) == set(old.replicas) else _AT_REST)
    leader = NO_LEADER if live.leader is None else live.leader
    same = (old.replicas, old.isr, old.leader, before) == (
        live.replicas,
        live.in_sync,
        leader,
        (adding, removing),
    )
    if same and live.leader_epoch <= old.leader_epoch and live.index in topic.partitions:
        return
    places = dict(zip(old.replicas, old.directories, strict=True))
    recorded = state.metadata_version >= versions.DIRECTORIES
    state.put_partition(
        replace(
            old,
            replicas=live.replicas,
            directories=tuple(places.get(node, UNASSIGNED_DIRECTORY) for node in live.replicas if recorded),
            isr=live.in_sync,
            adding_replicas=adding,
            removing_replicas=removing,
            leader=leader,
            leader_epoch=max(old.leader_epoch, live.leader_epoch),
        )
    )


def _take_configs(state: ClusterState, served: Served) -> None:
    untold = set(RETIRED_TOPIC_CONFIGS).difference(served.config_names)
    for resource in served.config_resources.intersection(state.configs):
        for name, record in list(state.configs[resource].items()):
            if (resource, name) not in served.configs and name not in untold:
                state.put_config(replace(record, value=None))
    for (resource, name), value in served.configs.items():
        old = state.configs.get(resource, {}).get(name)
        if value != settings.HIDDEN and (old is None or not settings.same_value(old.value or "", value)):
            state.put_config(_config((resource, name), value))


def new_secrets(state: ClusterState, served: Served) -> list[settings.ConfigKey]:
    """The configs that `state` lacks, and whose values the brokers hide."""
    hidden = (key for key, value in served.configs.items() if value == settings.HIDDEN)
    return [(resource, name) for resource, name in hidden if name not in state.configs_of(*resource)]


def _take_hidden_configs(state: ClusterState, served: Served) -> None:
    for key in new_secrets(state, served):
        state.put_config(_config(key, settings.HIDDEN))


def _config(key: settings.ConfigKey, value: str) -> r.ConfigRecord:
    resource, name = key
    return r.ConfigRecord(resource_type=resource.type, resource_name=resource.name, name=name, value=value)


def _take_acls(state: ClusterState, served: Served) -> None:
    if served.acls is None:
        return
    said = {key: settings.Acl.of(record) for key, record in state.acls.items()}
    state.acls = {key: record for key, record in state.acls.items() if said[key] in served.acls}
    known = set(said.values())
    for acl in (acl for acl in served.acls if acl not in known):
        record = r.AccessControlEntryRecord(id=derived_id(repr(tuple(acl))), **acl._asdict())
        state.acls[record.id] = record


def _take_quotas(state: ClusterState, served: Served) -> None:
    if served.quotas is None:
        return
    known = settings.expected_quotas(state)
    for entity, key in {*known, *served.quotas}:
        if known.get((entity, key)) != (value := served.quotas.get((entity, key))):
            parts = tuple(r.EntityData(entity_type=kind, entity_name=name) for kind, name in entity)
            state.put_quota(
                r.ClientQuotaRecord(entity=parts, key=key, value=value or 0.0, remove=value is None)
            )


def _take_users(state: ClusterState, served: Served) -> None:
    if served.users is None:
        return
    known = settings.expected_scram_users(state)
    for key in known.keys() - served.users.keys():
        del state.scram_credentials[key]
    for key, iterations in served.users.items():
        if known.get(key) != iterations:
            state.scram_credentials[key] = r.UserScramCredentialRecord(
                name=key.user,
                mechanism=key.mechanism,
                salt=b"",
                stored_key=b"",
                server_key=b"",
                iterations=iterations,
            )


def _take_brokers(state: ClusterState, served: Served) -> None:
    """Brokers list only those that are live, so one that has left for good looks like one that is down."""
    for node in {*state.brokers, *served.info.brokers}:
        old = state.brokers.get(node) or r.RegisterBrokerRecord(
            broker_id=node, incarnation_id=ZERO_ID, broker_epoch=-1, endpoints=(), features=(), rack=None
        )
        if node in served.info.brokers:
            endpoints = served.endpoints.get(node, old.endpoints)
            state.put_broker(
                replace(old, fenced=False, rack=served.info.racks.get(node), endpoints=endpoints)
            )
        else:
            state.put_broker(replace(old, fenced=True))
