from dataclasses import replace

import pytest

from logkeel.metadata.records import definitions as r
from logkeel.metadata.records.ids import MIGRATING_DIRECTORY
from logkeel.metadata.state.replay import ReplayError
from tests.support.builders.metadata_logs import BASE, ORDERS, an_id, broker, config, log, partition, replayed

UNKNOWN = an_id(999)


def after(*records):
    return replayed(log(*BASE, *records)).state


def change(**fields):
    return r.PartitionChangeRecord(topic_id=ORDERS, **{"partition_id": 0} | fields)


def orders_0(*records):
    return after(*records).topics[ORDERS].partitions[0]


def producer_ids(next_id):
    return r.ProducerIdsRecord(broker_id=1, broker_epoch=5, next_producer_id=next_id)


def test_only_naming_a_leader_raises_the_leader_epoch():
    shrunk = orders_0(change(isr=(1,)))
    assert (shrunk.isr, shrunk.leader, shrunk.leader_epoch, shrunk.partition_epoch) == ((1,), 1, 0, 1)
    same = orders_0(change(leader=1), change(leader=-1))
    assert (same.isr, same.leader, same.leader_epoch, same.partition_epoch) == ((1, 2), -1, 2, 2)


def test_unrecorded_directories_follow_the_number_of_replicas():
    assert orders_0(change(replicas=(1, 2, 3))).directories == (MIGRATING_DIRECTORY,) * 3


@pytest.mark.parametrize("name", ["orders", ""])
def test_clearing_elrs_touches_only_partitions_that_have_one(name):
    records = partition(ORDERS, 1), change(eligible_leader_replicas=(2,), last_known_elr=(1,))
    first, second = after(*records, r.ClearElrRecord(topic_name=name)).topics[ORDERS].partitions.values()
    assert (first.eligible_leader_replicas, first.last_known_elr, first.partition_epoch) == (None, None, 2)
    assert second.partition_epoch == 0


def test_a_deleted_topics_configs_do_not_pass_to_its_namesake():
    again = r.TopicRecord(name="orders", topic_id=an_id(102))
    state = after(config("retention.ms", "1"), r.RemoveTopicRecord(topic_id=ORDERS), again)
    assert (state.configs, state.topic_ids) == ({}, {"orders": an_id(102)})


def test_a_registration_change_leaves_alone_what_it_does_not_name():
    def changed(**fields):
        return r.BrokerRegistrationChangeRecord(broker_id=1, broker_epoch=5, **fields)

    first = changed(fenced=-1, in_controlled_shutdown=1, log_dirs=(ORDERS,), cordoned_log_dirs=(ORDERS,))
    expected = broker(
        fenced=False, in_controlled_shutdown=True, log_dirs=(ORDERS,), cordoned_log_dirs=(ORDERS,)
    )
    assert after(first, changed()).brokers[1] == expected
    assert after(first, changed(cordoned_log_dirs=())).brokers[1].cordoned_log_dirs == ()
    assert after(first, r.FenceBrokerRecord(id=1, epoch=5)).brokers[1] == replace(expected, fenced=True)
    assert not after(r.UnfenceBrokerRecord(id=1, epoch=5)).brokers[1].fenced


def test_level_zero_removes_a_feature_and_kraft_version_is_not_one():
    levels = [("group.version", 1), ("group.version", 0), ("kraft.version", 1)]
    state = after(*(r.FeatureLevelRecord(name=name, feature_level=level) for name, level in levels))
    assert (list(state.features), state.kraft_version) == (["metadata.version"], 0)


def test_the_order_of_a_quotas_entity_does_not_matter():
    parts = (
        r.EntityData(entity_type="user", entity_name=None),
        r.EntityData(entity_type="ip", entity_name="a"),
    )
    quota = r.ClientQuotaRecord(entity=parts, key="k", value=1.0, remove=False)
    assert list(after(quota).quotas) == [(("ip", "a"), ("user", None))]
    assert after(quota, replace(quota, entity=parts[::-1], remove=True)).quotas == {}


@pytest.mark.parametrize(
    "poison",
    [
        r.PartitionChangeRecord(topic_id=UNKNOWN, partition_id=0),
        change(partition_id=7),
        change(leader_recovery_state=9),
        change(directories=(UNKNOWN,)),
        partition(UNKNOWN),
        partition(ORDERS, directories=(MIGRATING_DIRECTORY,)),
        r.TopicRecord(name="orders", topic_id=UNKNOWN),
        r.RemoveTopicRecord(topic_id=UNKNOWN),
        r.ClearElrRecord(topic_name="absent"),
        r.RemoveAccessControlEntryRecord(id=UNKNOWN),
        r.RemoveUserScramCredentialRecord(name="absent", mechanism=1),
        r.FenceBrokerRecord(id=2, epoch=5),
        r.UnregisterBrokerRecord(broker_id=1, broker_epoch=4),
        r.BrokerRegistrationChangeRecord(broker_id=1, broker_epoch=5, fenced=3),
        r.UnregisterControllerRecord(controller_id=4),
        r.FeatureLevelRecord(name="metadata.version", feature_level=0),
        producer_ids(1000),
        r.EndTransactionRecord(),
        r.AbortTransactionRecord(),
        r.SnapshotFooterRecord(version=0),
        b"\x01\x02\x00torn",
    ],
    ids=lambda record: type(record).__name__,
)
def test_a_record_that_kills_kafka_raises_with_its_offset_and_changes_nothing(poison):
    data = log(*BASE, producer_ids(1000), poison)
    with pytest.raises(ReplayError, match="offset 5") as caught:
        replayed(data)
    assert caught.value.offset == 5
    assert replayed(data, collect_faults=True).state == after(producer_ids(1000))
