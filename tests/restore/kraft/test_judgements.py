"""What is made of a running quorum's answers: before a restore, and after one."""

import uuid
from dataclasses import replace

import pytest

from logkeel.kafka.access import Address, Endpoints, KafkaAccess
from logkeel.kafka.quorum import QuorumState, Replica
from logkeel.kafka.topology import ClusterInfo, PartitionInfo, TopicInfo
from logkeel.metadata.ids import id_bytes
from logkeel.restore.kraft.check import judge_quorum, judge_strays, judge_topics
from logkeel.restore.kraft.live import awaits_voter, lost_disk_advice
from tests.metadata.logs import ORDERS
from tests.restore.kraft.made_up import CLUSTER, draft, founding, stored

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


def test_only_a_voter_that_the_restored_quorum_never_heard_from_may_be_restored_late(drafted):
    plan = drafted.plan
    assert awaits_voter(restored_quorum(plan, 13), plan, 13)
    assert not awaits_voter(restored_quorum(plan), plan, 13)
    assert not awaits_voter(replace(restored_quorum(plan, 13), leader_epoch=4), plan, 13)


def test_a_healthy_quorum_fails_the_check_while_a_broker_or_voter_does_not_follow_it(drafted):
    def judged(quorum):
        return "".join(failures(judge_quorum(drafted.plan, drafted.state, quorum)))

    assert judged(restored_quorum(drafted.plan)) == ""
    assert "broker 2 has not fetched past" in judged(restored_quorum(drafted.plan, 2))
    assert "voter 13 has not passed" in judged(restored_quorum(drafted.plan, 13))
    assert "before the plan's snapshot" in judged(replace(restored_quorum(drafted.plan), leader_epoch=4))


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
    found = failures(judge_topics(drafted.plan, drafted.state, info))
    assert [failure in each for each in found] == ([True] if failure else [])
    namesake = replace(info, topics={"orders": replace(topic, id=uuid.UUID(int=5))})
    assert failures(judge_topics(drafted.plan, drafted.state, namesake)) == ["topics: different: orders"]


def test_only_a_stray_that_the_plan_did_not_know_fails_the_check(drafted, tmp_path):
    plan = replace(drafted.plan, old_strays=("old-0.abc-stray",))
    (tmp_path / "meta.properties").touch()
    (tmp_path / "old-0.abc-stray").mkdir()
    assert judge_strays(plan, [tmp_path]).outcome == "ok"
    (tmp_path / "new-0.abc-delete").mkdir()
    assert "new-0.abc-delete" in failures([judge_strays(plan, [tmp_path])])[0]
