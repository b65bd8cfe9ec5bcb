"""What is known of a broker besides the backup. It has one type, whether it was asked or read from a disk."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from logkeel.kafka.brokers.replica_logs import ReplicaLog
from logkeel.live.served import Served
from logkeel.metadata.records.ids import Uuid

PartitionId = tuple[Uuid, int]


@dataclass(frozen=True, slots=True, kw_only=True)
class Replica:
    broker: int
    topic: str
    partition: int
    topic_id: Uuid | None
    log: ReplicaLog | None
    """None if it could not be measured."""
    highest_epoch: int = -1
    """A leader notes its epoch before it has written anything in it."""
    path: Path | None = None
    """None if its broker was asked."""
    set_aside: bool = False
    """The broker has already renamed its directory as a stray."""
    last_segment: Path | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Evidence:
    node: int
    running: bool
    """It was asked. Of a disk's node, nothing tells."""
    applied: int | None
    """It has applied nothing from this offset of the metadata log on. None if that is unknown."""
    of_other_history: bool = False
    replicas: tuple[Replica, ...] = ()
    lists_partitions: bool = False
    """It is a log directory, so it shows what was set aside. A copy of a metadata log does not."""
    served: Served | None = None
    """Only of the one that has applied most, and only if the backup lacks some of that."""


def replicas_of(evidence: Iterable[Evidence]) -> list[Replica]:
    return [replica for each in evidence for replica in each.replicas]
