"""Requests for the KRaft metadata log, on one connection to the leader of one epoch.

Every request has the replica id -1, which the leader neither counts toward a commit nor lists as an observer.

A fetch names the epoch of the last batch that the client holds, and the leader judges by it whether to send
batches, a snapshot's id or a point to truncate to. An honest answer gets a snapshot's id although the log
still holds the offset, so the leader's own epoch is sent instead. That turns off its check for divergence:
the caller must know that the leader's log continues what it has read.
"""

import datetime
import uuid
from dataclasses import dataclass, field

from kio.schema.errors import ErrorCode
from kio.schema.fetch.v17 import request as fetch
from kio.schema.fetch.v17.response import FetchResponse
from kio.schema.fetch_snapshot.v0 import request as fetch_snapshot
from kio.schema.fetch_snapshot.v0.response import FetchSnapshotResponse
from kio.schema.types import TopicName
from kio.static.primitive import i32, i32Timedelta, i64

from logkeel.errors import SourceError, SourceUnavailable
from logkeel.kafka.access import Address
from logkeel.kafka.controllers.quorum import NotLeader
from logkeel.kafka.errors import Acl
from logkeel.kafka.wire.connection import Connection

REMOTE_CAPTURE = Acl(operations=("Describe", "ClusterAction"))
ANSWER_SECONDS = 3.0
"""The deadline of a reply with little in it. By then the others are replacing a frozen leader."""

_TOPIC_ID = uuid.UUID(int=1)
_PAST_THE_END = 2**62
_NOT_LEADING = (
    ErrorCode.fenced_leader_epoch,
    ErrorCode.unknown_leader_epoch,
    ErrorCode.not_leader_or_follower,
    ErrorCode.broker_not_available,
)


class OtherCluster(SourceError):
    """The controller belongs to a cluster with another id."""


class Redirected(NotLeader):
    """What a controller knows of the leader, which may be nothing, or out of date."""

    def __init__(self, message: str, epoch: int = -1, leader: Address | None = None) -> None:
        super().__init__(message)
        self.epoch = epoch
        self.leader = leader


class SnapshotRefused(SourceUnavailable):
    """Kafka gives one and the same error for a deleted snapshot, a bad position and a lost leadership."""


@dataclass(frozen=True, slots=True, kw_only=True)
class SnapshotId:
    end: int
    epoch: int


@dataclass(frozen=True, slots=True, kw_only=True)
class Fetched:
    high_watermark: int
    log_start: int
    data: bytes = field(repr=False)
    """From the batch that holds the offset. It goes on past the high watermark, and may end in mid-batch."""
    snapshot: SnapshotId | None
    """The newest one, in place of data."""
    diverging: bool
    """The leader's log does not reach the offset. This comes with no error, and with a high watermark."""


@dataclass(frozen=True, slots=True, kw_only=True)
class SnapshotPage:
    data: bytes = field(repr=False)
    size: int
    """Of the whole snapshot."""


