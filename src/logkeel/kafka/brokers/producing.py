"""Appending to a partition exactly once and in order, at offsets that are known beforehand.

Invariants:
- Every batch carries a producer id and a sequence, so the leader drops a repeat and refuses a skip.
- After a failure, everything unacknowledged is sent again, in order, with the same bytes.
- A batch that lands anywhere but at its expected offset stops the work: somebody else is writing.
"""

import asyncio
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field

from kio.schema.errors import ErrorCode
from kio.schema.init_producer_id.v1 import InitProducerIdRequest, InitProducerIdResponse
from kio.schema.produce.v7.request import PartitionProduceData, ProduceRequest, TopicProduceData
from kio.schema.produce.v7.response import ProduceResponse
from kio.schema.types import ProducerId, TopicName
from kio.schema.write_txn_markers.v1.request import (
    WritableTxnMarker,
    WritableTxnMarkerTopic,
    WriteTxnMarkersRequest,
)
from kio.schema.write_txn_markers.v1.response import WriteTxnMarkersResponse
from kio.static.primitive import Records, i16, i32

from logkeel.base.backoff import Backoff
from logkeel.base.tasks import cancel_all
from logkeel.errors import Refused, SourceUnavailable
from logkeel.kafka.brokers.cluster import Cluster, retrying
from logkeel.kafka.brokers.partition_log import PartitionLog
from logkeel.kafka.brokers.topic_admin import REPLY_TIMEOUT, SERVER_TIMEOUT, topic_acl
from logkeel.kafka.errors import Acl, RequestFailed
from logkeel.kafka.wire.connection import Connection

_IN_FLIGHT = 5
"""A leader remembers this many batches of a producer, and so recognises only their repeats."""
_GIVE_UP_AFTER = 120.0
_SETTLING_TIMEOUT = 3.0
_SETTLING = (ErrorCode.message_too_large, ErrorCode.invalid_timestamp, ErrorCode.invalid_record)
"""A leader can answer these for a moment after the topic's config was changed to allow the batch."""
_MARKERS_PER_REQUEST = 500
_LIST_TRANSACTIONS = 66
_NO_SUCH_PARTITION = 2**31 - 1


class UnexpectedOffset(Refused):
    def __init__(self, log: PartitionLog, expected: int, found: int) -> None:
        super().__init__(
            f"{log} is at offset {found} where {expected} was expected: something else writes to it. "
            "Stop that, delete the topic, and restore again"
        )


@dataclass(frozen=True, slots=True, kw_only=True)
class OutgoingBatch:
    batch: bytes = field(repr=False)
    offset: int
    """Where it must land."""
    first: bool = False
    """A leader takes any sequence from a producer that is new to it, so this one must not be overtaken."""


async def new_producer_id(cluster: Cluster, topic: str) -> int:
    async def attempt() -> int:
        request = InitProducerIdRequest(transactional_id=None, transaction_timeout=SERVER_TIMEOUT)
        connection = await cluster.any_broker()
        reply = await connection.send(request, InitProducerIdResponse, or_versions=(2, 3, 4))
        connection.check(reply.error_code, "get a producer id", needs=topic_acl("Write", topic))
        return reply.producer_id

    return await retrying(attempt)


async def produce(
    log: PartitionLog, queue: deque[OutgoingBatch], acknowledged: Callable[[OutgoingBatch], None]
) -> None:
    """Send until the queue is empty. It may grow meanwhile; a batch leaves it when it is acknowledged."""
    backoff, failing_since, left = Backoff(first=0.05, limit=2), 0.0, None
    while queue:
        try:
            await _pipeline(log, queue, acknowledged)
        except (SourceUnavailable, RequestFailed) as error:
            if left is not queue[0]:
                failing_since, left = time.monotonic(), queue[0]
                backoff.reset()
            give_up_after = _GIVE_UP_AFTER
            if isinstance(error, RequestFailed):
                give_up_after = _SETTLING_TIMEOUT if error.code in _SETTLING else 0
            if time.monotonic() - failing_since >= give_up_after:
                raise
            log.forget_leader()
            await asyncio.sleep(backoff.next_delay())


