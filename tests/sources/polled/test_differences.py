import random
import uuid
from dataclasses import replace

import pytest

from logkeel.kafka.access import Address
from logkeel.kafka.brokers.partitions import Partition
from logkeel.kafka.brokers.topology import ClusterInfo, PartitionInfo, TopicInfo
from logkeel.live.merge import merged
from logkeel.live.served import Reassignment, Served
from logkeel.live.settings import HIDDEN, Acl
from logkeel.live.unseen import Subject, denied
from logkeel.metadata.records import definitions as r
from logkeel.metadata.records.ids import is_made_up
from logkeel.metadata.state.cluster import ClusterState, ConfigResource, ConfigType, ScramKey
from logkeel.metadata.state.replay import Replay
from logkeel.metadata.state.snapshot import Snapshot, fold_snapshot, load_snapshot
from logkeel.sources.polled.differences import batch_of, records_between

ORDERS = ConfigResource(ConfigType.TOPIC, "orders")
ACL = Acl(2, "orders", 3, "User:app", "*", 3, 3)
QUOTA = ((("user", None),), "producer_byte_rate")


def topic(name, topic_id=1, partitions=1, replicas=(1,), epoch=0):
    parts = (
        PartitionInfo(
            index=index, leader=replicas[0], leader_epoch=epoch, replicas=replicas, in_sync=replicas
        )
        for index in range(partitions)
    )
    own_id = topic_id and uuid.uuid5(uuid.NAMESPACE_OID, f"{name} {topic_id}")
    return TopicInfo(name=name, id=own_id, is_internal=False, partitions=tuple(parts))


def served(*topics, brokers=(1,), **told):
    addresses = {node: Address(host="broker", port=node) for node in brokers}
    info = ClusterInfo(
        cluster_id="c",
        controller_id=1,
        brokers=addresses,
        topics={t.name: t for t in topics},
        topic_errors={},
    )
    resources = frozenset(ConfigResource(ConfigType.TOPIC, each.name) for each in topics)
    nothing = {
        "features": {},
        "configs": {},
        "config_resources": resources,
        "acls": (),
        "quotas": {},
        "users": {},
    }
    return Served(info=info, **nothing | told)


def everything():
    told = {"acls": [ACL], "quotas": {QUOTA: 5.0}, "users": {ScramKey("app", 1): 4096}}
    return served(topic("orders"), configs={(ORDERS, "retention.ms"): "5"}, **told)


def drawn(chance, level, with_ids):
    def some(items):
        return [each for each in items if chance.random() < 0.6]

    def replicas():
        return tuple(chance.sample((1, 2, 3), chance.randint(1, 3)))

    topics = [
        topic(
            name,
            (with_ids and chance.randint(1, 2)) or None,
            chance.randint(1, 3),
            replicas(),
            chance.randint(0, 3),
        )
        for name in some("abcd")
    ]
    resources = some([ConfigResource(ConfigType.TOPIC, each.name) for each in topics])
    resources += some([ConfigResource(4, ""), ConfigResource(4, "2"), ConfigResource(32, "group")])
    features = {"metadata.version": level} | dict.fromkeys(some(["group.version"]), 1) if level else {}
    return served(
        *topics,
        brokers=(1, *some((2, 3))),
        features=features,
        configs={
            (each, name): chance.choice(("1", "2", HIDDEN)) for each in resources for name in some("xy")
        },
        config_resources=frozenset(resources),
        acls=chance.choice([None, some([ACL, ACL._replace(host="h"), ACL._replace(operation=4)])]),
        quotas=chance.choice([None, dict.fromkeys(some([QUOTA, (QUOTA[0], "other")]), chance.random())]),
        users=chance.choice([None, dict.fromkeys(some([ScramKey("app", 1)]), chance.choice((4096, 8192)))]),
        reassignments=chance.choice([None, {}, {Partition("a", 0): Reassignment((2,), (1,))}]),
        asked_at=chance.getrandbits(40),
        unseen=tuple(denied(each, "User:x", some("ab")) for each in some(Subject)),
    )