@dataclass(frozen=True, slots=True, kw_only=True)
class LogLeader:
    """While its requests succeed, one process answers them from a log that only grows."""

    connection: Connection
    epoch: int
    cluster_id: str | None
    """The controller checks it."""

    async def fetch(
        self,
        offset: int,
        *,
        limit: int = 1,
        wait: float = 0,
        last_epoch: int | None = None,
        timeout: float | None = None,
    ) -> Fetched:
        """`wait` ends when a batch is appended, not when one commits. Kafka may ignore `limit`."""
        size = i32(min(limit, 2**31 - 1))
        partition = fetch.FetchPartition(
            partition=i32(0),
            current_leader_epoch=i32(self.epoch),
            fetch_offset=i64(offset),
            last_fetched_epoch=i32(self.epoch if last_epoch is None else last_epoch),
            partition_max_bytes=size,
        )
        request = fetch.FetchRequest(
            cluster_id=self.cluster_id,
            max_wait=i32Timedelta.parse(datetime.timedelta(seconds=wait)),
            min_bytes=i32(0),
            max_bytes=size,
            topics=(fetch.FetchTopic(topic_id=_TOPIC_ID, partitions=(partition,)),),
            forgotten_topics_data=(),
        )
        return self._read(
            await self.connection.send(request, FetchResponse, timeout=timeout, or_versions=(16, 15, 13, 18))
        )

    async def bounds(self) -> Fetched:
        """The log's start and high watermark, with no data."""
        return await self.fetch(_PAST_THE_END, timeout=ANSWER_SECONDS)

    async def oldest_snapshot_epoch(self) -> int:
        """No reply names it, but it is the lowest epoch that is not answered with a snapshot's id."""
        low, high = 0, self.epoch
        while low < high:
            middle = (low + high) // 2
            if (await self.fetch(_PAST_THE_END, last_epoch=middle, timeout=ANSWER_SECONDS)).snapshot:
                low = middle + 1
            else:
                high = middle
        return low

    async def snapshot_page(self, snapshot: SnapshotId, place: int, limit: int) -> SnapshotPage:
        partition = fetch_snapshot.PartitionSnapshot(
            partition=i32(0),
            current_leader_epoch=i32(self.epoch),
            snapshot_id=fetch_snapshot.SnapshotId(end_offset=i64(snapshot.end), epoch=i32(snapshot.epoch)),
            position=i64(place),
        )
        request = fetch_snapshot.FetchSnapshotRequest(
            cluster_id=self.cluster_id,
            max_bytes=i32(limit),
            topics=(
                fetch_snapshot.TopicSnapshot(name=TopicName("__cluster_metadata"), partitions=(partition,)),
            ),
        )
        reply = await self.connection.send(request, FetchSnapshotResponse, or_versions=(1,))
        if reply.error_code != ErrorCode.unknown_server_error:
            self._check(reply.error_code, "fetch a snapshot of the metadata log")
        pages = [page for topic in reply.topics for page in topic.partitions]
        if len(pages) != 1 or pages[0].error_code != ErrorCode.none or pages[0].position != place:
            raise SnapshotRefused(
                f"{self.connection.address} does not serve its snapshot at offset {snapshot.end}; it has "
                "deleted it, or is no longer the leader"
            )
        return SnapshotPage(data=bytes(pages[0].unaligned_records or b""), size=pages[0].size)

    def _read(self, reply: FetchResponse) -> Fetched:
        address, action = self.connection.address, "fetch the metadata log"
        self._check(reply.error_code, action)
        logs = [partition for topic in reply.responses for partition in topic.partitions]
        if len(logs) != 1:
            raise SourceUnavailable(f"{address} answered a fetch of the metadata log with {len(logs)} logs")
        log = logs[0]
        if log.error_code in _NOT_LEADING:
            named = [
                Address(host=node.host, port=node.port)
                for node in reply.node_endpoints
                if node.node_id == log.current_leader.leader_id and node.host not in ("", "0.0.0.0", "::")
            ]
            raise Redirected(
                f"{address} is not the leader", log.current_leader.leader_epoch, named[0] if named else None
            )
        self._check(log.error_code, action)
        if log.high_watermark < 0:
            raise NotLeader(f"{address} has not yet committed anything as the leader of epoch {self.epoch}")
        snapshot = SnapshotId(end=log.snapshot_id.end_offset, epoch=log.snapshot_id.epoch)
        diverging = log.diverging_epoch.end_offset >= 0
        return Fetched(
            high_watermark=log.high_watermark,
            log_start=max(log.log_start_offset, 0),
            data=b"" if diverging else bytes(log.records or b""),
            snapshot=snapshot if snapshot.end >= 0 else None,
            diverging=diverging,
        )

    def _check(self, code: ErrorCode, action: str) -> None:
        if code == ErrorCode.inconsistent_cluster_id:
            raise OtherCluster(f"{self.connection.address} does not belong to cluster {self.cluster_id}")
        self.connection.check(code, action, needs=REMOTE_CAPTURE)
