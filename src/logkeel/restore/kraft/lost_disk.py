"""What to do for one voter beside a living quorum, which needs no backup."""

import shlex
from typing import NamedTuple

from logkeel.base.listing import listed
from logkeel.kafka.access import KafkaAccess
from logkeel.kafka.controllers.quorum import QuorumState
from logkeel.metadata.records.ids import id_text

_CAUGHT_UP_MS = 2000
"""Kafka's default fetch timeout. A busy log is always a little ahead of its followers."""
_PARKED_FETCH_MS = 1000
"""A fetch waits up to 500 ms at the leader, and is dated again when it is answered."""


class Acknowledged(NamedTuple):
    """What a voter may have acknowledged before it lost its log, as a leader told it afterwards."""

    offset: int = 0
    epoch: int = -1
    told_ms: int = 0
    """By that leader's clock."""


def acknowledged_by(quorum: QuorumState, node: int, before: Acknowledged | None = None) -> Acknowledged:
    """The leader still counts what the lost log held, and may yet commit by it."""
    if before and before.epoch == quorum.leader_epoch:
        return before
    offset = max([quorum.high_watermark, *(each.log_end_offset for each in quorum.voters if each.id == node)])
    return Acknowledged(
        offset, quorum.leader_epoch, max((each.last_fetch_ms or 0 for each in quorum.voters), default=0)
    )


def may_vote(quorum: QuorumState, node: int, acknowledged: Acknowledged) -> bool:
    """Only a voter that has fetched since counts. For some seconds a leader goes on listing the old offsets
    of others that have lost their disks at the same moment.
    """
    others = [each for each in quorum.voters if each.id != node]
    caught_up = sum(
        each.log_end_offset >= acknowledged.offset
        and (each.last_fetch_ms or 0) > acknowledged.told_ms + _PARKED_FETCH_MS
        for each in others
    )
    return len(others) == len(quorum.voters) or 2 * caught_up > len(quorum.voters)


def lost_disk_advice(quorum: QuorumState, node_id: int, cluster_id: str, access: KafkaAccess) -> str:
    others = [voter for voter in quorum.voters if voter.id != node_id]
    newest = max((voter.last_caught_up_ms or 0 for voter in quorum.voters), default=0)
    caught_up = [
        voter.id
        for voter in others
        if voter.id == quorum.leader_id
        or (voter.last_caught_up_ms and newest - voter.last_caught_up_ms <= _CAUGHT_UP_MS)
        or (voter.last_caught_up_ms is None and voter.log_end_offset >= quorum.high_watermark)
    ]
    if quorum.leader_id == node_id:
        return f"Node {node_id} is that leader, and its log continues the backup: it has not lost its disk."
    own = next((voter for voter in quorum.voters if voter.id == node_id), None)
    dynamic = any(voter.directory_id for voter in quorum.voters)
    tally = f"{len(caught_up)} of {len(quorum.voters)} voters ({listed(caught_up)})"
    if 2 * len(caught_up) > len(quorum.voters):
        verdict = f"The majority has caught up without it: {tally}. It is safe to go on."
    else:
        verdict = f"The majority has NOT caught up without it: only {tally}. Wait, and run this again."
    flag, given = ("controller", access.controllers) if access.controllers else ("server", access.brokers)
    addresses = ",".join(map(str, given.addresses if given else ()))
    tool = f"kafka-metadata-quorum.sh --bootstrap-{flag} {shlex.quote(addresses)}"
    formatting = (
        f"kafka-storage.sh format {shlex.quote(f'--cluster-id={cluster_id}')} --config server.properties"
    )
    steps = [
        f"Keep node {node_id} stopped until a majority shows no lag:\n       {tool} describe --replication",
        "Format its empty disk. On a combined node whose other directories survive, add --ignore-formatted:\n"
        f"       {formatting}{' --no-initial-controllers' if dynamic else ''}",
        f"Start node {node_id}, and wait until it shows no lag{' as an observer' if dynamic else ''}.",
    ]
    if own and own.directory_id:
        steps.append(
            f"Remove the voter that had the lost disk:\n       {tool} remove-controller "
            f"--controller-id {node_id} "
            f"--controller-directory-id={id_text(own.directory_id.bytes)}"
        )
    if dynamic:
        steps.append(
            f"On node {node_id}, add it again:\n       {tool} --command-config server.properties "
            "add-controller"
        )
    kind = "dynamic" if dynamic else "static"
    heading = f"If node {node_id} has lost its disk, this {kind} quorum refills it. {verdict}"
    return "\n".join([heading, *(f"  {number}. {step}" for number, step in enumerate(steps, 1))])
