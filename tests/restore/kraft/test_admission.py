"""What keeps a tired operator from mixing snapshots, or from restoring beside a living quorum or broker."""

import socket
from dataclasses import replace

import pytest

from logkeel.kafka.access import Address, Endpoints, KafkaAccess
from logkeel.kafka.controllers.quorum import QuorumState, Replica
from logkeel.restore.kraft.admission import LATE_NODE_MS, Attempt, Statements, Stored, StoredTimeline, admit
from logkeel.restore.kraft.evidence.liveness import Liveness, RunningBroker, probe
from logkeel.restore.kraft.far_position import EPOCH_MARGIN
from logkeel.restore.kraft.plan import Position
from logkeel.restore.kraft.plan_records import PlanRecord
from tests.support.builders.kraft_disks import CLUSTER, draft, founding, stored
from tests.support.machine import free_port

HERE = Address(host="127.0.0.1", port=1)
ALL_DOWN = Liveness(down_controllers=3, down_addresses=2)
NOT_ASKED = Liveness(asked=False)


@pytest.fixture
async def plan(tmp_path):
    """For the voters 11 to 13, and the brokers 1 and 2."""
    return (await draft(await stored(tmp_path, founding(11, 12, 13)))).plan


def verdict(plan, liveness=ALL_DOWN, *, following=False, node=12, age=0, timelines=(), plans=(), **stated):
    attempt = Attempt(node_id=node, following=following, stated=Statements(**stated), now=plan.made_at + age)
    admission = admit(plan, attempt, liveness, Stored(timelines=timelines, plans=plans))
    return [each.code for each in (*admission.refusals, *admission.questions)]


def broker(node, applied=7, cluster_id=CLUSTER):
    return RunningBroker(id=node, address=HERE, cluster_id=cluster_id, applied=applied)


def alive(epoch, offset, heard=(11,)):
    members = [
        Replica(
            id=n,
            directory_id=None,
            log_end_offset=offset if n in heard else -1,
            last_fetch_ms=0,
            last_caught_up_ms=0,
        )
        for n in (11, 12, 13, 1)
    ]
    quorum = QuorumState(
        leader_id=11, leader_epoch=epoch, high_watermark=offset, voters=members[:3], observers=members[3:]
    )
    return Liveness(quorum=quorum)


def timeline(number, offset, epoch):
    return StoredTimeline(
        number=number, cluster_id=CLUSTER, tip=Position(offset=offset, epoch=epoch), end=offset
    )


def test_what_was_not_asked_must_be_stated(plan):
    assert verdict(plan) == []
    assert verdict(plan, NOT_ASKED) == ["controllers_not_asked", "brokers_not_asked"]
    assert verdict(plan, NOT_ASKED, controllers_fenced=True) == ["brokers_not_asked"]
    assert verdict(plan, NOT_ASKED, controllers_fenced=True, brokers_stopped=True) == []


def test_addresses_count_only_if_they_leave_no_majority_and_no_broker_out(plan):
    assert verdict(plan, replace(ALL_DOWN, down_controllers=2)) == []
    assert verdict(plan, replace(ALL_DOWN, down_controllers=1)) == ["controllers_not_asked"]
    assert verdict(plan, replace(ALL_DOWN, down_addresses=1)) == ["brokers_not_asked"]
    assert (
        verdict(replace(plan, must_be_down=(2,)), Liveness(running_brokers=(broker(1),), down_brokers={2}))
        == []
    )


def test_combined_nodes_are_down_with_either_of_their_listeners(plan):
    combined = replace(plan, old_voters=(1, 2))
    assert (
        verdict(combined, Liveness(down_controllers=2)) == verdict(combined, Liveness(down_addresses=2)) == []
    )
    assert verdict(combined, Liveness(running_brokers=(broker(1),))) == ["controller_running"]


