"""A broker that would start a partition empty must not lead it, or the others erase their records."""

import shutil

import pytest

from logkeel.errors import Refused
from logkeel.metadata.ids import UNASSIGNED_DIRECTORY
from logkeel.metadata.records import RemoveTopicRecord
from tests.metadata.logs import ORDERS, partition
from tests.restore.cluster.tiered import back_up
from tests.restore.kraft import drills
from tests.restore.kraft.made_up import disk, draft, founding, replica, stored

BASE = founding()
ONLY_1_IN_SYNC = (*BASE[:5], partition(ORDERS, isr=(1,)))
VALUES = [b"%d" % number for number in range(20)]


def orders(drafted):
    return drafted.state.topics[ORDERS].partitions[0]


def holder(folder, node=2, records=(), epochs=(0,)):
    log_dir = disk(folder / f"broker-{node}", node, records)
    replica(log_dir, "orders-0", ORDERS, epochs)
    return log_dir


async def test_a_broker_that_was_formatted_again_is_passed_over(tmp_path):
    drafted = await draft(await stored(tmp_path, BASE), disk(tmp_path / "new", 1), holder(tmp_path))
    assert orders(drafted).isr == (2,)
    assert orders(drafted).directories[0] == UNASSIGNED_DIRECTORY
    assert any("broker 1 lack 1 partition(s)" in warning for warning in drafted.plan.warnings)


async def test_it_is_passed_over_though_every_metadata_log_survived(tmp_path):
    given = disk(tmp_path / "metadata", 1, BASE), disk(tmp_path / "new", 1), holder(tmp_path, records=BASE)
    drafted = await draft(await stored(tmp_path, BASE), *given)
    assert (orders(drafted).leader, orders(drafted).isr) == (-1, (2,))
    assert drafted.plan.stop_reasons


async def test_a_copy_of_a_metadata_log_says_nothing_about_partitions(tmp_path):
    given = disk(tmp_path / "metadata", 1, BASE), holder(tmp_path, records=BASE)
    drafted = await draft(await stored(tmp_path, BASE), *given)
    assert (orders(drafted).leader, drafted.plan.stop_reasons) == (1, ())


async def test_a_replica_that_was_out_of_sync_leads_only_at_the_operators_word(tmp_path):
    store, given = await stored(tmp_path, ONLY_1_IN_SYNC), (disk(tmp_path / "new", 1), holder(tmp_path))
    with pytest.raises(Refused, match=r"orders-0.*--salvage.*--empty-broker 1"):
        await draft(store, *given)
    assert orders(await draft(store, *given, empty_brokers=(1,))).isr == (2,)


async def test_what_is_left_of_a_deleted_topic_does_not_stop_a_rewind(tmp_path):
    store = await stored(tmp_path, (*ONLY_1_IN_SYNC, RemoveTopicRecord(topic_id=ORDERS)))
    drafted = await draft(store, disk(tmp_path / "erased", 1), holder(tmp_path), before_offset=6)
    assert "orders" in drafted.state.topic_ids


async def test_the_operators_word_outweighs_a_disk(tmp_path):
    given = holder(tmp_path, 1, epochs=(0, 3)), holder(tmp_path)
    assert orders(await draft(await stored(tmp_path, BASE), *given, empty_brokers=(1,))).isr == (2,)


async def test_an_empty_target_may_be_a_metadata_directory_of_its_own(tmp_path):
    store, target, other = await stored(tmp_path, BASE), disk(tmp_path / "new", 1), holder(tmp_path)
    assert orders(await draft(store, other, target=target)).isr == (1, 2)
    assert orders(await draft(store, other, target, target=target)).isr == (2,)


async def test_an_adopted_topic_is_guarded_too(tmp_path):
    store = await stored(tmp_path, BASE)
    given = disk(tmp_path / "new", 1), holder(tmp_path)
    assert orders(await draft(store, *given, before_offset=4, adopt=("orders",))).isr == (2,)


async def test_a_partition_that_moved_after_the_backups_end_is_not_led_from_where_it_was(tmp_path):
    store = await stored(tmp_path, (*BASE[:5], partition(ORDERS, replicas=(1,), isr=(1,))))
    with pytest.raises(Refused, match="--empty-broker 1"):
        await draft(store, disk(tmp_path / "left", 1), holder(tmp_path), adopt=("orders",))


def test_records_outlive_a_leader_that_lost_its_disk_with_the_controller(
    any_kafka_dist, cluster_factory, tmp_path
):
    cluster = cluster_factory(any_kafka_dist, controllers=1, brokers=2)
    store, plan = tmp_path / "store", tmp_path / "plan"
    lost, intact = cluster.brokers
    cluster.create_topic("orders", assignment=[[lost.id, intact.id]])
    drills.produce(cluster, "orders", VALUES)
    back_up(cluster, store, ())
    for node in cluster.nodes:
        node.kill()
    for node in (cluster.node(1), lost):
        node.wipe()
    lost.format()

    salvage = [word for node in cluster.brokers for word in ("--salvage", node.log_dirs[0])]
    drills.restore(store, cluster.node(1), "--plan", plan, *salvage)
    cluster.start()
    drills.check(store, plan, cluster)
    assert drills.consume(cluster, "orders") == VALUES


@pytest.mark.long
def test_records_outlive_two_nodes_that_each_lost_one_of_their_disks(
    any_kafka_dist, cluster_factory, tmp_path
):
    cluster = cluster_factory(any_kafka_dist, combined=3, log_dirs=2)
    store, plan = tmp_path / "store", tmp_path / "plan"
    topics = [cluster.create_topic(assignment=[[1, 2, 3]]) for _ in range(4)]
    for topic in topics:
        drills.produce(cluster, topic, VALUES)
    back_up(cluster, store, ())
    for node in cluster.nodes:
        node.kill()
    *damaged, intact = cluster.nodes
    for node in damaged:
        shutil.rmtree(node.log_dirs[0])

    left = [drills.set_log_aside(intact, tmp_path / "kept"), *intact.log_dirs]
    left += [node.log_dirs[1] for node in damaged]
    salvage = [word for path in left for word in ("--salvage", path)]
    for node in cluster.nodes:
        drills.restore(store, node, "--plan", plan, *salvage)
    cluster.start()
    drills.check(store, plan, cluster)
    assert [drills.consume(cluster, topic) for topic in topics] == [VALUES] * 4
