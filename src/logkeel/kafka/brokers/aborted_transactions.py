"""Asking a leader which aborted transactions reach across an offset."""

from datetime import timedelta
from typing import cast

from kio.schema.fetch.v11.request import FetchPartition, FetchRequest, FetchTopic
from kio.schema.fetch.v11.response import FetchResponse
from kio.schema.types import TopicName
from kio.static.primitive import i8, i32, i32Timedelta, i64

from logkeel.errors import SourceUnavailable
from logkeel.formats.kafka.batch import HEADER, read_header
from logkeel.kafka.brokers.cluster import Cluster
from logkeel.kafka.brokers.leaders import Leader

_READ_COMMITTED = i8(1)
_WAIT = cast(i32Timedelta, timedelta(seconds=2))
"""For a read from remote storage."""


async def aborted_across(cluster: Cluster, leader: Leader, end: int) -> list[tuple[int, int]]:
    """The producer and first offset of each that has records below `end`, and its marker at or past it."""
    partition = FetchPartition(
        partition=i32(leader.partition),
        current_leader_epoch=i32(leader.epoch),
        fetch_offset=i64(end - 1),
        partition_max_bytes=i32(1),
    )
    request = FetchRequest(
        max_wait=_WAIT,
        min_bytes=i32(1),
        max_bytes=i32(1),
        isolation_level=_READ_COMMITTED,
        topics=(FetchTopic(topic=TopicName(leader.topic), partitions=(partition,)),),
        forgotten_topics_data=(),
    )
    connection = await cluster.broker(leader.broker, lane="aborted")
    reply = await connection.send(request, FetchResponse)
    connection.check(reply.error_code, "fetch")
    for found in (each for topic in reply.responses for each in topic.partitions):
        if found.error_code:
            raise leader.refusal(found.error_code, connection)
        if found.records and len(found.records) >= HEADER.size:
            last = read_header(found.records)
            ended = last.producer_id if last.is_control and last.end_offset <= end else None
            return [
                (int(each.producer_id), int(each.first_offset))
                for each in found.aborted_transactions or ()
                if each.first_offset < end and each.producer_id != ended
            ]
    raise SourceUnavailable(f"the leader of {leader} sends no batch for offset {end - 1}")