def test_no_statement_outweighs_a_node_that_answers(plan):
    def beside(liveness, plan=plan):
        return verdict(plan, liveness, controllers_fenced=True, brokers_stopped=True)

    checked = replace(plan, must_be_down=())
    rewind = replace(checked, stops_all=True)
    assert beside(Liveness(running_brokers=(broker(1),))) == ["brokers_running"]
    assert beside(alive(3, 50)) == ["quorum_alive"]
    assert beside(replace(alive(1, 5), formatted_since=1)) == ["quorum_formatted"]
    assert beside(Liveness(running_controllers=(HERE,))) == ["controller_running"]
    assert beside(Liveness(running_brokers=(broker(1),)), rewind) == ["brokers_running"]
    assert beside(Liveness(running_brokers=(broker(1, applied=8),)), checked) == ["brokers_ahead"]
    assert beside(Liveness(running_brokers=(broker(1, cluster_id="other"),))) == ["other_cluster"]


def test_only_a_fresh_plan_adds_a_node_and_only_one_that_its_own_quorum_never_heard_from(plan):
    own = alive(plan.far.epoch + 1, plan.far.offset + 9, heard=(11, 1))
    assert verdict(plan, own, following=True) == verdict(plan, own, following=True, node=2) == []
    for options in ({"node": 11}, {"node": 1}, {"node": None}, {"age": LATE_NODE_MS + 1}):
        assert verdict(plan, own, following=True, **options) == ["quorum_alive"]
    assert verdict(plan, alive(plan.far.epoch + EPOCH_MARGIN, plan.far.offset * 2), following=True) == [
        "quorum_alive"
    ]


def test_a_plan_whose_quorum_has_run_or_that_was_overtaken_is_not_followed(plan):
    far, stated = plan.far, {"following": True, "controllers_fenced": True, "brokers_stopped": True}
    ran = [timeline(2, far.offset + 9, far.epoch + 1)]
    assert verdict(plan, timelines=ran, **stated) == ["plan_spent"]
    assert verdict(plan, NOT_ASKED, timelines=ran, **stated) == []
    assert verdict(plan, NOT_ASKED, timelines=ran, age=30 * LATE_NODE_MS, **stated) == ["plan_spent"]
    assert verdict(plan, timelines=[timeline(2, far.offset - 1, far.epoch + 1)], **stated) == [
        "plan_overtaken"
    ]


def test_brokers_may_not_stay_up_once_the_log_has_outgrown_the_plan(plan):
    checked, running = replace(plan, must_be_down=()), Liveness(running_brokers=(broker(1), broker(2)))
    assert verdict(checked, running, following=True, timelines=[timeline(1, 7, 1)]) == []
    assert verdict(checked, running, following=True, timelines=[timeline(1, 8, 1)]) == ["brokers_running"]


def test_a_second_plan_is_refused_until_the_first_has_booted_or_was_outlived(plan):
    written = plan.source.backup_written_at
    first = PlanRecord(number=1, made_at=written, cluster_id=CLUSTER, far=Position(offset=10**9, epoch=10**6))
    assert verdict(plan, plans=[first]) == verdict(plan, plans=[PlanRecord(number=1)]) == ["plan_exists"]
    assert verdict(plan, plans=[first], new_plan=True) == []
    assert verdict(plan, plans=[first], timelines=[timeline(2, 10**9 + 5, 10**6 + 1)]) == []
    assert verdict(plan, plans=[replace(first, made_at=written - LATE_NODE_MS)]) == []
    assert verdict(plan, plans=[replace(first, cluster_id="other")]) == []


async def test_a_listener_that_accepts_and_stays_silent_is_not_down():
    with socket.create_server(("127.0.0.1", 0)) as frozen:
        ports = (frozen.getsockname()[1], free_port())
        both = Endpoints(addresses=tuple(Address(host="127.0.0.1", port=port) for port in ports))
        found = await probe(KafkaAccess(brokers=both, controllers=both, connect_timeout=0.2))
    assert (found.down_controllers, found.down_addresses) == (1, 1)