@pytest.mark.parametrize("seed", range(30))
def test_the_log_replays_to_each_poll_and_an_equal_poll_adds_nothing(seed):
    chance = random.Random(seed)
    levels = sorted(chance.choices((0, 14, 21, 30), k=20))
    before = drawn(chance, levels[0], seed % 3)
    head = load_snapshot(fold_snapshot(merged(ClusterState(), before), epoch=0, timestamp=0), end_offset=1)
    assert records_between(head.state, merged(head.state, before), ()) == []
    for level in levels:
        poll = drawn(chance, level, seed % 3)
        state, replay = merged(head.state, poll), Replay(head)
        records = records_between(head.state, state, before.unseen)
        replay.feed(batch_of(records, state, offset=head.end_offset, timestamp=0))
        assert replay.state == state
        assert load_snapshot(fold_snapshot(state, epoch=0, timestamp=0), end_offset=1).state == state
        assert records_between(replay.state, merged(replay.state, poll), poll.unseen) == []
        head, before = Snapshot(state=replay.state, end_offset=replay.next_offset, epoch=0, timestamp=0), poll


def blind():
    unseen = tuple(denied(subject, "User:x") for subject in Subject if subject is not Subject.TOPICS)
    hidden = denied(Subject.TOPICS, "User:x", ["orders"])
    return served(acls=None, quotas=None, users=None, unseen=(hidden, *unseen))


def test_what_was_not_told_is_not_deleted():
    known = merged(ClusterState(), everything())
    assert records_between(known, merged(known, blind()), ()) == []
    assert len(records_between(known, merged(known, served()), ())) == 4


def test_what_is_seen_for_the_first_time_is_no_change():
    known = merged(ClusterState(), blind())
    first, *middle, last = records_between(known, merged(known, everything()), blind().unseen)
    assert (first.name, last) == ("First seen by polling", r.EndTransactionRecord())
    assert len(middle) == 6


def test_what_changed_while_a_known_subject_was_unseen_is_a_change():
    known = merged(ClusterState(), everything())
    later = replace(everything(), acls=[ACL._replace(host="h")])
    kinds = [type(each) for each in records_between(known, merged(known, later), blind().unseen)]
    assert kinds == [r.RemoveAccessControlEntryRecord, r.AccessControlEntryRecord]


def test_a_topic_that_gains_an_id_is_the_same_topic():
    known = merged(ClusterState(), served(topic("orders", None)))
    assert is_made_up(known.topic_ids["orders"])
    assert merged(known, served(topic("orders", 1))) == known


def test_without_ids_fewer_partitions_mean_another_topic():
    known = merged(ClusterState(), served(topic("orders", None, 3)))
    later = merged(known, served(topic("orders", None, 1), asked_at=1))
    kinds = [type(each) for each in records_between(known, later, ())]
    assert kinds == [r.RemoveTopicRecord, r.TopicRecord, r.PartitionRecord]


@pytest.mark.parametrize(("names", "kept"), [((), True), (("message.format.version",), False)])
def test_a_config_of_kafka_3_is_removed_only_by_a_broker_that_knows_it(names, kept):
    known = merged(
        ClusterState(), served(topic("orders"), configs={(ORDERS, "message.format.version"): "3.0"})
    )
    assert bool(merged(known, served(topic("orders"), config_names=names)).configs) == kept


@pytest.mark.parametrize(
    ("typed", "told", "same"),
    [
        ("0.50", "0.5", True),
        (".0001", "1.0E-4", True),
        (" TRUE", "true", True),
        ("compact, delete", "compact,delete", True),
        ("9223372036854775807", "9223372036854775806", False),
        ("Host", "host", False),
        ("a,b", "b,a", False),
    ],
)
def test_a_value_that_a_broker_only_spells_otherwise_has_not_changed(typed, told, same):
    known = merged(ClusterState(), served(topic("orders"), configs={(ORDERS, "key"): typed}))
    assert (merged(known, served(topic("orders"), configs={(ORDERS, "key"): told})) == known) == same
