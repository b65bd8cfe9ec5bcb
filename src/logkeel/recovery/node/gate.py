"""Whether Kafka may start on a node that has no intact log, or was told to give it up. No I/O.

Invariants:
- Unless a plan answers its report, an empty node starts only on a first boot, or beside a living quorum that
  continues the backup. Silence is never a reason to start.
- A voter that has lost its log votes again only once a majority without it holds all that it can have
  acknowledged. A launcher may give a dynamic voter its old directory id, so this holds for both kinds.
"""

from dataclasses import dataclass, field

from logkeel.kafka.controllers.quorum import QuorumState
from logkeel.recovery.codes import Start, Wait
from logkeel.restore.entries import Entry, entry
from logkeel.restore.kraft.far_position import EPOCH_MARGIN
from logkeel.restore.kraft.lost_disk import Acknowledged, may_vote


@dataclass(frozen=True, slots=True, kw_only=True)
class Findings:
    node: int
    is_controller: bool
    store: str = ""
    replacing: bool = False
    """Its directory is intact, and it was started with --replace."""
    store_error: str | None = None
    expected: bool = False
    """The living quorum comes from an unfinished recovery, which may still have partitions for this node."""
    backed_up: bool = False
    """The store has seen a cluster that nobody has given up."""
    survivors: bool = False
    """This node holds partitions, or brokers run, and nobody has given their cluster up."""
    quorum: QuorumState | None = None
    quorum_error: str = ""
    formatted_since: int | None = None
    acknowledged: Acknowledged = field(default_factory=Acknowledged)


def decide(found: Findings) -> Entry:
    quorum = found.quorum
    if found.store_error is not None:
        # Only a restored quorum can have a plan with partitions for a broker.
        harmless = not (found.is_controller or found.replacing)
        if harmless and quorum and quorum.leader_epoch < EPOCH_MARGIN:
            return entry(Start.QUORUM_LIVES, leader=quorum.leader_id)
        return entry(Wait.STORE_FAILS, error=found.store_error)
    if found.replacing:
        return entry(Wait.REPLACING)
    if quorum is None:
        if found.backed_up:
            return entry(Wait.NO_QUORUM, asking=found.quorum_error)
        return entry(Wait.NO_BACKUP) if found.survivors else entry(Start.FIRST_BOOT, store=found.store)
    if found.expected:
        return entry(Wait.RECOVERY_UNFINISHED)
    if found.formatted_since is not None:
        return entry(Wait.QUORUM_FORMATTED, timeline=found.formatted_since)
    if found.is_controller and not may_vote(quorum, found.node, found.acknowledged):
        return entry(Wait.MAJORITY_BEHIND, offset=found.acknowledged.offset)
    return entry(Start.QUORUM_LIVES, leader=quorum.leader_id)
