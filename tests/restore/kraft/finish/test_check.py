"""What is made of a running quorum's answers: before a restore, and after one."""

import uuid
from dataclasses import replace

import pytest

from logkeel.kafka.access import Address, Endpoints, KafkaAccess
from logkeel.kafka.brokers.partitions import Partition
from logkeel.kafka.brokers.replica_logs import LogEnd
from logkeel.kafka.brokers.topology import ClusterInfo, PartitionInfo, TopicInfo
from logkeel.kafka.controllers.quorum import QuorumState, Replica
from logkeel.metadata.records.ids import id_bytes
from logkeel.restore.kraft.finish.check import (
    compare_topics,
    judge_partitions,
    judge_quorum,
    judge_unplanned_quorum,
)
from logkeel.restore.kraft.finish.records_check import Measured, judge_records
from logkeel.restore.kraft.finish.strays_check import judge_strays
from logkeel.restore.kraft.hold import KnownEnd
from logkeel.restore.kraft.lost_disk import lost_disk_advice
from tests.support.builders.kraft_disks import CLUSTER, disk, draft, founding, replica, stored
from tests.support.builders.metadata_logs import ORDERS
from tests.support.scenarios import kraft_restore

ACCESS = KafkaAccess(controllers=Endpoints(addresses=(Address(host="127.0.0.1", port=9093),)))


@pytest.fixture
async def drafted(tmp_path):
    return await draft(await stored(tmp_path, founding(11, 12, 13)))


def member(node, offset=100, caught_up=50_000, directory=None):
    return Replica(
        id=node,
        directory_id=directory,
        log_end_offset=offset,
        last_fetch_ms=None,
        last_caught_up_ms=caught_up,
    )


def restored_quorum(plan, *behind):
    end = plan.far.offset + 5
    members = {node: member(node, -1 if node in behind else end) for node in (11, 12, 13, 1, 2)}
    return QuorumState(
        leader_id=11,
        leader_epoch=plan.far.epoch + 1,
        high_watermark=end,
        voters=tuple(members[node] for node in (11, 12, 13)),
        observers=(members[1], members[2]),
    )


def failures(checks):
    return [f"{check.name}: {check.detail}" for check in checks if check.outcome == "failed"]


@pytest.mark.parametrize(("caught_up", "verdict"), [(49_000, "has caught up"), (10_000, "has NOT caught up")])
def test_the_advice_says_whether_a_majority_has_caught_up_without_the_lost_voter(caught_up, verdict):
    voters = (member(1), member(2, caught_up=caught_up), member(3))
    quorum = QuorumState(leader_id=1, leader_epoch=4, high_watermark=100, voters=voters)
    advice = lost_disk_advice(quorum, 3, "it's", ACCESS)
    assert f"The majority {verdict}" in advice and "static quorum" in advice
    assert "'--cluster-id=it'\"'\"'s'" in advice and "remove-controller" not in advice
    assert "is that leader" in lost_disk_advice(quorum, 1, CLUSTER, ACCESS)


def test_a_healthy_quorum_fails_the_check_while_a_broker_or_voter_does_not_follow_it(drafted):
    def judged(quorum):
        return "".join(failures(judge_quorum(drafted.plan, quorum)))

    assert judged(restored_quorum(drafted.plan)) == ""
    assert "broker 2 has not fetched past" in judged(restored_quorum(drafted.plan, 2))
    assert "voter 13 has not passed" in judged(restored_quorum(drafted.plan, 13))
    assert "before the plan's snapshot" in judged(replace(restored_quorum(drafted.plan), leader_epoch=4))
    later = replace(restored_quorum(drafted.plan), leader_epoch=drafted.plan.far.epoch + 1_500_000)
    assert "later restore" in judged(later)


def test_without_a_plan_a_quorum_that_was_never_restored_fails(drafted):
    quorum = restored_quorum(drafted.plan)
    assert judge_unplanned_quorum(quorum).outcome == "ok"
    assert judge_unplanned_quorum(replace(quorum, leader_epoch=4)).outcome == "failed"
    assert judge_unplanned_quorum(restored_quorum(drafted.plan, 13)).outcome == "failed"


