"""Readers that wait at a partition's end, and are woken only by a new answer."""

import asyncio
import time
import uuid
from contextlib import asynccontextmanager
from datetime import timedelta

import pytest
from kio.schema.errors import ErrorCode
from kio.schema.fetch.v13 import response as v13

from logkeel.config.kafka.access import kafka_access
from logkeel.config.kafka.settings import KafkaSettings
from logkeel.errors import SourceDenied, SourceUnavailable
from logkeel.kafka.access import KafkaAccess
from logkeel.kafka.brokers.cluster import Cluster, retrying
from logkeel.kafka.brokers.fetching import Fetcher, Known, Pace
from logkeel.kafka.brokers.leaders import Leader, leader_of
from tests.support.kafka.admin import delete_records
from tests.support.kafka.messages import metadata_reply
from tests.support.kafka.scripted import FETCH, HANG_UP, ScriptedKafka, endpoints
from tests.support.kafka.topic_capture import eventually, produce

LEADER = Leader("orders", 0, uuid.uuid4(), 1, 0)


@asynccontextmanager
async def fetching(access):
    async with Cluster(access) as cluster:
        fetcher = Fetcher(cluster)
        try:
            yield cluster, fetcher
        finally:
            await fetcher.close()


async def asleep(fetcher, leader, end=0, start=0):
    """A reader that the leader has told twice what it knew already."""
    known = Known(high_watermark=end, log_start=start)
    task = asyncio.create_task(fetcher.fetch(leader, end, lambda: 1000, Pace.BUSY, known))
    first = await eventually(lambda: known.confirmed_at, "an answer")
    await eventually(lambda: known.confirmed_at > first, "another answer")
    assert not task.done()
    return known, task


async def test_a_record_a_new_log_start_and_a_deletion_each_wake_their_own_reader(shared_kafka):
    servers, topics = shared_kafka.bootstrap_servers, [shared_kafka.create_topic() for _ in range(2)]
    async with fetching(kafka_access(KafkaSettings(bootstrap_servers=servers))) as (cluster, fetcher):
        leader, other = [leader_of(await cluster.topic(name), 0) for name in topics]
        for each in leader, other:
            await retrying(lambda each=each: fetcher.fetch(each, 0, lambda: 1, Pace.ALONE))
        idle, bystander = await asleep(fetcher, other)

        _, reader = await asleep(fetcher, leader)
        produce(servers, leader.topic, [b"news"])
        assert b"news" in bytes((await reader).data)

        _, reader = await asleep(fetcher, leader, end=1)
        delete_records(shared_kafka, leader.topic, 1)
        assert (await reader).log_start == 1

        _, reader = await asleep(fetcher, leader, end=1, start=1)
        shared_kafka.delete_topic(leader.topic)
        with pytest.raises(SourceUnavailable):
            await reader

        assert not bystander.done()
        idle.until = 0
        assert (await bystander).high_watermark == 0


def fetch_reply(*codes, error=ErrorCode.none):
    partitions = tuple(
        v13.PartitionData(
            partition_index=0,
            error_code=code,
            high_watermark=0,
            log_start_offset=0,
            aborted_transactions=None,
            records=b"",
        )
        for code in codes
    )
    topic = v13.FetchableTopicResponse(topic_id=LEADER.topic_id, partitions=partitions)
    return v13.FetchResponse(throttle_time=timedelta(0), error_code=error, responses=(topic,))


@pytest.fixture
async def scripted():
    """A broker whose `reply` answers each Fetch, and a fetcher of it."""
    server = ScriptedKafka(lambda r: server.reply if r.__api_key__ == FETCH else metadata_reply(r, [server]))
    server.reply = fetch_reply(ErrorCode.none)
    async with server, fetching(KafkaAccess(brokers=endpoints(server))) as (_, fetcher):
        yield server, fetcher


@pytest.mark.parametrize(
    ("reply", "outcome"),
    [
        (fetch_reply(), type(None)),
        (fetch_reply(ErrorCode.topic_authorization_failed), SourceDenied),
        (fetch_reply(ErrorCode.not_leader_or_follower), SourceUnavailable),
        (fetch_reply(ErrorCode.none, error=ErrorCode.inconsistent_topic_id), SourceUnavailable),
        (b"\0", SourceUnavailable),
        (HANG_UP, SourceUnavailable),
    ],
    ids=["quota", "denied", "moved", "refused", "unreadable", "hung up"],
)
async def test_anything_but_the_same_answer_wakes_the_reader_and_confirms_nothing(scripted, reply, outcome):
    server, fetcher = scripted
    known, reader = await asleep(fetcher, LEADER)
    server.reply, changed_at = reply, time.time()
    (result,) = await asyncio.gather(reader, return_exceptions=True)
    assert isinstance(result, outcome)
    assert known.confirmed_at < changed_at


async def test_a_sleeping_reader_lets_another_of_its_partition_take_a_turn(scripted):
    server, fetcher = scripted
    _, first = await asleep(fetcher, LEADER)
    assert await fetcher.fetch(LEADER, 0, lambda: 1, Pace.BUSY)
    assert await first
    assert all(len(r.topics[0].partitions) == 1 for r in server.requests if r.__api_key__ == FETCH)
