"""Replicas that a broker should hold, and that its salvaged directories lack. No I/O.

Such a broker would start the partition empty. If it were elected, the others would erase their records.
Either it has lost a disk, or one of its log directories was not given, and nothing here can tell which.

Invariants:
- A copy of a metadata log says nothing about its broker's partitions, and nor does an empty target: either
  may be a `metadata.log.dir` of its own.
- A broker is passed over only for one that was in sync, and whose replica was seen. Otherwise it stops.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from logkeel.errors import Refused
from logkeel.inspection.listing import listed
from logkeel.metadata.ids import Uuid
from logkeel.restore.kraft.disks import Disk
from logkeel.restore.kraft.edits import eligible_to_lead
from logkeel.restore.kraft.recovery import Recovered


@dataclass(frozen=True, slots=True, kw_only=True)
class Absence:
    """Of a partition that another broker is seen to hold."""

    key: tuple[Uuid, int]
    name: str
    brokers: frozenset[int]
    """They lack it, and the metadata would let them lead."""
    has_stand_in: bool


def find_absences(
    recovered: Recovered, disks: Sequence[Disk], *, empty: Collection[int] = (), adopted: Collection[str] = ()
) -> list[Absence]:
    """`empty` are the brokers that the operator has said to be so."""
    silent = {log.disk.path for log in recovered.logs if log.tip.offset and not log.disk.replicas}
    silent |= {disk.path for disk in disks if disk.only_target and not disk.replicas}
    examined = {disk.node.node_id for disk in disks if disk.path not in silent}
    holders = defaultdict(set)
    for replica in (replica for disk in disks for replica in disk.replicas):
        holders[replica.topic_id, replica.partition].add(replica.broker)
    absences = []
    for topic, partition in recovered.state.partitions() if holders else ():
        key = topic.id, partition.partition_id
        seen = holders.get(key, set()) & set(partition.replicas)
        deleted = recovered.latest and topic.id not in recovered.latest.topics and topic.name not in adopted
        if not seen or deleted:
            continue  # of a deleted topic, only a broker that was down has a directory
        eligible = set(eligible_to_lead(partition, [n for n in partition.replicas if n not in empty]))
        if lacking := frozenset(eligible & examined - seen - set(empty)):
            name = f"{topic.name}-{partition.partition_id}"
            absences.append(Absence(key=key, name=name, brokers=lacking, has_stand_in=bool(eligible & seen)))
    return absences


def brokers_of(absences: Sequence[Absence]) -> list[int]:
    return sorted({broker for each in absences for broker in each.brokers})


def describe(absences: Sequence[Absence]) -> str:
    return (
        f"directories of broker {listed(brokers_of(absences))} lack {len(absences)} partition(s) that "
        f"another broker holds ({listed([each.name for each in absences], 5)})"
    )


def require_stand_ins(absences: Sequence[Absence]) -> None:
    if open_ones := [each for each in absences if not each.has_stand_in]:
        flags = " ".join(f"--empty-broker {broker}" for broker in brokers_of(open_ones))
        raise Refused(
            f"the {describe(open_ones)}, and no replica that was in sync was seen. Give every log directory "
            f"of their brokers to --salvage. If the partitions are lost there, pass {flags}"
        )