async def _pipeline(
    log: PartitionLog, queue: deque[OutgoingBatch], acknowledged: Callable[[OutgoingBatch], None]
) -> None:
    connection = await log.leader()
    flying: deque[asyncio.Task[None]] = deque()
    try:
        while True:
            while connection.usable and len(flying) < min(len(queue), _IN_FLIGHT):
                if flying and queue[0].first:
                    break
                flying.append(asyncio.create_task(_send(connection, log, queue[len(flying)])))
            if not flying:
                return
            await flying.popleft()
            acknowledged(queue.popleft())
    except (SourceUnavailable, RequestFailed):
        await asyncio.gather(*flying, return_exceptions=True)
        raise
    finally:
        await cancel_all(flying)


async def _send(connection: Connection, log: PartitionLog, outgoing: OutgoingBatch) -> None:
    data = PartitionProduceData(index=i32(log.index), records=Records(outgoing.batch))
    request = ProduceRequest(
        transactional_id=None,
        acks=i16(-1),
        timeout=SERVER_TIMEOUT,
        topic_data=(TopicProduceData(name=TopicName(log.topic), partition_data=(data,)),),
    )
    reply = await connection.send(request, ProduceResponse, timeout=REPLY_TIMEOUT, or_versions=(8, 9))
    for result in (result for topic in reply.responses for result in topic.partition_responses):
        if result.error_code == ErrorCode.duplicate_sequence_number:
            continue
        action = f"write offset {outgoing.offset} of {log}"
        connection.check(result.error_code, action, needs=topic_acl("Write", log.topic))
        if result.base_offset != outgoing.offset:
            raise UnexpectedOffset(log, outgoing.offset, result.base_offset)


async def serves_markers(cluster: Cluster) -> bool:
    return (await cluster.any_broker()).serves(WriteTxnMarkersRequest.__api_key__, 1)


async def require_marker_rights(cluster: Cluster, topic: str) -> None:
    """Raises `AclDenied`. It writes nothing: Kafka checks the ACL before it looks for the partition."""
    connection = await cluster.any_broker()
    for code in await _write_markers(connection, topic, _NO_SUCH_PARTITION, (0, 0), 1):
        if code == ErrorCode.cluster_authorization_failed:
            action = "fill unused offsets, which --no-preserve-offsets does without,"
            connection.check(code, action, needs=_marker_acl(connection))


async def skip_offsets(log: PartitionLog, producer: tuple[int, int], start: int, end: int) -> None:
    """Use up offsets with abort markers, which no consumer is given. `producer` is an id and an epoch."""
    cursor: int | None = start

    async def attempt() -> None:
        nonlocal cursor
        # Markers have no sequence, so after a failure only the log can tell how many were written.
        at, cursor = await log.end() if cursor is None else cursor, None
        if at > end:
            raise UnexpectedOffset(log, end, at)
        if count := min(end - at, _MARKERS_PER_REQUEST):
            connection = await log.leader()
            for code in await _write_markers(connection, log.topic, log.index, producer, count):
                connection.check(code, f"fill unused offsets of {log}", needs=_marker_acl(connection))
        cursor = at + count

    while cursor != end:
        await retrying(attempt, give_up_after=_GIVE_UP_AFTER)


def _marker_acl(connection: Connection) -> Acl:
    """`Alter` will do from Kafka 3.8 on, which is the first release to serve ListTransactions v1."""
    return Acl(operations=("Alter" if connection.serves(_LIST_TRANSACTIONS, 1) else "ClusterAction",))


async def _write_markers(
    connection: Connection, topic: str, partition: int, producer: tuple[int, int], count: int
) -> set[ErrorCode]:
    marker = WritableTxnMarker(
        producer_id=ProducerId(producer[0]),
        producer_epoch=i16(producer[1]),
        transaction_result=False,
        topics=(WritableTxnMarkerTopic(name=TopicName(topic), partition_indexes=(i32(partition),)),),
        coordinator_epoch=i32(0),
    )
    request = WriteTxnMarkersRequest(markers=(marker,) * count)
    reply = await connection.send(request, WriteTxnMarkersResponse, timeout=REPLY_TIMEOUT)
    return {found.error_code for each in reply.markers for part in each.topics for found in part.partitions}
