"""Voters 1 to 3, and brokers 101 and 102."""

from pathlib import Path

import pytest

from logkeel.errors import UsageError
from logkeel.formats.kafka.kraft_files import NodeIdentity
from logkeel.kafka.access import Address
from logkeel.kafka.brokers.replica_logs import LogEnd, ReplicaLog
from logkeel.kafka.controllers.quorum import QuorumState
from logkeel.recovery import codes
from logkeel.recovery.diagnosis import Course, Known, Situation, diagnose
from logkeel.recovery.reports import Report
from logkeel.restore.entries import sentences
from logkeel.restore.kraft.evidence.disks import Disk
from logkeel.restore.kraft.evidence.liveness import Liveness, RunningBroker
from logkeel.restore.kraft.evidence.model import Replica
from tests.support.machine import ROOT

VOTERS, BROKERS = frozenset({1, 2, 3}), frozenset({101, 102})
LEADER = QuorumState(leader_id=1, leader_epoch=3, high_watermark=50)


def report(node, topic_id=None, set_aside=False):
    log = ReplicaLog(start=0, end=LogEnd(0, 5))
    replica = Replica(broker=node, topic="t", partition=0, topic_id=topic_id, log=log, set_aside=set_aside)
    identity = NodeIdentity(cluster_id="c", node_id=node, directory_id=None)
    disk = Disk(path=Path("/d"), node=identity, replicas=(replica,), segments=(), snapshots=(), voted_epoch=0)
    roles = {"is_controller": node not in BROKERS, "is_broker": node in BROKERS}
    return Report(node=node, log_dirs=(), separate_metadata=False, disks=(disk,) if topic_id else (), **roles)


def diagnosed(empty=(), reports=(), running=(), quorum=None, formatted=None, known=None, **more):
    here = Address(host="127.0.0.1", port=1)
    brokers = tuple(RunningBroker(id=node, address=here, cluster_id="c", applied=1) for node in running)
    sets = {name: frozenset(nodes) for name, nodes in (known or {}).items()}
    found = diagnose(
        Situation(
            liveness=Liveness(quorum=quorum, formatted_since=formatted, running_brokers=brokers),
            reports={
                each.node: each for each in (*map(report, {*empty, *sets.get("with_log", ())}), *reports)
            },
            known=Known(
                **{"voters": VOTERS, "new_voters": VOTERS, "brokers": BROKERS, "topic_ids": {"old"}} | sets
            ),
            **more,
        )
    )
    assert all(sentences(found.findings, codes.WORDING))
    awaited = {node for node, state in found.nodes.items() if state.startswith("must_")}
    return found.course, [each.code for each in found.findings], awaited


def test_a_living_quorum_needs_nothing_whoever_waits():
    assert diagnosed([2, 101], quorum=LEADER) == (Course.NOTHING, ["quorum_healthy"], set())


def test_silence_is_no_loss():
    assert diagnosed() == (Course.WAIT, ["no_leader"], VOTERS)
    assert diagnosed([1], running=BROKERS) == (Course.WAIT, ["no_leader"], {2, 3})


def test_a_lost_majority_waits_for_the_survivors_log_unless_that_is_named_as_gone():
    assert diagnosed([1, 2], running=BROKERS) == (Course.WAIT, ["majority_lost"], {3})
    assert diagnosed([1, 2], running=BROKERS, known={"with_log": [3]}) == (
        Course.RESTORE,
        ["majority_lost"],
        set(),
    )
    assert diagnosed([1, 2], running=BROKERS, without=[3])[:2] == (
        Course.RESTORE,
        ["majority_lost", "passed_over"],
    )


@pytest.mark.parametrize(("without", "complaint"), [([2, 3], "no majority"), ([7], "no such node")])
def test_nodes_that_cannot_be_left_out(without, complaint):
    with pytest.raises(UsageError, match=complaint):
        diagnosed([1], without=without)


