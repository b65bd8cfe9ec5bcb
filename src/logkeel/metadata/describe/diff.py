"""Comparing two states."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import astuple, replace
from typing import Any, TypeVar

from logkeel.metadata.describe.changes import Change, Describer
from logkeel.metadata.describe.views import Views
from logkeel.metadata.records import definitions as r
from logkeel.metadata.records.ids import ZERO_ID
from logkeel.metadata.records.versions import ELR_VERSION
from logkeel.metadata.state.cluster import ClusterState, ConfigType, quota_order

_K = TypeVar("_K")
_V = TypeVar("_V")
_Acls = Mapping[Any, r.AccessControlEntryRecord]

RETIRED_TOPIC_CONFIGS = (
    "message.downconversion.enable",
    "message.format.version",
    "message.timestamp.difference.max.ms",
)


def diff(before: ClusterState, after: ClusterState, *, show_secrets: bool = False) -> list[Change]:
    """What differs. A masked value that changed is still listed.

    Topics are told apart by id, so one that was re-created is a deletion and a creation. The partitions of
    such topics are not listed one by one. ACLs are told apart by what they say: Kafka gives one a new id
    whenever it is set again.
    """
    return _diff(before, after, _acls_by_content, show_secrets=show_secrets)


def _acls_by_content(state: ClusterState) -> _Acls:
    return {astuple(replace(acl, id=ZERO_ID)): acl for _, acl in sorted(state.acls.items())}


def _acls_by_id(state: ClusterState) -> _Acls:
    return state.acls


def _diff(
    before: ClusterState, after: ClusterState, acls: Callable[[ClusterState], _Acls], *, show_secrets: bool
) -> list[Change]:
    describe = Describer(Views(show_secrets=show_secrets))
    changes = [describe.feature(*pair) for pair in _differing(before.features, after.features)]
    if before.kraft_version != after.kraft_version:
        changes.append(describe.kraft_version(before.kraft_version, after.kraft_version))
    changes += describe.voters(before.voters, after.voters)
    changes += (describe.controller(*pair) for pair in _differing(before.controllers, after.controllers))
    changes += (describe.broker(*pair) for pair in _differing(before.brokers, after.brokers))
    changes += _topic_changes(before, after, describe)
    for configs in _differing(before.configs, after.configs):
        changes += (describe.config(*pair) for pair in _differing(*configs))
    if before.acls != after.acls:
        pairs = _differing(acls(before), acls(after))
        changes += (describe.acl(old, new) for old, new in pairs if not (old and new and old.id != new.id))
    changes += (
        describe.scram_credential(*pair)
        for pair in _differing(before.scram_credentials, after.scram_credentials)
    )
    for quotas in _differing(before.quotas, after.quotas, quota_order):
        changes += (describe.quota(*pair) for pair in _differing(*quotas))
    changes += (describe.token(*pair) for pair in _differing(before.tokens, after.tokens))
    if before.next_producer_id != after.next_producer_id:
        changes.append(describe.producer_ids(before.next_producer_id, after.next_producer_id))
    if before.zk_migration != after.zk_migration:
        changes.append(describe.zk_migration(before.zk_migration, after.zk_migration))
    return changes


def _differing(
    olds: Mapping[_K, _V] | None, news: Mapping[_K, _V] | None, order: Callable[[_K], Any] = lambda key: key
) -> Iterator[tuple[_V | None, _V | None]]:
    olds, news = olds or {}, news or {}
    if olds != news:
        for key in sorted(olds.keys() | news.keys(), key=order):
            if olds.get(key) != news.get(key):
                yield olds.get(key), news.get(key)


def _topic_changes(before: ClusterState, after: ClusterState, describe: Describer) -> Iterator[Change]:
    for name in sorted(before.topic_ids.keys() | after.topic_ids.keys()):
        old, new = before.topic_named(name), after.topic_named(name)
        if old and new and old.id == new.id:
            yield from (
                describe.partition(name, *pair) for pair in _differing(old.partitions, new.partitions)
            )
            continue
        if old:
            yield describe.topic_deleted(old, before)
        if new:
            yield describe.topic_created(new, after)


def disagreements(replayed: ClusterState, snapshot: ClusterState) -> list[Change]:
    """How Kafka's snapshot differs from a replay to the same offset. Empty if it can stand in for the log.

    What a healthy Kafka gets differently is left out:

    - It drops tagged fields that it does not know, and ELRs while their feature is off.
    - Kafka 4 drops the ZooKeeper migration state, and topic configs that only Kafka 3 had.
    - It keeps the configs of a topic that was created and deleted within one batch of its loader's work.
    """
    ours, theirs = _comparable(replayed), _comparable(snapshot)
    if not theirs.zk_migration.zk_migration_state:
        ours.zk_migration = theirs.zk_migration
    return exact_diff(ours, theirs)


def exact_diff(before: ClusterState, after: ClusterState) -> list[Change]:
    """With ACLs told apart by id, as the records that later remove them do."""
    return _diff(before, after, _acls_by_id, show_secrets=False)


def _comparable(state: ClusterState) -> ClusterState:
    state = state.copy()
    for resource in list(state.configs):
        if resource.type != ConfigType.TOPIC:
            continue
        for name, config in list(state.configs[resource].items()):
            if name in RETIRED_TOPIC_CONFIGS or resource.name not in state.topic_ids:
                state.put_config(replace(config, value=None))
    if not state.feature_level(ELR_VERSION):
        for _, partition in state.partitions():
            if partition.eligible_leader_replicas or partition.last_known_elr:
                state.put_partition(replace(partition, eligible_leader_replicas=None, last_known_elr=None))
    tables: list[dict[Any, Any]] = [state.features, state.brokers, state.controllers, state.acls]
    tables += (state.scram_credentials, state.tokens, *state.configs.values(), *state.quotas.values())
    tables += (topic.partitions for topic in state.topics.values())
    for table in tables:
        table.update({key: replace(x, unknown_tags=()) for key, x in table.items() if x.unknown_tags})
    return state
