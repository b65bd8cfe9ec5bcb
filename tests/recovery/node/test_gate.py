import pytest

from logkeel.kafka.controllers.quorum import QuorumState, Replica
from logkeel.recovery.node.gate import Findings, decide
from logkeel.restore.kraft.lost_disk import acknowledged_by


def quorum(*ends, epoch=3, high_watermark=50):
    """`ends` are those of voters 1, 2 and so on."""
    idle = {"directory_id": None, "last_fetch_ms": None, "last_caught_up_ms": None}
    voters = tuple(Replica(id=node, log_end_offset=end, **idle) for node, end in enumerate(ends, 1))
    return QuorumState(leader_id=2, leader_epoch=epoch, high_watermark=high_watermark, voters=voters)


WELL, RESTORED = quorum(50, 50, 50), quorum(50, 50, 50, epoch=2_000_000)


@pytest.mark.parametrize(
    ("found", "of_voter", "of_broker"),
    [
        ({}, "first_boot", "first_boot"),
        ({"survivors": True}, "no_backup", "no_backup"),
        ({"backed_up": True}, "no_quorum", "no_quorum"),
        ({"store_error": "down"}, "store_fails", "store_fails"),
        ({"store_error": "down", "quorum": WELL}, "store_fails", "quorum_lives"),
        ({"store_error": "down", "quorum": RESTORED}, "store_fails", "store_fails"),
        ({"quorum": WELL}, "quorum_lives", "quorum_lives"),
        ({"quorum": quorum(50, 50, 49)}, "majority_behind", "quorum_lives"),
        ({"quorum": quorum(50, 50, 50, 50, -1)}, "quorum_lives", "quorum_lives"),
        ({"quorum": quorum(50, 50, 50, 10, -1)}, "majority_behind", "quorum_lives"),
        ({"quorum": WELL, "formatted_since": 1}, "quorum_formatted", "quorum_formatted"),
        ({"quorum": RESTORED, "expected": True}, "recovery_unfinished", "recovery_unfinished"),
        ({"quorum": WELL, "replacing": True}, "replacing", "replacing"),
        ({"quorum": WELL, "replacing": True, "store_error": "down"}, "store_fails", "store_fails"),
    ],
)
def test_what_an_empty_voter_and_an_empty_broker_do(found, of_voter, of_broker):
    assert decide(Findings(node=1, is_controller=True, acknowledged=50, **found)).code == of_voter
    assert decide(Findings(node=101, is_controller=False, acknowledged=50, **found)).code == of_broker


def test_a_controller_that_is_no_voter_yet_need_not_wait():
    assert (
        decide(Findings(node=9, is_controller=True, quorum=quorum(50), acknowledged=50)).code
        == "quorum_lives"
    )


def test_what_the_lost_log_acknowledged_counts_though_it_is_not_committed_yet():
    assert acknowledged_by(quorum(70, 80, 50, 50, 50), 1) == 70
    assert acknowledged_by(quorum(-1, 80, 50), 1) == 50
