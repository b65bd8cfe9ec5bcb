"""Giving a state what a running broker has applied since its end. No I/O.

No secret is replaced, since brokers tell none. One that is new is named.
"""

from dataclasses import replace

from logkeel.kafka.brokers.topology import PartitionInfo
from logkeel.metadata.describe.diff import RETIRED_TOPIC_CONFIGS
from logkeel.metadata.records import definitions as r
from logkeel.metadata.records import versions
from logkeel.metadata.records.ids import UNASSIGNED_DIRECTORY, id_text
from logkeel.metadata.state.cluster import NO_LEADER, ClusterState, Topic
from logkeel.restore.entries import Entry, entry
from logkeel.restore.kraft.codes import Warn
from logkeel.restore.kraft.evidence import live_settings
from logkeel.restore.kraft.evidence.live_settings import Acl
from logkeel.restore.kraft.evidence.model import Served
from logkeel.restore.kraft.voters import new_directory_id


def catch_up(state: ClusterState, live: Served) -> list[Entry]:
    """Returns warnings of what could not be learned."""
    for name, level in live.features.items():
        if name != versions.KRAFT_VERSION and level != state.feature_level(name):
            state.features[name] = r.FeatureLevelRecord(name=name, feature_level=level)
    for topic_id in state.topics.keys() - {id_text(t.id.bytes) for t in live.info.topics.values() if t.id}:
        state.remove_topic(topic_id)
    for info in live.info.topics.values():
        if info.id is None:
            continue
        topic_id = id_text(info.id.bytes)
        topic = state.topics.get(topic_id) or state.add_topic(info.name, topic_id)
        for partition in info.partitions:
            _take_partition(state, topic, partition)
    hidden = _take_configs(state, live)
    _take_acls(state, live)
    _take_quotas(state, live)
    known = live_settings.expected_scram_users(state)
    for key in known.keys() - live.users.keys():
        del state.scram_credentials[key]
    users = sorted({key.user for key, iterations in live.users.items() if known.get(key) != iterations})
    warnings = [
        users and entry(Warn.USERS_NOT_LEARNED, users=users),
        hidden and entry(Warn.CONFIGS_NOT_LEARNED, configs=hidden),
    ]
    return [*(each for each in warnings if isinstance(each, Entry)), entry(Warn.NOT_LEARNABLE)]


def _take_partition(state: ClusterState, topic: Topic, live: PartitionInfo) -> None:
    old = topic.partitions.get(live.index) or r.PartitionRecord(
        topic_id=topic.id,
        partition_id=live.index,
        replicas=(),
        isr=(),
        removing_replicas=(),
        adding_replicas=(),
    )
    places = dict(zip(old.replicas, old.directories, strict=True))
    if set(live.replicas) != set(old.replicas):
        old = replace(old, adding_replicas=(), removing_replicas=())
    recorded = state.metadata_version >= versions.DIRECTORIES
    state.put_partition(
        replace(
            old,
            replicas=live.replicas,
            directories=tuple(places.get(node, UNASSIGNED_DIRECTORY) for node in live.replicas if recorded),
            isr=live.in_sync,
            leader=NO_LEADER if live.leader is None else live.leader,
            leader_epoch=max(old.leader_epoch, live.leader_epoch),
        )
    )


def _take_configs(state: ClusterState, live: Served) -> list[str]:
    """Returns those that are new, and whose values the broker hides."""
    hidden = []
    for resource in live.config_resources:
        for name, record in list(state.configs_of(*resource).items()):
            if (resource, name) not in live.configs and name not in RETIRED_TOPIC_CONFIGS:
                state.put_config(replace(record, value=None))
    for (resource, name), value in live.configs.items():
        known = state.config_values(*resource).get(name)
        if value == live_settings.HIDDEN:
            hidden += [live_settings.describe_config((resource, name))] if known is None else []
        elif known is None or known.strip() != value:
            state.put_config(
                r.ConfigRecord(
                    resource_type=resource.type, resource_name=resource.name, name=name, value=value
                )
            )
    return sorted(hidden)


def _take_acls(state: ClusterState, live: Served) -> None:
    if live.acls is None:
        return
    known = live_settings.expected_acls(state)
    state.acls = {key: record for key, record in state.acls.items() if Acl.of(record) in live.acls}
    for acl in (acl for acl in live.acls if acl not in known):
        record = r.AccessControlEntryRecord(id=new_directory_id(), **acl._asdict())
        state.acls[record.id] = record


def _take_quotas(state: ClusterState, live: Served) -> None:
    known = live_settings.expected_quotas(state)
    for entity, key in {*known, *live.quotas}:
        if known.get((entity, key)) != (value := live.quotas.get((entity, key))):
            parts = tuple(r.EntityData(entity_type=kind, entity_name=name) for kind, name in entity)
            state.put_quota(
                r.ClientQuotaRecord(entity=parts, key=key, value=value or 0.0, remove=value is None)
            )