@pytest.mark.parametrize(
    ("changes", "failure"),
    [
        ({}, None),
        ({"leader_epoch": 3}, "from before the restore"),
        ({"leader": None}, "have no leader"),
        ({"in_sync": (1,)}, "incomplete ISR"),
    ],
)
def test_a_partition_needs_a_new_epoch_a_leader_and_a_full_isr(changes, failure, drafted):
    partition = PartitionInfo(index=0, leader=1, leader_epoch=1001, replicas=(1, 2), in_sync=(1, 2))
    topic = TopicInfo(
        name="orders",
        id=uuid.UUID(bytes=id_bytes(ORDERS)),
        is_internal=False,
        partitions=(replace(partition, **changes),),
    )
    info = ClusterInfo(
        cluster_id=CLUSTER, controller_id=1, brokers={}, topics={"orders": topic}, topic_errors={}
    )
    found = failures(judge_partitions(drafted.state, info))
    assert [failure in each for each in found] == ([True] if failure else [])
    namesake = replace(info, topics={"orders": replace(topic, id=uuid.UUID(int=5))})
    assert failures([compare_topics(drafted.state, namesake)]) == ["topics: different: orders"]


def test_only_a_stray_that_the_plan_did_not_know_fails_the_check(drafted, tmp_path):
    plan = replace(drafted.plan, old_strays=("old-0.abc-stray",))
    tmp_path = disk(tmp_path / "broker", 1)
    (tmp_path / "old-0.abc-stray").mkdir()
    assert judge_strays(plan, drafted.state, [tmp_path]).outcome == "ok"
    (tmp_path / "new-0.abc-delete").mkdir()
    assert "new-0.abc-delete" in failures([judge_strays(plan, drafted.state, [tmp_path])])[0]


def test_the_wrong_folder_and_a_broker_that_was_never_seen_do_not_pass_for_free_of_strays(drafted, tmp_path):
    assert judge_strays(drafted.plan, drafted.state, [tmp_path]).outcome == "warning"
    assert judge_strays(drafted.plan, drafted.state, []).outcome == "warning"


def test_a_wanted_directory_fails_the_check_for_as_long_as_it_is_set_aside(drafted, tmp_path):
    log_dir = disk(tmp_path / "it's a broker", 1)
    stray = replica(log_dir, "orders-0.abc-stray", ORDERS, [0])
    replica(log_dir, "orders-0", ORDERS, [])
    plan = replace(drafted.plan, old_strays=(stray.name,))
    check = judge_strays(plan, drafted.state, [log_dir / "__cluster_metadata-0"])
    assert check.outcome == "failed" and kraft_restore.run_renames(check.fix) == 2
    assert judge_strays(plan, drafted.state, [log_dir]).outcome == "ok"


SOUND = {"start": 0, "mark": 100, "inherited": LogEnd(3, 100), "follower": 100}


@pytest.mark.parametrize(
    ("changes", "failure"),
    [
        ({}, None),
        ({"inherited": LogEnd(3, 95), "mark": 95}, "at 95 of 100"),
        ({"inherited": LogEnd(-1, 0), "mark": 500, "follower": 500}, "at 0 of 100"),
        ({"inherited": LogEnd(4, 95), "mark": 95}, None),
        ({"inherited": LogEnd(4, 80), "mark": 80}, "at 80 of 100"),
        ({"follower": 99}, "orders-0 on broker 2"),
        ({"start": 100}, "had records, and serves none"),
        ({"mark": 40}, "do not serve their records"),
    ],
    ids=[
        "sound",
        "short",
        "wiped and written to again",
        "an uncommitted tail that a later leader had replaced",
        "short of the backup",
        "a short follower",
        "emptied",
        "not yet committed",
    ],
)
def test_the_check_compares_records_with_what_was_seen(changes, failure):
    key, now = Partition("orders", 0), SOUND | changes
    led = {key: PartitionInfo(index=0, leader=1, leader_epoch=1004, replicas=(1, 2), in_sync=(1, 2))}
    measured = Measured(
        starts={key: now["start"]},
        high_watermarks={key: now["mark"]},
        inherited={key: now["inherited"]},
        ends={1: {key: 500}, 2: {key: now["follower"]}},
    )
    reached = {key: KnownEnd(seen=LogEnd(3, 100), backed_up=90)}
    found = failures(judge_records(led, measured, reached, ["orders"]))
    assert [failure in each for each in found] == ([True] if failure else [])
    if failure and ("of 100" in failure or "had" in failure):
        assert [each.outcome for each in judge_records(led, measured, reached, ["orders"], ["orders"])] == [
            "warning"
        ]
