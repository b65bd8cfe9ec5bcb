import pytest

from logkeel.kafka.controllers.quorum import QuorumState, Replica
from logkeel.recovery.node.gate import Findings, decide
from logkeel.restore.kraft.lost_disk import Acknowledged, acknowledged_by


def quorum(*ends, epoch=3, high_watermark=50, dead=(), now=9000):
    """`ends` are those of voters 1, 2 and so on."""
    idle = {"directory_id": None, "last_caught_up_ms": None}
    voters = tuple(
        Replica(id=node, log_end_offset=end, last_fetch_ms=5400 if node in dead else now, **idle)
        for node, end in enumerate(ends, 1)
    )
    return QuorumState(leader_id=2, leader_epoch=epoch, high_watermark=high_watermark, voters=voters)


SEEN = Acknowledged(offset=50, epoch=3, told_ms=5000)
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
        ({"quorum": quorum(50, 50, 50, dead=[1, 3])}, "majority_behind", "quorum_lives"),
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
    assert decide(Findings(node=1, is_controller=True, acknowledged=SEEN, **found)).code == of_voter
    assert decide(Findings(node=101, is_controller=False, acknowledged=SEEN, **found)).code == of_broker


def test_a_controller_that_is_no_voter_yet_need_not_wait():
    assert (
        decide(Findings(node=9, is_controller=True, quorum=quorum(50), acknowledged=SEEN)).code
        == "quorum_lives"
    )


def test_what_the_lost_log_acknowledged_counts_though_it_is_not_committed_yet():
    assert acknowledged_by(quorum(70, 80, 50, 50, 50), 1).offset == 70
    assert acknowledged_by(quorum(-1, 80, 50), 1).offset == 50


def test_only_a_new_leader_is_asked_again_since_its_clock_is_another():
    assert acknowledged_by(quorum(50, 90, 90, high_watermark=90), 1, SEEN) == SEEN
    assert acknowledged_by(quorum(-1, 90, 90, high_watermark=90, epoch=4, now=7), 1, SEEN) == (90, 4, 7)