def test_a_majority_with_its_logs_uses_no_backup_unless_they_are_behind_it_or_a_rewind_is_meant():
    intact = {"with_log": [1, 2], "reaching": [2]}
    assert diagnosed([3], known=intact)[:2] == (Course.START_AS_IS, ["majority_intact"])
    for wish in ("rewinds", "adopts"):
        assert diagnosed([3], running=BROKERS, known=intact, **{wish: True})[:2] == (
            Course.RESTORE,
            ["rewind"],
        )
    behind = diagnosed([3], running=BROKERS, known={"with_log": [1, 2]})
    assert behind[:2] == (Course.RESTORE, ["logs_behind_backup"])


def test_a_silent_broker_must_report_since_it_may_know_more_than_the_backup():
    assert diagnosed(VOTERS) == (Course.WAIT, ["majority_lost", "brokers_unseen"], BROKERS)
    assert diagnosed(VOTERS, running=[101])[2] == {102}
    assert diagnosed(VOTERS, without_reports=True)[:2] == (
        Course.RESTORE,
        ["majority_lost", "brokers_silent"],
    )


def test_no_option_is_ignored_beside_a_living_quorum():
    assert diagnosed(quorum=LEADER, adopts=True)[0] is Course.WAIT
    with pytest.raises(UsageError, match="--voter"):
        diagnosed(quorum=LEADER, known={"new_voters": [11]})


def test_every_disk_is_lost_only_by_every_brokers_own_word():
    assert diagnosed([*VOTERS, 101]) == (
        Course.WAIT,
        ["majority_lost", "brokers_lost", "brokers_unseen"],
        {102},
    )
    assert diagnosed([*VOTERS, 101], running=[102])[:2] == (Course.RESTORE, ["majority_lost", "brokers_lost"])
    assert diagnosed([*VOTERS, 101], [report(102, "newer")])[0] is Course.RESTORE
    assert diagnosed(VOTERS | BROKERS)[:2] == (Course.REBUILD, ["majority_lost", "every_disk_lost"])


def test_what_a_formatted_quorum_made_is_no_survivor_and_what_it_set_aside_is():
    foreign = {"foreign": VOTERS | BROKERS}
    assert diagnosed(quorum=LEADER, formatted=1, running=BROKERS) == (Course.WAIT, ["formatted"], VOTERS)
    assert diagnosed(was_formatted=True, running=BROKERS) == (Course.WAIT, ["formatted"], VOTERS)
    assert diagnosed(VOTERS, known=foreign) == (Course.WAIT, ["formatted"], BROKERS)
    assert diagnosed([*VOTERS, 101], [report(102, "made")], known=foreign)[0] is Course.REBUILD
    assert diagnosed([*VOTERS, 101], [report(102, "old")], known=foreign)[0] is Course.RESTORE
    assert (
        diagnosed([*VOTERS, 101], [report(102, "newer", set_aside=True)], known=foreign)[0] is Course.RESTORE
    )


def test_a_node_that_reports_without_its_role_is_refused():
    with pytest.raises(UsageError, match="node 1 is a broker"):
        diagnosed(VOTERS, known={"brokers": [1]})


def test_new_voters_must_report_and_the_old_ones_be_named_as_gone():
    new = {"new_voters": [11]}
    assert diagnosed([11], running=BROKERS, known=new)[2] == VOTERS
    assert diagnosed(running=BROKERS, known=new, without=VOTERS)[2] == {11}
    assert diagnosed([11], running=BROKERS, known=new, without=VOTERS)[0] is Course.RESTORE


def test_every_code_has_a_sentence_and_is_in_the_manual():
    manual = (ROOT / "docs/reference/plan-codes.md").read_text()
    worded = {
        codes.Wait: codes.PRESTART_WORDING,
        codes.Found: codes.WORDING,
        codes.NodeState: codes.NODE_WORDING,
    }
    for kind, wording in worded.items():
        assert [code for code in kind if code not in wording or f"`{code}`" not in manual] == []
